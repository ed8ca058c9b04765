//! Implements `mail_from`: the default sender, and the senders that an app may choose.

use std::str::FromStr;

use super::{Error, ErrorKind, Grants, Mailbox, Result, address::normalize_domain};

/// The sender of an app that has neither a server nor `mail_from`.
const PLACEHOLDER_ADDRESS: &str = "app@localhost";

#[derive(Clone, PartialEq)]
pub enum AllowedSender {
    Mailbox(Mailbox),
    /// Allows every address of this domain, but not of its subdomains.
    Domain(String),
}

impl FromStr for AllowedSender {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(domain) = text.trim().strip_prefix("*@") {
            return Ok(Self::Domain(normalize_domain(domain)?));
        }
        let mut mailbox = Mailbox {
            name: None,
            address: text.into(),
        };
        let add_hint = |error| format!("{error}; `*@example.com` allows a whole domain");
        mailbox.normalize().map_err(add_hint)?;
        Ok(Self::Mailbox(mailbox))
    }
}

impl AllowedSender {
    pub(super) fn get_domain(&self) -> &str {
        match self {
            Self::Mailbox(mailbox) => mailbox.get_domain(),
            Self::Domain(domain) => domain,
        }
    }

    fn as_mailbox(&self) -> Option<&Mailbox> {
        match self {
            Self::Mailbox(mailbox) => Some(mailbox),
            Self::Domain(_) => None,
        }
    }

    fn allows(&self, sender: &Mailbox) -> bool {
        match self {
            Self::Mailbox(mailbox) => mailbox.address.eq_ignore_ascii_case(&sender.address),
            Self::Domain(domain) => domain == sender.get_domain(),
        }
    }
}

/// Normalises `sender`, fills in the default address and name, and checks that `grants` allow it.
pub(super) fn resolve_sender(sender: &mut Mailbox, grants: &Grants) -> Result<()> {
    let allowed = &grants.senders;
    let is_unrestricted = allowed.is_empty() && grants.server.is_none();
    if allowed.is_empty() && !is_unrestricted {
        return Err(Error::new(
            ErrorKind::NotGranted,
            "no sender was granted to this app; grant one with `--mail-from ADDRESS`, or with \
             `mail_from` in the config file",
        ));
    }
    let mut mailboxes = allowed.iter().filter_map(AllowedSender::as_mailbox);
    if sender.address.is_empty() {
        sender.address = match mailboxes.clone().next() {
            Some(default) => default.address.clone(),
            None if is_unrestricted => PLACEHOLDER_ADDRESS.into(),
            None => {
                return Err(Error::invalid(
                    "the message has no sender, and `--mail-from` has only domains",
                ));
            }
        };
    }
    (sender.normalize()).map_err(|error| Error::invalid(format_args!("`from`: {error}")))?;
    if !is_unrestricted && !allowed.iter().any(|entry| entry.allows(sender)) {
        return Err(Error::invalid(format_args!(
            "the sender {:?} is not allowed; `--mail-from` or `mail_from` lists those that are",
            sender.address
        )));
    }
    match &sender.name {
        Some(name) if *name != sender.address && name.contains(can_imitate_address) => {
            return Err(Error::invalid(format_args!(
                "the sender's display name {name:?} could be mistaken for an address; it must not \
                 contain `@`, `<`, `>` or a bidirectional override"
            )));
        }
        Some(_) => {}
        None => {
            let granted = mailboxes.find(|mailbox| mailbox.address == sender.address);
            sender.name = granted.and_then(|mailbox| mailbox.name.clone());
        }
    }
    Ok(())
}

/// Returns whether `character` is a delimiter of an address, its small or full-width form, or a
/// control that reorders the text around it.
fn can_imitate_address(character: char) -> bool {
    "@<>﹫﹤﹥＠＜＞".contains(character)
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
