//! Exposes private parsers to the fuzz targets. This is not a stable API.

pub use crate::client::fuzz::resolve_url;

pub fn parse_cookies(headers: Vec<Vec<u8>>) -> crate::Cookies {
    crate::Cookies::parse(headers)
}
