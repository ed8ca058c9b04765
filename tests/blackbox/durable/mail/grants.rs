//! Tests the operator's settings: the grant, the senders and the rate.

use super::*;

#[test]
fn without_a_server_or_a_sender_the_error_names_the_flag() {
    let description = describe_mail_to("ada");
    let host = run("mail-app").start();
    assert_error_contains(&host, &description, "NotGranted", "`--mail URL");
    send_mail(&host, &description).assert_problem(500);

    let server = "mail = 'smtp://127.0.0.1:1'";
    let app = format_app("a", "mail-app", "");
    let (_config, host) = serve_config(format!("[defaults]\n{server}\n{app}"));
    host.log.wait_for_line("has a mail server but no sender");
    let client = host.app_client("a");
    assert_error_contains(&client, &description, "NotGranted", "`--mail-from ADDRESS`");

    let config = ConfigDirectory::new(format_app("a", "mail-app", server));
    let log = config.command("check").assert_exit_code(2);
    log.assert_contains_all(&["apps.a.mail", "`mail_from`"]);

    let outline = sillo_host("inspect").arg(guest("mail-app"));
    outline.assert_exit_code(0).assert_logged_once("--mail");
}

#[test]
fn an_invalid_setting_is_explained_without_the_password() {
    for (flags, expected) in [
        (
            "--mail http://user:hunter2@localhost",
            "unsupported URL scheme",
        ),
        ("--mail smtp://user:hunter2/x@localhost", "percent-encoded"),
        (
            "--mail smtp://:hunter2@localhost",
            "both a user and a password",
        ),
        (
            "--mail smtp://user:hunter2@mail.invalid?sslmode=disable",
            "a loopback host",
        ),
        (
            "--mail smtp://localhost?password=hunter2",
            "unknown URL parameter",
        ),
        (
            "--mail smtps://localhost?sslrootcert=absent.pem",
            "absent.pem",
        ),
        ("--mail smtp://user:hunter2@localhost", "but no sender"),
        ("--mail-from example.test", "`*@example.com`"),
        ("--mail-rate 100", "like `100/1h`"),
        ("--mail-rate 0/1h", "like `100/1h`"),
    ] {
        let log = sillo_host("check app.wasm")
            .flags(flags)
            .assert_exit_code(2);
        log.assert_contains_all(&[expected]);
        log.assert_not_contains("hunter2");
    }
}

#[test]
#[ignore = "needs aiosmtpd"]
fn the_admin_api_grants_mail_and_redacts_the_credentials_of_every_url() {
    let smtp = Smtp::start_with_arguments("--tlscert cert.pem --tlskey key.pem . hunter2");
    let (_config, host) = serve_config(NO_APPS);
    let (port, certificate) = (smtp.port, smtp.get_certificate_path());
    let authority = format!("mailer:hunter2@localhost:{port}");
    let url = format!("smtp://{authority}?sslrootcert={}", certificate.display());
    let create = host.admin_command("apps create shop --host shop.test");
    let create = create.arg(format!("--set=mail={url}"));
    let log = create.clone().assert_exit_code(1);
    log.assert_contains_all(&["but no sender"]);
    (create.arg(format!("--set=mail_from={SENDER}"))).assert_exit_code(0);
    let deploy = host.admin_command("deploy --app shop");
    deploy.arg(guest("mail-app")).assert_exit_code(0);
    send_mail(&host.app_client("shop"), &describe_mail_to("ada")).assert_ok();
    assert_eq!(smtp.take_only_message().sender, SENDER);

    // This app has no version, so nothing connects to its URLs.
    (host.admin_command("apps create idle --host idle.test"))
        .arg(format!("--set=job_queue=postgres://{authority}/jobs"))
        .arg("--set=buckets.files=s3://key:hunter2@files")
        .assert_exit_code(0);
    for (app, pointer) in [
        ("shop", "/settings/mail"),
        ("idle", "/settings/job_queue"),
        ("idle", "/settings/buckets/files"),
    ] {
        let details = host.operator().get(format!("/apps/{app}")).json();
        let url = details.pointer(pointer).and_then(Value::as_str);
        assert_contains(url.unwrap(), "://[secret]");
        assert!(!details.to_string().contains("hunter2"), "{details}");
    }
    host.stop().assert_not_contains("hunter2");
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_tenant_may_use_only_its_own_senders() {
    let smtp = Smtp::start();
    let senders = "mail_from = ['*@a.test', 'Billing <billing@example.test>']";
    let config = ConfigDirectory::new(format!(
        "[defaults]\nmail = {{ env = 'MAIL_URL' }}\nmail_from = '{SENDER}'\n{}{}",
        format_app("a", "mail-app", senders),
        format_app("b", "mail-app", ""),
    ));
    let host = config
        .run()
        .host_env("MAIL_URL", smtp.url())
        .start_until_ready();
    let describe = |sender: &str| json!({ "from": sender, "to": ["ada@example.test"] });
    for (app, sender, expected) in [
        ("a", "", "billing@example.test"),
        ("a", "News <news@A.test>", "news@a.test"),
        ("b", "", SENDER),
    ] {
        send_mail(&host.app_client(app), &describe(sender)).assert_ok();
        assert_eq!(smtp.take_only_message().sender, expected);
    }
    for (app, sender) in [
        ("a", SENDER),
        ("a", "news@sub.a.test"),
        ("a", "news@a.test.example.test"),
        ("b", "news@a.test"),
    ] {
        let client = host.app_client(app);
        assert_error_contains(&client, &describe(sender), "Invalid", "is not allowed");
    }
}

#[test]
#[ignore = "needs aiosmtpd"]
fn the_rate_counts_each_tenants_recipients_across_reloads() {
    let mut smtp = Smtp::start();
    let url = smtp.url();
    let format_config = |keys: &str| {
        format!(
            "[defaults]\nmail = '{url}'\nmail_from = '{SENDER}'\nmail_rate = '3/day'\n{}{}",
            format_app("a", "mail-app", keys),
            format_app("b", "mail-app", ""),
        )
    };
    let (config, host) = serve_config(format_config(""));
    let client = host.app_client("a");
    let pair = json!({ "to": ["ada@example.test"], "bcc": ["bob@example.test"] });

    // Messages that fail during an outage do not count.
    smtp.kill();
    for _ in 0..3 {
        assert_send_fails(&client, &pair, "Unavailable");
    }
    smtp.restart();
    send_mail(&client, &pair).assert_ok();

    config.write_config(format_config("env.VERSION = '2'"));
    host.reload(0);
    assert_error_contains(&client, &pair, "RateLimited", "--mail-rate = 3/1day");
    let reply = send_mail(&client, &pair);
    reply.assert_retryable_503();
    let seconds: u32 = reply.header("retry-after")[0].parse().unwrap();
    assert!((7 * 3600..=8 * 3600).contains(&seconds), "{seconds}");
    send_mail(&client, &describe_mail_to("ada")).assert_ok();
    send_mail(&host.app_client("b"), &pair).assert_ok();
    assert_eq!(smtp.take_messages().len(), 3);

    let four = json!({ "to": ["a@a.test", "b@a.test", "c@a.test", "d@a.test"] });
    assert_error_contains(&client, &four, "Invalid", "never allows at once");
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_job_that_the_rate_refuses_uses_no_attempt() {
    let (smtp, postgres) = (Smtp::start(), crate::support::servers::Postgres::start());
    for queue_key in [String::new(), format!("job_queue = '{}'", postgres.url())] {
        let format_config = |rate: &str| {
            let url = smtp.url();
            let keys = format!("mail = '{url}'\nmail_from = '{SENDER}'\nmail_rate = '{rate}'");
            format_app("shop", "mail-app", &format!("{keys}\n{queue_key}"))
        };
        let (config, host) = serve_config(format_config("1/day"));
        let (client, operator) = (host.app_client("shop"), host.operator());
        let list_jobs = |state: &str| {
            let reply = operator.get(format!("/apps/shop/jobs?state={state}"));
            reply.json()["jobs"].as_array().unwrap().clone()
        };
        send_mail(&client, &describe_mail_to("ada")).assert_ok();
        (client.post("/enqueue", describe_mail_to("bob").to_string())).assert_status(204);
        wait_until("the job waits", || !list_jobs("scheduled").is_empty());
        let job = &list_jobs("scheduled")[0];
        assert_eq!(job["failure_count"], 0);
        assert_contains(job["error"].as_str().unwrap(), "mail rate reached");
        assert!(
            job["run_at"].as_str() > job["enqueued_at"].as_str(),
            "{job}"
        );

        config.write_config(format_config("off"));
        host.reload(0);
        let target = format!("/apps/shop/jobs/{}/retry", job["id"]);
        operator.send("POST", &target).assert_ok();
        wait_until("the job succeeds", || list_jobs("all").is_empty());
        assert_eq!(smtp.take_messages().len(), 2);
    }
}
