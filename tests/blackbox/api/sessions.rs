//! Tests signed sessions and their CSRF tokens.

use jsonwebtoken::Algorithm::HS256;

use super::fixture::*;

struct Browser<'a> {
    host: &'a Host,
    cookie: String,
    csrf: String,
}

impl<'a> Browser<'a> {
    fn new(host: &'a Host, name: &str) -> Self {
        let (cookie, csrf) = Default::default();
        let mut browser = Self { host, cookie, csrf };
        browser.log_in(name);
        browser
    }

    fn log_in(&mut self, name: &str) {
        self.csrf = self.post(&format!("/session/login/{name}"), "").assert_ok();
    }

    fn get(&self, path: &str) -> Reply {
        self.host
            .get_with_headers(path, &[("cookie", &self.cookie)])
    }

    fn post(&mut self, path: &str, body: &str) -> Reply {
        let request = self
            .host
            .request("POST", path)
            .header("cookie", &self.cookie);
        let reply = request
            .header("x-csrf-token", &self.csrf)
            .body(body.to_owned())
            .send();
        if let Some(cookie) = reply.header("set-cookie").first() {
            self.cookie = cookie.split(';').next().unwrap().into();
        }
        reply
    }
}

#[test]
fn a_session_lasts_from_login_to_logout() {
    let host = run_api_app().start();
    let mut browser = Browser::new(&host, "ada");
    browser.post("/session/note", "milk").assert_status(204);
    assert_eq!(browser.get("/auth/me").assert_ok(), "ada");
    let note = browser.get("/session/note");
    assert_eq!(note.json(), "milk");
    assert!(note.header("set-cookie").is_empty());
    assert_eq!(host.get("/session/note").json(), Value::Null);
    assert_contains(
        browser.post("/session/logout", "").header("set-cookie")[0],
        "Max-Age=0",
    );
    browser.get("/auth/me").assert_problem(401);
}

#[test]
fn the_session_cookie_is_http_only_same_site_and_secure_over_https() {
    let host = run_api_app().flags("--trusted-proxy 127.0.0.1").start();
    let request = host.request("POST", "/session/login/ada");
    let reply = request.header("x-forwarded-proto", "https").send();
    for attribute in [
        "HttpOnly",
        "SameSite=Lax",
        "Secure",
        "Path=/;",
        "Max-Age=86400",
    ] {
        assert_contains(reply.header("set-cookie")[0], attribute);
    }
}

#[test]
fn a_forged_or_expired_session_cookie_is_rejected() {
    let host = run_api_app().start();
    let user = json!({ "id": "ada", "permissions": [], "claims": {} });
    let get_status = |secret, audience: Value, expiry: u64| {
        let mut claims = json!({ "exp": expiry, "path": "/", "data": { "_user": user } });
        claims
            .as_object_mut()
            .unwrap()
            .extend(audience.as_object().unwrap().clone());
        let cookie = format!("session={}", sign_token(HS256, secret, &claims));
        host.get_with_headers("/auth/me", &[("cookie", &cookie)])
            .status
    };
    let session_audience = || json!({ "aud": "sillo-session" });
    assert_eq!(
        get_status(SECRET, session_audience(), get_timestamp_in_one_hour()),
        200
    );
    assert_eq!(
        get_status(
            "another secret",
            session_audience(),
            get_timestamp_in_one_hour()
        ),
        401
    );
    assert_eq!(get_status(SECRET, session_audience(), 1), 401);
    let other_path = json!({ "aud": "sillo-session", "path": "/blog" });
    assert_eq!(
        get_status(SECRET, other_path, get_timestamp_in_one_hour()),
        401
    );
    assert_eq!(
        get_status(SECRET, json!({ "sub": "ada" }), get_timestamp_in_one_hour()),
        401
    );
    host.get_with_headers("/auth/me", &[("cookie", "session=%ff.x")])
        .assert_problem(401);
}

#[test]
fn a_session_cookie_is_not_a_valid_bearer_token() {
    let host = run_api_app().start();
    let real = Browser::new(&host, "ada")
        .cookie
        .replace("session=", "Bearer ");
    for header in [real, format_bearer(json!({ "aud": "sillo-session" }))] {
        host.get_with_headers("/auth/me", &[("authorization", &header)])
            .assert_problem(401);
    }
}

#[test]
fn an_unsafe_method_requires_the_sessions_csrf_token() {
    let host = run_api_app().start();
    let (ada, eve) = (Browser::new(&host, "ada"), Browser::new(&host, "eve"));
    let build_request =
        |method, target: &str| host.request(method, target).header("cookie", &ada.cookie);
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        build_request(method, "/session/note")
            .send()
            .assert_problem(403);
    }
    for wrong in ["", &ada.csrf[1..], &eve.csrf] {
        build_request("POST", "/session/note")
            .header("x-csrf-token", wrong)
            .send()
            .assert_problem(403);
    }
    build_request("POST", &format!("/session/note?csrf_token={}", ada.csrf))
        .send()
        .assert_problem(403);
    let post_form = |token: &str| {
        let request =
            build_request("POST", "/models/form").body(format!("limit=4&csrf_token={token}"));
        request
            .header("content-type", "Application/x-www-form-urlencoded")
            .send()
    };
    assert_eq!(post_form(&ada.csrf).json()["limit"], 4);
    post_form(&eve.csrf).assert_problem(403);
}

#[test]
fn a_session_that_has_no_csrf_token_accepts_none() {
    let host = run_api_app().start();
    let (cookie, csrf) = Default::default();
    let mut browser = Browser {
        host: &host,
        cookie,
        csrf,
    };
    browser.post("/session/note", "first").assert_status(204);
    browser.post("/session/note", "second").assert_problem(403);
}

#[test]
fn a_login_starts_a_new_csrf_token_and_drops_another_users_values() {
    let host = run_api_app().start();
    let mut browser = Browser::new(&host, "ada");
    browser.post("/session/note", "private").assert_status(204);
    let old = browser.csrf.clone();
    browser.log_in("ada");
    assert_eq!(browser.get("/session/note").json(), "private");
    browser.log_in("eve");
    assert_eq!(browser.get("/session/note").json(), Value::Null);
    browser.csrf = old;
    browser.post("/session/logout", "").assert_problem(403);
}

#[test]
fn a_session_too_large_for_a_cookie_is_an_error() {
    let host = run_api_app().start();
    host.post("/session/note", "x".repeat(4000))
        .assert_problem(500);
    host.log.wait_for_line("too large for a cookie");
}

/// Sends a request as a trusted proxy that has terminated TLS does.
#[track_caller]
fn send_over_https(host: &Host, method: &str, path: &str, cookie: &str, token: &str) -> Reply {
    let request = host.request(method, path).header("cookie", cookie);
    let request = request.header("x-forwarded-proto", "https");
    request.header("x-csrf-token", token).send()
}

/// Returns the `name=value` of each `Set-Cookie`.
fn list_cookies(reply: &Reply) -> Vec<&str> {
    let headers = reply.header("set-cookie").into_iter();
    headers
        .map(|header| header.split(';').next().unwrap())
        .collect()
}

#[test]
fn over_https_a_session_is_valid_only_under_its_host_prefix() {
    let host = run_api_app().flags("--trusted-proxy 127.0.0.1").start();
    let login = send_over_https(&host, "POST", "/session/login/ada", "", "");
    let [cookie] = list_cookies(&login).try_into().unwrap();
    let token = cookie.strip_prefix("__Host-session=").unwrap();
    let get_user = |cookie: &str| send_over_https(&host, "GET", "/auth/me", cookie, "");
    assert_eq!(get_user(cookie).assert_ok(), "ada");
    for name in ["session", "__Secure-session", "__%48ost-session"] {
        get_user(&format!("{name}={token}")).assert_problem(401);
    }
    let plain = Browser::new(&host, "eve").cookie;
    get_user(&plain).assert_problem(401);
    assert_eq!(get_user(&format!("{plain}; {cookie}")).assert_ok(), "ada");
}

#[test]
fn an_unprefixed_session_cookie_is_accepted_and_migrated_on_its_next_write() {
    let host = run_api_app().flags("--trusted-proxy 127.0.0.1").start();
    // These are the claims that release 0.1.0 wrote.
    let user = json!({ "id": "ada", "permissions": [], "claims": {} });
    let data = json!({ "_user": user, "_csrf": "token" });
    let claims = json!({ "aud": "sillo-session", "exp": get_timestamp_in_one_hour(), "path": "/", "data": data });
    let plain = format!("session={}", sign_token(HS256, SECRET, &claims));
    let send = |method, path, cookie| send_over_https(&host, method, path, cookie, "token");
    assert_eq!(send("GET", "/auth/me", &plain).assert_ok(), "ada");

    let changed = send("POST", "/session/note", &plain);
    let [moved, removal] = list_cookies(&changed).try_into().unwrap();
    assert!(moved.starts_with("__Host-session="));
    assert_eq!(removal, "session=");
    assert_eq!(send("GET", "/auth/me", moved).assert_ok(), "ada");

    let logout = send("POST", "/session/logout", &plain);
    assert_eq!(list_cookies(&logout), ["__Host-session=", "session="]);
}

#[test]
fn another_site_cannot_start_a_session_unless_it_is_allowed() {
    let host = run_api_app().start();
    let post = |path: &str, site: &str, origin: &str| {
        let request = host.request("POST", path).header("sec-fetch-site", site);
        request.header("origin", origin).body("limit=1").send()
    };
    let forged = post("/session/login/eve", "cross-site", "https://other.test");
    assert_contains(&forged.assert_status(403), "`https://other.test`");
    assert!(forged.header("set-cookie").is_empty());
    post(
        "/session/login/ada",
        "cross-site",
        "https://login.example.test",
    )
    .assert_ok();
    post("/session/login/ada", "same-origin", "https://app.test").assert_ok();
    post("/models/form", "cross-site", "https://other.test").assert_ok();
}

#[test]
fn a_response_that_depends_on_the_session_varies_by_cookie() {
    let host = run_api_app().start();
    for path in ["/session/note", "/auth/maybe"] {
        assert_eq!(host.get(path).header("vary"), ["Cookie"]);
    }
    assert!(host.get("/deps/twice").header("vary").is_empty());
}
