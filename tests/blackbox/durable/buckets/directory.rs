//! A bucket in a directory: its quota, its signed URLs, its format, a kill and a full disk.

use std::{fs, path::Path, process::Command, thread};

use super::*;

fn run_with_directory(path: &Path) -> Launch {
    run_with_bucket(&format!("file:{}", path.display())).flags("--namespace app")
}

/// Returns the numbers of blobs and of pending markers in the bucket under `path`.
fn count_files(path: &Path) -> [usize; 2] {
    ["objects/*/*", "pending/*"].map(|pattern| {
        let pattern = format!("{}/app/files/{pattern}", path.display());
        glob::glob(&pattern).unwrap().count()
    })
}

#[track_caller]
fn wait_for_file_counts(path: &Path, expected: [usize; 2]) {
    wait_until("only the expected files remain", || {
        count_files(path) == expected
    });
}

/// Returns the URL that `write_and_sign` has logged for `key`.
fn find_logged_url(log: &Log, key: &str) -> String {
    let line = log.wait_for_line(&format!("wrote {key}: streamed at "));
    let (_, rest) = line.split_once("streamed at ").unwrap();
    rest.split(' ').next().unwrap().into()
}

#[test]
fn every_operation_works_and_leaves_no_other_files() {
    let directory = tempfile::tempdir().unwrap();
    let host = run_with_directory(directory.path()).start();
    get_object(&host, "absent").assert_problem(404);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    cases::check_operations(&host);
    wait_for_file_counts(directory.path(), [list_keys(&host, "", 7).len(), 0]);
}

#[test]
fn tenants_are_isolated() {
    cases::check_tenants("file:objects");
}

#[test]
fn a_key_can_be_the_prefix_of_another_and_keys_are_listed_by_their_bytes() {
    let directory = tempfile::tempdir().unwrap();
    let host = run_with_directory(directory.path()).start();
    let keys = ["A", "a", "a b", "a-b", "a/b", "a/b/c", "a0"];
    for index in [4, 1, 5, 0, 6, 3, 2] {
        put_object(&host, keys[index], keys[index]).assert_ok();
    }
    assert_eq!(list_keys(&host, "", 1), keys);
    for key in keys {
        assert_eq!(get_object(&host, key).assert_ok(), key);
    }
}

#[test]
fn probe_streams_a_large_object_in_bounded_memory_and_a_download_holds_no_instance() {
    let directory = tempfile::tempdir().unwrap();
    let limits =
        "--body-limit 1GiB --memory-limit 16MiB --total-memory-limit 40MiB --max-concurrency 1";
    let bucket = format!("--bucket=files=file:{}", directory.path().display());
    let host = run("probe").flags(limits).arg(bucket).start();
    let content = bytes::Bytes::from(random_bytes(64 * MIB));
    host.put("/objects/a%20b/c", content.clone()).assert_ok();
    let download = host
        .request("GET", "/objects/a%20b/c")
        .start()
        .wait_for_head();
    let range = host.get_with_headers("/objects/a%20b/c", &[("range", "bytes=5-9")]);
    assert_eq!((range.status, range.body), (206, content.slice(5..10)));
    host.put("/objects/a%20b/c", "new").assert_ok();
    assert!(download.finish().unwrap().body == content);
}

#[test]
fn the_quota_counts_stored_objects_and_uploads_in_progress() {
    let directory = tempfile::tempdir().unwrap();
    let launch = run_with_directory(directory.path()).flags("--bucket-limit 3MiB");
    let host = launch.clone().start();
    put_object(&host, "a", vec![0; 2 * MIB]).assert_ok();
    put_object(&host, "a", vec![1; 2 * MIB]).assert_ok();
    drop(host);
    let host = launch.start();
    let refusal = put_object(&host, "b", vec![0; MIB]).assert_status(507);
    assert_contains(&refusal, "--bucket-limit = 3.0 MiB");
    let (upload, pending) = host.request("PUT", "/object?key=b").start_upload();
    upload.send(vec![0; 2 * MIB]);
    pending.wait_for_reply().assert_problem(507);
    delete_object(&host, "a");
    put_object(&host, "b", vec![0; 2 * MIB]).assert_ok();
    wait_for_file_counts(directory.path(), [1, 0]);
}

#[test]
fn an_upload_in_progress_is_limited_by_objects_stored_after_its_start() {
    let directory = tempfile::tempdir().unwrap();
    let host = run_with_directory(directory.path())
        .flags("--bucket-limit 6MiB")
        .start();
    let (upload, pending) = host.request("PUT", "/object?key=slow").start_upload();
    upload.send(vec![0; MIB + 1]);
    wait_for_file_counts(directory.path(), [1, 1]);
    put_object(&host, "stored", vec![0; 4 * MIB]).assert_ok();
    upload.send(vec![0; MIB + 1]);
    pending.wait_for_reply().assert_problem(507);
    wait_for_file_counts(directory.path(), [1, 0]);
}

#[test]
fn a_deleted_object_counts_against_the_quota_until_its_download_ends() {
    let directory = tempfile::tempdir().unwrap();
    let host = run_with_directory(directory.path())
        .flags("--bucket-limit 49MiB")
        .start();
    // The object is larger than the sockets' buffers, so its download cannot finish unread.
    put_object(&host, "large", vec![0; 48 * MIB]).assert_ok();
    let mut download = host.open_socket();
    download.send_head("GET /object?key=large", &[]);
    assert_eq!(download.read_status(), 200);
    delete_object(&host, "large");
    let (upload, pending) = host.request("PUT", "/object?key=next").start_upload();
    upload.send(vec![0; 2 * MIB]);
    pending.wait_for_reply().assert_problem(507);
    drop(download);
    wait_until("the deleted object's quota is released", || {
        let reply = host
            .request("PUT", "/object?key=next")
            .body(vec![0; MIB + 1])
            .send();
        reply.status == 200
    });
}

#[test]
fn two_processes_write_read_and_delete_one_key_concurrently() {
    let directory = tempfile::tempdir().unwrap();
    let hosts = [(); 2].map(|()| run_with_directory(directory.path()).start());
    thread::scope(|scope| {
        for byte in 0..6_u8 {
            let client = hosts[usize::from(byte % 2)].client();
            scope.spawn(move || {
                for _ in 0..5 {
                    put_object(client, "shared", vec![byte; 100_000]).assert_ok();
                    let reply = get_object(client, "shared");
                    if reply.status != 404 {
                        assert_eq!(reply.status, 200);
                        assert!(reply.body == vec![reply.body[0]; 100_000]);
                    }
                    delete_object(client, "shared");
                }
            });
        }
    });
    wait_for_file_counts(directory.path(), [0, 0]);
}

#[test]
fn the_bucket_timeout_limits_the_wait_for_the_lock_of_another_process() {
    let directory = tempfile::tempdir().unwrap();
    // The request would time out with a 504 before SQLite's usual busy timeout of 5 seconds.
    let flags = "--bucket-timeout 100ms --request-timeout 4s";
    let host = run_with_directory(directory.path()).flags(flags).start();
    put_object(&host, "a", "x").assert_ok();
    let index = rusqlite::Connection::open(directory.path().join("app/files/index.db")).unwrap();
    index.execute_batch("begin exclusive").unwrap();
    let refusal = get_object(&host, "a").assert_status(503);
    assert_contains(&refusal, "another process has locked the bucket's index");
    drop(index);
    assert_eq!(get_object(&host, "a").assert_ok(), "x");
}

#[test]
fn a_kill_during_an_upload_keeps_acknowledged_objects_and_leaves_no_files() {
    let directory = tempfile::tempdir().unwrap();
    let host = run_with_directory(directory.path()).start();
    put_object(&host, "kept", "old").assert_ok();
    let _sockets = ["kept", "new"].map(|key| start_partial_upload(&host, key, 2 * MIB));
    wait_for_file_counts(directory.path(), [3, 2]);

    // Another process's sweep must leave the uploads that are in progress.
    let replica = run_with_directory(directory.path()).start();
    assert_eq!(list_keys(&replica, "", 10), ["kept"]);
    assert_eq!(count_files(directory.path()), [3, 2]);

    drop((host, replica));
    let host = run_with_directory(directory.path()).start();
    assert_eq!(get_object(&host, "kept").assert_ok(), "old");
    get_object(&host, "new").assert_problem(404);
    assert_eq!(count_files(directory.path()), [1, 0]);
}

#[test]
fn a_full_disk_refuses_writes_and_allows_reads_and_deletes() {
    let disk = SmallDisk::new(8 * MIB);
    let launch = disk.attach(run_with_directory(disk.path()));
    let host = launch.clone().start();
    put_object(&host, "large", vec![1; 3 * MIB]).assert_ok();
    for content in ["older", "old"] {
        put_object(&host, "kept", content).assert_ok();
    }
    wait_for_file_counts(&disk.get_external_path(""), [2, 0]);
    disk.fill(0);
    let refusal = put_object(&host, "kept", vec![2; MIB / 2]).assert_status(507);
    assert_contains(&refusal, "disk is full");
    host.log.wait_for_line("No space left on device");
    wait_for_file_counts(&disk.get_external_path(""), [2, 0]);

    drop(host);
    let host = launch.start();
    assert_eq!(get_object(&host, "kept").assert_ok(), "old");
    delete_object(&host, "large");
    wait_for_file_counts(&disk.get_external_path(""), [1, 0]);
    wait_until("the freed space is usable", || {
        put_object(&host, "kept", vec![2; MIB / 2]).status == 200
    });
    disk.free();
    put_object(&host, "large", vec![1; 5 * MIB]).assert_ok();
}

#[test]
fn signed_urls_have_the_apps_address_and_are_served_without_script() {
    let keys = "prefix = '/shop'\nbuckets.files = 'file:objects'\nenv.HOOK_KEY = 'hook'";
    let (_config_dir, host) = serve_config(
        format_app("one", "bucket-app", keys)
            + &format_app("two", "bucket-app", &keys.replace("'hook'", "'second'")),
    );
    let [one, two] = ["one.test", "two.test"].map(|name| host.with_authority(name));
    let path = find_logged_url(&host.log, "hook");
    assert!(path.starts_with("/shop/.sillo/objects/hook?"), "{path}");
    assert_eq!(one.get(&path).assert_ok(), "streamed");
    two.get(&path).assert_problem(403);
    one.get("/shop/.sillo/objects/hook").assert_problem(403);

    let sign = |route: &str| {
        let url = one.get(format!("/shop/{route}?key=page")).assert_ok();
        url.strip_prefix("http://one.test").unwrap().to_owned()
    };
    let put_page = || {
        let headers = [("content-type", "text/html"), ("if-none-match", "*")];
        let request = one.request("PUT", sign("sign-put")).headers(&headers);
        request.body("<script></script>").send()
    };
    put_page().assert_ok();
    put_page().assert_problem(412);
    let reply = one.get(sign("sign-get"));
    assert_eq!(reply.header("content-security-policy"), ["sandbox"]);
}

#[test]
fn a_command_writes_an_object_and_signs_it_with_the_public_url() {
    let directory = tempfile::tempdir().unwrap();
    let flags = "--namespace app --bucket-public-url https://files.example/";
    let bucket = format!("--bucket=files=file:{}", directory.path().display());
    let exec = sillo_host("exec").flags(flags).arg(bucket);
    let log = exec
        .arg(guest("bucket-app"))
        .arg("write")
        .assert_exit_code(0);
    let url = find_logged_url(&log, "command");
    let host = run_with_directory(directory.path()).start();
    let path = url.strip_prefix("https://files.example").unwrap();
    assert_eq!(host.get(path).assert_ok(), "streamed");
}

#[test]
fn a_directory_of_format_1_is_read_and_a_later_format_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let fixture = workspace().join("tests/blackbox/durable/buckets/format_1");
    let mut copy = Command::new("cp");
    copy.arg("-R")
        .arg(fixture.join("app"))
        .arg(directory.path());
    assert!(copy.status().unwrap().success());
    let host = run_with_directory(directory.path()).start();
    assert_eq!(list_keys(&host, "", 10), ["a", "a/é b.csv"]);
    let reply = get_object(&host, "a/é b.csv");
    assert_eq!(reply.assert_ok(), "id,total\n1,20\n");
    assert_eq!(reply.header("content-type"), ["text/csv"]);
    // This URL has the fixture's signature and an expiry in the year 2100.
    let signed_path = fs::read_to_string(fixture.join("signed_path.txt")).unwrap();
    assert_eq!(host.get(signed_path.trim()).assert_ok(), "first");
    put_object(&host, "a", "second").assert_ok();
    wait_for_file_counts(directory.path(), [2, 0]);

    let index = rusqlite::Connection::open(directory.path().join("app/files/index.db")).unwrap();
    index.execute_batch("pragma user_version = 2").unwrap();
    put_object(&host, "a", "third").assert_problem(500);
    host.log
        .wait_for_line("has format 2, and this host supports 1");
}
