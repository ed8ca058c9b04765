//! Trailer fields, which follow a streamed body.

use super::find_field_text;
use crate::runtime::host::http::Field;

/// The fields that follow a body, such as a checksum or a gRPC status.
///
/// Read them with [`Body::trailers`](crate::Body::trailers), and send them with
/// [`BodyWriter::set_trailers`](crate::BodyWriter::set_trailers).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trailers(Vec<Field>);

impl Trailers {
    /// Returns the first value of the field `name`, if it is UTF-8. Letter case in `name` is ignored.
    pub fn get(&self, name: &str) -> Option<&str> {
        find_field_text(&self.0, name)
    }

    /// Iterates over every field, with its name in lower case.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_slice()))
    }

    /// Returns whether the body had no trailer fields.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn from_wire(fields: Vec<Field>) -> Self {
        Self(fields)
    }

    pub(crate) fn into_wire(self) -> Vec<Field> {
        self.0
    }
}

impl IntoIterator for Trailers {
    type Item = (String, Vec<u8>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.into_wire().into_iter()
    }
}
