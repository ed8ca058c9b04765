//! Runs nginx on a free loopback port, from a temporary prefix directory.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::daemon::{Daemon, retry_on_free_ports};
use crate::support::*;

/// The server stops when this is dropped. Tests that use it are `#[ignore = "needs nginx"]`.
pub struct Nginx {
    pub port: u16,
    prefix: TempDir,
    daemon: Daemon,
}

impl Nginx {
    /// Starts nginx with `http_block` as the body of `http {}`. `{port}` in it is replaced with the
    /// free port, as in `listen 127.0.0.1:{port};`. Relative paths resolve in the prefix directory.
    pub fn start(http_block: &str) -> Self {
        Self::start_with_files(http_block, &[])
    }

    /// Works like `start`, but first writes each `(file name, content)` into the prefix directory.
    pub fn start_with_files(http_block: &str, files: &[(&str, &[u8])]) -> Self {
        let mut nginx = Self {
            port: 0,
            prefix: tempfile::tempdir().unwrap(),
            daemon: Daemon::default(),
        };
        for (name, content) in files {
            fs::write(nginx.get_path(name), content).unwrap();
        }
        retry_on_free_ports(|port| nginx.try_start(http_block, port));
        nginx
    }

    /// Returns the text of a file in the prefix directory, such as a log, or "" if it is missing.
    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap_or_default()
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.prefix.path().join(name)
    }

    /// Returns `false` if another process has bound `port`. Panics on any other failure.
    fn try_start(&mut self, http_block: &str, port: u16) -> bool {
        self.port = port;
        let http_block = http_block.replace("{port}", &port.to_string());
        // A single process keeps the test's user, so it can read the prefix directory.
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log error.log;
            events {{ worker_connections 1024; }}
            http {{
                access_log off;
                client_body_temp_path body_temp; proxy_temp_path proxy_temp;
                fastcgi_temp_path fastcgi_temp; uwsgi_temp_path uwsgi_temp; scgi_temp_path scgi_temp;
                {http_block}
            }}"
        );
        fs::write(self.get_path("nginx.conf"), config).unwrap();
        fs::write(self.get_path("error.log"), "").unwrap();
        // Debian installs nginx outside the `PATH` of ordinary users.
        let debian_path = Some("/usr/sbin/nginx").filter(|path| Path::new(path).exists());
        let mut command = Command::new(debian_path.unwrap_or("nginx"));
        command.arg("-p").arg(self.prefix.path());
        command.args(["-c", "nginx.conf", "-e", "error.log"]);
        // nginx writes its PID file after it has bound its sockets.
        let pid_file = self.get_path("nginx.pid");
        let is_ready = self.daemon.start(&mut command, |_| pid_file.exists());
        if !is_ready {
            assert_contains(&self.read_file("error.log"), "Address already in use");
        }
        is_ready
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.daemon.stop(Signal::KILL);
        if std::thread::panicking() {
            eprintln!("nginx's error log:\n{}", self.read_file("error.log"));
        }
    }
}
