//! Tests static file serving, and its confinement to the granted directory.

use std::os::unix::fs::symlink;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;

/// Creates a directory that contains `public/`, which tests grant, and `secret.txt` outside it.
fn create_site() -> TempDir {
    let site = TempDir::new().unwrap();
    for (path, content) in [
        ("secret.txt", &b"secret"[..]),
        ("public/.env", b"secret"),
        ("public/.git/config", b"secret"),
        ("public/digits.txt", b"0123456789"),
        ("public/a b/index.html", b"index"),
        ("public/large.bin", &random_bytes(MIB + 1)),
    ] {
        let path = site.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    site
}

fn grant_site(site: &TempDir, launch: Launch) -> Launch {
    launch
        .arg("--folder")
        .arg(format!("site={}/public", site.path().display()))
}

#[test]
fn files_are_served_in_every_scope_and_other_requests_fall_through() {
    let site = create_site();
    for scope in SCOPES {
        for layers in ["static_files", "guest,static_files"] {
            let host = grant_site(&site, run_with_scoped_layers(scope, layers)).start();
            let reply = host.get("/files/digits.txt?v=1");
            assert_eq!(reply.assert_ok(), "0123456789");
            assert_eq!(reply.header("content-type"), ["text/plain; charset=utf-8"]);
            assert_eq!(reply.header("cache-control"), ["max-age=5"]);
            assert!(host.get("/files/large.bin").body == random_bytes(MIB + 1));
            assert_eq!(host.get("/files/missing").assert_ok(), "no file");
            host.post("/files/digits.txt", "").assert_problem(405);
        }
    }
}

#[test]
fn a_file_needs_no_instance() {
    let site = create_site();
    let (host, _running) = start_saturated(grant_site(&site, run_with_layers("static_files")));
    assert_eq!(host.get("/files/a%20b/").assert_ok(), "index");
    assert_eq!(
        host.get("/files/a%20b?x").header("location"),
        ["./a%20b/?x"]
    );
    let head = host.request("HEAD", "/files/large.bin").send();
    assert_eq!(head.header("content-length"), [(MIB + 1).to_string()]);
}

#[test]
fn nothing_hidden_linked_or_outside_is_served() {
    let site = create_site();
    let public = site.path().join("public");
    symlink("../secret.txt", public.join("link")).unwrap();
    symlink("../secret.txt", public.join("index.html")).unwrap();
    symlink("..", public.join("up")).unwrap();
    symlink(".env", public.join("env")).unwrap();
    mkfifoat(CWD, public.join("pipe"), Mode::RWXU).unwrap();
    let host = grant_site(&site, run_with_layers("static_files")).start();
    let (absolute, long) = (
        format!("{}/secret.txt", site.path().display()),
        "a".repeat(300),
    );
    for path in [
        "",
        "link",
        "up/secret.txt",
        "env",
        "pipe",
        ".env",
        "%2eenv",
        ".git/config",
        "..%2fsecret.txt",
        "a%20b%2f..%2f..%2fsecret.txt",
        "digits.txt%00",
        "digits.txt/",
        "%ff",
        &absolute,
        &long,
    ] {
        assert_eq!(
            host.get(format!("/files/{path}")).assert_ok(),
            "no file",
            "{path}"
        );
    }
    for path in [
        "/files/../secret.txt",
        "/files/%2e%2e/secret.txt",
        "/filesdigits.txt",
    ] {
        host.get(path).assert_problem(404);
    }
}

#[test]
fn range_and_conditional_requests_are_honoured() {
    let site = create_site();
    let host = grant_site(&site, run_with_layers("static_files")).start();
    let get = |headers: &[_]| host.get_with_headers("/files/digits.txt", headers);
    for (range, body, served) in [
        ("bytes=2-4", "234", "bytes 2-4/10"),
        ("bytes=8-", "89", "bytes 8-9/10"),
        ("bytes=-3", "789", "bytes 7-9/10"),
        ("bytes=9-18446744073709551615", "9", "bytes 9-9/10"),
    ] {
        let reply = get(&[("range", range)]);
        assert_eq!(reply.assert_status(206), body);
        assert_eq!(reply.header("content-range"), [served]);
    }
    assert_eq!(
        get(&[("range", "bytes=10-")]).header("content-range"),
        ["bytes */10"]
    );
    let large = host.get_with_headers("/files/large.bin", &[("range", "bytes=5-500000")]);
    assert!(large.body == random_bytes(MIB + 1)[5..=500_000]);

    let full_reply = get(&[]);
    let (tag, date) = (
        full_reply.header("etag")[0],
        full_reply.header("last-modified")[0],
    );
    for (headers, status) in [
        (&[("range", "bytes=-0")][..], 416),
        (&[("range", "bytes=0-1,3-4")], 200),
        (&[("range", "bytes=4-2")], 200),
        (&[("range", "bytes=0-1"), ("if-range", tag)], 206),
        (&[("range", "bytes=0-1"), ("if-range", "\"old\"")], 200),
        (&[("if-none-match", tag)], 304),
        (&[("if-modified-since", date)], 304),
        (
            &[("if-modified-since", date), ("if-none-match", "\"old\"")],
            200,
        ),
        (&[("if-match", "\"old\"")], 412),
    ] {
        assert_eq!(get(headers).status, status, "{headers:?}");
    }
    fs::write(site.path().join("public/digits.txt"), "new").unwrap();
    assert_eq!(get(&[("if-none-match", tag)]).assert_ok(), "new");
}

#[test]
fn a_served_directory_is_relative_to_the_config_file() {
    let keys = r#"folders = { here = "." }
        middleware = [{ builtin = "static_files", prefix = "/", folder = "here" }]"#;
    let config = Config::new("layered", keys);
    fs::write(config.0.path().join("index.html"), "home").unwrap();
    let host = config.launch().start();
    assert_eq!(host.get("/").assert_ok(), "home");
    assert_eq!(host.get("/hello").assert_ok(), "hello");
}

#[test]
fn a_directory_must_be_granted_and_exist() {
    run_with_layers("static_files")
        .assert_exit_code(2)
        .assert_logged_once("--folder site=DIR");
    let empty = TempDir::new().unwrap();
    grant_site(&empty, run_with_layers("static_files"))
        .assert_exit_code(2)
        .assert_logged_once("which is not a directory");
}

#[test]
fn a_change_is_detected_when_the_size_and_modification_time_stay_the_same() {
    let site = create_site();
    let host = grant_site(&site, run_with_layers("static_files")).start();
    // The larger file is over the size up to which the host hashes the content.
    for length in [10, 8 * MIB + 1] {
        let target = format!("/files/{length}.bin");
        let write_file = |byte| {
            let path = site.path().join(format!("public/{length}.bin"));
            fs::write(&path, vec![byte; length]).unwrap();
            fs::File::open(path)
                .unwrap()
                .set_modified(std::time::UNIX_EPOCH)
                .unwrap();
        };
        write_file(0);
        for byte in 1..=2 {
            let old = host.request("HEAD", &target).send();
            let (tag, date) = (old.header("etag")[0], old.header("last-modified")[0]);
            host.get_with_headers(&target, &[("if-none-match", tag)])
                .assert_status(304);
            // The delay exceeds the resolution of the kernel's file timestamps.
            std::thread::sleep(std::time::Duration::from_millis(20));
            write_file(byte);
            for conditions in [
                &[("if-none-match", tag)][..],
                &[("if-modified-since", date)],
                &[("range", "bytes=0-1"), ("if-range", tag)],
                &[("range", "bytes=0-1"), ("if-range", date)],
            ] {
                let reply = host.get_with_headers(&target, conditions);
                assert!(
                    reply.status == 200 && reply.body == vec![byte; length],
                    "{conditions:?}"
                );
            }
            host.get_with_headers(&target, &[("if-match", tag)])
                .assert_problem(412);
        }
    }
}

#[test]
fn a_rollback_to_an_older_directory_serves_its_content() {
    let (old, new, link) = (create_site(), create_site(), TempDir::new().unwrap());
    fs::write(new.path().join("public/digits.txt"), "9876543210").unwrap();
    let deploy = |site: &TempDir| {
        symlink(site.path().join("public"), link.path().join("next")).unwrap();
        fs::rename(link.path().join("next"), link.path().join("public")).unwrap();
    };
    deploy(&new);
    let host = grant_site(&link, run_with_layers("static_files")).start();
    let cached = host.get("/files/digits.txt");
    deploy(&old);
    for (condition, validator) in [
        ("if-modified-since", "last-modified"),
        ("if-none-match", "etag"),
    ] {
        let conditions = [(condition, cached.header(validator)[0])];
        assert_eq!(
            host.get_with_headers("/files/digits.txt", &conditions)
                .assert_ok(),
            "0123456789"
        );
    }
}

#[test]
fn replicas_give_equal_files_the_same_tag() {
    let [first, second] = [create_site(), create_site()].map(|site| {
        let host = grant_site(&site, run_with_layers("static_files")).start();
        host.get("/files/digits.txt").header("etag")[0].to_owned()
    });
    assert_eq!(first, second);
}

#[test]
fn the_well_known_directory_is_served_but_not_its_dot_files() {
    let site = create_site();
    let directory = site.path().join("public/.well-known");
    fs::create_dir(&directory).unwrap();
    fs::write(directory.join("security.txt"), "contact").unwrap();
    fs::write(directory.join(".secret"), "secret").unwrap();
    let host = grant_site(&site, run_with_layers("static_files")).start();
    assert_eq!(
        host.get("/files/.well-known/security.txt").assert_ok(),
        "contact"
    );
    assert_eq!(
        host.get("/files/.well-known/.secret").assert_ok(),
        "no file"
    );
}
