//! Tests the signature and the retries of webhooks.

use std::{sync::mpsc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use sillo_test::{MockOrigin, MockRequest, MockResponse, Result, Value, json};

use crate::{Account, configure_service, send_sign_up};

const ORIGIN: &str = "https://hooks.example.test";

/// Sets the account's webhook, and returns its secret.
fn set_webhook(account: &Account) -> String {
    let endpoint = json!({ "url": format!("{ORIGIN}/events") });
    let response = account.request("PUT", "/webhook").json(&endpoint).send();
    let key: Value = response.assert_status(200).json();
    key["secret"].as_str().unwrap().into()
}

/// Verifies `request` as a receiver would.
fn has_valid_signature(request: &MockRequest, secret: &str) -> bool {
    let decode = |text: &str, prefix| BASE64_STANDARD.decode(text.strip_prefix(prefix).unwrap());
    let [id, timestamp, signature] = ["id", "timestamp", "signature"]
        .map(|name| request.header(&format!("webhook-{name}")).unwrap());
    let mut mac = Hmac::<Sha256>::new_from_slice(&decode(secret, "whsec_").unwrap()).unwrap();
    mac.update(format!("{id}.{timestamp}.{}", request.text()).as_bytes());
    mac.verify_slice(&decode(signature, "v1,").unwrap()).is_ok()
}

#[test]
fn a_signed_event_is_retried_until_it_is_accepted() -> Result {
    let receiver = MockOrigin::new(ORIGIN);
    receiver.push_response(MockResponse::disconnect());
    receiver.push_response(MockResponse::new(503));
    receiver.push_response(MockResponse::new(200).json(&json!({ "ok": true })));
    let client = configure_service().mock(&receiver).start()?;
    let (ada, grace) = (Account::new(&client, "ada"), Account::new(&client, "grace"));
    let (secret, other_secret) = (set_webhook(&ada), set_webhook(&grace));
    let invoice = ada.create_invoice();
    ada.pay_invoice(&invoice);
    ada.pay_invoice(&invoice);

    let first_delay = client.run_due_jobs()[0].retry_delay.unwrap();
    let attempts = client.run_pending_jobs();
    let second = attempts.iter().find(|job| job.name == "deliver-webhook");
    assert!(second.unwrap().error.as_ref().unwrap().contains("503"));
    assert!(second.unwrap().retry_delay.unwrap() > first_delay);
    assert_eq!(client.run_pending_jobs()[0].assert_success().attempt, 3);
    assert_eq!(client.run_pending_jobs(), []);

    let requests = receiver.requests();
    assert_eq!(requests.len(), 3);
    for request in &requests {
        assert_eq!((request.method(), request.target()), ("POST", "/events"));
        assert_eq!(request.header("host"), Some("hooks.example.test"));
        let event_id = request.header("webhook-id");
        assert_eq!(event_id, requests[0].header("webhook-id"));
        assert!(has_valid_signature(request, &secret));
        assert!(!has_valid_signature(request, &other_secret));
        let event: Value = request.json();
        assert_eq!(event["type"], "invoice.paid");
        assert_eq!(event["data"]["amount_cents"], 1250);
    }
    Ok(())
}

#[test]
fn a_malformed_url_is_rejected() -> Result {
    let client = configure_service().start()?;
    let ada = Account::new(&client, "ada");
    for url in ["httpfoo", "https://", "https:///a", "https://a:b@c.test"] {
        let request = ada.request("PUT", "/webhook").json(&json!({ "url": url }));
        request.send().assert_status(422);
    }
    Ok(())
}

#[test]
fn a_410_ends_the_retries() -> Result {
    let receiver = MockOrigin::new(ORIGIN);
    receiver.set_handler(|_| MockResponse::new(410));
    let client = configure_service().mock(&receiver).start()?;
    let ada = Account::new(&client, "ada");
    set_webhook(&ada);
    ada.pay_invoice(&ada.create_invoice());
    let attempt = &client.run_due_jobs()[0];
    assert!(attempt.error.is_some() && attempt.retry_delay.is_none());
    client.run_pending_jobs();
    assert_eq!(receiver.requests().len(), 1);
    Ok(())
}

#[test]
fn the_host_retries_an_event_by_itself() -> Result {
    let (receiver, (sender, accepted_events)) = (MockOrigin::new(ORIGIN), mpsc::channel());
    receiver.push_response(MockResponse::new(500));
    receiver.set_handler(move |request| {
        sender.send(request.json::<Value>()).unwrap();
        MockResponse::new(204)
    });
    let builder = configure_service().mock(&receiver);
    let client = &builder.with_automatic_jobs().start()?;
    let credentials: Value = send_sign_up(client, "ada").json();
    let api_key = credentials["api_key"].as_str().unwrap().into();
    let ada = Account { client, api_key };
    set_webhook(&ada);
    ada.pay_invoice(&ada.create_invoice());
    let event = accepted_events.recv_timeout(Duration::from_secs(60));
    assert_eq!(event.unwrap()["type"], "invoice.paid");
    Ok(())
}
