//! Fuzz checks for the WebSocket origin policy and frame tracking.

use std::sync::{Arc, LazyLock};

use http::Method;
use serde_json::json;
use url::Url;

use super::{WebSocketRoute, frame_tracker::FrameTracker};
use crate::{
    fuzz_input::split_fields,
    http::{ClientInfo, RequestHead, origin::OriginPattern},
    telemetry::log::{LogPolicy, Logger},
};

/// This logger has the lowest rate limit, because each rejected handshake logs a warning.
static LOGGER: LazyLock<Logger> = LazyLock::new(|| Logger {
    policy: Some(Arc::new(LogPolicy::new(1, &[]))),
    ..Logger::default()
});

/// Checks that a handshake is accepted only from the app's own origin or an allowed one. The lines
/// of `input` are the route's allowed origin, the page's URL and the WebSocket's URL.
pub fn check_websocket_origin(input: &str) {
    let [allowed_origin, page_url, socket_url] = split_fields(input);
    let entry = json!({ "id": 0, "origins": [allowed_origin] });
    let route = WebSocketRoute::new(&serde_json::from_value(entry).unwrap(), "/");
    let (Ok(route), Ok(page_url), Ok(socket_url)) =
        (route, Url::parse(page_url), Url::parse(socket_url))
    else {
        return;
    };
    if !matches!(socket_url.scheme(), "http" | "https") {
        return;
    }
    let authority = &socket_url[url::Position::BeforeHost..url::Position::AfterPort];
    let origin = page_url.origin().ascii_serialization();
    let headers = [("host", authority), ("origin", &origin)];
    let parse_header =
        |(name, value): (&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
    let head = RequestHead {
        method: Method::GET,
        target: "/".into(),
        escaped_path: None,
        prefix: None,
        headers: headers.map(parse_header).into_iter().collect(),
        client: ClientInfo {
            address: [192, 0, 2, 1].into(),
            is_secure: socket_url.scheme() == "https",
            is_proxied: false,
        },
        is_handshake: true,
        is_rewritten: false,
        id: None,
        trace: None,
        app_call: None,
    };
    let has_page_origin =
        |url: &str| Url::parse(url).is_ok_and(|url| url.origin() == page_url.origin());
    let is_same_origin = has_page_origin(socket_url.as_str());
    // A proxy may have terminated TLS.
    let is_own_origin = is_same_origin || has_page_origin(&format!("https://{authority}"));
    let matches_pattern =
        (allowed_origin.parse::<OriginPattern>()).is_ok_and(|pattern| pattern.matches(&origin));
    match route.check_handshake(&head, &LOGGER) {
        Ok(()) => assert!(is_own_origin || matches_pattern || has_page_origin(allowed_origin)),
        Err(_) => assert!(!is_same_origin && allowed_origin != origin || origin == "null"),
    }
}

/// Checks that frame tracking does not depend on how the stream is split across reads. The first
/// byte of `input` is the size of each read, and an odd size also enables compression.
pub fn check_websocket_frames(input: &[u8]) {
    let Some((&read_size, stream)) = input.split_first() else {
        return;
    };
    let allows_compression = read_size % 2 == 1;
    let [chunked, contiguous] = [usize::from(read_size), stream.len()].map(|read_size| {
        let mut tracker = FrameTracker::new(allows_compression);
        let mut rewritten = stream.to_vec();
        (rewritten.chunks_mut(read_size.max(1))).for_each(|chunk| tracker.scan(chunk));
        assert!(allows_compression || rewritten == stream);
        let encodings = Vec::from_iter(stream.iter().map(|_| tracker.take_encoding()));
        let unparsed_count = (0..=stream.len()).position(|_| {
            let are_all_parsed = tracker.are_all_parsed();
            tracker.record_parsed();
            are_all_parsed
        });
        (
            unparsed_count,
            tracker.remaining_payload_bytes(),
            rewritten,
            encodings,
        )
    });
    assert_eq!(chunked, contiguous);
}
