//! Reads `--mail`, `--mail-from` and the limits on mail from flags and the config file.

use std::{path::Path, sync::Arc, time::Duration};

use super::urls::{self, RedactingParser};
use crate::{
    capabilities::mail::{AllowedSender, Grants, Rate, SmtpUrl},
    config::{
        document::Section,
        values::{parse_positive_count, parse_positive_duration, parse_size},
    },
};

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct MailOptions {
    /// The server through which the app may send mail, at smtp://… (STARTTLS) or smtps://…
    #[arg(long, value_name = "URL", value_parser = RedactingParser(|text| parse_server(text, Path::new(""))))]
    mail: Option<Arc<SmtpUrl>>,
    /// An allowed sender, or *@DOMAIN; repeatable. The first address is the default
    #[arg(long, value_name = "ADDRESS")]
    mail_from: Vec<AllowedSender>,
    /// Maximum number of recipients per period, or off [default: 10000/1h]
    #[arg(long, value_name = "N/DURATION", value_parser = parse_rate_setting)]
    mail_rate: Option<RateSetting>,
    /// Timeout for the mail server to be ready for a message [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    mail_timeout: Option<Duration>,
    /// Maximum number of connections to the mail server [default: 8]
    #[arg(long, value_name = "N", value_parser = parse_positive_count)]
    mail_connections: Option<usize>,
    /// Maximum size of one message's bodies and attachments [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    mail_size_limit: Option<usize>,
    #[arg(skip)]
    pub(in crate::config) falls_back_to_log: bool,
}

/// The value of `mail_rate`, which is `None` for `off`.
#[derive(Clone, Copy, PartialEq)]
struct RateSetting(Option<Rate>);

impl MailOptions {
    pub(super) fn read(app: &mut Section<'_>) -> Self {
        let directory = app.get_directory();
        Self {
            mail: urls::read_url(app, "mail", |text| parse_server(text, directory)),
            mail_from: app.read_list("mail_from", str::parse).unwrap_or_default(),
            mail_rate: app.read_value("mail_rate", parse_rate_setting),
            mail_timeout: app.read_value("mail_timeout", parse_positive_duration),
            mail_connections: app.read_value("mail_connections", parse_positive_count),
            mail_size_limit: app.read_value("mail_size_limit", parse_size),
            falls_back_to_log: false,
        }
    }

    /// Fails if the app has its own server but no sender. A server in `defaults` needs none, because
    /// the operator may grant senders to only some of its apps.
    pub(in crate::config) fn check_sender(&self, defaults: &Self) -> Result<(), &'static str> {
        let has_sender = !self.mail_from.is_empty() || !defaults.mail_from.is_empty();
        (self.mail.is_none() || has_sender).ok_or(
            "the app has a mail server but no sender; set `--mail-from ADDRESS` or `mail_from`",
        )
    }

    /// An app's senders replace the default ones, so that it can be denied those.
    pub(super) fn merge_with_defaults(&self, defaults: &Self) -> Self {
        Self {
            mail: self.mail.clone().or(defaults.mail.clone()),
            mail_from: match self.mail_from.is_empty() {
                true => defaults.mail_from.clone(),
                false => self.mail_from.clone(),
            },
            mail_rate: self.mail_rate.or(defaults.mail_rate),
            mail_timeout: self.mail_timeout.or(defaults.mail_timeout),
            mail_connections: self.mail_connections.or(defaults.mail_connections),
            mail_size_limit: self.mail_size_limit.or(defaults.mail_size_limit),
            falls_back_to_log: self.falls_back_to_log || defaults.falls_back_to_log,
        }
    }

    /// Returns `None` if nothing is set.
    pub(super) fn resolve_defaults(self) -> Option<Arc<Grants>> {
        let defaults = Grants::DEFAULT;
        let grants = Grants {
            server: self.mail,
            falls_back_to_log: self.falls_back_to_log,
            senders: self.mail_from,
            rate: self.mail_rate.map_or(defaults.rate, |setting| setting.0),
            timeout: self.mail_timeout.unwrap_or(defaults.timeout),
            max_connections: self.mail_connections.unwrap_or(defaults.max_connections),
            max_message_bytes: self.mail_size_limit.unwrap_or(defaults.max_message_bytes),
        };
        (grants != defaults).then(|| Arc::new(grants))
    }
}

fn parse_server(text: &str, directory: &Path) -> anyhow::Result<Arc<SmtpUrl>> {
    SmtpUrl::parse(text, directory).map(Arc::new)
}

fn parse_rate_setting(text: &str) -> Result<RateSetting, &'static str> {
    let rate = (text.trim() != "off").then(|| text.parse()).transpose();
    rate.map(RateSetting)
}
