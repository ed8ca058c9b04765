//! A model for each serde attribute that affects deserialization.

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use rust_decimal::Decimal;
use sillo_guest::{
    prelude::*,
    serde::{Deserialize, Deserializer, de::Error as _},
};

use crate::controls::{Point, Size};

#[model]
pub struct Flattened {
    term: Option<String>,
    #[serde(flatten)]
    paging: Paging,
    #[serde(flatten)]
    window: Option<Window>,
    #[serde(flatten)]
    delivery: Option<Internal>,
}

#[model]
struct Paging {
    #[serde(alias = "p")]
    #[garde(range(min = 1))]
    page: u8,
    ratio: Option<f64>,
    price: Option<Decimal>,
    code: Option<String>,
    size: Option<Size>,
    since: Option<NaiveDateTime>,
    exact: bool,
    ids: Vec<i64>,
}

#[model]
struct Window {
    width: u32,
    maximized: bool,
}

#[model]
#[serde(rename_all = "kebab-case")]
pub struct Named {
    #[serde(alias = "max-size")]
    page_size: u8,
    #[serde(rename = "hub.mode")]
    mode: Option<String>,
    #[serde(rename(deserialize = "in", serialize = "out"))]
    direction: Option<u8>,
    id: Option<Id>,
    even: Option<Even>,
    is_new: bool,
    #[serde(skip_deserializing)]
    skipped: u8,
}

#[model]
#[serde(transparent)]
struct Id(u64);

#[model]
#[derive(Clone)]
#[serde(try_from = "u8", into = "u8")]
struct Even(u8);

impl TryFrom<u8> for Even {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        (number.is_multiple_of(2).then_some(Self(number))).ok_or("the number is odd")
    }
}

impl From<Even> for u8 {
    fn from(even: Even) -> Self {
        even.0
    }
}

#[model]
pub struct Defaults {
    #[serde(default = "get_default_limit")]
    limit: u8,
    #[serde(default = "get_default_switch", skip_serializing_if = "Clone::clone")]
    enabled: bool,
    #[serde(default)]
    label: String,
    #[garde(required)]
    consent: Option<bool>,
}

fn get_default_limit() -> u8 {
    20
}

fn get_default_switch() -> bool {
    true
}

#[model]
#[serde(deny_unknown_fields)]
pub struct Strict {
    count: u8,
    #[serde(flatten)]
    point: Point,
}

#[model]
pub struct Custom {
    #[serde(deserialize_with = "parse_hexadecimal")]
    mask: u32,
    #[serde(with = "clamped")]
    #[schemars(with = "u32")]
    level: u32,
    #[serde(deserialize_with = "trim_optional")]
    note: Option<String>,
}

#[model]
pub struct FlattenedCustom {
    #[serde(flatten)]
    custom: Custom,
}

fn parse_hexadecimal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    u32::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(D::Error::custom)
}

fn trim_optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.map(|text| text.trim().into()))
}

mod clamped {
    use sillo_guest::serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(level: &u32, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(*level)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
        u32::deserialize(deserializer).map(|level| level.min(9))
    }
}

#[model]
#[serde(tag = "by", rename_all = "lowercase", deny_unknown_fields)]
pub enum Internal {
    Post {
        zip: String,
    },
    #[serde(alias = "box")]
    Locker {
        zip: u32,
        cooled: bool,
    },
    Drone(Point),
}

#[model]
#[serde(tag = "kind", content = "value", rename_all = "lowercase")]
pub enum Adjacent {
    Text(String),
    Count(u32),
    Nothing,
}

#[model]
#[serde(rename_all = "lowercase")]
pub enum External {
    Id(u32),
    Name(String),
}

#[model]
#[serde(untagged)]
pub enum Untagged {
    Tags { tags: Vec<u8> },
    Id { id: u32 },
    Slug { id: String },
}

#[model]
pub struct Unions {
    key: Option<Key>,
    values: Option<OneOrMany>,
    #[serde(flatten)]
    state: Option<Status>,
}

#[model]
#[serde(untagged)]
enum Key {
    Uuid(uuid::Uuid),
    Size(Size),
    Number(u32),
    Name(String),
}

#[model]
#[serde(untagged)]
enum OneOrMany {
    One(u8),
    Many(Vec<u8>),
}

#[model]
#[serde(tag = "status", rename_all = "lowercase")]
enum Status {
    Open {
        days: u8,
    },
    #[serde(other)]
    Unknown,
}

#[model]
pub struct Search {
    condition: Condition,
}

#[model]
#[serde(untagged)]
enum Condition {
    Both {
        left: Box<Condition>,
        right: Box<Condition>,
    },
    Term {
        term: String,
    },
}

#[model]
pub struct Nested {
    point: Option<Point>,
    points: Vec<Point>,
    pair: Option<(u8, String)>,
    #[serde(default)]
    scores: BTreeMap<String, u8>,
    child: Option<Box<Nested>>,
}
