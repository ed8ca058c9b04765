//! Tests HTTP/2 clients that cancel requests.

use super::raw_http2::{ENHANCE_YOUR_CALM, NO_ERROR, RawHttp2};
use crate::support::*;

fn queue_cancelled_requests(client: &mut RawHttp2, count: usize, path: &str) {
    for _ in 0..count {
        let stream_id = client.queue_get(path);
        client.queue_cancellation(stream_id);
    }
}

#[test]
fn cancelling_all_permitted_streams_in_one_write_affects_no_other_request() {
    let host = run("probe").start();
    let mut client = RawHttp2::connect(&host);
    let unrelated = client.queue_get("/sleep/200");
    queue_cancelled_requests(&mut client, 200, "/hello");
    assert_eq!(client.flush().read_body(unrelated), "slept");

    let stream_ids = Vec::from_iter((0..200).map(|_| client.queue_get("/hello")));
    stream_ids
        .into_iter()
        .for_each(|id| client.queue_cancellation(id));
    let later = client.queue_get("/hello");
    assert_eq!(client.flush().read_body(later), "Hello, World!");
}

#[test]
fn a_flood_of_cancellations_ends_only_its_connection() {
    let host = run("probe").start();
    let mut client = RawHttp2::connect(&host);
    queue_cancelled_requests(&mut client, 1000, "/hello");
    assert_eq!(client.flush().read_to_close(false), Some(ENHANCE_YOUR_CALM));
    host.get("/hello").assert_ok();
}

#[test]
fn a_flood_of_cancellations_in_small_batches_gets_a_goaway() {
    let flags = format!("--max-concurrency 1 --max-queue 10000 --request-timeout {LONG_TIMEOUT}");
    let host = run("probe").flags(flags).start();
    let mut client = RawHttp2::connect(&host);
    let goaway = (0..30).find_map(|batch_index| {
        queue_cancelled_requests(&mut client, 100, "/sleep/3600000");
        // The host answers this itself, which shows that it has read the batch.
        let marker =
            client.queue_headers(&[(":method", "GET"), (":scheme", "http"), (":path", "/")]);
        Some((batch_index, client.flush().try_read_body(marker).err()?))
    });
    assert!(matches!(goaway, Some((10.., NO_ERROR))), "{goaway:?}");
}
