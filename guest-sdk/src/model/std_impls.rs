//! Implements `Model` and the rule traits for standard library and third-party types.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    fmt::Display,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    num::{NonZeroU8, NonZeroU16, NonZeroU32, NonZeroU64, NonZeroUsize},
};

use garde::rules::length::{chars, simple};
use schemars::JsonSchema;
use serde_json::{Map, Value};

use super::{Location, Mistakes, Model};

/// A container whose items are validated individually.
trait Container {
    type Item;

    /// Calls `visit` with each item and its location.
    fn for_each_item(
        &self,
        location: &Location<'_>,
        visit: &mut dyn FnMut(&Self::Item, &Location<'_>),
    );
}

/// A list that the rule `inner` applies to. As in the schema, an `Option` of a list counts as one.
#[diagnostic::on_unimplemented(
    message = "`inner` is for the elements of a list, which `{Self}` is not"
)]
pub trait Elements {
    /// The element type.
    type Element;

    /// Calls `visit` with each element and its location.
    fn for_each_element(
        &self,
        location: &Location<'_>,
        visit: &mut dyn FnMut(&Self::Element, &Location<'_>),
    );
}

impl<T: Elements> Elements for Option<T> {
    type Element = T::Element;

    fn for_each_element(
        &self,
        location: &Location<'_>,
        visit: &mut dyn FnMut(&T::Element, &Location<'_>),
    ) {
        self.iter()
            .for_each(|list| list.for_each_element(location, visit));
    }
}

/// Measures length as JSON Schema does: strings in characters, and collections in items.
pub trait Length {
    /// Checks the length against `bounds`, the inclusive minimum and maximum.
    ///
    /// # Errors
    ///
    /// Fails if the length is outside `bounds`.
    fn check_length(&self, bounds: (usize, usize)) -> garde::Result;
}

/// A type that can be the key of a map in a [`Model`].
///
/// Only a map's values are validated, so implement this only for a type that has no rules.
pub trait MapKey: Display {}

impl MapKey for String {}
impl MapKey for i32 {}
impl MapKey for i64 {}
impl MapKey for u32 {}
impl MapKey for u64 {}

macro_rules! impl_model_without_rules {
    ($($Type:ty),*) => { $(impl Model for $Type {})* };
}

impl_model_without_rules! {
    (), bool, char, String, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize,
    NonZeroU8, NonZeroU16, NonZeroU32, NonZeroU64, NonZeroUsize, IpAddr, Ipv4Addr, Ipv6Addr,
    SocketAddr, Value, Map<String, Value>
}

#[cfg(feature = "uuid")]
impl_model_without_rules!(uuid::Uuid);

#[cfg(feature = "rust_decimal")]
impl_model_without_rules!(rust_decimal::Decimal);

#[cfg(feature = "chrono")]
impl_model_without_rules!(
    chrono::NaiveDate,
    chrono::NaiveTime,
    chrono::NaiveDateTime,
    chrono::DateTime<chrono::Utc>,
    chrono::DateTime<chrono::FixedOffset>
);

macro_rules! impl_model_for_floats {
    ($($Float:ty),*) => {$(
        /// Rejects non-finite values: a query can contain `NaN`, which passes every range check.
        impl Model for $Float {
            fn check(&self, location: &Location<'_>, errors: &mut Mistakes) {
                if !self.is_finite() {
                    errors.add(location, &"not a finite number");
                }
            }
        }
    )*};
}

impl_model_for_floats!(f32, f64);

macro_rules! impl_model_for_containers {
    ($([$($generics:tt)*] $Type:ty, |$this:ident, $location:ident, $visit:ident| $each:expr;)*) => {$(
        impl<T, $($generics)*> Container for $Type {
            type Item = T;

            fn for_each_item(&self, $location: &Location<'_>, $visit: &mut dyn FnMut(&T, &Location<'_>)) {
                let $this = self;
                $each
            }
        }

        impl<T: Model, $($generics)*> Model for $Type where Self: JsonSchema {
            fn check(&self, location: &Location<'_>, errors: &mut Mistakes) {
                self.for_each_item(location, &mut |item, location| item.check(location, errors));
            }
        }
    )*};
}

impl_model_for_containers! {
    [] Option<T>, |this, location, visit| this.iter().for_each(|item| visit(item, location));
    [] Box<T>, |this, location, visit| visit(this, location);
    [] Vec<T>, |this, location, visit| visit_by_index(this, location, visit);
    [] VecDeque<T>, |this, location, visit| visit_by_index(this, location, visit);
    [] BTreeSet<T>, |this, location, visit| visit_by_index(this, location, visit);
    [] HashSet<T>, |this, location, visit| visit_by_index(this, location, visit);
    [const N: usize] [T; N], |this, location, visit| visit_by_index(this, location, visit);
    [K: MapKey] BTreeMap<K, T>, |this, location, visit| visit_by_key(this, location, visit);
    [K: MapKey] HashMap<K, T>, |this, location, visit| visit_by_key(this, location, visit);
}

fn visit_by_index<'a, T: 'a>(
    items: impl IntoIterator<Item = &'a T>,
    location: &Location<'_>,
    visit: &mut dyn FnMut(&T, &Location<'_>),
) {
    for (index, item) in items.into_iter().enumerate() {
        visit(item, &location.item(index));
    }
}

fn visit_by_key<'a, K: Display + 'a, T: 'a>(
    entries: impl IntoIterator<Item = (&'a K, &'a T)>,
    location: &Location<'_>,
    visit: &mut dyn FnMut(&T, &Location<'_>),
) {
    for (key, item) in entries {
        visit(item, &location.child(key));
    }
}

macro_rules! impl_model_for_tuples {
    ($(($($Item:ident $index:tt),*))*) => {$(
        impl<$($Item: Model),*> Model for ($($Item,)*) {
            fn check(&self, location: &Location<'_>, errors: &mut Mistakes) {
                $(self.$index.check(&location.item($index), errors);)*
            }
        }
    )*};
}

impl_model_for_tuples! {
    (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

impl Length for String {
    fn check_length(&self, bounds: (usize, usize)) -> garde::Result {
        chars::apply(self, bounds)
    }
}

impl<T: Length> Length for Option<T> {
    fn check_length(&self, bounds: (usize, usize)) -> garde::Result {
        self.as_ref()
            .map_or(Ok(()), |value| value.check_length(bounds))
    }
}

macro_rules! impl_rules_for_lists {
    ($($List:ident),*) => {$(
        impl<T> Length for $List<T> {
            fn check_length(&self, bounds: (usize, usize)) -> garde::Result {
                simple::apply(self, bounds)
            }
        }

        impl<T> Elements for $List<T> {
            type Element = T;

            fn for_each_element(&self, location: &Location<'_>, visit: &mut dyn FnMut(&T, &Location<'_>)) {
                visit_by_index(self, location, visit);
            }
        }
    )*};
}

impl_rules_for_lists!(Vec, VecDeque, BTreeSet, HashSet);
