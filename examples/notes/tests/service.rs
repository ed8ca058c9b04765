//! Tests of the service on SQLite, each with its own database file.

use sillo_test::{Builder, Response, Result, TestClient, Value, json};
use tempfile::{TempDir, tempdir};

/// Returns a client builder for an empty database. Requests carry Ada's API key by default.
fn configure_service(directory: &TempDir) -> Builder {
    let database = format!("main=sqlite:{}/notes.db", directory.path().display());
    TestClient::builder()
        .flags(["--database", &database])
        .env(
            "API_KEYS",
            "ada:the-api-key-of-ada,grace:the-api-key-of-grace",
        )
        .header("x-api-key", "the-api-key-of-ada")
}

fn add_note(client: &TestClient, title: &str) -> Response {
    client
        .post("/notes")
        .json(&json!({ "title": title }))
        .send()
}

fn list_titles(client: &TestClient, target: &str) -> Value {
    let notes: Vec<Value> = client.get(target).send().assert_status(200).json();
    notes.iter().map(|note| note["title"].clone()).collect()
}

#[test]
fn notes_are_added_listed_changed_and_deleted() -> Result {
    let directory = tempdir().unwrap();
    let client = configure_service(&directory).start()?;
    let milk: Value = add_note(&client, "Milk").assert_status(201).json();
    add_note(&client, "Eggs").assert_status(201);
    add_note(&client, "Tea").assert_status(201);
    assert_eq!(client.get("/notes/1").send().json::<Value>(), milk);
    assert_eq!(
        list_titles(&client, "/notes?limit=2"),
        json!(["Tea", "Eggs"])
    );
    assert_eq!(list_titles(&client, "/notes?before=2"), json!(["Milk"]));

    let change = json!({ "title": "Oat milk", "text": "2 litres", "done": true });
    let changed: Value = client.put("/notes/1").json(&change).send().json();
    assert_eq!(changed["done"], true);
    assert_eq!(changed["created_at"], milk["created_at"]);

    client.delete("/notes/2").send().assert_status(204);
    client.get("/notes/2").send().assert_status(404);
    assert_eq!(list_titles(&client, "/notes"), json!(["Tea", "Oat milk"]));
    assert!(client.stop().log.contains("database closed"));
    Ok(())
}

#[test]
fn invalid_input_and_other_users_are_rejected() -> Result {
    let directory = tempdir().unwrap();
    let client = configure_service(&directory).start()?;
    add_note(&client, "Milk").assert_status(201);
    add_note(&client, "Milk").assert_status(409);
    for title in ["", "a\0b", &"x".repeat(201)] {
        add_note(&client, title).assert_status(422);
    }
    client.get("/notes?limit=0").send().assert_status(422);

    let with_key = |key, method, target| {
        let request = client.request(method, target).header("x-api-key", key);
        request.json(&json!({ "title": "Milk" })).send()
    };
    for target in ["/notes", "/notes/1", "/summary", "/feed"] {
        with_key("wrong", "GET", target).assert_status(401);
    }
    with_key("wrong", "GET", "/ready").assert_status(204);
    for method in ["GET", "PUT", "DELETE"] {
        with_key("the-api-key-of-grace", method, "/notes/1").assert_status(404);
    }
    with_key("the-api-key-of-grace", "POST", "/notes").assert_status(201);
    assert_eq!(list_titles(&client, "/notes"), json!(["Milk"]));
    Ok(())
}

#[test]
fn the_feed_has_the_callers_changes_and_no_others() -> Result {
    let directory = tempdir().unwrap();
    let client = configure_service(&directory).start()?;
    let mut feed = client.events("/feed");
    let by_grace = client
        .post("/notes")
        .header("x-api-key", "the-api-key-of-grace");
    by_grace
        .json(&json!({ "title": "Private" }))
        .send()
        .assert_status(201);
    let note: Value = add_note(&client, "Milk").json();
    client.delete("/notes/2").send().assert_status(204);

    for change in ["created", "deleted"] {
        let event = feed.receive();
        assert_eq!(event.name.as_deref(), Some(change));
        assert_eq!(event.json::<Value>(), note);
    }
    Ok(())
}

#[test]
fn the_cache_is_optional_and_is_warmed_at_startup() -> Result {
    let assert_summary = |client: &TestClient, notes: i64, source: &str| {
        let response = client.get("/summary").send();
        assert_eq!(
            response.json::<Value>(),
            json!({ "notes": notes, "done": 0 })
        );
        assert_eq!(response.header("x-cache"), Some(source));
    };
    let directory = tempdir().unwrap();
    let client = configure_service(&directory).start()?;
    add_note(&client, "Milk").assert_status(201);
    assert_summary(&client, 1, "miss");
    assert!(client.stop().log.contains("serving cold"));

    let cache = format!("cache=sqlite:{}/cache.db", directory.path().display());
    let client = configure_service(&directory)
        .flags(["--store", &cache])
        .start()?;
    assert_summary(&client, 1, "hit");
    add_note(&client, "Eggs").assert_status(201);
    assert_summary(&client, 2, "miss");
    assert_summary(&client, 2, "hit");
    Ok(())
}

#[test]
fn it_does_not_start_without_a_migrated_database() {
    let get_start_error = |builder: Builder| builder.start().err().unwrap().to_string();
    assert!(get_start_error(TestClient::builder()).contains("`main` was not granted"));
    let unmigrated = TestClient::builder().database("main").without_migrations();
    assert!(get_start_error(unmigrated).contains("`sillo-host migrate`"));
}
