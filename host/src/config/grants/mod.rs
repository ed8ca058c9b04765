//! The settings that grant an app databases, stores and outbound origins.

mod buckets;
mod databases;
mod jobs;
mod mail;
mod outbound;
mod stores;
pub(super) mod urls;

use self::{databases::DatabaseOptions, outbound::OutboundOptions, stores::StoreOptions};
use super::document::Section;
use crate::capabilities::Grants;

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct GrantOptions {
    #[command(flatten)]
    databases: DatabaseOptions,
    #[command(flatten)]
    stores: StoreOptions,
    #[command(flatten)]
    buckets: buckets::BucketOptions,
    #[command(flatten)]
    pub(super) outbound: OutboundOptions,
    #[command(flatten)]
    pub(super) mail: mail::MailOptions,
    #[command(flatten)]
    jobs: jobs::JobOptions,
}

impl GrantOptions {
    pub(super) fn read(app: &mut Section<'_>) -> Self {
        Self {
            databases: DatabaseOptions::read(app),
            stores: StoreOptions::read(app),
            buckets: buckets::BucketOptions::read(app),
            outbound: OutboundOptions::read(app),
            mail: mail::MailOptions::read(app),
            jobs: jobs::JobOptions::read(app),
        }
    }

    pub(super) fn merge_with_defaults(&self, defaults: &Self) -> Self {
        Self {
            databases: self.databases.merge_with_defaults(&defaults.databases),
            stores: self.stores.merge_with_defaults(&defaults.stores),
            buckets: self.buckets.merge_with_defaults(&defaults.buckets),
            outbound: self.outbound.merge_with_defaults(&defaults.outbound),
            mail: self.mail.merge_with_defaults(&defaults.mail),
            jobs: self.jobs.merge_with_defaults(&defaults.jobs),
        }
    }

    pub(super) fn resolve_defaults(self) -> Grants {
        let databases = self.databases.resolve_defaults();
        let stores = self.stores.resolve_defaults(&databases);
        Grants {
            queue: self.jobs.resolve_defaults(),
            buckets: self.buckets.resolve_defaults(stores.namespace.as_deref()),
            stores,
            databases,
            outbound: self.outbound.resolve_defaults(),
            mail: self.mail.resolve_defaults(),
        }
    }
}
