//! Studies are measurements with a custom procedure. Each study prints its own tables.

pub mod compare;
pub mod dev;
pub mod hello_start;
pub mod idle_sockets;
pub mod jobs;
pub mod object;
pub mod overhead;
pub mod stream;
pub mod test_client;

use anyhow::Result;

use crate::measure::Bench;
use crate::servers::Server;
use crate::setup::Requirement;

pub struct Study {
    pub name: &'static str,
    /// The study's requirements in addition to those of its servers.
    pub requirements: &'static [Requirement],
    /// If this is empty, the study starts sillo-host itself, and `--servers pooled` selects it.
    pub servers: &'static [&'static Server],
    pub run: fn(&Bench) -> Result<()>,
}
