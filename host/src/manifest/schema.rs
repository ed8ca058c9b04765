//! Generates `wit/manifest.schema.json` from `Manifest`, and tests that the file is up to date.

use std::{env, fs};

use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use super::{Manifest, Role};

const SCHEMA_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/wit/manifest.schema.json");
const UPDATE_VARIABLE: &str = "UPDATE_MANIFEST_SCHEMA";

pub(super) const ROLES: [Option<&str>; 4] = [Some("app"), Some("hook"), Some("middleware"), None];

/// Returns the two valid forms of a schedule. A `null` member is equivalent to a missing one.
pub(super) fn build_schedule_variants() -> Value {
    let absent = json!({ "type": "null" });
    json!([
        {
            "required": ["every_ms"],
            "properties": { "every_ms": { "type": "integer" }, "cron": absent, "time_zone": absent },
        },
        {
            "required": ["cron"],
            "properties": { "cron": { "type": "string" }, "every_ms": absent },
        },
    ])
}

fn generate_schema() -> Schema {
    let normalize_schema = |schema: &mut Schema| {
        // Validators ignore the `uint32` format, so its range is stated explicitly.
        if schema
            .get("format")
            .is_some_and(|format| format == "uint32")
        {
            schema.insert("maximum".into(), u32::MAX.into());
        }
        // Doc comments contain the line breaks of the source file.
        if let Some(Value::String(description)) = schema.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    };
    SchemaSettings::draft2020_12()
        .with_transform(RecursiveTransform(normalize_schema))
        .into_generator()
        .into_root_schema_for::<Manifest>()
}

#[test]
fn the_schema_file_is_up_to_date() {
    let expected = generate_schema();
    if env::var_os(UPDATE_VARIABLE).is_some() {
        fs::write(
            SCHEMA_PATH,
            serde_json::to_string_pretty(&expected).unwrap() + "\n",
        )
        .unwrap();
    }
    let actual: Value = serde_json::from_str(&fs::read_to_string(SCHEMA_PATH).unwrap()).unwrap();
    assert!(
        actual == *expected.as_value(),
        "{SCHEMA_PATH} is stale; run this test with {UPDATE_VARIABLE}=1 to rewrite it"
    );
}

#[test]
fn every_member_has_a_description() {
    let root = generate_schema().to_value();
    for object in root["$defs"].as_object().unwrap().values().chain([&root]) {
        for (name, member) in object["properties"].as_object().unwrap() {
            assert!(
                member["description"].is_string(),
                "`{name}` has no doc comment"
            );
        }
    }
}

#[test]
fn the_host_accepts_every_role_in_the_schema() {
    let roles: Vec<Option<Role>> = serde_json::from_value(json!(ROLES)).unwrap();
    assert_eq!(
        roles,
        [
            Some(Role::App),
            Some(Role::Hook),
            Some(Role::Middleware),
            None
        ]
    );
}
