//! Tests that the OpenAPI document describes inputs as they are read, and responses as they are
//! sent.

use super::*;

fn get_document() -> Value {
    run("forms").start().get("/openapi.json").json()
}

#[track_caller]
fn get_parameter<'a>(document: &'a Value, path: &str, name: &str) -> &'a Value {
    let parameters = document["paths"][path]["get"]["parameters"].as_array();
    (parameters.unwrap().iter().find(|p| p["name"] == name)).expect(name)
}

/// Follows the `$ref` of `schema`.
#[track_caller]
fn resolve<'a>(document: &'a Value, schema: &Value) -> &'a Value {
    (document.pointer(&schema["$ref"].as_str().unwrap()[1..])).expect("the reference has a target")
}

fn list_properties(schema: &Value) -> Value {
    schema["properties"]
        .as_object()
        .unwrap()
        .keys()
        .cloned()
        .collect()
}

#[test]
fn parameters_are_documented_as_they_are_read() {
    let document = get_document();
    for (path, name, pointer, expected) in [
        ("/flattened/query", "page", "/required", json!(true)),
        (
            "/flattened/header",
            "page",
            "/schema/type",
            json!("integer"),
        ),
        ("/flattened/query", "exact", "/required", json!(false)),
        ("/flattened/query", "ids", "/required", json!(false)),
        ("/flattened/query", "Flattened", "/required", json!(false)),
        ("/defaults/query", "consent", "/required", json!(true)),
        ("/custom/query", "mask", "/schema/type", json!("string")),
        ("/custom/query", "level", "/schema/type", json!("integer")),
        ("/internal/query", "Internal", "/explode", json!(true)),
        (
            "/internal/query",
            "Internal",
            "/schema/oneOf/1/properties/by/const",
            json!("locker"),
        ),
        (
            "/internal/header",
            "by",
            "/schema/anyOf/2/const",
            json!("drone"),
        ),
        (
            "/nested/query",
            "points",
            "/content/application~1json/schema/type",
            json!("array"),
        ),
    ] {
        let actual = get_parameter(&document, path, name).pointer(pointer);
        assert_eq!(actual, Some(&expected), "{path} {name} {pointer}");
    }
    assert_not_contains(&document.to_string(), "\"x-");
}

#[test]
fn a_form_with_a_file_is_documented_as_multipart() {
    let document = get_document();
    let get_content = |path: &str| &document["paths"][path]["post"]["requestBody"]["content"];
    let form = &get_content("/controls/form")["multipart/form-data"];
    assert_eq!(form["schema"]["required"], json!(["text"]));
    assert_eq!(
        form["schema"]["properties"]["files"]["items"]["format"],
        "binary"
    );
    let form = &get_content("/flattened/form")[URL_ENCODED];
    assert_eq!(form["encoding"]["ids"]["explode"], true);
}

#[test]
fn a_response_schema_describes_what_is_sent() {
    let host = run("forms").start();
    let document = host.get("/openapi.json").json();
    let get_schemas = |path: &str, status: &str| {
        let operation = &document["paths"][path]["post"];
        [&operation["requestBody"], &operation["responses"][status]]
            .map(|body| &body["content"]["application/json"]["schema"])
    };
    let [request, response] = get_schemas("/responses/team", "201");
    assert_eq!(request["$ref"], "#/components/schemas/Team");
    assert_eq!(response["$ref"], "#/components/schemas/TeamOutput");
    let [received, sent] = [request, response].map(|team| {
        resolve(
            &document,
            &resolve(&document, team)["properties"]["members"]["items"],
        )
    });
    assert_eq!(
        list_properties(received),
        json!(["badges", "name", "password"])
    );
    assert_eq!(
        list_properties(sent),
        json!(["badges", "displayName", "id"])
    );
    assert_eq!(sent["required"], json!(["id", "displayName"]));
    let team = r#"{"members":[{"password":"p","badges":[]}]}"#;
    let expected = r#"{"members":[{"id":0,"displayName":null}]}"#;
    assert_eq!(
        host.post("/responses/team", team).assert_status(201),
        expected
    );

    let [request, response] = get_schemas("/responses/badge", "200");
    assert_eq!(request, response);
    let total = &document["components"]["schemas"]["Receipt"]["properties"]["total"];
    assert_eq!(*total, json!({ "description": "The total in cents." }));
}
