//! An app that sends the mail that a request describes.
#![cfg(target_arch = "wasm32")]

use std::time::Duration;

use serde::Deserialize;
use sillo_guest::{
    mail::{Attachment, MailError, Mailbox},
    prelude::*,
    serde_json::{self, json},
};

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .post("/send", send)
        .post("/report", report)
        .post("/cancel", cancel)
        .post("/forget", forget)
        .post("/upload", send_upload)
        .job("send-mail", send_from_job)
        .post("/enqueue", async |json: String| {
            enqueue(send_from_job, json).await.map(drop)
        })
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Description {
    from: Option<Address>,
    sender_name: Option<String>,
    to: Vec<Address>,
    cc: Vec<Address>,
    bcc: Vec<Address>,
    reply_to: Vec<Address>,
    subject: String,
    text: Option<String>,
    html: Option<String>,
    headers: Vec<(String, String)>,
    attachments: Vec<File>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Address {
    Text(String),
    Named(String, String),
}

#[derive(Deserialize)]
struct File {
    name: String,
    content: String,
    content_type: Option<String>,
    content_id: Option<String>,
}

impl From<Address> for Mailbox {
    fn from(address: Address) -> Self {
        match address {
            Address::Text(text) => text.into(),
            Address::Named(name, address) => (name, address).into(),
        }
    }
}

impl From<File> for Attachment {
    fn from(file: File) -> Self {
        let attachment = Self::new(file.name, file.content);
        let attachment = (file.content_type.into_iter()).fold(attachment, Self::content_type);
        file.content_id.into_iter().fold(attachment, Self::inline)
    }
}

fn build_mail(json: &[u8]) -> Result<Mail> {
    let description: Description = serde_json::from_slice(json)?;
    let mut mail = Mail::new().subject(description.subject);
    mail = description.from.into_iter().fold(mail, Mail::from);
    mail = (description.sender_name.into_iter()).fold(mail, Mail::sender_name);
    mail = description.to.into_iter().fold(mail, Mail::to);
    mail = description.cc.into_iter().fold(mail, Mail::cc);
    mail = description.bcc.into_iter().fold(mail, Mail::bcc);
    mail = description.reply_to.into_iter().fold(mail, Mail::reply_to);
    mail = description.text.into_iter().fold(mail, Mail::text);
    mail = description.html.into_iter().fold(mail, Mail::html);
    for (name, value) in description.headers {
        mail = mail.header(&name, value);
    }
    Ok(description.attachments.into_iter().fold(mail, Mail::attach))
}

async fn send(json: Vec<u8>) -> Result<&'static str> {
    build_mail(&json)?.send().await?;
    Ok("sent")
}

async fn send_from_job(json: String) -> Result {
    build_mail(json.as_bytes())?.send().await
}

/// Responds with the error's properties as JSON, or with `null` after a success.
async fn report(json: Vec<u8>) -> Result<String> {
    let error = build_mail(&json)?.send().await.err();
    let report = error.map(|error| {
        let source: &MailError = error.downcast_ref().unwrap();
        json!({
            "kind": format!("{:?}", source.kind()),
            "is_permanent": error.is_permanent(),
            "reply_code": source.reply_code(),
            "recipient": source.recipient(),
            "message": source.to_string(),
        })
    });
    Ok(json!(report).to_string())
}

const CANCEL_AFTER: Duration = Duration::from_millis(300);

/// Drops the future of an unfinished send.
async fn cancel(json: Vec<u8>) -> Result<&'static str> {
    assert!(
        timeout(CANCEL_AFTER, build_mail(&json)?.send())
            .await
            .is_none()
    );
    Ok("cancelled")
}

/// Leaks the future of an unfinished send, so that only the end of the call cancels it.
async fn forget(json: Vec<u8>) -> Result<&'static str> {
    let delivery = Box::leak(Box::new(Box::pin(build_mail(&json)?.send())));
    assert!(timeout(CANCEL_AFTER, delivery).await.is_none());
    Ok("cancelled")
}

async fn send_upload(content: Vec<u8>) -> Result<&'static str> {
    let mail = Mail::new().to("ada@example.test");
    let attachment = Attachment::new("data.bin", content);
    mail.attach(attachment).send().await?;
    Ok("sent")
}
