//! Tests the content of the OpenAPI document.

use super::fixture::*;

fn get_document() -> Value {
    run_api_app().start().get("/openapi.json").json()
}

#[test]
fn the_document_has_the_apps_metadata() {
    let document = get_document();
    assert_eq!(document["openapi"], "3.1.0");
    let info = json!({
        "title": "Showcase",
        "version": "2.1.0",
        "description": "All of it.",
        "termsOfService": "https://example.test/terms",
        "contact": { "name": "Ada", "email": "ada@example.test" },
        "license": { "name": "MIT", "url": "https://example.test/mit" },
    });
    assert_eq!(document["info"], info);
    let servers = json!([{ "url": "https://api.example.test", "description": "Live" }]);
    assert_eq!(
        run_variant("server").start().get("/openapi.json").json()["servers"],
        servers
    );
}

#[test]
fn a_routes_metadata_is_under_the_prefixes_of_its_routers() {
    let operation = &get_document()["paths"]["/v1/users/{user}/notes"]["post"];
    assert_eq!(operation["summary"], "Add a note");
    assert_eq!(operation["description"], "At *length*.");
    assert_eq!(operation["operationId"], "addNote");
    assert_eq!(operation["tags"], json!(["first", "notes"]));
    assert_eq!(operation["deprecated"], true);
    assert_eq!(operation["x-cost"], 3);
    let responses = operation["responses"].as_object().unwrap();
    assert_eq!(
        Vec::from_iter(responses.keys()),
        ["201", "202", "409", "4XX", "5XX"]
    );
    assert_eq!(responses["409"]["description"], "It exists");
}

#[test]
fn a_plain_route_is_named_after_its_handler_and_typed_by_its_converters() {
    let operation = &get_document()["paths"]["/v1/users/{user}/notes/{id}"]["get"];
    assert_eq!(operation["summary"], "Read note");
    assert_eq!(operation["operationId"], "get_v1_users_user_notes_id");
    assert_eq!(operation["parameters"][0]["schema"]["format"], "uuid");
    assert_eq!(operation["parameters"][1]["schema"]["type"], "integer");
}

#[test]
fn no_implicit_head_is_listed_and_operation_ids_are_unique() {
    let (document, mut ids) = (get_document(), std::collections::HashSet::new());
    for methods in document["paths"].as_object().unwrap().values() {
        for (method, operation) in methods.as_object().unwrap() {
            assert_ne!(method, "head");
            assert!(
                ids.insert(operation["operationId"].as_str().unwrap()),
                "{operation}"
            );
        }
    }
    assert!(ids.contains("shared") && ids.contains("shared_put"));
}

#[test]
fn a_rule_that_is_enforced_is_documented() {
    let rules = &get_document()["components"]["schemas"]["Rules"];
    assert_eq!(rules["required"], json!(["required"]));
    for (pointer, expected) in [
        ("length/minLength", json!(2)),
        ("length/maxLength", json!(3)),
        ("pair/minItems", json!(2)),
        ("pair/maxItems", json!(2)),
        ("range/minimum", json!(1)),
        ("range/maximum", json!(5)),
        ("pattern/pattern", json!(r"^\w\d$")),
        ("contains/pattern", json!("b")),
        ("prefix/pattern", json!(r"^a\.")),
        ("suffix/pattern", json!("z$")),
        ("ascii/pattern", json!(r"^[\x00-\x7f]*$")),
        ("email/format", json!("email")),
        ("ipv4/format", json!("ipv4")),
        ("inner/items/maxLength", json!(2)),
        ("inner/items/pattern", json!("^#")),
    ] {
        assert_eq!(
            rules.pointer(&format!("/properties/{pointer}")),
            Some(&expected),
            "{pointer}"
        );
    }
}

#[test]
fn every_argument_is_documented_and_so_is_the_422() {
    let operation = &get_document()["paths"]["/models/all/{shelf}"]["post"];
    let parameters = operation["parameters"].as_array().unwrap();
    let summarize = |p: &Value| json!([p["in"], p["name"], p["required"], p["schema"]["type"]]);
    let expected = json!([
        ["path", "shelf", true, "integer"],
        ["query", "limit", true, "integer"],
        ["query", "score", false, "number"],
        ["header", "x-trace-id", true, "string"],
    ]);
    assert_eq!(
        parameters.iter().map(summarize).collect::<Value>(),
        expected
    );
    assert_eq!(parameters[0]["schema"]["maximum"], 9);
    assert_eq!(parameters[1]["description"], "How many to list.");
    let body = &operation["requestBody"]["content"]["application/json"];
    assert_eq!(body["schema"]["$ref"], "#/components/schemas/Item");
    assert!(operation["responses"]["422"]["content"]["application/problem+json"].is_object());
}

#[test]
fn a_model_called_problem_does_not_replace_the_schema_of_errors() {
    let document = get_document();
    let responses = &document["paths"]["/v1/users/{user}/notes"]["post"]["responses"];
    let get_required = |status: &str, kind: &str| {
        let reference = responses[status]["content"][kind]["schema"]["$ref"].as_str();
        document.pointer(&reference.unwrap()[1..]).unwrap()["required"].clone()
    };
    assert_eq!(get_required("201", "application/json"), json!(["riddle"]));
    assert_eq!(
        get_required("409", "application/problem+json"),
        json!(["type", "title", "status"])
    );
}

#[test]
fn a_hidden_route_is_served_but_neither_it_nor_its_model_is_listed() {
    let host = run_api_app().start();
    host.post("/v1/internal", "{}").assert_status(204);
    let document = host.get("/openapi.json").assert_ok();
    assert_not_contains(&document, "internal");
    assert_not_contains(&document, "Backdoor");
}

#[test]
fn security_requirements_match_the_gates() {
    let document = get_document();
    assert_eq!(
        document["components"]["securitySchemes"]["bearerAuth"]["scheme"],
        "bearer"
    );
    let get = |path: &str| &document["paths"][path]["get"];
    assert_eq!(
        get("/auth/key")["security"],
        json!([{ "apiKeyHeader": [] }])
    );
    assert_eq!(
        get("/auth/all")["security"],
        json!([{ "bearerAuth": [], "apiKeyHeader": [] }])
    );
    assert_eq!(get("/auth/me")["security"].as_array().unwrap().len(), 5);
    assert_eq!(get("/auth/maybe")["security"][0], json!({}));
    assert_eq!(
        get("/auth/staff/open")["security"][0],
        json!({ "bearerAuth": ["admin"] })
    );
    assert_eq!(
        get("/auth/staff/greeted")["security"],
        get("/auth/staff/open")["security"]
    );
    assert_eq!(get("/deps/twice").get("security"), None);
    for status in ["401", "403"] {
        assert!(get("/auth/admin")["responses"][status].is_object());
    }
}

#[test]
fn an_app_without_backends_advertises_no_security() {
    assert_not_contains(
        &run_variant("plain")
            .start()
            .get("/openapi.json")
            .assert_ok(),
        "security",
    );
}

#[test]
fn a_startup_hook_reads_the_document_that_is_served() {
    let host = run_api_app().start();
    assert_eq!(
        host.get("/seen-by-hook").assert_ok(),
        host.get("/openapi.json").assert_ok()
    );
}

#[test]
fn the_openapi_command_prints_the_document_without_running_a_hook() {
    let log = sillo_host("openapi --log-level warn")
        .arg(guest("api-app"))
        .assert_exit_code(0);
    assert_eq!(
        serde_json::from_str::<Value>(&log.text()).unwrap(),
        get_document()
    );
}
