//! Mail: validates a guest's messages, and sends them through the operator's SMTP server.

mod address;
mod error;
mod log_output;
mod message;
mod mime;
mod rate;
mod senders;
mod smtp;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

pub use self::{
    address::Mailbox,
    error::{Error, ErrorKind, Result},
    message::{Attachment, Message},
    rate::{Rate, RateLimiter},
    senders::AllowedSender,
    smtp::SmtpUrl,
};
use self::{rate::RatePermit, smtp::SmtpClient};
use super::CapabilityContext;
use crate::{
    quota::{CpuAccount, Reservation},
    telemetry::log::Logger,
};

#[derive(Clone, PartialEq)]
pub struct Grants {
    pub server: Option<Arc<SmtpUrl>>,
    /// Whether messages are written to the log if there is no `server`, as under `sillo-host dev`.
    pub falls_back_to_log: bool,
    pub senders: Vec<AllowedSender>,
    /// The limit on recipients, or `None` if there is none.
    pub rate: Option<Rate>,
    pub timeout: Duration,
    pub max_connections: usize,
    /// Maximum size in bytes of a message's bodies and attachments, before they are encoded.
    pub max_message_bytes: usize,
}

impl Grants {
    pub const DEFAULT: Self = Self {
        server: None,
        falls_back_to_log: false,
        senders: Vec::new(),
        rate: Some(Rate::DEFAULT),
        timeout: Duration::from_secs(10),
        max_connections: 8,
        max_message_bytes: 16 << 20,
    };

    pub fn list_secrets(&self) -> Vec<String> {
        Vec::from_iter(self.server.iter().flat_map(|url| url.list_secrets()))
    }
}

type Interceptor = Box<dyn Fn(Message) -> Result<()> + Send + Sync>;

/// Sends the mail of one version of an app.
pub struct Mailer {
    /// This is `None` for an app that has no mail setting.
    service: Option<Box<Service>>,
    interceptor: OnceLock<Interceptor>,
}

struct Service {
    grants: Arc<Grants>,
    logger: Logger,
    rate_limiter: Arc<RateLimiter>,
    client: Option<Arc<SmtpClient>>,
}

/// A valid message that the rate and the memory budget have admitted.
struct Delivery {
    client: Arc<SmtpClient>,
    message: Message,
    memory: Reservation,
    rate_permit: Option<RatePermit>,
}

impl Mailer {
    /// `rate_limiter` and `cpu` are the tenant's, and so are shared with its other versions.
    pub fn new(
        grants: Option<&Arc<Grants>>,
        context: &CapabilityContext,
        rate_limiter: &OnceLock<Arc<RateLimiter>>,
        cpu: &Arc<CpuAccount>,
    ) -> Self {
        if grants.is_some_and(|grants| grants.server.is_some() && grants.senders.is_empty()) {
            let message = "the app has a mail server but no sender, so it cannot send mail; set \
                           `--mail-from` or `mail_from`";
            context.logger.warn(message, &[]);
        }
        let service = grants.map(|grants| Service {
            grants: Arc::clone(grants),
            logger: context.logger.clone(),
            rate_limiter: Arc::clone(rate_limiter.get_or_init(Arc::default)),
            client: (grants.server.as_ref()).map(|url| SmtpClient::new(url, grants, context, cpu)),
        });
        Self {
            service: service.map(Box::new),
            interceptor: OnceLock::new(),
        }
    }

    /// Passes each valid message to `interceptor` if the app has no server. Only the first call has
    /// an effect.
    pub fn set_interceptor(
        &self,
        interceptor: impl Fn(Message) -> Result<()> + Send + Sync + 'static,
    ) {
        self.interceptor.get_or_init(|| Box::new(interceptor));
    }

    /// Validates `message` and reserves its memory now, and returns the future that sends it.
    pub fn send(&self, message: Message) -> impl Future<Output = Result<()>> + use<> {
        let admitted = self.admit_message(message);
        async {
            let Some(delivery) = admitted? else {
                return Ok(());
            };
            let result = (delivery.client.send(delivery.message, delivery.memory)).await;
            // An outage must not use up the rate that the retries will need.
            if let (Err(error), Some(permit)) = (&result, delivery.rate_permit)
                && error.kind == ErrorKind::Unavailable
            {
                permit.refund();
            }
            result
        }
    }

    /// Returns `None` if the app has no server, and the interceptor or the log has taken `message`.
    fn admit_message(&self, mut message: Message) -> Result<Option<Delivery>> {
        static DEFAULT_GRANTS: Grants = Grants::DEFAULT;
        let service = self.service.as_deref();
        let grants = service.map_or(&DEFAULT_GRANTS, |service| &*service.grants);
        if grants.server.is_none() && !grants.falls_back_to_log && self.interceptor.get().is_none()
        {
            return Err(Error::new(
                ErrorKind::NotGranted,
                "mail was not granted to this app; grant it with `--mail URL --mail-from ADDRESS`, \
                 or with `mail` and `mail_from` in the config file",
            ));
        }
        message.normalize(grants)?;
        let acquire_rate_permit = || {
            let limited = service.zip(grants.rate);
            let permit = limited.map(|(service, rate)| {
                let recipient_count = message.list_recipients().len();
                (service.rate_limiter).try_acquire(rate, recipient_count, &service.logger)
            });
            permit.transpose()
        };
        if let Some(client) = service.and_then(|service| service.client.clone()) {
            let memory = client.reserve_memory(&message)?;
            let rate_permit = acquire_rate_permit()?;
            return Ok(Some(Delivery {
                client,
                message,
                memory,
                rate_permit,
            }));
        }
        acquire_rate_permit()?;
        if let Some(interceptor) = self.interceptor.get() {
            interceptor(message)?;
        } else if let Some(service) = service {
            log_output::log_message(&message, &service.logger);
        }
        Ok(None)
    }

    /// Closes the idle connections.
    pub async fn close(&self) {
        if let Some(client) = (self.service.as_ref()).and_then(|service| service.client.as_ref()) {
            client.close().await;
        }
    }
}
