//! The settings that grant a bucket. No test here contacts a server.

use super::*;

#[test]
fn a_bucket_that_is_not_granted_names_the_flag() {
    let host = run("bucket-app").start();
    put_object(&host, "a", "x").assert_problem(500);
    host.log.wait_for_line("add `--bucket files=URL`");
    host.get("/.sillo/objects/a").assert_problem(404);
    let log = sillo_host("inspect").arg(guest("bucket-app"));
    log.assert_exit_code(0).assert_contains_all(&["--bucket"]);
}

#[test]
fn an_invalid_url_is_refused_without_quoting_its_secret() {
    for (url, expected) in [
        ("uploads", "must be `file:DIR` or `s3://"),
        ("file:", "needs a directory"),
        ("s3://bucket", "needs exactly one of `KEY:SECRET@`"),
        (
            "s3://key:hunter2@bucket?credentials=environment",
            "exactly one",
        ),
        (
            "s3://bucket?credentials=environment",
            "needs `AWS_ACCESS_KEY_ID`",
        ),
        ("s3://hunter2@bucket", "expected `KEY:SECRET`"),
        (
            "s3://key:hunter2@localhost:9000/bucket",
            "goes in `?endpoint=`",
        ),
        ("s3://key:hunter2@bucket/../a", "must be a valid key"),
        (
            "s3://key:hunter2@bucket?zone=a",
            "takes only the parameters",
        ),
        (
            "s3://key:hunter2@bucket?endpoint=http://s3.invalid",
            "must use `https://`",
        ),
    ] {
        // The arguments are parsed before the missing component is noticed, and nothing is served.
        let mut launch = sillo_host("run missing.wasm --bucket").arg(format!("files={url}"));
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            launch = launch.without_host_env(&name);
        }
        let log = launch.assert_exit_code(2);
        log.assert_contains_all(&[expected]);
        log.assert_not_contains("hunter2");
    }
}

#[test]
fn a_directory_that_cannot_be_used_is_named_only_in_the_log() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().display().to_string();
    let host = run_with_bucket(&format!("file:{path}")).start();
    let reply = put_object(&host, "a", "x");
    reply.assert_retryable_503();
    assert_not_contains(&reply.assert_status(503), &path);
    assert_contains(&host.log.wait_for_line("Not a directory"), &path);
}
