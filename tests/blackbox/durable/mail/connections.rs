//! Tests pooling, the server's refusals, and its failures.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

use super::*;

/// Sends a message to `user`, and returns the client port of the connection that carried it.
#[track_caller]
fn send_and_get_port(smtp: &Smtp, host: &Host, user: &str) -> u16 {
    send_mail(host, &describe_mail_to(user)).assert_ok();
    let mail = smtp.take_only_message();
    assert_eq!(mail.recipients, [format!("{user}@example.test")]);
    mail.client_port
}

#[test]
#[ignore = "needs aiosmtpd"]
fn concurrent_messages_share_the_allowed_connections() {
    let (smtp, host) = start_with_flags("--mail-connections 2");
    let body = describe_mail_to("ada").to_string();
    let start_request = |_| host.request("POST", "/send").body(body.clone()).start();
    for pending in Vec::from_iter((0..20).map(start_request)) {
        pending.wait_for_reply().assert_ok();
    }
    let messages = smtp.take_messages();
    assert_eq!(messages.len(), 20);
    assert!(BTreeSet::from_iter(messages.iter().map(|mail| mail.client_port)).len() <= 2);
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_refusal_is_permanent_or_transient_and_reaches_no_recipient() {
    let (smtp, host) = start_with_flags("");
    let first_port = send_and_get_port(&smtp, &host, "ada");
    for (user, kind, code, status) in [
        ("refused", "Refused", 550, 502),
        ("deferred", "Deferred", 451, 503),
    ] {
        let address = format!("{user}@example.test");
        let description = json!({ "to": ["bob@example.test"], "bcc": [address] });
        let error = assert_send_fails(&host, &description, kind);
        assert_eq!(error["reply_code"], code);
        assert_eq!(error["recipient"], address);
        assert_not_contains(&error.to_string(), "relay.internal");
        let problem = send_mail(&host, &description).assert_problem(status);
        assert_not_contains(&problem.to_string(), &address);
    }
    host.log
        .wait_for_line("550 5.1.1 no such user at relay.internal");
    assert_eq!(send_and_get_port(&smtp, &host, "ada"), first_port);

    assert_error_contains(&host, &describe_mail_to("spam"), "Refused", "(554 5.7.1)");
    assert_error_contains(&host, &describe_mail_to("full"), "Deferred", "(452 4.3.1)");
    send_and_get_port(&smtp, &host, "ada");
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_job_retries_through_an_outage_but_not_after_a_refusal() {
    let mut smtp = Smtp::start();
    let keys = format!("mail = '{}'\nmail_from = '{SENDER}'", smtp.url());
    let (_config, host) = serve_config(format_app("shop", "mail-app", &keys));
    let list_jobs = |state: &str| {
        let reply = host
            .operator()
            .get(format!("/apps/shop/jobs?state={state}"));
        reply.json()["jobs"].as_array().unwrap().clone()
    };
    let enqueue = |user| {
        let reply = (host.app_client("shop")).post("/enqueue", describe_mail_to(user).to_string());
        reply.assert_status(204);
    };
    enqueue("refused");
    wait_until("the job fails", || !list_jobs("failed").is_empty());
    let job = &list_jobs("failed")[0];
    assert_eq!(job["failure_count"], 1);
    assert_contains(
        job["error"].as_str().unwrap(),
        "(550 5.1.1): refused@example.test",
    );

    smtp.kill();
    enqueue("ada");
    wait_until("the job is to be retried", || {
        !list_jobs("scheduled").is_empty()
    });
    smtp.restart();
    wait_until("the job succeeds", || list_jobs("all").len() == 1);
    assert_eq!(smtp.take_only_message().recipients, ["ada@example.test"]);
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_stale_connection_is_replaced_without_failing_the_message() {
    let (mut smtp, host) = start_with_flags("--mail-timeout 4s");
    for user in ["then-limit", "then-hang"] {
        let stale_port = send_and_get_port(&smtp, &host, user);
        assert_ne!(send_and_get_port(&smtp, &host, "ada"), stale_port);
    }
    smtp.restart();
    send_and_get_port(&smtp, &host, "ada");
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_message_without_a_reply_is_not_sent_again() {
    let (smtp, host) = start_with_flags("--mail-timeout 1s");
    for user in ["store-and-close", "store-and-hang"] {
        send_and_get_port(&smtp, &host, "ada");
        assert_send_fails(&host, &describe_mail_to(user), "Unconfirmed");
        smtp.take_only_message();
    }
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_cancelled_send_closes_its_connection_and_releases_its_permit() {
    let (smtp, host) = start_with_flags("--mail-connections 1");
    let description = json!({ "to": ["bob@example.test", "hang@example.test"] });
    for path in ["/cancel", "/forget"] {
        let used_port = send_and_get_port(&smtp, &host, "ada");
        host.post(path, description.to_string()).assert_ok();
        assert_ne!(send_and_get_port(&smtp, &host, "ada"), used_port);
    }
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_server_that_hangs_times_out_and_then_recovers() {
    let (smtp, host) = start_with_flags("--mail-timeout 1s");
    send_and_get_port(&smtp, &host, "ada");
    smtp.signal(Signal::STOP);
    let description = describe_mail_to("bob");
    assert_error_contains(&host, &description, "Unavailable", "timed out after 1s");
    smtp.signal(Signal::CONT);
    send_and_get_port(&smtp, &host, "ada");
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_kill_under_load_loses_and_duplicates_no_acknowledged_message() {
    let (mut smtp, host) = start_with_flags("--mail-rate off");
    let [next_id, sent_count, refused_count] = [(); 3].map(|()| AtomicUsize::new(0));
    let is_done = AtomicBool::new(false);
    let client = host.client();
    let send_until_done = || {
        let mut statuses = Vec::new();
        let deadline = std::time::Instant::now() + TEST_TIMEOUT;
        while !is_done.load(Relaxed) && std::time::Instant::now() < deadline {
            let user = format!("user{}", next_id.fetch_add(1, Relaxed));
            let reply = send_mail(client, &describe_mail_to(&user));
            let body = String::from_utf8_lossy(&reply.body);
            assert_not_contains(&body, "127.0.0.1");
            sent_count.fetch_add((reply.status == 200).into(), Relaxed);
            refused_count.fetch_add(body.contains("connection refused").into(), Relaxed);
            statuses.push((format!("{user}@example.test"), reply.status));
        }
        statuses
    };
    let statuses = thread::scope(|scope| {
        let senders = [(); 4].map(|()| scope.spawn(send_until_done));
        wait_until("mail is sent", || sent_count.load(Relaxed) >= 20);
        smtp.kill();
        wait_until("errors name the cause", || {
            refused_count.load(Relaxed) >= 20
        });
        sent_count.store(0, Relaxed);
        smtp.restart();
        wait_until("mail is sent again", || sent_count.load(Relaxed) >= 20);
        is_done.store(true, Relaxed);
        senders.map(|sender| sender.join().unwrap()).concat()
    });
    let messages = smtp.take_messages();
    let received = BTreeSet::from_iter(messages.iter().map(|mail| &mail.recipients[0]));
    assert_eq!(received.len(), messages.len());
    for (address, status) in statuses {
        match status {
            200 => assert!(received.contains(&address), "{address}"),
            503 => assert!(!received.contains(&address), "{address}"),
            _ => assert_eq!(status, 504),
        }
    }
    host.log
        .wait_for_line(&format!("server=127.0.0.1:{}", smtp.port));
}
