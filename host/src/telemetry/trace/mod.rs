//! Records traces. While tracing is disabled, no `Trace` is created.

mod error_type;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod parent;
mod span;
mod sql_text;

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use http::HeaderMap;
use opentelemetry_proto::tonic::trace::v1 as otlp;
pub use otlp::span::SpanKind as Kind;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::parent::Parent;
pub use self::{
    error_type::ErrorType,
    span::{Span, new_attribute},
    sql_text::MaskedSql,
};
use crate::{
    quota::{Budget, LimitKind, Reservation, SharedResource},
    telemetry::log::Logger,
    weak_map::WeakMap,
};

static QUEUE: LimitKind = LimitKind::count("span queue limit", None);
/// The maximum number of spans queued for export, which tenants share by the sharing rule.
const QUEUE_CAPACITY: usize = 16 * 1024;
/// The span limit of one request, hook or task, so that a loop in one cannot fill the export queue.
const MAX_SPANS: usize = 1000;

/// An app's name, one of its ended spans, and the span's reservation in the export queue.
pub type FinishedSpan = (String, otlp::Span, Reservation);

/// The sampling ratio, and one tenant's access to the host's export queue.
pub struct Tracer {
    sample_ratio: f64,
    queue: Arc<ExportQueue>,
    budget: Arc<Budget>,
}

struct ExportQueue {
    sender: mpsc::UnboundedSender<FinishedSpan>,
    capacity: Arc<SharedResource>,
    budgets_by_app: Mutex<WeakMap<String, Budget>>,
}

impl Tracer {
    /// Returns a tracer and its export queue. `sample_ratio` applies to traces with no remote
    /// parent.
    pub fn new(sample_ratio: f64) -> (Arc<Self>, mpsc::UnboundedReceiver<FinishedSpan>) {
        let (sender, spans) = mpsc::unbounded_channel();
        let capacity = SharedResource::new(&QUEUE, QUEUE_CAPACITY, None);
        let tracer = Self {
            sample_ratio,
            budget: Budget::for_account(&capacity.new_account(None)),
            queue: Arc::new(ExportQueue {
                sender,
                capacity,
                budgets_by_app: Mutex::new(WeakMap::new()),
            }),
        };
        (Arc::new(tracer), spans)
    }

    /// Returns a tracer whose spans count against the account that the versions of `app` share.
    pub fn for_app(&self, app: &str) -> Arc<Self> {
        let queue = &self.queue;
        let create_budget = || Budget::for_account(&queue.capacity.new_account(None));
        Arc::new(Self {
            sample_ratio: self.sample_ratio,
            queue: Arc::clone(queue),
            budget: (queue.budgets_by_app.lock()).get_or_create(app, create_budget),
        })
    }

    fn queue_span(&self, logger: &Logger, span: otlp::Span) {
        match self.budget.try_reserve(1) {
            Ok(reservation) => {
                let app = logger.app.clone().unwrap_or_default();
                // The queue is closed only after the final export.
                let _ = self.queue.sender.send((app, span, reservation));
            }
            Err(exceeded) => logger.log_refusal(
                exceeded.kind.name,
                format_args!(
                    "a span was dropped: {exceeded}; the trace collector is too slow, so lower \
                     --trace-sample"
                ),
            ),
        }
    }
}

/// The part of a distributed trace that one request, hook or task records.
pub struct Trace {
    tracer: Arc<Tracer>,
    logger: Logger,
    id: u128,
    is_sampled: bool,
    state: Option<http::HeaderValue>,
    /// The id of the next span's parent, or 0 if it has none.
    current_span_id: AtomicU64,
    span_count: AtomicUsize,
}

impl Trace {
    /// Continues the trace that `headers` identify, or starts a new one. Returns `None` if tracing
    /// is disabled.
    pub fn start(logger: &Logger, headers: Option<&HeaderMap>) -> Option<Arc<Self>> {
        let tracer = logger.tracer.as_ref()?;
        let parent = headers
            .and_then(Parent::from_headers)
            .unwrap_or_else(|| Parent {
                trace_id: rand::random_range(1..=u128::MAX),
                span_id: 0,
                is_sampled: rand::random_bool(tracer.sample_ratio),
                state: None,
            });
        Some(Self::from_parent(tracer, logger, parent))
    }

    /// Continues the trace of a stored `traceparent`, or starts a new one if that is not valid.
    pub fn resume(logger: &Logger, trace_parent: Option<&str>) -> Option<Arc<Self>> {
        logger.tracer.as_ref()?;
        let value = trace_parent.and_then(|text| text.try_into().ok());
        let headers = HeaderMap::from_iter(value.map(|value| (parent::TRACEPARENT, value)));
        Self::start(logger, Some(&headers))
    }

    /// Continues this trace under the current span, for independent work such as a background task.
    pub fn fork(&self) -> Arc<Self> {
        Self::from_parent(
            &self.tracer,
            &self.logger,
            self.to_parent(self.current_span_id.load(Relaxed)),
        )
    }

    pub fn is_sampled(&self) -> bool {
        self.is_sampled
    }

    /// Starts a span that does not become the parent of later spans.
    pub fn start_span(self: &Arc<Self>, name: &str, kind: Kind) -> Span {
        Span::new(self, name, kind)
    }

    /// Starts a span that is the parent of later spans, even after it has ended.
    pub fn start_root_span(self: &Arc<Self>, name: &str, kind: Kind) -> Span {
        let span = self.start_span(name, kind);
        self.current_span_id.store(span.id(), Relaxed);
        span
    }

    /// Starts a span that is the parent of later spans until it ends.
    pub fn enter_span(self: &Arc<Self>, name: &str) -> Span {
        self.start_root_span(name, Kind::Internal)
            .restore_parent_on_drop()
    }

    fn from_parent(tracer: &Arc<Tracer>, logger: &Logger, parent: Parent) -> Arc<Self> {
        Arc::new(Self {
            tracer: Arc::clone(tracer),
            logger: logger.clone(),
            id: parent.trace_id,
            is_sampled: parent.is_sampled,
            state: parent.state,
            current_span_id: parent.span_id.into(),
            span_count: AtomicUsize::new(0),
        })
    }

    fn to_parent(&self, span_id: u64) -> Parent {
        Parent {
            trace_id: self.id,
            span_id,
            is_sampled: self.is_sampled,
            state: self.state.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_app_that_fills_the_export_queue_displaces_no_span_of_another() {
        let (tracer, mut spans) = Tracer::new(1.0);
        let loggers = [("loud", 2 * QUEUE_CAPACITY), ("quiet", 100)].map(|(app, span_count)| {
            let logger = Logger {
                app: Some(app.into()),
                tracer: Some(tracer.for_app(app)),
                refusals: Some(Arc::default()),
                ..Logger::default()
            };
            for _ in 0..span_count {
                drop(Trace::start(&logger, None).unwrap().enter_span("span"));
            }
            logger
        });
        let apps = Vec::from_iter(std::iter::from_fn(|| Some(spans.try_recv().ok()?.0)));
        assert!(apps.len() <= QUEUE_CAPACITY);
        assert_eq!(apps.iter().filter(|app| *app == "quiet").count(), 100);
        let dropped_count = (2 * QUEUE_CAPACITY + 100 - apps.len()) as u64;
        let refusals = loggers.map(|logger| logger.refusals.unwrap().snapshot());
        assert_eq!(
            refusals,
            [vec![("span_queue".into(), dropped_count)], vec![]]
        );
    }
}
