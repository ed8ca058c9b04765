//! Exports the checks that the fuzz targets in `fuzz/` run. Each one panics if a parser violates an
//! invariant on its input. This is not a stable API.

pub use crate::{
    app::fuzz::{check_api_description, check_manifest},
    capabilities::{
        channels::fuzz::check_event_stream,
        outbound::fuzz::{GRANTED_ORIGIN, check_outbound_origin},
        sql::check_postgres_array,
    },
    http::fuzz::check_path,
    jobs::check_schedule,
    pipeline::{builtin::check_ranges, router::fuzz::check_router},
    server::fuzz::check_forwarded_for,
    telemetry::{log::fuzz::check_log_line, trace::fuzz::check_traceparent},
    tenants::fuzz::{check_cookie_domains, check_tenant_table},
    websocket::fuzz::{check_websocket_frames, check_websocket_origin},
};
