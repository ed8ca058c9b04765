//! A model with the natural Rust type for each control in `page.html`.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use rust_decimal::Decimal;
use sillo_guest::{
    auth::Session,
    prelude::*,
    serde_json::{Value, json},
};
use uuid::Uuid;

#[model]
#[serde(deny_unknown_fields)]
pub struct Controls {
    text: String,
    search: Option<String>,
    password: Option<String>,
    tel: Option<String>,
    hidden: Option<Uuid>,
    #[garde(email)]
    email: Option<String>,
    #[garde(inner(email))]
    emails: Vec<String>,
    #[garde(url)]
    url: Option<String>,
    textarea: Option<String>,
    checkbox: bool,
    /// A checkbox after a hidden input of the same name.
    paired: bool,
    checkboxes: Vec<u8>,
    radio: Option<Size>,
    select: Option<Size>,
    multiple: Vec<Size>,
    number: Option<i32>,
    float: Option<f64>,
    price: Option<Decimal>,
    range: Option<u8>,
    date: Option<NaiveDate>,
    time: Option<NaiveTime>,
    local: Option<NaiveDateTime>,
    instant: Option<DateTime<Utc>>,
    month: Option<NaiveDate>,
    week: Option<NaiveDate>,
    color: Option<String>,
    file: Option<UploadedFile>,
    files: Vec<UploadedFile>,
    submit: Option<String>,
    image: Option<Point>,
}

#[model]
#[serde(rename_all = "lowercase")]
pub enum Size {
    Small,
    #[serde(alias = "big")]
    Large,
}

#[model]
pub struct Point {
    x: u32,
    y: u32,
}

#[model]
pub struct Upload {
    count: u8,
    #[serde(flatten)]
    attachment: Attachment,
}

#[model]
struct Attachment {
    file: UploadedFile,
}

/// Starts a session, so that the form's POST needs its CSRF token.
pub async fn render_page(session: Session) -> Html<String> {
    Html(include_str!("page.html").replace("{token}", &session.csrf_token()))
}

pub async fn describe_upload(Form(upload): Form<Upload>, body: Vec<u8>) -> Json<Value> {
    Json(json!({
        "count": upload.count,
        "file_name": upload.attachment.file.file_name,
        "file_size": upload.attachment.file.bytes.len(),
        "body_size": body.len(),
    }))
}
