//! Tests the host under sustained load, randomly timed signals, and input at and over its limits.

mod limits;
mod parsers;
mod request_cases;
mod sigterm;
mod soak;

use crate::support::*;

/// Writes `config` and posts to `/reload`, which avoids spawning `sillo-host reload`.
#[track_caller]
fn reload(config_dir: &ConfigDirectory, host: &Host, config: String) -> Reply {
    config_dir.write_config(config);
    let request = host.admin().request("POST", "/reload");
    request
        .header("authorization", format!("Bearer {ADMIN_TOKEN}"))
        .send()
}
