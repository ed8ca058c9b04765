//! Identifies the caller of a request, and decides whether it may use the route.
//!
//! The decision uses only the request's head and the tokens. It looks up no app, so a refusal is the
//! same whether or not the app exists.

use std::{net::IpAddr, time::Duration};

use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{AUTHORIZATION, WWW_AUTHENTICATE},
    request::Parts,
};
use sha2::{Digest, Sha256};

use super::{
    Admin,
    routes::{Access, Route},
    target::decode_app_name,
};
use crate::{control::AppToken, http::Problem};

/// The interval at which the token of an upload or a log follower is checked again.
const REVOCATION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A request from a loopback address with one of these headers has come through a proxy.
const FORWARDING_HEADERS: [&str; 6] = [
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
];

pub(super) enum Caller {
    Anonymous,
    Operator,
    /// The holder of `metrics_token`.
    MetricsReader,
    App(AppToken),
}

pub(super) struct Credentials {
    pub caller: Caller,
    /// The bearer token as it was sent, which is empty if there was none.
    token: String,
}

impl Credentials {
    /// Returns whether an app's token has been revoked, or the operator's replaced, since the request
    /// began.
    pub fn is_revoked(&self, admin: &Admin) -> bool {
        let config = admin.config.load();
        match &self.caller {
            Caller::App(token) => token.revoked.is_cancelled() || config.admin_token.is_none(),
            _ => !is_same_token(&config.admin_token, &self.token),
        }
    }

    pub async fn wait_until_revoked(&self, admin: &Admin) {
        while !self.is_revoked(admin) {
            tokio::time::sleep(REVOCATION_CHECK_INTERVAL).await;
        }
    }
}

/// Returns the credentials of the request from `peer`, or the response that refuses it.
pub(super) async fn authorize(
    admin: &Admin,
    route: &Route,
    head: &Parts,
    peer: IpAddr,
) -> Result<Credentials, Box<Problem>> {
    let token = parse_bearer_token(&head.headers).filter(|_| route.access != Access::Anyone);
    let token = token.unwrap_or_default().to_owned();
    let caller = identify_caller(admin, &token).await;
    let config = admin.config.load();
    let is_api_enabled = config.admin_token.is_some();
    let is_open = |is_protected: bool| {
        !(is_protected || admin.control.has_app_tokens()) || is_direct_loopback(peer, &head.headers)
    };
    let is_allowed = match (&caller, route.access) {
        (Caller::Operator, _) | (_, Access::Anyone) => true,
        (Caller::MetricsReader, access) => access == Access::MetricsReader,
        (Caller::App(_), Access::AnyApp) => true,
        (Caller::App(token), Access::NamedApp) => {
            decode_app_name(route, head.uri.path()).is_some_and(|name| name == token.app)
        }
        // A scraper may send a token that is meant for a proxy.
        (Caller::Anonymous, Access::MetricsReader) => is_open(config.metrics_token.is_some()),
        (Caller::Anonymous, Access::AnyApp) => {
            (token.is_empty() || !is_api_enabled) && is_open(false)
        }
        (Caller::App(_) | Caller::Anonymous, _) => false,
    };
    if is_allowed {
        return Ok(Credentials { caller, token });
    }
    let forbid = |detail| Problem::new(StatusCode::FORBIDDEN, detail);
    Err(match (caller, route.access) {
        (Caller::App(_), Access::NamedApp) => forbid("the token is for another app"),
        (Caller::App(_), _) => forbid("an app's token cannot do this; it needs the admin token"),
        (Caller::MetricsReader, _) => forbid("`metrics_token` can only read /metrics"),
        (_, Access::MetricsReader) if is_api_enabled || config.metrics_token.is_some() => {
            create_challenge(
                "the token is missing or wrong; send `metrics_token` or the admin token",
            )
        }
        _ if is_api_enabled => create_challenge(
            "the token is missing or wrong, or has been revoked; a new admin token takes effect \
             after SIGHUP",
        ),
        _ => forbid(
            "the host has no admin token; set `admin_token` or SILLO_ADMIN_TOKEN, or send \
             `sillo-host` SIGHUP",
        ),
    })
}

/// Returns a 401 that asks for a bearer token.
pub(super) fn create_challenge(detail: &str) -> Box<Problem> {
    let problem = Problem::new(StatusCode::UNAUTHORIZED, detail);
    problem.with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
}

async fn identify_caller(admin: &Admin, token: &str) -> Caller {
    if token.is_empty() {
        return Caller::Anonymous;
    }
    let config = admin.config.load_full();
    if is_same_token(&config.admin_token, token) {
        Caller::Operator
    } else if is_same_token(&config.metrics_token, token) {
        Caller::MetricsReader
    } else if config.admin_token.is_some()
        && let Some(token) = admin.control.authenticate(token).await
    {
        Caller::App(token)
    } else {
        Caller::Anonymous
    }
}

/// Compares digests, which keeps the comparison's timing independent of `expected`.
fn is_same_token(expected: &Option<String>, token: &str) -> bool {
    (expected.as_ref()).is_some_and(|expected| Sha256::digest(expected) == Sha256::digest(token))
}

fn parse_bearer_token(headers: &HeaderMap) -> Option<&str> {
    let value = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_direct_loopback(peer: IpAddr, headers: &HeaderMap) -> bool {
    peer.is_loopback() && !(FORWARDING_HEADERS.iter()).any(|name| headers.contains_key(*name))
}
