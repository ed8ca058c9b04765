//! Tests of the directory app, with and without its lifespan.

use sillo_test::{Result, TestClient, Value, json};

use crate::{assert_contains, get_guest_directory};

#[test]
fn startup_fills_the_directory() -> Result {
    let client = TestClient::start()?;
    let users: Value = client.get("/users").send().assert_status(200).json();
    assert_eq!(users, json!([{ "name": "ada" }, { "name": "grace" }]));
    assert_eq!(client.state().get("directory.users"), Some(users));
    assert_contains(client.log(), "serving cold");
    Ok(())
}

#[test]
fn the_environment_names_the_featured_user() -> Result {
    let client = TestClient::builder().env("FEATURED", "ada").start()?;
    assert_eq!(
        client.get("/featured").send().json::<Value>()["name"],
        "ada"
    );
    Ok(())
}

#[test]
fn shutdown_flushes_the_metrics() -> Result {
    let seeded = TestClient::builder().state("directory.listings", &41);
    let client = seeded.start()?;
    client.get("/users").send();
    let stopped = client.stop();
    assert!(stopped.is_clean);
    assert_eq!(stopped.state.get("metrics.listings"), Some(42));
    assert!(!stopped.state.contains("directory.listings"));
    assert_contains(stopped.log, "directory closed");
    Ok(())
}

#[test]
fn startup_overwrites_a_seed() -> Result {
    let seeded = TestClient::builder().state("directory.featured", &json!({ "name": "seed" }));
    let client = seeded.env("FEATURED", "ada").start()?;
    assert_eq!(
        client.get("/featured").send().json::<Value>()["name"],
        "ada"
    );
    Ok(())
}

#[test]
fn state_changes_while_serving() -> Result {
    let client = TestClient::start()?;
    client.set_state("directory.featured", &json!({ "name": "Zoë\n" }));
    let featured: Value = client.get("/featured").send().json();
    assert_eq!(featured["name"], "Zoë\n");
    client.delete_state("directory.featured");
    client.get("/featured").send().assert_status(404);
    Ok(())
}

#[test]
fn without_the_lifespan_no_hook_runs() -> Result {
    let builder = TestClient::builder().hook(get_guest_directory("probe-hook"));
    let client = builder.without_lifespan().start()?;
    assert!(client.state().keys().is_empty());
    client.get("/users").send().assert_status(500);
    assert_contains(client.log(), "nothing is stored under it");

    client.set_state("directory.users", &json!([]));
    assert_eq!(client.get("/users").send().text(), "[]");
    let stopped = client.stop();
    assert!(!stopped.state.contains("metrics.listings"));
    for line in ["hook up", "hook down", "directory opened"] {
        assert!(!stopped.log.contains(line), "{}", stopped.log);
    }
    Ok(())
}

#[test]
fn it_runs_with_the_operators_components_and_flags() -> Result {
    let client = TestClient::builder()
        .hook(get_guest_directory("probe-hook"))
        .middleware(get_guest_directory("probe-middleware"))
        .flags(["--access-log"])
        .start()?;
    assert_eq!(client.get("/users").send().header("x-order"), Some("outer"));
    let denied = client.get("/users").header("x-deny", "1").send();
    assert_eq!(denied.status(), 403);
    let log = client.stop().log;
    for part in ["hook up", "/users", "hook down"] {
        assert_contains(&log, part);
    }
    Ok(())
}

#[test]
fn threads_share_a_client() -> Result {
    let client = TestClient::start()?;
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| (client.get("/users").send(), client.state()));
        }
    });
    assert_eq!(client.state().get("directory.listings"), Some(8));
    Ok(())
}
