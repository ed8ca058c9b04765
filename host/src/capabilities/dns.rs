//! DNS lookups. The system's resolver blocks and cannot be cancelled, so each lookup takes one of
//! its tenant's threads. A tenant with a slow name server then delays only its own lookups.

use std::{
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use tokio::sync::{Semaphore, oneshot};

use super::CapabilityContext;
use crate::{
    quota::{Budget, QuotaExceeded, thread_pool},
    telemetry::log::{Level, LogOrigin, Logger},
};

const MAX_CONCURRENT_LOOKUPS: usize = 4;

pub(super) struct Resolver {
    permits: Arc<Semaphore>,
    threads: Arc<Budget>,
    logger: Logger,
}

/// Reports the limit that has delayed a lookup, if the caller stops waiting for it.
struct DelayedLookup<'a> {
    exceeded: Option<QuotaExceeded>,
    logger: &'a Logger,
}

impl Resolver {
    pub fn new(context: &CapabilityContext) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(MAX_CONCURRENT_LOOKUPS)),
            threads: Budget::for_account(&context.accounts.threads),
            logger: context.logger.clone(),
        }
    }

    /// Returns the addresses of `name`. An IP address needs no lookup.
    pub async fn resolve_name(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        if let Ok(address) = name.parse::<IpAddr>() {
            return Ok(vec![(address, port).into()]);
        }
        let permit = Arc::clone(&self.permits).acquire_owned().await;
        let (sender, receiver) = oneshot::channel();
        let target = (name.to_owned(), port);
        let spawned = thread_pool::spawn(&self.threads, move |_| {
            let _permit = permit;
            // The caller may have timed out or been cancelled.
            if !sender.is_closed() {
                let _ = sender.send(target.to_socket_addrs().map(Vec::from_iter));
            }
        });
        let log_error = |error: &_| {
            let message = format_args!("a DNS lookup failed: {error}");
            (self.logger).log_rate_limited(LogOrigin::Host, Level::Error, &message, &[]);
        };
        let mut delayed = DelayedLookup {
            exceeded: spawned.inspect_err(log_error)?,
            logger: &self.logger,
        };
        let result = receiver.await;
        delayed.exceeded.take();
        result.map_err(io::Error::other)?
    }
}

impl Drop for DelayedLookup<'_> {
    fn drop(&mut self) {
        if let Some(exceeded) = self.exceeded {
            exceeded.report(self.logger, "a DNS lookup");
        }
    }
}
