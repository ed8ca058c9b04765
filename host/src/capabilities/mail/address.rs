//! Validates addresses and display names.

use std::fmt::{self, Display};

use lettre::Address;
use serde::Serialize;
use url::Host;

/// The limit of RFC 5321 on a path, without its angle brackets.
const MAX_ADDRESS_BYTES: usize = 254;
const MAX_NAME_BYTES: usize = 400;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mailbox {
    pub name: Option<String>,
    pub address: String,
}

impl Mailbox {
    /// Validates the mailbox, splits an `address` of the form `Name <address>`, trims both parts,
    /// and converts the domain to lower-case ASCII.
    pub(super) fn normalize(&mut self) -> Result<(), String> {
        let max_length = MAX_NAME_BYTES + MAX_ADDRESS_BYTES;
        check_header_text("the address", self.address.trim(), max_length)?;
        let text = self.address.trim();
        let format_error = |cause| format!("{text:?} is not a valid address: {cause}");
        let address = if text.ends_with('>') {
            let parsed = text.parse::<lettre::message::Mailbox>();
            let parsed = parsed.map_err(|_| format_error(EXPECTED_FORMAT))?;
            self.name = self.name.take().or(parsed.name);
            normalize_address(parsed.email.as_ref())
        } else {
            normalize_address(text)
        };
        self.address = address.map_err(format_error)?;
        if let Some(name) = &self.name {
            check_header_text("the display name", name.trim(), MAX_NAME_BYTES)?;
        }
        let name = self.name.as_deref().map(str::trim);
        self.name = name.filter(|name| !name.is_empty()).map(String::from);
        Ok(())
    }

    /// Returns the domain of a normalised mailbox.
    pub(super) fn get_domain(&self) -> &str {
        self.address.rsplit('@').next().unwrap_or_default()
    }
}

impl Display for Mailbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} <{}>", self.address),
            None => f.write_str(&self.address),
        }
    }
}

const EXPECTED_FORMAT: &str = "expected one `user@example.com` or `Name <user@example.com>`";

fn normalize_address(text: &str) -> Result<String, &'static str> {
    let address = text.parse::<Address>().map_err(|_| EXPECTED_FORMAT)?;
    let user = address.user();
    // Some servers route by these forms or decode them, and so deliver to another domain.
    if user.contains(['"', '%', '!']) || user.contains("=?") {
        return Err("the part before `@` must not contain `\"`, `%`, `!` or `=?`");
    }
    let address = format!("{user}@{}", normalize_domain(address.domain())?);
    (address.len() <= MAX_ADDRESS_BYTES)
        .then_some(address)
        .ok_or("it is longer than 254 bytes")
}

/// Returns `text` in lower-case ASCII. An IP address is an error, since it would let a guest choose
/// the host to which the server connects.
pub(super) fn normalize_domain(text: &str) -> Result<String, &'static str> {
    match Host::parse(text) {
        Ok(Host::Domain(domain)) if Address::new("user", &domain).is_ok() => Ok(domain),
        _ => Err("the part after `@` must be a domain name"),
    }
}

/// Checks that `text`, which is the value of `subject`, is one line of at most `max_length` bytes.
pub(super) fn check_header_text(
    subject: &str,
    text: &str,
    max_length: usize,
) -> Result<(), String> {
    if text.len() > max_length {
        let length = text.len();
        return Err(format!(
            "{subject} is {length} bytes long, and the limit is {max_length}"
        ));
    }
    let is_forbidden =
        |c: &char| c.is_control() && *c != '\t' || matches!(c, '\u{2028}' | '\u{2029}');
    match text.chars().find(is_forbidden) {
        Some(character) => Err(format!(
            "{subject} contains the control character {character:?}"
        )),
        None => Ok(()),
    }
}
