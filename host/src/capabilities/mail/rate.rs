//! Implements `mail_rate` as a token bucket that counts recipients.

use std::{
    fmt::{self, Display},
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Error, ErrorKind, Result};
use crate::telemetry::log::Logger;

/// Allows a burst of `recipient_count` recipients, and as many again in each `period`.
#[derive(Clone, Copy, PartialEq)]
pub struct Rate {
    recipient_count: u32,
    period: Duration,
}

impl Rate {
    pub(super) const DEFAULT: Self = Self {
        recipient_count: 10_000,
        period: Duration::from_secs(3600),
    };
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (count, period) = text.split_once('/')?;
            let period = humantime::parse_duration(period.trim())
                .or_else(|_| humantime::parse_duration(&format!("1{}", period.trim())));
            Some(Self {
                recipient_count: count.trim().parse().ok().filter(|count| *count > 0)?,
                period: period.ok().filter(|period| !period.is_zero())?,
            })
        };
        parse()
            .ok_or("expected a positive number of recipients per period, like `100/1h`, or `off`")
    }
}

impl Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = humantime::format_duration(self.period);
        write!(f, "{}/{period}", self.recipient_count)
    }
}

/// A tenant's usage. It does not store the rate, which a reload can change.
#[derive(Default)]
pub struct RateLimiter(Mutex<Usage>);

#[derive(Default)]
struct Usage {
    used_tokens: f64,
    updated_at: Option<Instant>,
}

/// The tokens of one message, which stay used unless they are refunded.
pub(super) struct RatePermit {
    limiter: Arc<RateLimiter>,
    tokens: f64,
}

impl RateLimiter {
    pub(super) fn try_acquire(
        self: &Arc<Self>,
        rate: Rate,
        recipient_count: usize,
        logger: &Logger,
    ) -> Result<RatePermit> {
        let (tokens, capacity) = (recipient_count as f64, f64::from(rate.recipient_count));
        if tokens > capacity {
            return Err(Error::invalid(format_args!(
                "the message has {recipient_count} recipients, which `--mail-rate` = {rate} never \
                 allows at once"
            )));
        }
        let tokens_per_second = capacity / rate.period.as_secs_f64();
        let mut usage = self.0.lock();
        let now = Instant::now();
        let elapsed = now - usage.updated_at.replace(now).unwrap_or(now);
        let refill = elapsed.as_secs_f64() * tokens_per_second;
        usage.used_tokens = (usage.used_tokens - refill).clamp(0.0, capacity);
        let missing_tokens = usage.used_tokens + tokens - capacity;
        if missing_tokens <= 0.0 {
            usage.used_tokens += tokens;
            let limiter = Arc::clone(self);
            return Ok(RatePermit { limiter, tokens });
        }
        drop(usage);
        let message = format!("mail rate reached (--mail-rate = {rate})");
        logger.log_refusal("mail rate", format_args!("mail was refused: {message}"));
        Err(Error {
            retry_after: Duration::try_from_secs_f64(missing_tokens / tokens_per_second).ok(),
            ..Error::new(ErrorKind::RateLimited, message)
        })
    }
}

impl RatePermit {
    pub fn refund(self) {
        self.limiter.0.lock().used_tokens -= self.tokens;
    }
}
