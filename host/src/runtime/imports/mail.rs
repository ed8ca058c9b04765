//! Implements the `mail` interface.

use std::task::Poll;

use wasmtime::{Result, component::Resource};
use wasmtime_wasi::p2::DynPollable;

use super::{Context, operations::OUTPUT_TAKEN};
use crate::{
    capabilities::mail::{self, Attachment, Error, ErrorKind, Mailbox, Message},
    runtime::bindings::sillo::host::mail as wit,
    telemetry::trace,
};

type MailResult = mail::Result<()>;

impl wit::Host for Context {
    fn send(&mut self, message: wit::Message) -> Result<Resource<wit::Delivery>> {
        let span = self.trace.as_ref().map(|trace| {
            let mut span = trace.start_span("send mail", trace::Kind::Client);
            let recipient_count = message.to.len() + message.cc.len() + message.bcc.len();
            span.set_int_attribute("mail.recipient_count", recipient_count as i64);
            span
        });
        let delivery = (self.guest.app.capabilities.mail).send(lift_message(message));
        let job = self.running_job.clone();
        if let Some(job) = &job {
            job.mail_counts.lock().submitted += 1;
        }
        Ok(self.operations.insert(async {
            let result = delivery.await;
            if let (Some(job), Err(error)) = (job, &result)
                && error.kind == ErrorKind::RateLimited
            {
                job.mail_counts.lock().rate_limited += 1;
            }
            span.into_iter().for_each(|span| span.end(&result));
            result
        }))
    }
}

impl wit::HostDelivery for Context {
    fn subscribe(&mut self, handle: Resource<wit::Delivery>) -> Result<Resource<DynPollable>> {
        (self.operations).subscribe::<MailResult>(handle.rep(), &mut self.table)
    }

    fn get(&mut self, handle: Resource<wit::Delivery>) -> Result<Option<Result<(), wit::Error>>> {
        let result = match self.operations.take_output::<MailResult>(handle.rep()) {
            Poll::Pending => return Ok(None),
            Poll::Ready(Some(result)) => result,
            Poll::Ready(None) => Err(Error::new(ErrorKind::Other, OUTPUT_TAKEN)),
        };
        Ok(Some(result.map_err(lower_error)))
    }

    fn drop(&mut self, handle: Resource<wit::Delivery>) -> Result<()> {
        self.operations.remove(handle.rep());
        Ok(())
    }
}

fn lift_message(message: wit::Message) -> Message {
    let lift_mailbox = |wit::Mailbox { name, address }| Mailbox { name, address };
    let lift_mailboxes = |list: Vec<_>| list.into_iter().map(lift_mailbox).collect();
    let attachments = message.attachments.into_iter().map(|file| Attachment {
        file_name: file.file_name,
        content_type: file.content_type,
        content_id: file.content_id,
        content: file.content,
    });
    Message {
        from: lift_mailbox(message.sender),
        to: lift_mailboxes(message.to),
        cc: lift_mailboxes(message.cc),
        bcc: lift_mailboxes(message.bcc),
        reply_to: lift_mailboxes(message.reply_to),
        subject: message.subject,
        text: message.text,
        html: message.html,
        headers: message.headers,
        attachments: attachments.collect(),
    }
}

fn lower_error(error: Error) -> wit::Error {
    wit::Error {
        kind: match error.kind {
            ErrorKind::NotGranted => wit::ErrorKind::NotGranted,
            ErrorKind::Invalid => wit::ErrorKind::Invalid,
            ErrorKind::Refused => wit::ErrorKind::Refused,
            ErrorKind::Deferred => wit::ErrorKind::Deferred,
            ErrorKind::RateLimited => wit::ErrorKind::RateLimited,
            ErrorKind::Unavailable => wit::ErrorKind::Unavailable,
            ErrorKind::Unconfirmed => wit::ErrorKind::Unconfirmed,
            ErrorKind::Other => wit::ErrorKind::Other,
        },
        message: error.message,
        reply_code: error.reply_code,
        recipient: error.recipient,
        retry_after_ms: (error.retry_after).map(|delay| (delay.as_secs_f64() * 1e3).ceil() as u64),
    }
}
