//! Runs the servers that tests connect a host to, each on a free loopback port.

mod daemon;
mod mock;
mod nginx;
mod pgbouncer;
mod postgres;
mod redis;
mod registry;
mod seaweedfs;
mod smtp;

pub use self::{
    mock::{Mock, PROXY_AUTHORIZATION},
    nginx::Nginx,
    pgbouncer::PgBouncer,
    postgres::{PASSWORD, Postgres},
    redis::Redis,
    registry::{REGISTRY_PASSWORD, REGISTRY_USERNAME, Registry},
    seaweedfs::{S3_ACCESS_KEY, S3_SECRET_KEY, SeaweedFs},
    smtp::Smtp,
};
