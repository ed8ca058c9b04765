//! A bucket on SeaweedFS. The server is slow to start, so each test has several parts.

use std::{thread, time::Duration};

use super::{cases::MULTIPART_BYTES, *};
use crate::support::servers::{S3_ACCESS_KEY, S3_SECRET_KEY, SeaweedFs};

const MARKER_PREFIX: &str = "root/app/.multipart-1/files/";

fn run_with_server(server: &SeaweedFs) -> Launch {
    run_with_bucket(&server.format_url("root")).flags("--namespace app")
}

fn count_uploads(server: &SeaweedFs) -> usize {
    let listing = server.send("GET", "?uploads=", "").assert_ok();
    listing.matches("<UploadId>").count()
}

fn list_markers(server: &SeaweedFs) -> Vec<String> {
    let target = format!("?list-type=2&prefix={}", MARKER_PREFIX.replace('/', "%2F"));
    let listing = server.send("GET", &target, "").assert_ok();
    let keys = (listing.split("<Key>").skip(1)).map(|rest| rest.split('<').next().unwrap());
    Vec::from_iter(keys.filter(|key| !key.ends_with('/')).map(String::from))
}

#[track_caller]
fn wait_for_uploads(server: &SeaweedFs, count: usize) {
    wait_until("only the expected uploads and markers remain", || {
        count_uploads(server) == count && list_markers(server).len() == count
    });
}

#[test]
#[ignore = "needs SeaweedFS"]
fn every_operation_works_and_leaves_no_multipart_upload() {
    guest("bucket-app");
    let server = SeaweedFs::start();
    let host = run_with_server(&server).start();
    cases::check_operations(&host);
    let stored = server.send("GET", "/root/app/files/keys/100%25", "");
    assert_eq!(stored.assert_ok(), "keys/100%");
    wait_for_uploads(&server, 0);
    cases::check_tenants(&server.format_url("tenants"));
    check_directory_markers(&server);
    check_credentials(&server);
    check_kill_during_upload(&server, host);
}

/// Checks that a listing reaches every object beside the markers that an S3 console creates.
fn check_directory_markers(server: &SeaweedFs) {
    let host = run_with_bucket(&server.format_url("markers"))
        .flags("--namespace app")
        .start();
    for key in ["a", "b-1", "e", "f"] {
        put_object(&host, key, "").assert_ok();
    }
    for marker in ["", "b/", "c/", "d/"] {
        (server.send("PUT", &format!("/markers/app/files/{marker}"), "")).assert_ok();
    }
    assert_eq!(list_keys(&host, "", 1), ["a", "b-1", "e", "f"]);
}

fn check_credentials(server: &SeaweedFs) {
    let url = server.format_url("credentials");
    let host = run_with_bucket(&url.replace(S3_SECRET_KEY, "wrong-secret")).start();
    put_object(&host, "a", "x").assert_problem(500);
    host.log
        .wait_for_line("denied access with the granted credentials");
    host.log.assert_not_contains("wrong-secret");

    let host = run_with_bucket(&url.replace("@test-bucket", "@absent-bucket")).start();
    get_object(&host, "a").assert_problem(500);
    host.log.wait_for_line("does not exist on its server");

    let url = url.replace(&format!("{S3_ACCESS_KEY}:{S3_SECRET_KEY}@"), "");
    let launch = run_with_bucket(&format!("{url}&credentials=environment"))
        .host_env("AWS_ACCESS_KEY_ID", S3_ACCESS_KEY)
        .host_env("AWS_SECRET_ACCESS_KEY", S3_SECRET_KEY)
        .without_host_env("AWS_SESSION_TOKEN");
    put_object(&launch.start(), "a", "x").assert_ok();
}

fn check_kill_during_upload(server: &SeaweedFs, host: Host) {
    let _sockets = ["old", "recent"].map(|key| start_partial_upload(&host, key, MULTIPART_BYTES));
    wait_for_uploads(server, 2);
    drop(host);
    // A marker's name has its upload's start time, so renaming one makes that upload a day old.
    let markers = list_markers(server);
    let content = server
        .send("GET", &format!("/{}", markers[0]), "")
        .assert_ok();
    (server.send("PUT", &format!("/{MARKER_PREFIX}1-renamed"), &content)).assert_ok();
    (server.send("DELETE", &format!("/{}", markers[0]), "")).assert_status(204);

    let host = run_with_server(server).start();
    get_object(&host, "old").assert_problem(404);
    put_object(&host, "next", vec![0; MULTIPART_BYTES]).assert_ok();
    wait_for_uploads(server, 1);
    assert_eq!(list_markers(server), markers[1..]);
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_hung_or_stopped_server_causes_503s_and_the_host_recovers() {
    guest("bucket-app");
    let mut server = SeaweedFs::start();
    let host = run_with_server(&server)
        .flags("--bucket-timeout 2s")
        .start();
    let wait_for_recovery = || {
        wait_until("a write succeeds", || {
            put_object(&host, "a", "x").status == 200
        });
        assert_eq!(get_object(&host, "a").assert_ok(), "x");
    };
    wait_for_recovery();

    server.signal(Signal::STOP);
    let refusal = put_object(&host, "delayed", "y").assert_status(503);
    assert_contains(&refusal, "timed out (--bucket-timeout = 2s)");
    server.signal(Signal::CONT);
    wait_for_recovery();

    thread::scope(|scope| {
        let writers = ["w0", "w1", "w2", "w3"].map(|key| {
            let client = host.client();
            scope.spawn(move || {
                let mut replies = (0..10_000).map(|_| put_object(client, key, vec![0; 100_000]));
                replies.find(|reply| reply.status != 200).unwrap()
            })
        });
        thread::sleep(Duration::from_millis(200));
        server.kill();
        for writer in writers {
            let reply = writer.join().unwrap();
            reply.assert_retryable_503();
            assert_not_contains(&reply.assert_status(503), "127.0.0.1");
        }
    });
    get_object(&host, "a").assert_retryable_503();
    host.log.wait_for_line("Connection refused");
    server.restart();
    wait_for_recovery();
    host.log.assert_not_contains(S3_SECRET_KEY);
}
