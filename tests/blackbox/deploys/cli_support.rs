//! Runs a command with its standard output captured separately, or on a pseudo-terminal.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    sync::mpsc::{self, Receiver},
    thread,
};

use tempfile::NamedTempFile;

use crate::support::*;

pub struct CommandOutput {
    pub stdout: String,
    pub stderr: Log,
}

impl CommandOutput {
    /// Asserts that standard output is one JSON document, and returns it.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stdout)
    }
}

impl Launch {
    /// Runs the command to completion, and asserts its exit code.
    #[track_caller]
    pub fn capture_output(self, exit_code: i32) -> CommandOutput {
        self.capture_output_with_input("", exit_code)
    }

    #[track_caller]
    pub fn capture_output_with_input(self, input: &str, exit_code: i32) -> CommandOutput {
        let file = NamedTempFile::new().unwrap();
        let launch = self.with_shell_script(r#"printf %s "$INPUT" | "$0" "$@" >"$OUTPUT_FILE""#);
        let launch = (launch.host_env("INPUT", input)).host_env("OUTPUT_FILE", file.path());
        let stderr = launch.assert_exit_code(exit_code);
        let stdout = fs::read_to_string(file.path()).unwrap();
        CommandOutput { stdout, stderr }
    }

    /// Runs the command on a pseudo-terminal. No argument may contain a space.
    pub fn on_terminal(self) -> Self {
        let script = r#"exec script -qec "stty cols 100 rows 24; $0 $*" /dev/null"#;
        self.host_env("TERM", "xterm").with_shell_script(script)
    }
}

/// Starts a server that reads the head of each request, sends the same response, and closes the
/// connection without reading the body. The receiver gets each head.
pub fn serve_fixed_response(status: u16, body: String) -> (SocketAddr, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, heads)) = (listener.local_addr().unwrap(), mpsc::channel());
    let headers = format!("connection: close\r\ncontent-length: {}", body.len());
    let response = format!("HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}");
    thread::spawn(move || {
        for mut socket in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&socket).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
            // The send fails if the test does not check the requests.
            let _ = sender.send(head);
            socket.write_all(response.as_bytes()).unwrap();
        }
    });
    (address, heads)
}
