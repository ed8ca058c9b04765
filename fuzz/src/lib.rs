//! Lists the fuzz targets. The checks of the host's parsers are in its `fuzz.rs` files.

mod sdk;
#[cfg(test)]
mod tests;

use sillo_host::fuzzing as host;

use self::Check::{Bytes, Text};

/// A function that panics if a parser violates an invariant on its input.
#[derive(Clone, Copy)]
pub enum Check {
    Bytes(fn(&[u8])),
    Text(fn(&str)),
}

impl Check {
    /// Runs the check. A `Text` check receives the longest prefix of `input` that is valid UTF-8.
    pub fn run(self, input: &[u8]) {
        match self {
            Bytes(check) => check(input),
            Text(check) => check(input.utf8_chunks().next().map_or("", |chunk| chunk.valid())),
        }
    }
}

/// The name and check of each target. The target's seed input is `seeds/NAME.txt`.
pub const TARGETS: &[(&str, Check)] = &[
    ("api_description", Text(host::check_api_description)),
    ("cookie_domains", Bytes(host::check_cookie_domains)),
    ("event_stream", Text(host::check_event_stream)),
    ("forwarded_for", Bytes(host::check_forwarded_for)),
    ("log_line", Text(host::check_log_line)),
    ("manifest", Text(host::check_manifest)),
    ("outbound_url", Text(sdk::check_outbound_url)),
    ("path", Text(host::check_path)),
    ("postgres_array", Text(host::check_postgres_array)),
    ("ranges", Bytes(host::check_ranges)),
    ("router", Text(host::check_router)),
    ("schedule", Text(host::check_schedule)),
    ("sdk_cookies", Bytes(sdk::check_cookies)),
    ("tenant_table", Text(host::check_tenant_table)),
    ("traceparent", Bytes(host::check_traceparent)),
    ("websocket_frames", Bytes(host::check_websocket_frames)),
    ("websocket_origin", Text(host::check_websocket_origin)),
];
