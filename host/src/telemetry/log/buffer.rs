//! Keeps each tenant's most recent records in memory, as JSON lines, for the admin API.
//!
//! A buffer's capacity doubles as it fills, up to `MAX_CAPACITY`. Once the host's limit is reached,
//! a buffer grows only by halving one that is larger than it will be. The sharing rule does not
//! apply, because a tenant never releases its history, and later tenants would get no share.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Format, Level, LogOrigin, Logger};

/// A buffer gets this capacity even at the host's limit. It holds a notice of missed lines.
const MIN_CAPACITY: usize = 256;
const MAX_CAPACITY: usize = 1 << 20;
/// The buffers of all tenants may use this fraction of the host's memory limit.
const MEMORY_LIMIT_DIVISOR: usize = 16;
const MAX_POOL_BYTES: usize = 256 << 20;
/// A reader copies this much under a buffer's lock, and the rest of the last line.
const READ_CHUNK_BYTES: usize = 32 * 1024;

/// The memory that the buffers of one host share.
pub struct LogBufferPool {
    is_enabled: AtomicBool,
    limit: usize,
    /// This lock is taken before that of any ring, and a ring's capacity changes only under it.
    allocations: Mutex<Allocations>,
}

#[derive(Default)]
struct Allocations {
    used_bytes: usize,
    /// The rings above `MIN_CAPACITY`, by capacity and address.
    by_capacity: BTreeMap<(usize, usize), Arc<SharedRing>>,
}

/// One tenant's buffer. Its readers end when it is dropped.
pub struct LogBuffer {
    pool: Arc<LogBufferPool>,
    shared: Arc<SharedRing>,
}

#[derive(Default)]
struct SharedRing {
    ring: Mutex<Ring>,
    changed: Notify,
}

#[derive(Default)]
struct Ring {
    /// Complete lines, oldest first.
    bytes: VecDeque<u8>,
    capacity: usize,
    /// The position of the oldest line.
    start: Position,
    end_line_index: u64,
    /// The number of times that the ring has been cleared.
    generation: u64,
}

/// The start of a line, counted from the first line that was ever written.
#[derive(Clone, Copy, Default)]
struct Position {
    offset: u64,
    line_index: u64,
}

impl LogBufferPool {
    /// Returns a disabled pool for a host whose memory limit is `host_memory` bytes.
    pub fn new(host_memory: usize) -> Arc<Self> {
        Arc::new(Self {
            is_enabled: AtomicBool::new(false),
            limit: (host_memory / MEMORY_LIMIT_DIVISOR).min(MAX_POOL_BYTES),
            allocations: Mutex::default(),
        })
    }

    /// Sets whether the pool's buffers accept records.
    pub fn set_enabled(&self, is_enabled: bool) {
        self.is_enabled.store(is_enabled, Relaxed);
    }

    pub fn new_buffer(self: &Arc<Self>) -> Arc<LogBuffer> {
        Arc::new(LogBuffer {
            pool: Arc::clone(self),
            shared: Arc::default(),
        })
    }

    /// Doubles the capacity of `shared` until it is at least `required_bytes`, or cannot grow.
    fn grow_ring(&self, shared: &Arc<SharedRing>, required_bytes: usize) {
        let mut allocations = self.allocations.lock();
        let mut capacity = shared.ring.lock().capacity;
        while capacity < required_bytes.min(MAX_CAPACITY) {
            let new_capacity = (2 * capacity).max(MIN_CAPACITY);
            let is_within_limit = allocations.used_bytes + new_capacity - capacity <= self.limit;
            if !is_within_limit && allocations.halve_largest_above(new_capacity) {
                continue;
            }
            if !is_within_limit && capacity > 0 {
                return;
            }
            allocations.resize_ring(shared, new_capacity);
            capacity = new_capacity;
        }
    }
}

impl Allocations {
    /// Halves the largest ring if its capacity exceeds `min_capacity`, and returns whether it did.
    fn halve_largest_above(&mut self, min_capacity: usize) -> bool {
        match self.by_capacity.last_key_value() {
            Some((&(capacity, _), largest)) if capacity > min_capacity => {
                self.resize_ring(&Arc::clone(largest), capacity / 2);
                true
            }
            _ => false,
        }
    }

    fn resize_ring(&mut self, shared: &Arc<SharedRing>, capacity: usize) {
        let (mut ring, address) = (shared.ring.lock(), Arc::as_ptr(shared).addr());
        self.used_bytes = self.used_bytes - ring.capacity + capacity;
        self.by_capacity.remove(&(ring.capacity, address));
        if capacity > MIN_CAPACITY {
            (self.by_capacity).insert((capacity, address), Arc::clone(shared));
        }
        ring.evict_to(capacity);
        ring.capacity = capacity;
        ring.bytes.shrink_to(capacity);
        let free_bytes = capacity - ring.bytes.len();
        ring.bytes.reserve_exact(free_bytes);
    }
}

impl Ring {
    /// Evicts the oldest lines until at most `max_bytes` are left.
    fn evict_to(&mut self, max_bytes: usize) {
        let excess_bytes = self.bytes.len().saturating_sub(max_bytes);
        let end = self.skip_lines(self.start, excess_bytes);
        self.bytes.drain(..self.get_index(end));
        self.start = end;
    }

    fn get_index(&self, position: Position) -> usize {
        (position.offset - self.start.offset) as usize
    }

    fn get_end(&self) -> Position {
        Position {
            offset: self.start.offset + self.bytes.len() as u64,
            line_index: self.end_line_index,
        }
    }

    /// Returns the first start of a line that is at least `min_bytes` after `position`, or the end.
    fn skip_lines(&self, mut position: Position, min_bytes: usize) -> Position {
        let min_offset = position.offset + min_bytes as u64;
        let mut bytes = self.bytes.range(self.get_index(position)..);
        while position.offset < min_offset
            && let Some(index) = bytes.position(|byte| *byte == b'\n')
        {
            position.offset += index as u64 + 1;
            position.line_index += 1;
        }
        position
    }

    /// Returns the start of the last `line_count` lines.
    fn find_last_lines(&self, line_count: usize) -> Position {
        let bytes = self.bytes.iter().enumerate().rev();
        match bytes.filter(|(_, byte)| **byte == b'\n').nth(line_count) {
            Some((index, _)) => Position {
                offset: self.start.offset + index as u64 + 1,
                line_index: self.end_line_index - line_count as u64,
            },
            None => self.start,
        }
    }
}

impl LogBuffer {
    pub(super) fn is_enabled(&self) -> bool {
        self.pool.is_enabled.load(Relaxed)
    }

    /// Appends `line`, which `logger` has written. One that exceeds the capacity is replaced by a notice.
    pub(super) fn push(&self, logger: &Logger, line: &str) {
        let mut ring = self.shared.ring.lock();
        let required_bytes = ring.bytes.len() + line.len();
        if ring.capacity < required_bytes.min(MAX_CAPACITY) {
            drop(ring);
            self.pool.grow_ring(&self.shared, required_bytes);
            ring = self.shared.ring.lock();
        }
        let notice = (line.len() > ring.capacity)
            .then(|| format_notice(logger, "a line was too long for the log buffer", 1));
        let line = notice.as_deref().unwrap_or(line);
        if let Some(max_bytes) = ring.capacity.checked_sub(line.len()) {
            ring.evict_to(max_bytes);
            ring.bytes.extend(line.as_bytes());
            ring.end_line_index += 1;
        }
        drop(ring);
        self.shared.changed.notify_waiters();
    }

    /// Discards every line, releases the memory, and ends the current readers.
    pub fn clear(&self) {
        self.shared.ring.lock().generation += 1;
        (self.pool.allocations.lock()).resize_ring(&self.shared, 0);
        self.shared.changed.notify_waiters();
    }
}

impl Drop for LogBuffer {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Logger {
    /// Returns the last `line_count` lines of the tenant's buffer, in chunks of complete lines. With
    /// `should_follow`, every later line follows, until the buffer is cleared. Lines that are
    /// evicted before they are read are replaced by one notice with their count.
    pub fn read_buffer(
        &self,
        line_count: usize,
        should_follow: bool,
    ) -> impl Stream<Item = Bytes> + Send + use<> {
        let reader = self.buffer.as_ref().map(|buffer| {
            let ring = buffer.shared.ring.lock();
            Reader {
                shared: Arc::clone(&buffer.shared),
                logger: Logger {
                    app: self.app.clone(),
                    ..Logger::default()
                },
                generation: ring.generation,
                position: ring.find_last_lines(line_count),
                end: (!should_follow).then(|| ring.get_end()),
            }
        });
        stream::unfold(reader, async |reader| {
            let mut reader = reader?;
            Some((reader.read_chunk().await?, Some(reader)))
        })
    }
}

struct Reader {
    shared: Arc<SharedRing>,
    /// Names the app in notices. It has no reference to the buffer, which would keep that alive.
    logger: Logger,
    generation: u64,
    position: Position,
    /// The position at which to stop, or `None` for a follower.
    end: Option<Position>,
}

impl Reader {
    /// Waits for the next lines. Returns `None` at `end`, or once the ring has been cleared.
    async fn read_chunk(&mut self) -> Option<Bytes> {
        let shared = Arc::clone(&self.shared);
        loop {
            // This future receives every notification from its creation on.
            let changed = shared.changed.notified();
            match self.take_available(&shared.ring)? {
                chunk if chunk.is_empty() => changed.await,
                chunk => return Some(chunk),
            }
        }
    }

    fn take_available(&mut self, ring: &Mutex<Ring>) -> Option<Bytes> {
        let ring = ring.lock();
        let end = self.end.unwrap_or(ring.get_end());
        let is_finished = self.end.is_some() && self.position.offset >= end.offset;
        if is_finished || ring.generation != self.generation {
            return None;
        }
        let start = self.position;
        if start.offset < ring.start.offset {
            self.position = ring.start;
            let missed_count = ring.start.line_index.min(end.line_index) - start.line_index;
            drop(ring);
            let message = "lines left the log buffer before they were read";
            return Some(format_notice(&self.logger, message, missed_count).into());
        }
        let min_bytes = READ_CHUNK_BYTES.min((end.offset - start.offset) as usize);
        self.position = ring.skip_lines(start, min_bytes);
        let range = ring.get_index(start)..ring.get_index(self.position);
        Some(ring.bytes.range(range).copied().collect())
    }
}

fn format_notice(logger: &Logger, message: &str, missed_count: u64) -> String {
    let fields = [("missed", &missed_count as _)];
    Format::Json.format_line(logger, LogOrigin::Host, Level::Warn, &message, &fields)
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{FutureExt, StreamExt};
    use serde_json::Value;

    use super::*;

    fn create_logger(pool: &Arc<LogBufferPool>) -> Logger {
        Logger {
            buffer: Some(pool.new_buffer()),
            ..Logger::default()
        }
    }

    /// Writes a line of 100 bytes for each index.
    fn write_lines(logger: &Logger, indexes: std::ops::Range<usize>) {
        for index in indexes {
            (logger.buffer.as_ref().unwrap()).push(logger, &format!("{index:99}\n"));
        }
    }

    /// Returns the lines that `stream` yields without waiting.
    fn take_lines(mut stream: impl Stream<Item = Bytes> + Unpin) -> Vec<Value> {
        let mut lines = Vec::new();
        while let Some(Some(chunk)) = stream.next().now_or_never() {
            let text = str::from_utf8(&chunk).unwrap();
            lines.extend(text.lines().map(|line| line.parse::<Value>().unwrap()));
        }
        lines
    }

    fn read_all_lines(logger: &Logger) -> Vec<Value> {
        take_lines(pin!(logger.read_buffer(usize::MAX, false)))
    }

    #[test]
    fn a_reader_gets_the_last_lines_and_a_follower_every_later_one() {
        let logger = create_logger(&LogBufferPool::new(1 << 30));
        write_lines(&logger, 0..5);
        let reader = pin!(logger.read_buffer(2, false));
        let mut follower = pin!(logger.read_buffer(0, true));
        assert!(take_lines(&mut follower).is_empty());
        write_lines(&logger, 5..2000);
        assert_eq!(take_lines(reader), [3, 4]);
        assert_eq!(take_lines(&mut follower), Vec::from_iter(5..2000));
        drop(logger);
        assert_eq!(follower.next().now_or_never(), Some(None));
    }

    #[test]
    fn a_slow_follower_is_told_how_many_lines_it_missed() {
        let logger = create_logger(&LogBufferPool::new(1 << 30));
        let follower = pin!(logger.read_buffer(0, true));
        write_lines(&logger, 0..20_000);
        let (lines, missed_count) = (take_lines(follower), 20_000 - MAX_CAPACITY / 100);
        assert_eq!(lines[0]["fields"]["missed"], missed_count.to_string());
        assert_eq!(lines[1..], Vec::from_iter(missed_count..20_000));
    }

    #[test]
    fn a_line_above_the_capacity_becomes_a_notice() {
        let logger = create_logger(&LogBufferPool::new(0));
        (logger.buffer.as_ref().unwrap()).push(&logger, &format!("{:1000}\n", 1));
        assert_eq!(read_all_lines(&logger)[0]["fields"]["missed"], "1");
    }

    #[test]
    fn at_the_hosts_limit_only_the_largest_buffers_lose_lines() {
        let pool = LogBufferPool::new(MEMORY_LIMIT_DIVISOR << 18);
        let early_logger = create_logger(&pool);
        write_lines(&early_logger, 0..20);
        let noisy_loggers = [(); 30].map(|()| create_logger(&pool));
        for logger in &noisy_loggers {
            write_lines(logger, 0..3000);
        }
        let late_logger = create_logger(&pool);
        write_lines(&late_logger, 0..20);
        assert!(pool.allocations.lock().used_bytes <= pool.limit);
        for logger in [&early_logger, &late_logger] {
            assert_eq!(read_all_lines(logger), Vec::from_iter(0..20));
        }
        for logger in &noisy_loggers {
            assert!((40..200).contains(&read_all_lines(logger).len()));
        }
        drop((early_logger, late_logger, noisy_loggers));
        let allocations = pool.allocations.lock();
        assert_eq!(allocations.used_bytes, 0);
        assert!(allocations.by_capacity.is_empty());
    }
}
