//! The handler of `POST /mail`, which sends the request's body as a text message.

use sillo_guest::prelude::*;

pub async fn send_mail(text: String) -> Result<&'static str> {
    let mail = Mail::new().to("user@example.test").subject("Probe");
    mail.text(text).send().await?;
    Ok("sent")
}
