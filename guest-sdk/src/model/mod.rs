//! Models: the types that a client can send, with their validation rules and schemas.

pub(crate) mod annotations;
pub(crate) mod dates;
pub(crate) mod forward;
mod patterns;
mod probe;
pub(crate) mod schema;
mod schema_errors;
mod std_impls;
mod validation_errors;

use schemars::JsonSchema;

pub(crate) use self::schema_errors::collect_schema_errors;
pub use self::{
    annotations::{FieldAttributes, VariantAliases},
    patterns::make_pattern_transform,
    probe::Probe,
    std_impls::{Elements, Length, MapKey},
    validation_errors::{Location, Mistakes},
};

/// A type whose validation rules are both enforced and documented. Implement it with
/// [`#[model]`](macro@crate::model).
///
/// Extractors accept nothing else, and a model's fields must be models, so no rule is ever skipped.
///
/// ```
/// # use sillo_guest::prelude::*;
/// #[model]
/// struct Booking {
///     #[garde(range(min = 1, max = 8))]
///     seat_count: u8,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a model, so its rules could not be checked",
    label = "this needs `{Self}` to be a model",
    note = "put `#[model]` on the type, in place of its serde derives",
    note = "a field whose type is from another crate, and has no rules, takes `#[garde(skip)]`"
)]
pub trait Model: JsonSchema {
    /// Adds an error to `errors` for each rule that the value violates. The value is at `location`.
    fn check(&self, location: &Location<'_>, errors: &mut Mistakes) {
        let _ = (location, errors);
    }
}
