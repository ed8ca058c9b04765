//! Validation errors and their locations, which form the body of a 422.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::{Error, Result};

// Locations and messages can quote the client's input, so their number and length are limited.
const MAX_ERROR_COUNT: usize = 50;
const MAX_TEXT_CHARS: usize = 100;

/// The path of a value in a request, such as `body.seats[1].row`.
///
/// ```
/// # use sillo_guest::Location;
/// let body = Location::root(&"body");
/// assert_eq!(body.child(&"seats").item(1).to_string(), "body.seats[1]");
/// ```
pub struct Location<'a> {
    parent: Option<&'a Location<'a>>,
    segment: Segment<'a>,
}

enum Segment<'a> {
    Key(&'a dyn Display),
    Index(usize),
}

impl<'a> Location<'a> {
    /// Returns the location of a part of the request, such as `body`.
    pub fn root(part: &'a dyn Display) -> Self {
        let (parent, segment) = (None, Segment::Key(part));
        Self { parent, segment }
    }

    /// Returns the location of the field or map entry `key` within this location.
    pub fn child(&'a self, key: &'a dyn Display) -> Self {
        let (parent, segment) = (Some(self), Segment::Key(key));
        Self { parent, segment }
    }

    /// Returns the location of the list item at `index` within this location.
    pub fn item(&'a self, index: usize) -> Self {
        let (parent, segment) = (Some(self), Segment::Index(index));
        Self { parent, segment }
    }
}

impl Display for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.parent, &self.segment) {
            (Some(parent), Segment::Key(key)) => write!(f, "{parent}.{key}"),
            (Some(parent), Segment::Index(index)) => write!(f, "{parent}[{index}]"),
            (None, Segment::Key(part)) => write!(f, "{part}"),
            (None, Segment::Index(index)) => write!(f, "[{index}]"),
        }
    }
}

impl fmt::Debug for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({self})")
    }
}

/// A list of validation errors, which becomes a 422 response.
///
/// ```
/// # use sillo_guest::{Location, Mistakes, Result};
/// fn check_range(start: u32, end: u32) -> Result {
///     let mut errors = Mistakes::default();
///     if end < start {
///         errors.add(&Location::root(&"query").child(&"end"), &"must not precede `start`");
///     }
///     errors.into_result()
/// }
/// ```
#[derive(Debug, Default, Serialize)]
pub struct Mistakes {
    errors: Vec<ValidationError>,
}

#[derive(Debug, Serialize)]
struct ValidationError {
    location: String,
    message: String,
}

impl Mistakes {
    /// Adds the error `message` for the value at `location`. Errors after the first 50 are dropped.
    pub fn add(&mut self, location: &Location<'_>, message: &dyn Display) {
        if self.errors.len() < MAX_ERROR_COUNT {
            let truncate = |text: String| text.chars().take(MAX_TEXT_CHARS).collect();
            let (location, message) = (
                truncate(location.to_string()),
                truncate(message.to_string()),
            );
            self.errors.push(ValidationError { location, message });
        }
    }

    /// Returns `Ok` if the list is empty.
    ///
    /// # Errors
    ///
    /// Otherwise fails with a 422 that lists the errors.
    pub fn into_result(self) -> Result {
        let Some(first) = self.errors.first() else {
            return Ok(());
        };
        let mut detail = format!("{}: {}", first.location, first.message);
        if self.errors.len() > 1 {
            detail += &format!(", and {} more", self.errors.len() - 1);
        }
        Err(Error::new(422, detail)
            .extensions(&self)
            .with_validation_errors(self))
    }

    pub(crate) fn append(&mut self, other: Self) {
        let remaining_capacity = MAX_ERROR_COUNT - self.errors.len();
        self.errors
            .extend(other.errors.into_iter().take(remaining_capacity));
    }

    /// Replaces `_` with `-` in each location, which converts field names to header names.
    pub(crate) fn with_header_names(mut self) -> Self {
        for error in &mut self.errors {
            error.location = error.location.replace('_', "-");
        }
        self
    }

    /// Appends the errors of `others` whose locations have no error yet.
    pub(crate) fn append_new_locations(&mut self, mut others: Self) {
        let is_new = |other: &ValidationError| {
            self.errors
                .iter()
                .all(|existing| existing.location != other.location)
        };
        others.errors.retain(is_new);
        self.append(others);
    }

    /// Returns a 422 with one error.
    pub(crate) fn make_single_error(location: &dyn Display, message: &dyn Display) -> Error {
        let mut errors = Self::default();
        errors.add(&Location::root(location), message);
        errors.into_result().expect_err("the list has one error")
    }
}
