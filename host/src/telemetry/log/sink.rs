//! Writes lines on a dedicated thread, so that a stalled reader of the log blocks no request.
//!
//! A line stays in the buffer until it is written: a failed write is retried, as on a full disk.
//! Tenants share the buffer by the sharing rule, so the heaviest writer's lines are dropped first.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Write},
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

use super::{Format, Level, LogOrigin, Logger, format::Record, progress};
use crate::{
    os_threads::spawn_thread,
    quota::{Budget, LimitKind, Reservation, SharedResource},
    weak_map::WeakMap,
};

static BUFFER: LimitKind = LimitKind::bytes("log buffer limit", None);
const BUFFER_BYTES: usize = 32 << 20;
const WRITE_CHUNK_BYTES: usize = 64 * 1024;
/// `flush` returns early if no write completes within this time.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Dropped lines are counted for this long before their notices are written.
const NOTICE_DELAY: Duration = Duration::from_secs(1);
const NOTICE_LEVEL: Level = Level::Warn;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const ERASE_LINE: &str = "\r\x1b[K";

pub(super) struct Sink(Arc<Shared>);

struct Shared {
    buffer: Arc<SharedResource>,
    /// Its accounts always exist, so no app has the sole account, which could fill the buffer.
    host_source: Arc<LogSource>,
    app_sources: Mutex<WeakMap<String, LogSource>>,
    queue: Mutex<Queue>,
    work_queued: Condvar,
    write_completed: Condvar,
}

/// The state that all loggers of one app share, or those of the host.
pub(super) struct LogSource {
    /// The budget of each `LogOrigin`.
    budgets: [Arc<Budget>; 2],
    /// The lines that no notice has reported yet, by `DropCause`.
    dropped_counts: [AtomicU64; 2],
}

struct Queue {
    lines: VecDeque<Line>,
    pending_notices: Vec<PendingNotice>,
    /// When to write the notices, or `None` if `pending_notices` is empty.
    notice_time: Option<Instant>,
    is_writing: bool,
    is_failing: bool,
}

/// A count in a source's `dropped_counts` that is not zero.
struct PendingNotice {
    source: Arc<LogSource>,
    cause: DropCause,
    logger: Logger,
}

struct Line {
    text: String,
    _reservation: Reservation,
    /// Keeps the app's next line on the same account.
    _source: Arc<LogSource>,
}

#[derive(Clone, Copy)]
pub(super) enum DropCause {
    RateLimit,
    BufferFull,
}

/// The notice of each `DropCause`.
const NOTICES: [&str; 2] = [
    "lines over the log limit (--log-limit) were dropped",
    "log lines were dropped because standard error was blocked, failing or read too slowly",
];

impl Sink {
    pub fn start(format: Format) -> io::Result<Self> {
        let buffer = SharedResource::new(&BUFFER, BUFFER_BYTES, None);
        let shared = Arc::new(Shared {
            host_source: LogSource::new(&buffer),
            app_sources: Mutex::new(WeakMap::new()),
            buffer,
            queue: Mutex::new(Queue {
                lines: VecDeque::new(),
                pending_notices: Vec::new(),
                notice_time: None,
                is_writing: false,
                is_failing: false,
            }),
            work_queued: Condvar::new(),
            write_completed: Condvar::new(),
        });
        let sink = Self(Arc::clone(&shared));
        spawn_thread("log", move || shared.run_write_loop(format))?;
        Ok(sink)
    }

    pub fn push(&self, logger: &Logger, origin: LogOrigin, text: String) {
        let source = self.get_source(logger);
        let size = text.capacity() + size_of::<Line>();
        let Ok(_reservation) = source.budgets[origin as usize].try_reserve(size) else {
            return self.count_dropped_line(logger, DropCause::BufferFull);
        };
        self.0.queue.lock().lines.push_back(Line {
            text,
            _reservation,
            _source: source,
        });
        self.0.work_queued.notify_one();
    }

    /// Counts a refusal, and reports it in the next notice instead of in a log line of its own.
    pub fn count_dropped_line(&self, logger: &Logger, cause: DropCause) {
        logger.refusals().record(match cause {
            DropCause::RateLimit => "log limit",
            DropCause::BufferFull => BUFFER.name,
        });
        if NOTICE_LEVEL > logger.get_max_level() {
            return;
        }
        let source = self.get_source(logger);
        if source.dropped_counts[cause as usize].fetch_add(1, Relaxed) > 0 {
            return;
        }
        let logger = Logger {
            app: logger.app.clone(),
            // The tenant's buffer has the lines that only standard error has lost.
            buffer: (logger.buffer.clone()).filter(|_| matches!(cause, DropCause::RateLimit)),
            ..Logger::default()
        };
        let mut queue = self.0.queue.lock();
        queue.pending_notices.push(PendingNotice {
            source,
            cause,
            logger,
        });
        if queue.notice_time.is_none() {
            queue.notice_time = Some(Instant::now() + NOTICE_DELAY);
            self.0.work_queued.notify_one();
        }
    }

    /// Returns the source of `logger`. A version's policy caches it, so its lines need no lookup.
    fn get_source(&self, logger: &Logger) -> Arc<LogSource> {
        let Some(app) = logger.app.as_deref() else {
            return Arc::clone(&self.0.host_source);
        };
        let create = || LogSource::new(&self.0.buffer);
        let look_up = || self.0.app_sources.lock().get_or_create(app, create);
        match &logger.policy {
            Some(policy) => Arc::clone(policy.source.get_or_init(look_up)),
            None => look_up(),
        }
    }

    pub fn flush(&self) {
        let mut queue = self.0.queue.lock();
        while !queue.is_failing
            && (queue.is_writing || !queue.lines.is_empty() || queue.notice_time.is_some())
        {
            if let Some(notice_time) = &mut queue.notice_time {
                *notice_time = Instant::now();
                self.0.work_queued.notify_one();
            }
            if (self.0.write_completed)
                .wait_for(&mut queue, FLUSH_TIMEOUT)
                .timed_out()
            {
                return;
            }
        }
    }
}

impl Shared {
    fn run_write_loop(&self, format: Format) {
        let shows_progress = matches!(format, Format::Text) && io::stderr().is_terminal();
        let mut is_status_shown = false;
        loop {
            let (lines, notices) = self.take_batch(shows_progress);
            let mut text = String::from(if is_status_shown { ERASE_LINE } else { "" });
            text.extend(lines.iter().map(|line| &*line.text));
            let is_full_chunk = text.len() >= WRITE_CHUNK_BYTES;
            text.extend(notices.into_iter().map(|notice| notice.into_line(format)));
            let status = progress::format_status().filter(|_| shows_progress);
            is_status_shown = status.is_some();
            text.extend(status);
            self.write_with_retries(text.as_bytes());
            if !is_full_chunk {
                // Under load, this delay batches lines instead of waking this thread for each one.
                thread::sleep(Duration::from_micros(500));
            }
        }
    }

    /// Waits for work, and takes a chunk of lines and the notices that are due.
    /// With `should_redraw`, waits at most `REDRAW_INTERVAL`.
    fn take_batch(&self, should_redraw: bool) -> (Vec<Line>, Vec<PendingNotice>) {
        let mut queue = self.queue.lock();
        (queue.is_writing, queue.is_failing) = (false, false);
        self.write_completed.notify_all();
        if queue.lines.is_empty() {
            queue.lines.shrink_to(WRITE_CHUNK_BYTES / size_of::<Line>());
            let redraw_time = should_redraw.then(|| Instant::now() + REDRAW_INTERVAL);
            match redraw_time.into_iter().chain(queue.notice_time).min() {
                Some(deadline) => _ = self.work_queued.wait_until(&mut queue, deadline),
                None => self.work_queued.wait(&mut queue),
            }
        }
        queue.is_writing = true;
        let mut byte_count = 0;
        let last_index = queue.lines.iter().position(|line| {
            byte_count += line.text.len();
            byte_count >= WRITE_CHUNK_BYTES
        });
        let line_count = last_index.map_or(queue.lines.len(), |index| index + 1);
        let lines = queue.lines.drain(..line_count).collect();
        match queue.notice_time.take_if(|time| *time <= Instant::now()) {
            Some(_) => (lines, mem::take(&mut queue.pending_notices)),
            None => (lines, Vec::new()),
        }
    }

    fn write_with_retries(&self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match io::stderr().write(bytes) {
                Ok(length @ 1..) => bytes = &bytes[length..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Another process may have made the pipe or terminal non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    thread::sleep(Duration::from_millis(1));
                }
                Ok(0) | Err(_) => {
                    self.queue.lock().is_failing = true;
                    self.write_completed.notify_all();
                    thread::sleep(RETRY_INTERVAL);
                }
            }
        }
    }
}

impl LogSource {
    fn new(buffer: &Arc<SharedResource>) -> Arc<Self> {
        Arc::new(Self {
            budgets: [(); 2].map(|()| Budget::for_account(&buffer.new_account(None))),
            dropped_counts: Default::default(),
        })
    }
}

impl PendingNotice {
    /// Resets the count, and returns the line that reports it.
    fn into_line(self, format: Format) -> String {
        let (logger, index) = (&self.logger, self.cause as usize);
        let count = self.source.dropped_counts[index].swap(0, Relaxed);
        let (message, fields) = (NOTICES[index], [("lines", &count as _)]);
        let record = Record::new(logger, LogOrigin::Host, NOTICE_LEVEL, &message, &fields);
        logger.format_and_buffer(format, &record)
    }
}
