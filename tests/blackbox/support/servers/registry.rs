//! Runs Debian's `docker-registry` on a free loopback port, with its storage in a temporary directory.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

use tempfile::TempDir;

use super::daemon::{Daemon, retry_on_free_ports};
use crate::support::*;

pub const REGISTRY_USERNAME: &str = "pipeline";
pub const REGISTRY_PASSWORD: &str = "registry-password";
/// The bcrypt hash of `REGISTRY_PASSWORD`, at the lowest cost.
const PASSWORD_HASH: &str = "$2b$04$4GjpmohgrkpHE3O8k2jbZuVQCLOVOXGwncVXTd2Rutx2Jp2O8DFLG";

/// The server stops when this is dropped. Tests that use it are `#[ignore = "needs docker-registry"]`.
pub struct Registry {
    port: u16,
    directory: TempDir,
    /// The config, without the address.
    config: Value,
    daemon: Daemon,
}

impl Registry {
    pub fn start() -> Self {
        Self::new().start_on_free_port()
    }

    pub fn start_with_password() -> Self {
        let mut registry = Self::new();
        let path = registry.write_file(
            "htpasswd",
            &format!("{REGISTRY_USERNAME}:{PASSWORD_HASH}\n"),
        );
        registry.config["auth"] = json!({ "htpasswd": { "realm": "tests", "path": path } });
        registry.start_on_free_port()
    }

    /// The registry sends clients to the token service at `url`, and accepts any token.
    pub fn start_with_token_service(url: &str) -> Self {
        let mut registry = Self::new();
        registry.config["auth"] = json!({ "silly": { "realm": url, "service": "tests" } });
        registry.start_on_free_port()
    }

    pub fn start_with_tls(certificate: &Certificate) -> Self {
        let mut registry = Self::new();
        registry.config["http"]["tls"] = json!({
            "certificate": registry.write_file("registry.pem", &certificate.pem()),
            "key": registry.write_file("registry.key", &certificate.key_pem()),
        });
        registry.start_on_free_port()
    }

    pub fn format_authority(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// `path` is a repository with a tag or a digest.
    pub fn format_reference(&self, path: &str) -> String {
        format!("oci://{}/{path}", self.format_authority())
    }

    pub fn client(&self) -> Client {
        Client::new(self.format_authority().parse().unwrap())
    }

    /// Returns the file in which the registry stores the blob or manifest with `digest`.
    pub fn get_blob_path(&self, digest: &str) -> PathBuf {
        let hash = digest.strip_prefix("sha256:").unwrap();
        let path = format!("docker/registry/v2/blobs/sha256/{}/{hash}/data", &hash[..2]);
        self.directory.path().join(path)
    }

    pub fn stop(&mut self) {
        self.daemon.stop(Signal::KILL);
    }

    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let storage = json!({ "filesystem": { "rootdirectory": directory.path() } });
        Self {
            port: 0,
            directory,
            config: json!({ "version": "0.1", "storage": storage }),
            daemon: Daemon::default(),
        }
    }

    fn write_file(&self, name: &str, content: &str) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    fn start_on_free_port(mut self) -> Self {
        retry_on_free_ports(|port| self.try_start(port));
        self
    }

    /// Returns `false` if another process has bound `port`. Panics on any other failure.
    fn try_start(&mut self, port: u16) -> bool {
        self.port = port;
        self.config["http"]["addr"] = self.format_authority().into();
        // JSON is a subset of YAML.
        let config_path = self.write_file("config.yml", &self.config.to_string());
        let log_path = self.directory.path().join("log");
        let log_file = File::create(&log_path).unwrap();
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(config_path);
        command
            .stdout(log_file.try_clone().unwrap())
            .stderr(log_file);
        let read_log = || fs::read_to_string(&log_path).unwrap();
        let is_ready = (self.daemon).start(&mut command, |_| read_log().contains("listening on"));
        if !is_ready {
            assert_contains(&read_log(), "address already in use");
        }
        is_ready
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.stop();
    }
}
