//! Tests that a secret reaches its app, and is redacted from all output even if the app prints it.

use crate::support::*;

/// Each output format escapes some of these characters, but none changes `SECRET_MARKER`.
const SECRET: &str = r#"<"hunter2\swordfish">"#;
const SECRET_MARKER: &str = "hunter2";
const FROM_ENV: &str = "env.SECRET = { env = 'SHOP_SECRET' }\n";

#[test]
fn a_secret_comes_from_the_environment_or_a_file_and_reaches_only_its_app() {
    let shop = format_probe("shop", &format!("{FROM_ENV}env.KEY = {{ file = 'key' }}"));
    let config_dir = ConfigDirectory::new(shop + &format_probe("blog", ""));
    config_dir.write("key", "\u{feff}first key\r\n");
    let host = config_dir
        .run()
        .host_env("SHOP_SECRET", SECRET)
        .start_until_ready();
    assert_eq!(
        host.app_client("shop").get("/env/SECRET").assert_ok(),
        SECRET
    );
    assert_eq!(
        host.app_client("shop").get("/env/KEY").assert_ok(),
        "first key"
    );
    for name in ["SECRET", "KEY", "SHOP_SECRET", "SILLO_ADMIN_TOKEN"] {
        host.app_client("blog")
            .get(format!("/env/{name}"))
            .assert_problem(404);
    }

    config_dir.write("key", "second key");
    assert_eq!(host.reload(0), ["blog: unchanged", "shop: replaced"]);
    assert_eq!(
        host.app_client("shop").get("/env/KEY").assert_ok(),
        "second key"
    );
}

#[test]
fn a_secret_that_a_guest_prints_or_fails_with_is_not_in_the_log_or_the_debug_page() {
    let config_dir = ConfigDirectory::new(format_app(
        "shop",
        "hostile",
        &format!("{FROM_ENV}debug = true"),
    ));
    for format in ["text", "json"] {
        let launch = config_dir.run().flags(format!("--log-format {format}"));
        let host = launch.host_env("SHOP_SECRET", SECRET).start_until_ready();
        let shop = host.app_client("shop");
        shop.get("/secret/print").assert_ok();
        for path in ["/secret/trap", "/secret/error"] {
            for accept in ["text/html", "application/json"] {
                let page = shop.request("GET", path).header("accept", accept).send();
                assert_contains(&page.assert_status(500), "with [secret]");
                assert_not_contains(&page.assert_status(500), SECRET_MARKER);
            }
        }
        let log = host.stop();
        log.assert_contains_all(&["printed [secret]", "trapped with [secret]"]);
        log.assert_not_contains(SECRET_MARKER);
    }
}

#[test]
fn a_secret_in_a_failure_to_start_is_in_no_report() {
    let format_failing = |name, manifest| {
        format_app(
            name,
            "hostile",
            &format!("{FROM_ENV}env.MANIFEST = '{manifest}'"),
        )
    };
    let hook = r#"{"startup":[{"id":0,"name":"login"}]}"#;
    let config_dir =
        ConfigDirectory::new(format_failing("hook", hook) + &format_failing("manifest", "secret"));
    let host = config_dir
        .run()
        .host_env("SHOP_SECRET", SECRET_MARKER)
        .start_until_ready();
    let check = config_dir
        .command("check")
        .host_env("SHOP_SECRET", SECRET_MARKER);
    for report in [
        host.admin().get("/apps").assert_ok(),
        host.admin_command("status").assert_exit_code(0).text(),
        host.reload(1).concat(),
        check.assert_exit_code(2).text(),
        host.stop().text(),
    ] {
        assert_contains(&report, "[secret]");
        assert_not_contains(&report, SECRET_MARKER);
        assert_not_contains(&report, ADMIN_TOKEN);
    }
}

#[test]
fn a_config_error_quotes_no_value_that_could_be_a_secret() {
    for config in [
        "admin_token = 'hunter2 twice'",
        "admin_token = hunter2",
        "admin_token = \"hunter2",
        "admin_tokn = 'hunter2'",
        "defaults.env.KEY = ['hunter2']",
        "defaults.env.KEY = { value = 'hunter2' }",
    ] {
        let log = ConfigDirectory::new(format!("{config}\n{NO_APPS}"))
            .command("check")
            .assert_exit_code(2);
        log.assert_logged_once("host.toml:1");
        log.assert_not_contains(SECRET_MARKER);
    }
}
