//! An address with an optional display name.

use crate::runtime::host::mail as host;

/// One sender or recipient, which the host validates when the mail is sent.
///
/// It converts from `"ada@example.com"`, from `"Ada <ada@example.com>"`, and from a pair of a name
/// and an address. Use the pair for a user's name, which may contain commas or brackets.
#[derive(Clone, Debug)]
pub struct Mailbox(pub(super) host::Mailbox);

impl From<String> for Mailbox {
    fn from(address: String) -> Self {
        let name = None;
        Self(host::Mailbox { name, address })
    }
}

impl From<&str> for Mailbox {
    fn from(address: &str) -> Self {
        address.to_owned().into()
    }
}

impl From<&String> for Mailbox {
    fn from(address: &String) -> Self {
        address.clone().into()
    }
}

impl<Name: Into<String>, Address: Into<String>> From<(Name, Address)> for Mailbox {
    fn from((name, address): (Name, Address)) -> Self {
        Self(host::Mailbox {
            name: Some(name.into()),
            address: address.into(),
        })
    }
}
