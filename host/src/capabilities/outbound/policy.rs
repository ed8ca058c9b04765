//! Checks outbound calls against an app's grants and limits, and logs each refusal.

use std::{fmt::Display, sync::Arc};

use http::Uri;

use super::{
    Error, Grants,
    origin::{AddressScope, Origin},
};
use crate::{
    capabilities::CapabilityContext,
    quota::{QuotaExceeded, Reservation},
    telemetry::log::{Level, LogOrigin},
};

/// The grants and memory budget that a client shares with its connector.
pub(super) struct Policy {
    pub grants: Grants,
    pub context: CapabilityContext,
}

impl Policy {
    /// Returns the origin of `uri`, and the widest address scope that a grant gives it.
    pub fn check_origin<'a>(&self, uri: &'a Uri) -> Result<(Origin<'a>, AddressScope), Error> {
        let origin = Origin::from_uri(uri).ok_or(Error::InvalidUri)?;
        let patterns = self.grants.origins.iter();
        match (patterns.filter_map(|pattern| pattern.match_origin(origin))).max() {
            Some(scope) => Ok((origin, scope)),
            None => {
                self.log_denied_origin(origin);
                Err(Error::OriginDenied)
            }
        }
    }

    /// Returns the granted apps that the host name of `origin` matches, ignoring letter case.
    pub fn iter_granted_apps(&self, origin: Origin<'_>) -> impl Iterator<Item = &Arc<str>> {
        let name = origin.get_app_name();
        let apps = self.grants.apps.iter();
        apps.filter(move |app| name.is_some_and(|name| name.eq_ignore_ascii_case(app)))
    }

    /// Logs why no grant allows `origin`. The message does not depend on which apps exist.
    fn log_denied_origin(&self, origin: Origin<'_>) {
        let reason = match (
            origin.get_app_name(),
            self.iter_granted_apps(origin).count(),
        ) {
            (Some(name), 0) if origin.is_default_http() => format!(
                "no grant allows it; to allow calls to an app, pass `--allow-app {name}` or add it \
                 to `allow_apps`; to allow a server, pass `--allow-outbound {origin}`"
            ),
            (Some(name), 1) => format!(
                "a granted app is reached only at `http://{name}.internal`, with no TLS or port"
            ),
            (_, 2..) => "several names in `allow_apps` differ only in letter case".into(),
            _ => return self.log_missing_grant(origin, "the origin is not granted"),
        };
        self.log_refusal(origin, reason);
    }

    /// Returns `slot` with `bytes` of the app's memory for a call to `origin`, or reports a refusal.
    pub fn add_memory_to_slot(
        &self,
        origin: Origin<'_>,
        slot: Result<Reservation, QuotaExceeded>,
        bytes: usize,
    ) -> Result<[Reservation; 2], Error> {
        let reservations =
            slot.and_then(|slot| Ok([slot, self.context.memory.try_reserve(bytes)?]));
        reservations.map_err(|exceeded| {
            exceeded.report(&self.context.logger, &format!("a call to {origin}"));
            Error::LimitReached
        })
    }

    /// Logs a refusal that a grant of exactly `origin` would prevent.
    pub fn log_missing_grant(&self, origin: Origin<'_>, reason: impl Display) {
        let reason = format_args!(
            "{reason}; to allow it, pass `--allow-outbound {origin}` or add it to `allow_outbound` \
             in the config file"
        );
        self.log_refusal(origin, reason);
    }

    /// Logs a refused call. The path and query are omitted, because either may hold a credential.
    pub fn log_refusal(&self, origin: Origin<'_>, reason: impl Display) {
        let message = format_args!("refused a call to {origin}: {reason}");
        (self.context.logger).log_rate_limited(LogOrigin::Host, Level::Warn, &message, &[]);
    }
}
