//! Tests sign-up and the welcome mail.

use sillo_test::{MailFailure, Result, json};

use crate::{configure_service, send_sign_up};

#[test]
fn sign_up_sends_one_welcome_mail() -> Result {
    let client = configure_service().start()?;
    send_sign_up(&client, "Ada").assert_status(201);
    send_sign_up(&client, "ADA").assert_status(409);
    assert_eq!(client.sent_mail(), []);

    let attempts = client.run_due_jobs();
    assert_eq!(attempts.len(), 1);
    assert_eq!(attempts[0].assert_success().name, "send-welcome");
    assert_eq!(attempts[0].queue, "mail");
    let sql = "select id, email from users";
    let users: Vec<(i64, String)> = client.database("main").fetch_all(sql, ());
    assert_eq!(
        users,
        [(attempts[0].arguments(), "ada@example.test".into())]
    );

    let mail = &client.sent_mail()[0];
    assert_eq!(mail.to, ["ada@example.test"]);
    assert_eq!(mail.subject, "Welcome to Invoices");
    assert!(mail.text.as_ref().unwrap().starts_with("Hello Ada,"));
    assert_eq!(client.run_pending_jobs(), []);
    assert_eq!(client.sent_mail().len(), 1);
    Ok(())
}

#[test]
fn only_a_temporary_mail_error_is_retried() -> Result {
    let client = configure_service().start()?;
    for (name, failure) in [
        ("ada", MailFailure::Permanent),
        ("grace", MailFailure::Temporary),
    ] {
        send_sign_up(&client, name).assert_status(201);
        client.fail_next_mail(failure);
        let attempt = &client.run_due_jobs()[0];
        assert!(attempt.error.is_some());
        let is_retried = attempt.retry_delay.is_some();
        assert_eq!(is_retried, failure == MailFailure::Temporary);
    }
    let attempts = client.run_pending_jobs();
    assert_eq!(attempts.len(), 1);
    assert_eq!(attempts[0].assert_success().attempt, 2);
    assert_eq!(client.sent_mail()[0].to, ["grace@example.test"]);
    Ok(())
}

#[test]
fn invalid_input_creates_no_user_and_no_job() -> Result {
    let client = configure_service().start()?;
    for (name, email, status) in [
        ("Ada", "no address", 422),
        ("Ada\r\nBcc: eve@example.test", "ada@example.test", 422),
        (&"a".repeat(20_000), "ada@example.test", 413),
    ] {
        let user = json!({ "name": name, "email": email });
        let request = client.post("/users").json(&user);
        request.send().assert_status(status);
    }
    let sql = "select count(*) from users";
    assert_eq!(client.database("main").fetch_all::<i64>(sql, ()), [0]);
    assert_eq!(client.run_pending_jobs(), []);
    Ok(())
}

#[test]
fn a_clients_sign_ups_are_rate_limited() -> Result {
    let client = configure_service().start()?;
    for index in 0..10 {
        send_sign_up(&client, &format!("user{index}")).assert_status(201);
    }
    send_sign_up(&client, "ada").assert_status(429);
    Ok(())
}

#[test]
fn the_service_does_not_start_with_pending_migrations() {
    let error = configure_service()
        .without_migrations()
        .start()
        .unwrap_err();
    assert!(error.to_string().contains("sillo-host migrate"), "{error}");
}
