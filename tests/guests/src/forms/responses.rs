//! Models whose serialized schema differs from their deserialized schema.

use sillo_guest::{prelude::*, serde::Serializer};

pub fn router() -> Router {
    Router::new("/responses")
        .post("/team", async |team: Json<Team>| Created(team))
        .post("/badge", async |badge: Json<Badge>| badge)
        .get("/receipt", async || Json(Receipt { total: 1 << 60 }))
}

/// A team's request and response schemas differ only through `Account`.
#[model]
struct Team {
    members: Vec<Account>,
}

#[model]
struct Account {
    #[serde(skip_deserializing)]
    id: u32,
    #[serde(skip_serializing)]
    #[garde(length(min = 1))]
    password: String,
    #[serde(rename(serialize = "displayName"))]
    name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    badges: Vec<Badge>,
}

#[model]
struct Badge {
    label: String,
}

#[model]
struct Receipt {
    /// The total in cents.
    #[serde(serialize_with = "serialize_as_text")]
    total: u64,
}

fn serialize_as_text<S: Serializer>(number: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(number)
}
