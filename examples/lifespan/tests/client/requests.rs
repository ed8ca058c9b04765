//! Tests of request bodies, headers, cookies and redirects.

use sillo_test::{Request, Result, TestClient, Value, json};

use crate::{assert_contains, configure_guest};

fn request_redirect<'a>(client: &'a TestClient, status: u16, to: &str) -> Request<'a> {
    let request = client.get(&format!("/respond/redirect/{status}"));
    request.query(&[("to", to)])
}

#[test]
fn json_forms_and_queries_are_encoded() -> Result {
    let client = configure_guest("sdk-features").start()?;
    let booking = json!({ "seats": [{ "row": 1, "name": "Zoë" }] });
    let booked = client.post("/extract/json").json(&booking).send();
    assert_eq!(booked.json::<Value>(), booking);

    let form = client
        .post("/extract/text")
        .form(&[("a", "1 & 2"), ("b", "é")]);
    assert_eq!(form.send().text(), "a=1+%26+2&b=%C3%A9");
    assert_eq!(client.post("/extract/text").send().text(), "");

    let search = client.get("/extract/query?page=2");
    let fields = json!({ "text": "a&b", "tag": ["x", "y"], "page": null });
    let search: Value = search.query(&fields).send().json();
    assert_eq!(
        search,
        json!({ "text": "a&b", "page": 2, "tag": ["x", "y"] })
    );
    Ok(())
}

#[test]
fn request_headers_override_client_headers() -> Result {
    let builder = configure_guest("sdk-features").header("x-a", "client");
    let client = builder.header("x-b", "client").start()?;
    let request = client.get("/extract/request").header("x-b", "own");
    let received: Value = request.bearer("t").form(&[("a", 1)]).send().json();
    for (name, value) in [
        ("x-a", "client"),
        ("x-b", "own"),
        ("authorization", "Bearer t"),
        ("content-type", "application/x-www-form-urlencoded"),
    ] {
        assert_eq!(received["headers"][name], value);
    }
    Ok(())
}

#[test]
fn cookies_are_kept_until_they_are_removed() -> Result {
    let client = configure_guest("sdk-features").start()?;
    let get_sent_cookies = || client.get("/extract/cookies").send().json::<Value>();
    let set = client
        .get("/respond/header")
        .query(&[("name", "set-cookie")]);
    set.query(&[("value", "k=v; Path=/; Secure")]).send();
    client.set_cookie("own", "1");
    assert_eq!(client.cookie("k").as_deref(), Some("v"));
    assert_eq!(get_sent_cookies(), json!({ "k": "v", "own": "1" }));
    let redirected = request_redirect(&client, 303, "/extract/cookies").send();
    assert_eq!(redirected.json::<Value>(), get_sent_cookies());

    client.get("/respond/no-cookie").send();
    assert_eq!(get_sent_cookies(), json!({ "own": "1" }));
    client.clear_cookies();
    assert_eq!(get_sent_cookies(), json!({}));
    Ok(())
}

#[test]
fn redirects_are_followed() -> Result {
    let client = configure_guest("sdk-features").start()?;
    let absolute = format!("{}/respond/text", client.url());
    for to in ["/respond/text", "../text", &absolute] {
        let response = request_redirect(&client, 302, to).send();
        assert_eq!(response.text(), "text");
        assert_eq!(response.target(), "/respond/text");
    }
    let named = request_redirect(&client, 302, "http://shop.test/respond/text");
    assert_eq!(named.header("host", "shop.test").send().text(), "text");
    Ok(())
}

#[test]
fn a_303_drops_the_body_and_a_307_keeps_it() -> Result {
    let client = configure_guest("sdk-features").start()?;
    for (status, length) in [(303, Value::Null), (307, json!("2"))] {
        let request = request_redirect(&client, status, "/extract/request").json(&70);
        let received: Value = request.send().json();
        assert_eq!(received["headers"]["content-length"], length);
    }
    Ok(())
}

#[test]
fn a_redirect_is_returned_when_asked_for_or_when_it_leaves_the_host() -> Result {
    let client = configure_guest("sdk-features")
        .follow_redirects(false)
        .start()?;
    let request = request_redirect(&client, 308, "/respond/text");
    let response = request.clone().send().assert_status(308);
    assert_eq!(response.header("location"), Some("/respond/text"));
    request.follow_redirects(true).send().assert_status(200);

    let other = TestClient::start()?;
    let external = request_redirect(&client, 302, other.url()).follow_redirects(true);
    external.send().assert_status(302);
    Ok(())
}

#[test]
fn a_redirect_loop_is_an_error() -> Result {
    let client = configure_guest("sdk-features").start()?;
    let error = request_redirect(&client, 302, "#again")
        .try_send()
        .unwrap_err();
    assert_contains(error, "over 20 redirects");
    Ok(())
}
