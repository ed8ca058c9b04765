//! The `rate_limit` layer, which limits each client's request rate with a token bucket.

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Result, ensure};
use http::{HeaderMap, HeaderName, StatusCode, header::RETRY_AFTER};
use serde::Deserialize;

use super::{
    Builtin, BuiltinBuildContext, BuiltinRef, MiddlewareAction, create_header_hook,
    settings::{Parsed, Settings},
    token_buckets::{ClientKey, RateLimitDecision, RateLimiter},
};
use crate::{
    capabilities::stores::Replicas,
    http::{Problem, RequestHead},
};

const MAX_WINDOW: Duration = Duration::from_secs(366 * 24 * 3600);

const X_RATELIMIT_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const X_RATELIMIT_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const X_RATELIMIT_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    limit: u32,
    window: Parsed<humantime::Duration>,
    key_header: Option<Parsed<HeaderName>>,
}

impl Settings for Options {
    fn validate(&self) -> Result<()> {
        ensure!(self.limit > 0, "`limit` is 0, but must be at least 1");
        ensure!(
            (Duration::from_millis(1)..=MAX_WINDOW).contains(&*self.window.0),
            "`window` is {}, but must be from 1ms to 366 days",
            self.window.0
        );
        Ok(())
    }

    fn build(self: Box<Self>, context: &mut BuiltinBuildContext) -> Result<BuiltinRef> {
        let (limit, window) = (self.limit, *self.window.0);
        let key_header = self.key_header.map(|name| name.0);
        let header_name = key_header.as_ref().map_or("", HeaderName::as_str);
        Ok(Arc::new(RateLimit {
            limiter: context
                .limiter_factory
                .create_limiter(header_name, limit, window),
            replicas: context.replicas.clone(),
            limit,
            window: self.window.0,
            key_header,
        }))
    }
}

struct RateLimit {
    limit: u32,
    window: humantime::Duration,
    key_header: Option<HeaderName>,
    limiter: RateLimiter,
    replicas: Option<Arc<Replicas>>,
}

impl Builtin for RateLimit {
    fn on_request(self: Arc<Self>, head: &mut RequestHead) -> MiddlewareAction {
        let key = (self.key_header.as_ref()).and_then(|name| head.headers.get(name));
        let client = match (key, &head.app_call) {
            (Some(key), _) => ClientKey::Header(key.as_bytes()),
            (None, Some(call)) => ClientKey::App(&call.caller),
            (None, None) => ClientKey::Address(mask_address(head.client.address)),
        };
        let bucket_id = self.limiter.get_bucket_id(client);
        let Some(replicas) = self.replicas.clone() else {
            let decision = self.limiter.take_local_token(bucket_id);
            return self.apply_decision(decision);
        };
        let name = self.limiter.get_shared_bucket_name(client);
        MiddlewareAction::Pending(Box::pin(async move {
            let shared = self.limiter.take_shared_token(&replicas, &name).await;
            // While Redis is unavailable, each replica enforces the limit separately.
            let decision = shared.unwrap_or_else(|| self.limiter.take_local_token(bucket_id));
            self.apply_decision(decision)
        }))
    }
}

impl RateLimit {
    fn apply_decision(&self, decision: RateLimitDecision) -> MiddlewareAction {
        let reset_time = UNIX_EPOCH.elapsed().unwrap_or_default() + decision.time_until_full;
        let limit = self.limit;
        let add_headers = move |headers: &mut HeaderMap| {
            // With nested limits, the headers describe the one with the fewest tokens remaining.
            let inner_remaining = headers
                .get(X_RATELIMIT_REMAINING)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            if inner_remaining
                .is_none_or(|inner_remaining: u64| decision.remaining < inner_remaining)
            {
                headers.insert(X_RATELIMIT_LIMIT, limit.into());
                headers.insert(X_RATELIMIT_REMAINING, decision.remaining.into());
                headers.insert(X_RATELIMIT_RESET, round_up_to_seconds(reset_time).into());
            }
        };
        let Some(retry_after) = decision.retry_after else {
            return MiddlewareAction::Continue(create_header_hook(add_headers));
        };
        let detail = format!(
            "rate limit reached (limit = {limit}, window = {})",
            self.window
        );
        let mut problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, detail);
        add_headers(&mut problem.headers);
        MiddlewareAction::Respond(Err(
            problem.with_header(RETRY_AFTER, round_up_to_seconds(retry_after).into())
        ))
    }
}

/// Reduces an IPv6 address to its /64 prefix, because one client can use any address in it.
fn mask_address(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

fn round_up_to_seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}
