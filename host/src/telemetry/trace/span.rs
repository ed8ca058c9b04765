//! Records one span, which ends when it is dropped.

use std::{
    fmt::Display,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Instant, UNIX_EPOCH},
};

use http::HeaderMap;
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, KeyValue, any_value::Value},
    trace::v1::{self as otlp, status::StatusCode},
};

use super::{ErrorType, Kind, MAX_SPANS, Trace};

/// The maximum length of a span's name and of each string attribute.
const MAX_CHARACTERS: usize = 1024;

pub struct Span(Box<ActiveSpan>);

struct ActiveSpan {
    trace: Arc<Trace>,
    id: u64,
    parent_id: u64,
    restores_parent: bool,
    started_at: Instant,
    /// The data to export, or `None` if the trace is not sampled or has reached `MAX_SPANS`.
    record: Option<otlp::Span>,
}

impl Span {
    pub(super) fn new(trace: &Arc<Trace>, name: &str, kind: Kind) -> Self {
        let (id, parent_id) = (
            rand::random_range(1..=u64::MAX),
            trace.current_span_id.load(Relaxed),
        );
        let is_recorded = trace.is_sampled && trace.span_count.fetch_add(1, Relaxed) < MAX_SPANS;
        let record = is_recorded.then(|| otlp::Span {
            trace_id: trace.id.to_be_bytes().into(),
            span_id: id.to_be_bytes().into(),
            parent_span_id: if parent_id == 0 {
                Vec::new()
            } else {
                parent_id.to_be_bytes().into()
            },
            trace_state: trace
                .state
                .as_ref()
                .and_then(|state| state.to_str().ok())
                .unwrap_or("")
                .into(),
            name: trace.sanitize_text(name),
            kind: kind.into(),
            start_time_unix_nano: UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
            ..otlp::Span::default()
        });
        Self(Box::new(ActiveSpan {
            trace: Arc::clone(trace),
            id,
            parent_id,
            restores_parent: false,
            started_at: Instant::now(),
            record,
        }))
    }

    pub(super) fn id(&self) -> u64 {
        self.0.id
    }

    pub(super) fn restore_parent_on_drop(mut self) -> Self {
        self.0.restores_parent = true;
        self
    }

    pub fn set_name(&mut self, name: impl Display) {
        self.update_record(|record, trace| record.name = trace.sanitize_text(name));
    }

    pub fn set_string_attribute(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.update_record(|record, trace| {
            record.attributes.push(new_attribute(
                key,
                Value::StringValue(trace.sanitize_text(value)),
            ))
        })
    }

    pub fn set_int_attribute(&mut self, key: &str, value: impl Into<i64>) -> &mut Self {
        self.update_record(|record, _| {
            record
                .attributes
                .push(new_attribute(key, Value::IntValue(value.into())))
        })
    }

    /// Marks the span as failed. `description` is static so that it cannot contain user data.
    pub fn mark_failed(&mut self, description: &'static str) {
        self.set_error_status(description);
    }

    /// Marks the span as failed, with the type of `error` but not its message.
    pub fn record_error(&mut self, error: &impl ErrorType) {
        let error_type = error.get_error_type();
        self.set_string_attribute("error.type", &error_type)
            .set_error_status(&error_type);
    }

    /// Ends the span, with an error status only if `result` is an error.
    pub fn end<T>(mut self, result: &Result<T, impl ErrorType>) {
        match result {
            Ok(_) => _ = self.update_record(|record, _| record.status = None),
            Err(error) => self.record_error(error),
        }
    }

    fn set_error_status(&mut self, description: &str) {
        self.update_record(|record, _| {
            record.status = Some(otlp::Status {
                code: StatusCode::Error.into(),
                message: description.into(),
            })
        });
    }

    /// Adds trace context to `headers`, so that this span is the parent of the recipient's spans.
    pub fn inject_context(&self, headers: &mut HeaderMap) {
        self.0.trace.to_parent(self.0.id).write_headers(headers);
    }

    /// Returns the `traceparent` that makes this span the parent in `Trace::resume`.
    pub fn format_trace_parent(&self) -> String {
        self.0.trace.to_parent(self.0.id).format_trace_parent()
    }

    fn update_record(&mut self, update: impl FnOnce(&mut otlp::Span, &Trace)) -> &mut Self {
        if let Some(record) = &mut self.0.record {
            update(record, &self.0.trace);
        }
        self
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let ActiveSpan {
            trace,
            parent_id,
            restores_parent,
            started_at,
            record,
            ..
        } = &mut *self.0;
        if *restores_parent {
            trace.current_span_id.store(*parent_id, Relaxed);
        }
        let Some(mut record) = record.take() else {
            return;
        };
        record.end_time_unix_nano =
            record.start_time_unix_nano + started_at.elapsed().as_nanos() as u64;
        trace.tracer.queue_span(&trace.logger, record);
    }
}

impl Trace {
    /// Masks the app's secrets in `text`, and truncates it to `MAX_CHARACTERS`.
    fn sanitize_text(&self, text: impl Display) -> String {
        format!("{:.MAX_CHARACTERS$}", self.logger.redact(text))
    }
}

pub fn new_attribute(key: &str, value: Value) -> KeyValue {
    KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
        ..KeyValue::default()
    }
}
