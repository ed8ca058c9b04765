//! Tests streamed `multipart/form-data` uploads.

use super::fixture::*;

const CONTENT_TYPE: &str = "multipart/form-data; boundary=cut";
const FILE_PART_HEAD: &str =
    "--cut\r\nContent-Disposition: form-data; name=\"photo\"; filename=\"a.png\"\r\n\r\n";
const CLOSING_BOUNDARY: &str = "--cut--\r\n";
/// The memory limit is half the size of the large uploads.
const LOW_MEMORY_FLAGS: &str = "--memory-limit 8MiB --body-limit 64MiB --cpu-limit 1h";

fn format_field(name: &str, value: &str) -> String {
    format!("--cut\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
}

fn post_multipart(host: &Host, path: &str, body: impl Into<bytes::Bytes>) -> Reply {
    let request = host
        .request("POST", path)
        .header("content-type", CONTENT_TYPE);
    request.body(body).send()
}

#[test]
fn parts_arrive_in_order_regardless_of_chunk_boundaries() {
    let host = run_api_app().start();
    let body = format_field("title", "Zoë")
        + &format_field("skip", "x")
        + FILE_PART_HEAD
        + "\r\n--cu\r\n"
        + CLOSING_BOUNDARY;
    let expected = "title: Zoë\nphoto: a.png, 6 bytes";
    assert_eq!(
        post_multipart(&host, "/models/upload", body.clone()).assert_ok(),
        expected
    );

    let request = host.request("POST", "/models/upload");
    let (upload, pending) = request.header("content-type", CONTENT_TYPE).start_upload();
    body.bytes().for_each(|byte| upload.send(vec![byte]));
    drop(upload);
    assert_eq!(pending.wait_for_reply().assert_ok(), expected);
}

#[test]
fn a_part_has_its_decoded_file_name_or_none_if_no_file_was_chosen() {
    let host = run_api_app().start();
    let make_part = |parameter| FILE_PART_HEAD.replace("filename=\"a.png\"", parameter) + "\r\n";
    let body =
        make_part("filename*=utf-8''%C3%A4.odt") + &make_part("filename=\"\"") + CLOSING_BOUNDARY;
    let expected = "photo: ä.odt, 0 bytes\nphoto: ";
    assert_eq!(
        post_multipart(&host, "/models/upload", body).assert_ok(),
        expected
    );
}

#[test]
fn the_handler_gets_a_part_before_the_upload_ends() {
    let host = run_api_app().start();
    let request = host.request("POST", "/models/upload");
    let (upload, pending) = request.header("content-type", CONTENT_TYPE).start_upload();
    upload.send(FILE_PART_HEAD);
    host.log.wait_for_line("receiving a.png");
    upload.send(format!("abc\r\n{CLOSING_BOUNDARY}"));
    drop(upload);
    assert_eq!(
        pending.wait_for_reply().assert_ok(),
        "photo: a.png, 3 bytes"
    );
}

#[test]
fn a_part_larger_than_the_guests_memory_can_be_read_or_skipped() {
    let host = run_api_app().flags(LOW_MEMORY_FLAGS).start();
    let large = "x".repeat(16 * MIB);
    let body = format_field("skip", &large) + FILE_PART_HEAD + &large + "\r\n" + CLOSING_BOUNDARY;
    let expected = format!("photo: a.png, {} bytes", large.len());
    assert_eq!(
        post_multipart(&host, "/models/upload", body).assert_ok(),
        expected
    );
}

#[test]
fn many_small_parts_do_not_accumulate_in_memory() {
    let host = run_api_app().flags(LOW_MEMORY_FLAGS).start();
    let body = format_field("a", &"x".repeat(1024)).repeat(16 * 1024) + CLOSING_BOUNDARY;
    assert_eq!(
        post_multipart(&host, "/models/upload/count", body).assert_ok(),
        "16384"
    );
}

#[test]
fn a_malformed_upload_is_a_400() {
    let host = run_api_app().start();
    for body in [
        Vec::new(),
        b"no boundary".to_vec(),
        b"--cut".to_vec(),
        b"--cut\r\nContent-Disposition".to_vec(),
        b"--cut\r\nnot a header\r\n\r\nx\r\n--cut--".to_vec(),
        b"--cut\r\nContent-Disposition: form-data; name=a\r\n\r\n\xff\r\n--cut--".to_vec(),
        format!("{FILE_PART_HEAD}cut short").into(),
        format_field("skip", "with no end").into(),
    ] {
        post_multipart(&host, "/models/upload", body).assert_problem(400);
    }
    for content_type in ["text/plain", "multipart/form-data", ""] {
        let request = host.request("POST", "/models/upload");
        request
            .header("content-type", content_type)
            .send()
            .assert_problem(415);
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn an_oversized_preamble_or_part_head_is_rejected_before_it_ends() {
    let host = run_api_app().start();
    for start in ["", "--cut\r\nX-Long: "] {
        let request = host.request("POST", "/models/upload");
        let (upload, pending) = request.header("content-type", CONTENT_TYPE).start_upload();
        upload.send(start.to_owned() + &"x".repeat(65 * 1024));
        pending.wait_for_reply().assert_problem(400);
    }
}

#[test]
fn an_upload_over_the_body_limit_is_a_413() {
    let host = run_api_app().flags("--body-limit 1KiB").start();
    let request = host.request("POST", "/models/upload");
    let body = format_field("a", &"x".repeat(2000)) + CLOSING_BOUNDARY;
    request
        .header("content-type", CONTENT_TYPE)
        .send_chunked(body)
        .assert_problem(413);
}
