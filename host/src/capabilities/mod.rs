//! The host services that a guest can use: state, stores, SQL, channels and outbound HTTP.

pub mod buckets;
pub mod channels;
mod dns;
pub mod mail;
pub mod outbound;
pub mod queue;
pub mod sql;
pub mod state;
pub mod stores;
pub mod trust;

use std::sync::{Arc, OnceLock};

use crate::{
    http::CompressedBytes,
    quota::{Budget, Reservation, TenantAccounts},
    telemetry::log::Logger,
};

/// The external resources that the operator allows an app to use. The default is none.
#[derive(Clone, PartialEq)]
pub struct Grants {
    pub databases: sql::Grants,
    pub stores: stores::Grants,
    pub buckets: Option<Box<buckets::Grants>>,
    pub outbound: outbound::Grants,
    /// This is `None` if the app has no mail setting.
    pub mail: Option<Arc<mail::Grants>>,
    pub queue: queue::Grants,
}

impl Grants {
    /// Returns the credentials in the grants, which the log must redact.
    pub fn list_secrets(&self) -> Vec<String> {
        [
            self.databases.list_secrets(),
            self.stores.list_secrets(),
            (self.buckets.as_ref()).map_or_default(|grants| grants.list_secrets()),
            self.outbound.list_secrets(),
            (self.mail.as_deref()).map_or_else(Vec::new, mail::Grants::list_secrets),
            self.queue.list_secrets(),
        ]
        .concat()
    }
}

/// Identifies the version of an app on whose behalf a capability works.
#[derive(Clone)]
pub struct CapabilityContext {
    pub app: String,
    pub logger: Logger,
    pub memory: Arc<Budget>,
    pub accounts: TenantAccounts,
}

/// Everything that the imports of one version's guests can reach. Pools connect at first use.
pub struct Capabilities {
    pub env: Vec<(String, String)>,
    /// The command-line arguments, which only `sillo-host exec` sets.
    pub args: Vec<String>,
    /// The app's OpenAPI document, which is set during the load if it has one.
    pub openapi: OnceLock<(CompressedBytes, Reservation)>,
    /// The store behind `app.state`.
    pub state: Arc<state::Store>,
    pub hub: Arc<channels::Hub>,
    pub databases: sql::Databases,
    pub stores: stores::Stores,
    pub buckets: buckets::Buckets,
    pub outbound: outbound::Outbound,
    pub mail: mail::Mailer,
    /// The job queue, which is set during the load if a component has jobs.
    pub queue: OnceLock<Arc<queue::Queue>>,
}

impl Capabilities {
    /// Closes the connections to databases and stores, after the last shutdown hook.
    pub async fn close(&self) {
        tokio::join!(
            self.databases.close(),
            self.stores.close(),
            self.mail.close()
        );
        if let Some(queue) = self.queue.get() {
            queue.close().await;
        }
    }
}
