//! Creates a temporary directory with a config file and its components.

use std::{fs, io::Write, os::unix::fs::symlink, path::PathBuf};

use tempfile::{NamedTempFile, TempDir};

use super::{Host, Launch, guest, guest_names, sillo_host};

pub const ADMIN_TOKEN: &str = "the-admin-token";
pub const NO_APPS: &str = "[apps]";
/// This setting makes the first startup hook of `probe` sleep for longer than any test runs.
pub const HANGING_STARTUP: &str = "env.STARTUP_MS = 3600000";

/// Returns the TOML table of an app served at `NAME.test`. `keys` holds its additional lines.
pub fn format_app(name: &str, package: &str, keys: &str) -> String {
    format_app_without_hosts(name, package, &format!("hosts = ['{name}.test']\n{keys}"))
}

/// Returns the TOML table of an app with no `hosts` or `prefix` other than those in `keys`.
pub fn format_app_without_hosts(name: &str, package: &str, keys: &str) -> String {
    format!("[apps.{name}]\ncomponent = '{package}.wasm'\nenv.NAME = '{name}'\n{keys}\n")
}

pub fn format_probe(name: &str, keys: &str) -> String {
    format_app(name, "probe", keys)
}

/// Starts a host with `config`, and waits until every app has finished its first start attempt.
#[track_caller]
pub fn serve_config(config: impl AsRef<str>) -> (ConfigDirectory, Host) {
    let config_dir = ConfigDirectory::new(config);
    let host = config_dir.start();
    (config_dir, host)
}

pub struct ConfigDirectory(TempDir);

impl ConfigDirectory {
    /// Creates the directory with `config` as its `host.toml`.
    pub fn new(config: impl AsRef<str>) -> Self {
        let config_dir = Self(tempfile::tempdir().unwrap());
        config_dir.write_config(config);
        config_dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes the file atomically, so that the host never reads partial content. For a TOML file,
    /// it first links each guest that the content names as `PACKAGE.wasm`.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        if name.ends_with(".toml") {
            self.link_guests(&String::from_utf8_lossy(content.as_ref()));
        }
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = NamedTempFile::new_in(&self.0).unwrap();
        file.write_all(content.as_ref()).unwrap();
        file.persist(path).unwrap();
    }

    pub fn write_config(&self, config: impl AsRef<str>) {
        self.write("host.toml", config.as_ref());
    }

    pub fn copy_guest(&self, name: &str, package: &str) {
        self.write(name, fs::read(guest(package)).unwrap());
    }

    /// Returns a launch of `subcommand` with this directory's config file.
    pub fn command(&self, subcommand: &str) -> Launch {
        let launch = sillo_host(subcommand).without_host_env("SILLO_ADMIN_TOKEN");
        launch.arg("--config").arg(self.path("host.toml"))
    }

    /// Returns a launch of `run` on free public and admin ports, with `ADMIN_TOKEN`.
    pub fn run(&self) -> Launch {
        let launch = self.command("run --listen 127.0.0.1:0").admin();
        launch.host_env("SILLO_ADMIN_TOKEN", ADMIN_TOKEN)
    }

    #[track_caller]
    pub fn start(&self) -> Host {
        self.run().start_until_ready()
    }

    fn link_guests(&self, config: &str) {
        for package in guest_names() {
            let file_name = format!("{package}.wasm");
            let path = self.path(&file_name);
            if config.contains(&file_name) && !path.exists() {
                symlink(guest(package), path).unwrap();
            }
        }
    }
}
