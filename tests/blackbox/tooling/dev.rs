//! Tests `sillo-host dev`.

use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    thread::sleep,
    time::{Duration, Instant},
};

use super::Project;
use crate::support::*;

const LIB: &str = "src/lib.rs";

fn run_dev(app: &Project) -> Launch {
    sillo_host("dev --listen 127.0.0.1:0").arg(&app.directory)
}

/// Waits for up to 15 minutes, because the first build compiles all of the SDK's dependencies.
fn wait_for_first_build(host: &Host) {
    let deadline = Instant::now() + Duration::from_secs(900);
    while host.log.find_lines("waiting for a file change").is_empty() {
        assert!(Instant::now() < deadline, "the first build never ended");
        sleep(Duration::from_millis(100));
    }
}

fn get_index_body(host: &Host) -> String {
    let reply = host.get("/");
    reply.assert_status(reply.status)
}

#[track_caller]
fn wait_until_served(host: &Host, text: &str) {
    wait_until(text, || get_index_body(host) == text);
}

/// The scenarios share one test, because each new project recompiles the SDK.
#[test]
fn each_save_is_served_and_a_failed_build_keeps_the_running_version() {
    let app = Project::new("edited-app");
    app.edit(LIB, "\"Hello, World!\"", "first_typo");
    app.edit("sillo-sdk/GENERATED", "wrote", "once wrote");
    let database = app.directory.join("main.db");
    let grant = format!("--database=main=sqlite:{}", database.display());
    let host = run_dev(&app).arg(grant).spawn();
    wait_for_first_build(&host);
    host.log
        .assert_contains_all(&["sillo-host update-sdk", "first_typo"]);

    // After these edits the app compiles, but its startup hook fails.
    let (good_hook, bad_hook) = (
        "state.set(\"greeting\", \"Hello\")",
        "state.require(\"absent\")",
    );
    app.edit(LIB, good_hook, bad_hook);
    app.edit(LIB, "first_typo", "\"one\"");
    host.get("/").assert_problem(503);
    host.log.wait_for_line("choose_greeting");
    let send_mail = r#"let mail = Mail::new().to((&name, "ada@example.test")).subject("Grüße");
        mail.text("Open\nhttps://shop.test/?a=1\x1b[2J").send().await?; let greeting"#;
    app.edit(LIB, "let greeting", send_mail);
    app.edit(LIB, bad_hook, good_hook);
    wait_until_served(&host, "one");
    assert_eq!(host.get("/hello/Ada").assert_ok(), "Hello, Ada!");

    // Without `--mail`, the route's mail is written to the log.
    (host.log).wait_for_line(r"|   https://shop.test/?a=1\u{1b}[2J");
    (host.log).assert_order(&["To: Ada <ada@example.test>\n", "Subject: Grüße\n", "Open\n"]);

    // Many editors save by renaming. The test does so twice, because the first rename replaces the
    // watched file.
    for (old, new) in [("\"one\"", "\"two\""), ("\"two\"", "\"three\"")] {
        app.write("src/.lib.rs.tmp", app.read(LIB).replace(old, new));
        fs::rename(
            app.directory.join("src/.lib.rs.tmp"),
            app.directory.join(LIB),
        )
        .unwrap();
        wait_until_served(&host, new.trim_matches('"'));
    }

    app.edit(LIB, "\"three\"", "second_typo");
    host.log.wait_for_line("the app is unchanged");
    host.log.assert_contains_all(&["second_typo"]);
    assert_eq!(host.get("/").assert_ok(), "three");

    // These edits add a module in a new directory, and a source file that only the compiler's
    // dependency list names.
    app.write(
        "src/pages/mod.rs",
        "pub const PAGE: &str = include_str!(\"../../page.txt\");",
    );
    app.write(
        LIB,
        app.read(LIB).replace("second_typo", "pages::PAGE") + "mod pages;",
    );
    host.log.wait_for_line("page.txt");
    wait_for_stable_build_count(&host);
    app.write("page.txt", "four");
    wait_until_served(&host, "four");
    app.write("page.txt", "five");
    wait_until_served(&host, "five");

    // These edits add a path dependency that initially fails to compile.
    app.write(
        "../words/Cargo.toml",
        "package = { name = 'words', edition = '2024' }",
    );
    app.write("../words/src/lib.rs", "pub const PAGE: &str = third_typo;");
    app.edit(
        "Cargo.toml",
        "[dependencies]",
        "[dependencies]\nwords.path = '../words'",
    );
    app.write("src/pages/mod.rs", "pub use words::PAGE;");
    host.log.wait_for_line("third_typo");
    wait_for_stable_build_count(&host);
    app.edit("../words/src/lib.rs", "third_typo", "\"six\"");
    wait_until_served(&host, "six");

    assert_migrations_are_applied(&app, &host);

    app.edit(
        LIB,
        "pages::PAGE",
        "panic!(\"only for the developer {}\", pages::PAGE)",
    );
    wait_for_debug_page(&host);

    let builds = wait_for_stable_build_count(&host);
    for file in [
        "target/made.rs",
        "notes.db",
        ".sillo/jobs/edited_app.db",
        "files/edited_app/files/objects/1f/1f00",
        "src/.lib.rs.swp",
        "src/lib.rs~",
        ".git/a.rs",
    ] {
        app.write(file, "no source");
    }
    assert_eq!(wait_for_stable_build_count(&host), builds);

    // A directory that is moved into the crate gets no event for its files.
    app.write("../unused/nested/mod.rs", "");
    let source = app.directory.join("../unused");
    fs::rename(source, app.directory.join("src/unused")).unwrap();
    host.log.wait_for_lines(builds + 1, "built in");

    // SIGHUP simulates closing the terminal.
    host.signal(Signal::HUP);
    host.assert_exit_code(0)
        .assert_logged_once("SIGHUP: draining");
}

fn assert_migrations_are_applied(app: &Project, host: &Host) {
    app.write("migrations/1_users.sql", "create table users (name text);");
    let declaration = r#"App::new().migrations("main", migrations!("migrations"))"#;
    app.edit(LIB, "App::new()", declaration);
    host.log.wait_for_line("cargo would not notice a new file");
    app.write(
        "build.rs",
        r#"fn main() { println!("cargo::rerun-if-changed=migrations"); }"#,
    );
    host.log.wait_for_line("applied 1_users.sql");

    // Each of these edits changes only the directory, which the build script makes cargo watch.
    app.write("migrations/2_posts.txt", "");
    host.log
        .wait_for_line("`2_posts.txt` is not a migration's name");
    let reload_count = host.log.find_lines("replaced").len();
    let path = app.directory.join("migrations/2_posts.txt");
    fs::rename(&path, path.with_extension("sql")).unwrap();
    host.log.wait_for_lines(reload_count + 1, "replaced");
    app.write("migrations/2_posts.sql", "create table posts (title text);");
    host.log.wait_for_line("applied 2_posts.sql");

    app.edit("migrations/2_posts.sql", "title", "heading");
    assert_contains(
        &host.log.wait_for_line("was edited"),
        "delete the SQLite file",
    );
    assert_eq!(host.get("/").assert_ok(), "six");
    app.edit("migrations/2_posts.sql", "heading", "title");
}

#[track_caller]
fn wait_for_debug_page(host: &Host) {
    let shows_panic = || get_index_body(host).contains("only for the developer");
    wait_until("the panic is shown", shows_panic);
}

/// Returns the number of builds once none has run for 3 s. A rebuild loop makes this time out.
fn wait_for_stable_build_count(host: &Host) -> usize {
    let count = || host.log.find_lines("built in").len();
    let is_building = || {
        let lines = host.log.lines();
        let find_last = |part| lines.iter().rposition(|line| line.contains(part));
        find_last("Compiling").max(find_last("Blocking"))
            > find_last("built in").max(find_last("cannot build"))
    };
    wait_until("the builds end", || {
        let before = count();
        sleep(Duration::from_secs(3));
        count() == before && !is_building()
    });
    count()
}

#[test]
fn a_missing_target_gives_the_command_that_installs_it() {
    let app = Project::new("no-target");
    app.write("Cargo.toml", "package.name = 'no-target'\n[workspace]");
    app.write(LIB, "");
    // This wrapper runs the real compiler with a sysroot that has no target libraries.
    app.write(
        "rustc",
        "#!/bin/sh\nexec rustc --sysroot \"$(dirname \"$0\")\" \"$@\"",
    );
    let rustc = app.directory.join("rustc");
    fs::set_permissions(&rustc, Permissions::from_mode(0o755)).unwrap();
    let hint = "rustup target add wasm32-wasip2";

    let new = sillo_host("new").arg(app.directory.join("another"));
    new.host_env("RUSTC", &rustc)
        .assert_exit_code(0)
        .assert_logged_once(hint);

    let launch = run_dev(&app).host_env("RUSTC", &rustc);
    let host = launch
        .host_env("CARGO_TARGET_DIR", app.directory.join("out"))
        .spawn();
    assert_contains(&host.log.wait_for_line("waiting for a file change"), hint);
    host.signal(Signal::INT);
    host.assert_exit_code(3);
}

#[test]
fn a_directory_without_an_app_is_rejected_and_a_public_address_gets_no_debug_pages() {
    let app = Project::new("broken");
    let refusal = sillo_host("dev")
        .arg(app.directory.join("src"))
        .assert_exit_code(2);
    refusal.assert_logged_once("sillo-host new NAME");

    // The build fails, so the port never opens.
    app.write("Cargo.toml", "not a manifest");
    let host = sillo_host("dev --listen 0.0.0.0:0")
        .arg(&app.directory)
        .spawn();
    host.log.wait_for_line("waiting for a file change");
    host.log.assert_logged_once("debug pages are off");
}

#[test]
fn a_port_in_use_is_reported_before_the_first_build() {
    let (app, listener) = (
        Project::new("late"),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let launch = sillo_host(&format!("dev --listen {}", listener.local_addr().unwrap()));
    let log = launch.arg(&app.directory).assert_exit_code(2);
    log.assert_logged_once("in use");
    log.assert_not_contains("built in");
}
