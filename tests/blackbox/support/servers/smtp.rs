//! Runs a private `aiosmtpd` with the handler in `smtp_handler.py`, and reads what it received.

use std::{fs, path::PathBuf, process::Command};

use mail_parser::{Message, MessageParser};
use tempfile::TempDir;

use super::daemon::{Daemon, retry_on_free_ports};
use crate::support::*;

pub struct Smtp {
    pub port: u16,
    server: Daemon,
    directory: TempDir,
    arguments: String,
}

#[derive(serde::Deserialize)]
pub struct ReceivedMail {
    pub sender: String,
    pub recipients: Vec<String>,
    /// Identifies the connection.
    pub client_port: u16,
    pub is_encrypted: bool,
    #[serde(skip)]
    pub content: String,
}

impl ReceivedMail {
    pub fn parse(&self) -> Message<'_> {
        let parsed = MessageParser::default().parse(self.content.as_bytes());
        parsed.unwrap()
    }
}

impl Smtp {
    /// Starts a server without TLS or authentication.
    pub fn start() -> Self {
        Self::start_with_arguments(".")
    }

    /// `arguments` are aiosmtpd's options, then `.`, then any password of the user `mailer`, and
    /// `LOGIN` to offer that mechanism instead of `PLAIN`. They can name `cert.pem` and `key.pem`,
    /// which are self-signed for `localhost`.
    pub fn start_with_arguments(arguments: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let certificate = Certificate::new("localhost");
        for (name, content) in [
            ("smtp_handler.py", include_str!("smtp_handler.py")),
            ("cert.pem", &certificate.pem()),
            ("key.pem", &certificate.key_pem()),
        ] {
            fs::write(directory.path().join(name), content).unwrap();
        }
        let mut smtp = Self {
            port: 0,
            server: Daemon::default(),
            directory,
            arguments: arguments.into(),
        };
        retry_on_free_ports(|port| {
            smtp.port = port;
            smtp.try_start()
        });
        smtp
    }

    pub fn url(&self) -> String {
        format!("smtp://127.0.0.1:{}", self.port)
    }

    pub fn get_certificate_path(&self) -> PathBuf {
        self.directory.path().join("cert.pem")
    }

    pub fn kill(&mut self) {
        self.server.stop(Signal::KILL);
    }

    /// Restarts the server on the same port.
    pub fn restart(&mut self) {
        self.kill();
        wait_until("aiosmtpd starts again", || self.try_start());
    }

    pub fn signal(&self, signal: Signal) {
        self.server.signal(signal);
    }

    /// Removes and returns the messages that the server has stored, oldest first.
    pub fn take_messages(&self) -> Vec<ReceivedMail> {
        let entries = fs::read_dir(&self.directory).unwrap();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        paths.retain(|path| {
            path.extension()
                .is_some_and(|extension| extension == "mail")
        });
        paths.sort();
        let take_message = |path| {
            let text = fs::read_to_string(path).unwrap();
            fs::remove_file(path).unwrap();
            let (metadata, content) = text.split_once('\n').unwrap();
            ReceivedMail {
                content: content.into(),
                ..serde_json::from_str(metadata).unwrap()
            }
        };
        paths.iter().map(take_message).collect()
    }

    /// Asserts that the server has stored exactly one message, and removes and returns it.
    #[track_caller]
    pub fn take_only_message(&self) -> ReceivedMail {
        let mut messages = self.take_messages();
        assert_eq!(messages.len(), 1, "stored messages");
        messages.remove(0)
    }

    /// Returns whether the server bound its port.
    fn try_start(&mut self) -> bool {
        let log = self.directory.path().join("server.log");
        let mut command = Command::new("aiosmtpd");
        command.args(["--nosetuid", "--debug", "--class", "smtp_handler.Handler"]);
        command.args(["--listen", &format!("127.0.0.1:{}", self.port)]);
        command.args(self.arguments.split(' '));
        command.env("PYTHONPATH", self.directory.path());
        command.current_dir(&self.directory);
        command.stderr(fs::File::create(&log).unwrap());
        let read_log = || fs::read_to_string(&log).unwrap();
        let is_ready = |_| read_log().contains("Server is listening");
        let has_started = self.server.start(&mut command, is_ready);
        assert!(
            has_started || read_log().contains("already in use"),
            "{}",
            read_log()
        );
        has_started
    }
}

impl Drop for Smtp {
    fn drop(&mut self) {
        self.kill();
    }
}
