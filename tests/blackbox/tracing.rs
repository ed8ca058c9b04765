//! Tests the spans that an OTLP collector receives.

use std::{convert::Infallible, sync::Arc};

use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use opentelemetry_proto::tonic::{
    common::v1::any_value,
    trace::v1::{Span, TracesData},
};
use parking_lot::Mutex;
use prost::Message;

use crate::support::{
    servers::{Mock, Postgres},
    *,
};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

struct Collector {
    flag: String,
    exports: Arc<Mutex<Vec<(http::request::Parts, TracesData)>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Collector {
    fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let flag = format!("--otlp-endpoint http://{}", listener.local_addr().unwrap());
        let exports = Arc::<Mutex<Vec<_>>>::default();
        let received = Arc::clone(&exports);
        let service = service_fn(move |request: http::Request<Incoming>| {
            let received = Arc::clone(&received);
            async move {
                let (head, body) = request.into_parts();
                let export = TracesData::decode(body.collect().await.unwrap().to_bytes());
                received.lock().push((head, export.unwrap()));
                Ok::<_, Infallible>(http::Response::new(String::new()))
            }
        });
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(
                    http1::Builder::new().serve_connection(TokioIo::new(socket), service.clone()),
                );
            }
        });
        Self {
            flag,
            exports,
            _runtime: runtime,
        }
    }

    fn get_spans(&self) -> Vec<Span> {
        let exports = self.exports.lock();
        let services = exports
            .iter()
            .flat_map(|(_, export)| &export.resource_spans);
        services
            .flat_map(|service| &service.scope_spans)
            .flat_map(|scope| scope.spans.clone())
            .collect()
    }

    #[track_caller]
    fn find_span(&self, name: &str) -> Span {
        let spans = self.get_spans();
        let names = Vec::from_iter(spans.iter().map(|span| span.name.clone()));
        let found = spans.into_iter().find(|span| span.name == name);
        found.unwrap_or_else(|| panic!("no span `{name}` among {names:?}"))
    }

    /// Returns the span `name` and its ancestors, outermost first.
    fn get_ancestry(&self, name: &str) -> Vec<Span> {
        let spans = self.get_spans();
        let find_parent = |child: &Span| {
            spans
                .iter()
                .find(|span| span.span_id == child.parent_span_id)
                .cloned()
        };
        let mut ancestry = Vec::from_iter(std::iter::successors(
            Some(self.find_span(name)),
            find_parent,
        ));
        ancestry.reverse();
        ancestry
    }
}

fn get_names(spans: &[Span]) -> Vec<&str> {
    spans
        .iter()
        .map(|span| span.name.trim_end_matches("::{{closure}}"))
        .collect()
}

fn get_attribute(span: &Span, key: &str) -> String {
    let found = span
        .attributes
        .iter()
        .find(|attribute| attribute.key == key);
    match found.and_then(|attribute| attribute.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        other => panic!("`{key}` is {other:?}"),
    }
}

#[test]
fn a_mail_span_has_the_error_type_and_no_address() {
    let collector = Collector::start();
    let host = run("probe").flags(&collector.flag).start();
    let request = host.request("POST", "/mail").body("Hello");
    (request.header("traceparent", TRACEPARENT).send()).assert_problem(500);
    host.stop();
    let span = collector.find_span("send mail");
    assert_eq!(get_attribute(&span, "mail.recipient_count"), "1");
    assert_eq!(get_attribute(&span, "error.type"), "NotGranted");
    assert_not_contains(&format!("{span:?}"), "example.test");
}

#[test]
fn a_durable_job_continues_the_trace_of_its_enqueue() {
    let (collector, directory) = (Collector::start(), tempfile::tempdir().unwrap());
    let launch = run("probe").flags(&collector.flag).arg("--data-dir");
    let host = launch.arg(directory.path()).start();
    let request = host.request("POST", "/jobs/traced");
    request
        .header("traceparent", TRACEPARENT)
        .send()
        .assert_status(202);
    host.log.wait_for_line("job done traced");
    host.stop();
    let ancestry = collector.get_ancestry("job print-key");
    let names = get_names(&ancestry);
    assert_eq!(names[0], "POST /jobs/{key}");
    assert!(names.ends_with(&["enqueue print-key", "job print-key"]));
    let job_span = ancestry.last().unwrap();
    assert_eq!(job_span.trace_id, ancestry[0].trace_id);
    assert_eq!(get_attribute(job_span, "sillo.job.attempt"), "1");
}

#[test]
fn a_request_has_a_span_for_each_layer_within_its_callers_trace() {
    let collector = Collector::start();
    let launch = run("probe")
        .middleware("probe-middleware")
        .flags(&collector.flag);
    let host = launch
        .host_env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b")
        .start();
    let reply = host
        .request("GET", "/order?token=hidden")
        .header("traceparent", TRACEPARENT)
        .send();
    assert_eq!(
        (reply.assert_ok(), reply.header("x-order")),
        ("C,B,A".into(), vec!["A", "B", "C", "outer"])
    );
    host.stop();

    let spans = collector.get_ancestry("routes::order");
    assert_eq!(get_names(&spans)[0], "GET /order");
    assert_eq!(
        get_names(&spans)[2..],
        ["app", "app", "app", "routes::order"]
    );
    assert!(
        spans
            .iter()
            .all(|span| hex::encode(&span.trace_id) == TRACEPARENT[3..35])
    );
    assert_eq!(hex::encode(&spans[0].parent_span_id), TRACEPARENT[36..52]);
    assert!(spans.is_sorted_by_key(|span| span.start_time_unix_nano));
    assert_eq!(get_attribute(&spans[0], "http.response.status_code"), "200");
    assert_not_contains(&format!("{spans:?}"), "hidden");
    let (head, export) = &collector.exports.lock()[0];
    assert_eq!(
        (head.uri.path(), head.headers["x-key"].as_bytes()),
        ("/v1/traces", &b"a b"[..])
    );
    assert_contains(
        &format!("{:?}", export.resource_spans[0].resource),
        "\"probe\"",
    );
}

#[test]
fn hooks_tasks_sockets_built_in_layers_and_failures_have_spans() {
    let collector = Collector::start();
    let host = run("realtime-app").flags(&collector.flag).start();
    host.post("/job", r#"{"then":"fail"}"#).assert_status(204);
    host.post("/unlisted", "").assert_problem(500);
    host.open_websocket("/talk").close(1000, "");
    host.stop();
    assert_eq!(
        get_names(&collector.get_ancestry("task work::job")),
        ["POST /job", "Compression", "work::router", "task work::job"]
    );
    let task_span = collector.find_span("task work::job");
    assert_eq!(get_attribute(&task_span, "error.type"), "error");
    assert_eq!(task_span.status.unwrap().code, 2);
    assert_not_contains(&format!("{:?}", collector.get_spans()), "boom");
    assert_eq!(
        collector.find_span("POST /unlisted").status.unwrap().code,
        2
    );
    for name in [
        "startup work::finish_startup",
        "shutdown app::{{closure}}",
        "WebSocket /talk",
    ] {
        assert!(collector.find_span(name).parent_span_id.is_empty());
    }
}

#[test]
fn an_outbound_call_propagates_the_trace() {
    let (collector, mock) = (Collector::start(), Mock::start());
    let host = run("probe")
        .flags(&collector.flag)
        .flags(format!("--allow-outbound {}", mock.url("")))
        .start();
    let request = host.request("GET", format!("/fetch?url={}", mock.url("/inspect")));
    let observed = request
        .header("traceparent", TRACEPARENT)
        .header("tracestate", "a=1")
        .send()
        .json();
    host.stop();
    let spans = collector.get_ancestry("GET");
    assert_eq!(get_names(&spans)[4..], ["fetch::fetch", "GET"]);
    assert_eq!(
        observed["headers"]["traceparent"],
        format!(
            "{}{}-01",
            &TRACEPARENT[..36],
            hex::encode(&spans[5].span_id)
        )
    );
    assert_eq!(observed["headers"]["tracestate"], "a=1");
}

#[test]
fn a_call_keeps_its_own_trace_headers_and_its_span_has_its_outcome_but_not_its_path() {
    let (collector, mock) = (Collector::start(), Mock::start());
    let launch = run("outbound-app").flags(&collector.flag);
    let host = launch.arg("--allow-outbound").arg(mock.url("")).start();
    let call = |method, path, query: &str| {
        host.get(format!(
            "/relay?url={}&method={method}&{query}",
            mock.url(path)
        ))
    };
    let own = format!("headers=traceparent:{TRACEPARENT},tracestate:own=1");
    let observed = call("PUT", "/inspect", &own).json();
    assert_eq!(observed["headers"]["traceparent"], TRACEPARENT);
    assert_eq!(observed["headers"]["tracestate"], "own=1");
    call("POST", "/status/503", "").assert_status(503);
    call("DELETE", "/hang", "timeout_ms=50").assert_problem(504);
    host.stop();
    assert_eq!(collector.find_span("PUT").status, None);
    for (name, message) in [("POST", "503"), ("DELETE", "stopped waiting")] {
        assert_contains(&collector.find_span(name).status.unwrap().message, message);
    }
    assert_not_contains(&format!("{:?}", collector.get_spans()), "/inspect");
}

#[test]
fn the_variable_names_the_collector_unless_it_is_empty() {
    let collector = Collector::start();
    let run_with_endpoint = |value| run("probe").host_env("OTEL_EXPORTER_OTLP_ENDPOINT", value);
    run_with_endpoint("").start().stop();
    run_with_endpoint(collector.flag.split_once(' ').unwrap().1)
        .start()
        .stop();
    assert!(!collector.get_spans().is_empty());
    let log = run_with_endpoint("http://me:secret@127.0.0.1").assert_exit_code(2);
    log.assert_order(&["OTEL_EXPORTER_OTLP_ENDPOINT", "expected a collector URL"]);
    log.assert_not_contains("secret");
}

#[test]
fn a_statement_has_a_span_with_its_text() {
    let (collector, directory) = (Collector::start(), tempfile::tempdir().unwrap());
    let database = format!(
        "--database=main=sqlite:{}/main.db",
        directory.path().display()
    );
    let host = run("sql-app").flags(&collector.flag).arg(database).start();
    host.post("/steps", r#"[["one", "select 7 as \"name\""]]"#)
        .assert_ok();
    host.stop();
    let spans = collector.get_ancestry("query main");
    assert_eq!(spans[0].name, "POST /steps");
    assert_eq!(
        get_attribute(spans.last().unwrap(), "db.query.text"),
        "select ? as ?"
    );
}

#[test]
fn no_span_has_a_value_from_sqlite() {
    let directory = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}/main.db", directory.path().display());
    assert_spans_have_no_values(&url, "select json_extract('{}', name) from people");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_span_has_a_value_from_postgres() {
    let postgres = Postgres::start();
    assert_spans_have_no_values(&postgres.url(), "select name::integer from people");
}

/// `failing_query` fails with a message that quotes the column `name` of `people`.
fn assert_spans_have_no_values(database_url: &str, failing_query: &str) {
    let collector = Collector::start();
    let launch = run("leaky").flags(&collector.flag);
    let launch = launch.arg(format!("--database=main={database_url}"));
    let host = launch.arg(format!("--env=QUERY={failing_query}")).start();
    for (target, status) in [
        ("/handler/path-secret?q=query-secret", 500),
        ("/unknown/path-secret", 404),
        ("/panic", 500),
        ("/layer", 500),
        ("/outbound/path-secret", 502),
        ("/task", 204),
    ] {
        host.get(target).assert_status(status);
    }
    host.open_websocket("/socket").assert_close_code(1011);
    host.signal(Signal::TERM);
    let log = host.assert_exit_code(1);
    for subject in ["request", "task `", "WebSocket handler", "shutdown hook"] {
        let lines = log.find_lines("row-secret");
        assert!(lines.iter().any(|line| line.contains(subject)), "{subject}");
    }

    let spans = collector.get_spans();
    assert_not_contains(&format!("{spans:?}"), "secret");
    for (name, error_type) in [
        ("GET /handler/{value}", "500"),
        ("fail_in_handler", "500"),
        ("panic_in_handler", "500"),
        ("fail_in_layer", "500"),
        ("task run_failing_query", "error"),
        ("WebSocket /socket", "error"),
        ("shutdown run_failing_query", "error"),
    ] {
        let is_failed = |span: &&Span| span.name == name && span.status.is_some();
        let span = spans.iter().find(is_failed).expect(name);
        assert_eq!(get_attribute(span, "error.type"), error_type, "{name}");
    }
    assert_eq!(
        get_attribute(&collector.find_span("GET /task"), "url.path"),
        "/task"
    );
    assert_eq!(
        get_attribute(&collector.find_span("query main"), "db.query.text"),
        "create table people (name text); insert into people values (?) ?"
    );
}

#[test]
fn the_callers_sampling_flag_overrides_the_rate_unless_its_header_is_malformed() {
    let collector = Collector::start();
    let host = run("probe")
        .flags(&collector.flag)
        .flags("--trace-sample 0")
        .start();
    let zero_trace = format!("00-{}{}", "0".repeat(32), &TRACEPARENT[35..]);
    let unsampled = TRACEPARENT.replace("-01", "-00");
    for header in [
        &unsampled,
        &zero_trace,
        &TRACEPARENT.to_uppercase(),
        &format!("{TRACEPARENT}-x"),
        &TRACEPARENT.replace("00-", "ff-"),
        "é",
    ] {
        host.request("GET", "/hello")
            .header("traceparent", header)
            .send()
            .assert_ok();
    }
    host.request("GET", "/name")
        .header("traceparent", format!("cc{}-x", &TRACEPARENT[2..]))
        .send()
        .assert_ok();
    host.stop();
    let spans = collector.get_spans();
    assert_eq!(
        (spans.len(), get_names(&spans).pop()),
        (5, Some("GET /name"))
    );
}

#[test]
fn an_unavailable_collector_logs_one_warning_and_fails_no_request() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let host = run("probe")
        .flags(format!(
            "--otlp-endpoint http://{}",
            silent.local_addr().unwrap()
        ))
        .start();
    drop(silent.accept());
    host.log.wait_for_line("spans are dropped");
    (0..20).for_each(|_| drop(host.get("/hello").assert_ok()));
    host.stop().assert_logged_once("spans are dropped");
    run("probe")
        .flags("--otlp-endpoint localhost:4318")
        .assert_exit_code(2)
        .assert_contains_all(&["expected a collector URL"]);
}
