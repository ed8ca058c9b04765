//! Runs PgBouncer in transaction mode in front of a test's PostgreSQL, until it is dropped.

use std::{fs, net::TcpStream};

use super::{
    daemon::{Daemon, retry_on_free_ports},
    postgres::{PASSWORD, Postgres},
};
use crate::support::*;

pub struct PgBouncer {
    port: u16,
    server: Daemon,
}

impl PgBouncer {
    /// All clients of a database share `pool_size` server connections.
    pub fn start(postgres: &Postgres, pool_size: usize) -> Self {
        let mut pgbouncer = Self {
            port: 0,
            server: Daemon::default(),
        };
        postgres.write("users.txt", &format!("\"tester\" \"{PASSWORD}\"\n"));
        retry_on_free_ports(|port| {
            let config = format!(
                "[databases]\n* = host=127.0.0.1 port={}\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = scram-sha-256\nauth_file = users.txt\nlogfile = pgbouncer-{port}.log\n\
                 pool_mode = transaction\ndefault_pool_size = {pool_size}\n",
                postgres.port
            );
            postgres.write("pgbouncer.ini", &config);
            let log_path = postgres.directory().join(format!("pgbouncer-{port}.log"));
            let is_ready = |_| {
                fs::read_to_string(&log_path).is_ok_and(|log| log.contains("process up"))
                    && TcpStream::connect(("127.0.0.1", port)).is_ok()
            };
            let mut command = postgres.command("pgbouncer");
            pgbouncer.port = port;
            pgbouncer
                .server
                .start(command.arg("pgbouncer.ini"), is_ready)
        });
        pgbouncer
    }

    pub fn get_url(&self, database: &str) -> String {
        format!(
            "postgres://tester:{PASSWORD}@127.0.0.1:{}/{database}",
            self.port
        )
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        self.server.stop(Signal::KILL);
    }
}
