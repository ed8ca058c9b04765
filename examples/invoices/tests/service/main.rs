//! Tests of the service. Each has its own database, job queue and bucket.

mod attachments;
mod invoices;
mod users;
mod webhooks;

use sillo_test::{Builder, Request, Response, TestClient, Value, json};

fn configure_service() -> Builder {
    TestClient::builder()
        .database("main")
        .job_queue("main")
        .bucket("files")
}

fn send_sign_up(client: &TestClient, name: &str) -> Response {
    let user = json!({ "name": name, "email": format!("{name}@example.test") });
    client.post("/users").json(&user).send()
}

/// A user who has signed up, and whose requests carry the API key.
struct Account<'a> {
    client: &'a TestClient,
    api_key: String,
}

impl<'a> Account<'a> {
    /// Signs up `name`, and runs the job of the welcome mail.
    fn new(client: &'a TestClient, name: &str) -> Self {
        let credentials: Value = send_sign_up(client, name).assert_status(201).json();
        client.run_due_jobs()[0].assert_success();
        let api_key = credentials["api_key"].as_str().unwrap().into();
        Self { client, api_key }
    }

    fn request(&self, method: &str, target: &str) -> Request<'a> {
        let request = self.client.request(method, target);
        request.header("x-api-key", &self.api_key)
    }

    /// Creates an invoice, and returns its path.
    fn create_invoice(&self) -> String {
        let invoice = json!({ "customer": "Acme", "amount_cents": 1250 });
        let response = self.request("POST", "/invoices").json(&invoice).send();
        let invoice: Value = response.assert_status(201).json();
        format!("/invoices/{}", invoice["id"])
    }

    fn pay_invoice(&self, path: &str) {
        let request = self.request("POST", &format!("{path}/payment"));
        request.send().assert_status(200);
    }

    fn upload_attachment(&self, path: &str, content: impl Into<Vec<u8>>) -> Response {
        let request = self.request("PUT", &format!("{path}/attachment?name=scan.pdf"));
        let request = request.header("content-type", "application/pdf");
        request.body(content).send()
    }
}
