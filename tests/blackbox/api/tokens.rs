//! Tests the validation of bearer tokens and API keys.

use jsonwebtoken::Algorithm::{HS256, HS512};

use super::fixture::*;

/// This JWT header is the encoding of `{"alg":"none"}`.
const UNSIGNED: &str = "eyJhbGciOiJub25lIn0";

fn get_authorized(host: &Host, path: &str, authorization: &str) -> Reply {
    host.get_with_headers(path, &[("authorization", authorization)])
}

#[test]
fn a_valid_token_names_the_user_whatever_the_case_of_its_scheme() {
    let host = run_api_app().start();
    for scheme in ["Bearer", "bearer", "BEARER "] {
        let header = format!("{scheme} {}", create_token(json!({})));
        assert_eq!(
            get_authorized(&host, "/auth/me", &header).assert_ok(),
            "ada"
        );
    }
}

#[test]
fn a_token_with_a_wrong_claim_is_refused() {
    let host = run_api_app().start();
    for change in [
        json!({ "exp": get_timestamp_in_one_hour() - 3602 }),
        json!({ "exp": null }),
        json!({ "exp": "never" }),
        json!({ "exp": -1 }),
        json!({ "nbf": get_timestamp_in_one_hour() }),
        json!({ "sub": null }),
        json!({ "sub": "" }),
        json!({ "sub": 7 }),
        json!({ "aud": "another-service" }),
    ] {
        let reply = get_authorized(&host, "/auth/me", &format_bearer(change.clone()));
        assert_eq!(reply.status, 401, "{change}");
    }
}

#[test]
fn a_token_that_the_secret_did_not_sign_is_refused() {
    let host = run_api_app().start();
    let claims = json!({ "sub": "ada", "exp": get_timestamp_in_one_hour() });
    let (valid_token, other) = (
        create_token(json!({})),
        create_token(json!({ "sub": "root" })),
    );
    let [head, body, signature] = valid_token
        .split('.')
        .collect::<Vec<_>>()
        .try_into()
        .unwrap();
    let other_body = other.split('.').nth(1).unwrap();
    for header in [
        format!("Bearer {}", sign_token(HS256, "another secret", &claims)),
        format!("Bearer {}", sign_token(HS512, SECRET, &claims)),
        format!("Bearer {UNSIGNED}.{body}."),
        format!("Bearer {UNSIGNED}.{body}.{signature}"),
        format!("Bearer {head}.{body}."),
        format!("Bearer {head}.{body}"),
        format!("Bearer {head}.{other_body}.{signature}"),
        format!("Bearer {valid_token}.more"),
        format!("Basic {valid_token}"),
        valid_token.clone(),
        "Bearer".into(),
        "Bearer ..".into(),
        "Bearer é".into(),
    ] {
        assert_eq!(
            get_authorized(&host, "/auth/me", &header).status,
            401,
            "{header}"
        );
    }
    host.stop().assert_not_contains("ERROR");
}

#[test]
fn an_empty_secret_rejects_every_token() {
    // HMAC pads its key with zeros, so this signs as the empty key would.
    let secret = "\0";
    let token = sign_token(
        HS256,
        secret,
        &json!({ "sub": "ada", "exp": get_timestamp_in_one_hour() }),
    );
    let host = run("probe").start();
    let request = host.request("POST", "/private");
    let reply = request
        .header("authorization", format!("Bearer {token}"))
        .send();
    reply.assert_problem(401);
    assert_eq!(reply.header("www-authenticate"), ["Bearer"]);
}

#[test]
fn a_configured_audience_and_issuer_are_required() {
    let host = run_api_app().start();
    for (claims, status) in [
        (json!({ "aud": "shop", "iss": "partner" }), 200),
        (json!({ "aud": "shop" }), 401),
        (json!({ "iss": "partner" }), 401),
        (json!({ "aud": [], "iss": "partner" }), 401),
        (json!({ "aud": "blog", "iss": "partner" }), 401),
        (json!({ "aud": "shop", "iss": "stranger" }), 401),
    ] {
        get_authorized(&host, "/auth/partner", &format_bearer(claims)).assert_status(status);
    }
}

#[test]
fn permissions_come_from_a_list_or_a_scope_and_never_from_a_name() {
    let host = run_api_app().start();
    for (claims, status) in [
        (json!({ "permissions": ["read", "admin"] }), 200),
        (json!({ "scope": "read admin" }), 200),
        (json!({ "scope": "administrator" }), 403),
        (json!({ "permissions": { "admin": false } }), 403),
        (json!({ "sub": "admin" }), 403),
    ] {
        get_authorized(&host, "/auth/admin", &format_bearer(claims)).assert_status(status);
    }
}

#[test]
fn claims_must_deserialize_into_a_typed_user() {
    let host = run_api_app().start();
    assert_eq!(
        get_authorized(
            &host,
            "/auth/typed",
            &format_bearer(json!({ "team": "red" }))
        )
        .assert_ok(),
        "red"
    );
    get_authorized(&host, "/auth/typed", &format_bearer(json!({ "team": 1 }))).assert_problem(401);
}

#[test]
fn only_a_known_key_of_a_named_user_is_accepted() {
    let host = run_api_app().start();
    let get_authorized = |key| host.get_with_headers("/auth/key", &[("x-api-key", key)]);
    assert_eq!(
        get_authorized("the-key-of-the-reader").assert_ok(),
        "reader"
    );
    for key in [
        "",
        "admin",
        "the-key-of-the-reade",
        "the-key-of-the-reader2",
        "THE-KEY-OF-THE-READER",
        "the-key-of-no-name",
    ] {
        assert_eq!(get_authorized(key).status, 401, "{key}");
    }
}

const RSA_1024: &str = "-----BEGIN PUBLIC KEY-----
MIGfMA0GCSqGSIb3DQEBAQUAA4GNADCBiQKBgQC/j21vS0EHfhkhYVXKff4nKoG9
klKtzqKva5NTzpq2bSQmQgyR/WHho4USfBFlhhCqGVe/uxNf+GCno8TXXDn0WrG4
XBtNL/9ZITT3uaLyvsUNcUcbSNCC1Zh8avOJrA1CJw27Yz+4nXcnFebU7MgBPtCC
gLgVvwPHq1aIgvjuewIDAQAB
-----END PUBLIC KEY-----";
const RSA_2048: &str = "-----BEGIN PUBLIC KEY-----
MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEA2rl1o+4Djf8BLsjdpPYB
WhkKwav9rpW+FkUZEqux4shK9L7aSp8S3LZZn/T0u4eq5U7lNFLBDF8DKFAZe233
Vx8/Fw9zBeLC1gakwsbYAP+XDUsv7a0nFqtW6EYwy92L2fR1+n5c91+IgR3l3W48
ueoq+r3ymcHKlECGkxUGYufD6A4svHkW0in/KmmqAHZ8Doe6kVSeJIqv6MDkbJ2S
KMxSZc21YdwaTaxEYDIFlwt9Lx/OUaOuPZqCiealVGmX8+CZVSWmxvCcRXIOOUtf
aRdbEkc2ZpsXVVmGXt/bj3OhxoDA3Ro/v3kn0+9TpIm11Ss3PBziG4qNVyYLY6sY
NQIDAQAB
-----END PUBLIC KEY-----";

#[test]
fn an_rsa_key_needs_2048_bits() {
    let build_launch = |key| {
        run_variant("rsa-key")
            .arg("--env")
            .arg(format!("PUBLIC_KEY={key}"))
    };
    build_launch(RSA_1024)
        .assert_exit_code(2)
        .assert_contains_all(&["at least 2048 bits"]);
    assert_eq!(build_launch(RSA_2048).start().get("/").assert_ok(), "home");
}
