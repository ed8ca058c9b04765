//! Parses the request's `Cookie` headers.

use std::fmt;

use cookie::Cookie;
use percent_encoding::percent_decode_str;

/// The only characters that a browser trims from a name or value (RFC 6265, section 5.2).
const WHITESPACE: [char; 2] = [' ', '\t'];

/// The cookies that the client sent. A pair that has no name or no `=` is ignored.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn get_theme(cookies: Cookies) -> String {
///     cookies.get("theme").unwrap_or("light").to_owned()
/// }
/// ```
pub struct Cookies(Vec<ReceivedCookie>);

/// The output lists only the names, because the values can be credentials.
impl fmt::Debug for Cookies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.iter().map(|(name, _)| name));
        f.debug_struct("Cookies")
            .field("names", &names)
            .finish_non_exhaustive()
    }
}

struct ReceivedCookie {
    name: String,
    value: String,
    raw_value: String,
}

impl Cookies {
    /// Returns a cookie's value, without enclosing quotes and percent-decoded. Of several with one
    /// name it returns the first, which has the most specific path (RFC 6265, section 5.4).
    pub fn get(&self, name: &str) -> Option<&str> {
        self.find(name).map(|cookie| &*cookie.value)
    }

    /// Returns a cookie's value as it was sent, such as one that other software has signed.
    pub fn get_raw(&self, name: &str) -> Option<&str> {
        self.find(name).map(|cookie| &*cookie.raw_value)
    }

    /// Returns each name and decoded value, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.iter().map(|cookie| (&*cookie.name, &*cookie.value))
    }

    pub(crate) fn parse(headers: Vec<Vec<u8>>) -> Self {
        let mut cookies = Vec::new();
        for header in headers {
            let header = String::from_utf8_lossy(&header);
            for (name, value) in header.split(';').filter_map(|pair| pair.split_once('=')) {
                let [name, value] = [name, value].map(|text| text.trim_matches(WHITESPACE));
                if !name.is_empty() {
                    cookies.push(ReceivedCookie {
                        name: decode_name(name),
                        value: decode_value(value),
                        raw_value: value.into(),
                    });
                }
            }
        }
        Self(cookies)
    }

    fn find(&self, name: &str) -> Option<&ReceivedCookie> {
        self.0.iter().find(|cookie| cookie.name == name)
    }
}

/// Decodes `name` only if it is exactly how `Response::cookie` encodes a name. A browser does not
/// decode names, so `__%48ost-id` has none of the restrictions of `__Host-id` and must not match it.
fn decode_name(name: &str) -> String {
    if name.contains('%')
        && let Ok(decoded) = percent_decode_str(name).decode_utf8()
        && Cookie::new(&*decoded, "").encoded().to_string() == format!("{name}=")
    {
        return decoded.into_owned();
    }
    name.into()
}

/// Removes the quotes before decoding, so that encoded quotes remain part of the value.
fn decode_value(value: &str) -> String {
    let unquoted = (value.strip_prefix('"').and_then(|v| v.strip_suffix('"'))).unwrap_or(value);
    let decoded = percent_decode_str(unquoted).decode_utf8();
    decoded.map_or_else(|_| unquoted.into(), String::from)
}
