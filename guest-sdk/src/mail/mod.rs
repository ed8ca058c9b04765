//! Mail, through the SMTP server that the operator grants with `--mail`.
//!
//! ```
//! use sillo_guest::prelude::*;
//!
//! async fn send_welcome(name: &str, address: &str) -> Result {
//!     Mail::new()
//!         .to((name, address))
//!         .subject("Welcome")
//!         .text(format!("Hello, {name}!"))
//!         .send()
//!         .await
//! }
//! ```

mod attachment;
mod error;
mod mailbox;
mod message;

pub use self::{
    attachment::Attachment,
    error::{ErrorKind, MailError},
    mailbox::Mailbox,
    message::Mail,
};
