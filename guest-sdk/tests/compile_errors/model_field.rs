use sillo_guest::{prelude::*, schemars, serde};

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Unchecked {}

#[model]
struct Outer {
    inner: Unchecked,
}

fn main() {}
