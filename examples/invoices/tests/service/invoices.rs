//! Tests invoices, their reminders, and the isolation between users.

use sillo_test::{Result, Value, json};

use crate::{Account, configure_service};

#[test]
fn only_an_unpaid_invoice_gets_a_reminder_when_it_is_due() -> Result {
    let client = configure_service().start()?;
    let ada = Account::new(&client, "ada");
    let unpaid = ada.create_invoice();
    ada.upload_attachment(&unpaid, "%PDF").assert_status(200);
    ada.create_invoice();
    let sql = "update invoices set is_paid = $1 where id = $2";
    assert_eq!(client.database("main").execute(sql, (true, 2)), 1);
    assert_eq!(client.run_due_jobs(), []);

    let attempts = client.run_pending_jobs();
    let names = Vec::from_iter(attempts.iter().map(|job| &job.assert_success().name));
    assert_eq!(names, ["send-reminder"; 2]);
    let [_welcome, reminder] = &client.sent_mail()[..] else {
        panic!("expected two messages: {:?}", client.sent_mail());
    };
    assert_eq!(reminder.subject, "Invoice 1 is overdue");
    assert_eq!(reminder.attachments[0].file_name, "scan.pdf");
    assert_eq!(reminder.attachments[0].bytes, b"%PDF");
    Ok(())
}

#[test]
fn users_cannot_access_one_anothers_invoices() -> Result {
    let client = configure_service().start()?;
    let (ada, grace) = (Account::new(&client, "ada"), Account::new(&client, "grace"));
    let invoice = ada.create_invoice();
    ada.upload_attachment(&invoice, "private")
        .assert_status(200);

    for (method, suffix) in [
        ("GET", ""),
        ("POST", "/payment"),
        ("GET", "/attachment"),
        ("PUT", "/attachment?name=other"),
        ("POST", "/attachment/links"),
    ] {
        let target = format!("{invoice}{suffix}");
        grace.request(method, &target).send().assert_status(404);
        let request = client.request(method, &target).header("x-api-key", "wrong");
        request.send().assert_status(401);
    }
    let list = |account: &Account| account.request("GET", "/invoices").send().json::<Value>();
    assert_eq!(list(&grace), json!([]));
    assert_eq!(list(&ada)[0]["is_paid"], false);
    let object = client.bucket("files").get("invoices/1").unwrap();
    assert_eq!(object.bytes, b"private");
    Ok(())
}
