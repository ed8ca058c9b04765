//! Runs a private `redis-server`, which is killed when it is dropped.

use std::{fs, process::Command};

use redis::FromRedisValue;
use tempfile::TempDir;

use super::daemon::{Daemon, retry_on_free_ports};
use crate::support::*;

pub struct Redis {
    pub port: u16,
    server: Daemon,
    directory: TempDir,
    /// These lines are appended to the config file, with `PORT` replaced by the port.
    settings: String,
}

impl Redis {
    /// Starts a server without persistence.
    pub fn start() -> Self {
        Self::start_with_settings("")
    }

    /// Starts a server with an append-only file, so acknowledged writes survive `kill`.
    pub fn start_durable() -> Self {
        Self::start_with_settings("appendonly yes")
    }

    pub fn start_with_settings(settings: &str) -> Self {
        let mut redis = Self {
            port: 0,
            server: Daemon::default(),
            directory: tempfile::tempdir().unwrap(),
            settings: settings.into(),
        };
        retry_on_free_ports(|port| {
            redis.port = port;
            redis.try_start()
        });
        redis
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn kill(&mut self) {
        self.server.stop(Signal::KILL);
    }

    /// Restarts the server on the same port.
    pub fn restart(&mut self) {
        self.kill();
        wait_until("Redis starts again", || self.try_start());
    }

    pub fn signal(&self, signal: Signal) {
        self.server.signal(signal);
    }

    /// Runs `command`, whose arguments are separated by spaces.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &str) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap();
        let args = Vec::from_iter(command.split(' '));
        redis::Cmd::new().arg(args).query(&mut connection).unwrap()
    }

    /// Returns whether the server bound its port. `$REDIS_SERVER` overrides the program, for
    /// example with Valkey.
    fn try_start(&mut self) -> bool {
        let [config, log] =
            ["redis.conf", "redis.log"].map(|name| self.directory.path().join(name));
        let settings = format!("bind 127.0.0.1\nport PORT\nsave ''\n{}\n", self.settings);
        fs::write(
            &config,
            settings.replace(" PORT", &format!(" {}", self.port)),
        )
        .unwrap();
        let program = std::env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let mut command = Command::new(program);
        command.arg(config).current_dir(&self.directory);
        command.stdout(fs::File::create(&log).unwrap());
        let read_log = || fs::read_to_string(&log).unwrap();
        let is_ready = |_| read_log().contains("eady to accept connections");
        let has_started = self.server.start(&mut command, is_ready);
        assert!(
            has_started || read_log().contains("already in use"),
            "{}",
            read_log()
        );
        has_started
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
