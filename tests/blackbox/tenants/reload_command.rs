//! Tests the authorization of reload requests.

use crate::support::*;

fn post_reload(host: &Host, authorization: &str) -> Reply {
    let request = host.admin().request("POST", "/reload");
    request.header("authorization", authorization).send()
}

#[test]
fn a_reload_needs_the_token_and_the_admin_port() {
    let (config_dir, host) = serve_config(NO_APPS);
    config_dir.write_config(format_probe("shop", ""));
    host.admin().post("/reload", "").assert_problem(401);
    for wrong in [
        "Bearer",
        "Bearer wrong",
        ADMIN_TOKEN,
        &format!("Bearer {ADMIN_TOKEN}x"),
    ] {
        assert_eq!(
            post_reload(&host, wrong).header("www-authenticate"),
            ["Bearer"]
        );
    }
    host.admin().get("/reload").assert_problem(405);
    host.post("/reload", "").assert_problem(404);
    let command = host
        .admin_command("reload")
        .host_env("SILLO_ADMIN_TOKEN", "wrong");
    command
        .assert_exit_code(2)
        .assert_logged_once("token is missing or wrong");
    host.log.assert_not_contains("reloading");

    let report = post_reload(&host, &format!("bearer {ADMIN_TOKEN}")).json();
    assert_eq!(report["apps"], json!({ "shop": { "outcome": "started" } }));
}

#[test]
fn without_a_token_only_a_signal_reloads() {
    let config_dir = ConfigDirectory::new(NO_APPS);
    let host = config_dir
        .run()
        .host_env("SILLO_ADMIN_TOKEN", "")
        .start_until_ready();
    post_reload(&host, "Bearer ").assert_problem(403);
    host.admin_command("reload")
        .assert_exit_code(2)
        .assert_logged_once("SIGHUP");
}

#[test]
fn the_command_finds_the_port_and_token_in_the_config_and_needs_no_other_secret() {
    let config = "admin_token = { file = 'token' }\ndefaults.env.KEY = { env = 'KEY' }\n";
    let config_dir = ConfigDirectory::new(format!("{config}{}", format_probe("shop", "")));
    config_dir.write("token", "from-the-file\n");
    let host = config_dir
        .run()
        .host_env("KEY", "known to the host alone")
        .start_until_ready();
    let admin = host.admin().address;
    config_dir.write_config(format!(
        "admin = '{admin}'\n{config}{}",
        format_probe("shop", "")
    ));
    assert_eq!(
        config_dir.command("reload").assert_exit_code(0).lines(),
        ["shop: unchanged"]
    );
    config_dir
        .command("status")
        .assert_exit_code(0)
        .assert_logged_once("shop.test");
}

#[test]
fn a_reload_changes_the_token() {
    let (config_dir, host) = serve_config("admin_token = 'first'\n[apps]");
    config_dir.write_config("admin_token = 'second'\n[apps]");
    post_reload(&host, "Bearer first").assert_ok();
    post_reload(&host, "Bearer first").assert_problem(401);
    post_reload(&host, "Bearer second").assert_ok();
}

#[test]
fn a_command_reports_a_missing_admin_port() {
    let (config_dir, host) = serve_config(NO_APPS);
    config_dir
        .command("status")
        .assert_exit_code(2)
        .assert_logged_once("no `admin` port");
    let public = sillo_host("status --admin").arg(host.address.to_string());
    public.assert_exit_code(2).assert_logged_once("admin port");
}
