//! Buckets: the same cases on a directory and on SeaweedFS, and the faults and settings of each.

mod cases;
mod directory;
mod grants;
mod s3;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::*;

fn run_with_bucket(url: &str) -> Launch {
    let launch = run("bucket-app").flags("--body-limit 1GiB --bucket");
    launch.arg(format!("files={url}"))
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn format_target(route: &str, key: &str) -> String {
    format!("/{route}?key={}", encode(key))
}

#[track_caller]
fn put_object(client: &Client, key: &str, body: impl Into<bytes::Bytes>) -> Reply {
    client.put(format_target("object", key), body)
}

#[track_caller]
fn get_object(client: &Client, key: &str) -> Reply {
    client.get(format_target("object", key))
}

#[track_caller]
fn delete_object(client: &Client, key: &str) {
    let reply = (client.request("DELETE", format_target("object", key))).send();
    assert!(reply.status < 300, "status {}", reply.status);
}

/// Returns the keys that start with `prefix`, from all pages of `limit` objects.
#[track_caller]
fn list_keys(client: &Client, prefix: &str, limit: usize) -> Vec<String> {
    let (mut keys, mut after) = (Vec::new(), String::new());
    loop {
        let target = format!("{}&limit={limit}{after}", format_target("list", prefix));
        let page = client.get(target).json();
        let objects = page["objects"].as_array().unwrap();
        assert!(objects.len() <= limit && keys.len() < 1000);
        keys.extend((objects.iter()).map(|object| object["key"].as_str().unwrap().to_owned()));
        match page["next"].as_str() {
            Some(next) => after = format!("&after={}", encode(next)),
            None => return keys,
        }
    }
}

/// Starts a request for an absolute URL on loopback.
fn request_url(method: &str, url: &str) -> Request {
    let uri: http::Uri = url.parse().unwrap();
    let authority = uri.authority().unwrap().as_str();
    let address: std::net::SocketAddr = authority.parse().unwrap();
    assert!(address.ip().is_loopback());
    let client = Client::new(address).with_authority(authority);
    client.request(method, uri.path_and_query().unwrap().as_str())
}

/// Sends the first `sent_bytes` of an upload that declares twice as many.
fn start_partial_upload(client: &Client, key: &str, sent_bytes: usize) -> Socket {
    let mut socket = client.open_socket();
    let request_line = format!("PUT {}", format_target("object", key));
    let length = format!("content-length: {}", 2 * sent_bytes);
    socket.send_head(&request_line, &[&length]);
    socket.send(vec![7; sent_bytes]);
    socket
}
