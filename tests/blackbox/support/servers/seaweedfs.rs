//! Runs a private SeaweedFS with its S3 gateway and one bucket. It is killed when it is dropped.

use std::{
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    process::Command,
};

use object_store::{
    aws::{AwsAuthorizer, AwsCredential},
    client::HttpRequestBody,
};
use tempfile::TempDir;

use super::daemon::Daemon;
use crate::support::*;

pub const S3_ACCESS_KEY: &str = "test-access-key";
/// AWS's secret keys also contain `/` and `+`.
pub const S3_SECRET_KEY: &str = "test/secret+key";
const BUCKET: &str = "test-bucket";
/// Each of these has an HTTP port and a gRPC port. The gateway is last.
const SERVICES: [&str; 4] = ["master", "volume", "filer", "s3"];

pub struct SeaweedFs {
    ports: [[u16; 2]; SERVICES.len()],
    server: Daemon,
    directory: TempDir,
}

impl SeaweedFs {
    pub fn start() -> Self {
        let mut server = Self {
            ports: Default::default(),
            server: Daemon::default(),
            directory: tempfile::tempdir().unwrap(),
        };
        // Another test can bind one of the ports first.
        wait_until("SeaweedFS starts", || {
            let bind = |()| TcpListener::bind("127.0.0.1:0").unwrap();
            server.ports = (SERVICES.map(|_| [(); 2].map(bind)))
                .map(|pair| pair.map(|listener| listener.local_addr().unwrap().port()));
            server.try_start()
        });
        server
    }

    /// Returns the URL of the bucket's `prefix`, with its credentials.
    pub fn format_url(&self, prefix: &str) -> String {
        let address = self.get_address();
        format!("s3://{S3_ACCESS_KEY}:{S3_SECRET_KEY}@{BUCKET}/{prefix}?endpoint=http://{address}")
    }

    pub fn signal(&self, signal: Signal) {
        self.server.signal(signal);
    }

    pub fn kill(&mut self) {
        self.server.stop(Signal::KILL);
    }

    /// Restarts the server on the same ports and data.
    pub fn restart(&mut self) {
        self.kill();
        wait_until("SeaweedFS starts again", || self.try_start());
    }

    /// Sends a signed request for `target`, which follows the bucket's name.
    pub fn send(&self, method: &str, target: &str, body: &str) -> Reply {
        let (address, target) = (self.get_address(), format!("/{BUCKET}{target}"));
        let request = http::Request::builder().method(method);
        let request = request.uri(format!("http://{address}{target}"));
        let mut signed = request.body(HttpRequestBody::empty()).unwrap();
        let credential = AwsCredential {
            key_id: S3_ACCESS_KEY.into(),
            secret_key: S3_SECRET_KEY.into(),
            token: None,
        };
        let authorizer = AwsAuthorizer::new(&credential, "s3", "us-east-1");
        (authorizer.with_sign_payload(false))
            .try_authorize(&mut signed, None)
            .unwrap();
        let mut request = Client::new(address).request(method, target);
        for (name, value) in signed.headers() {
            request = request.header(name.as_str(), value);
        }
        let request = request.header("host", address.to_string());
        request.body(body.to_owned()).send()
    }

    fn get_address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.ports[SERVICES.len() - 1][0]).into()
    }

    /// Returns `true` once the bucket accepts a write, or `false` if the server exits.
    fn try_start(&mut self) -> bool {
        let path = self.directory.path();
        let identity = json!({
            "name": "test",
            "credentials": [{ "accessKey": S3_ACCESS_KEY, "secretKey": S3_SECRET_KEY }],
            "actions": ["Admin", "Read", "Write", "List"],
        });
        let config = json!({ "identities": [identity] });
        fs::write(path.join("s3.json"), config.to_string()).unwrap();
        let flags = "-logtostderr=true server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 \
            -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=32 \
            -s3 -s3.ip.bind=127.0.0.1 -s3.config=s3.json -s3.port.iceberg=0 \
            -filer.localSocket=filer.sock -s3.localSocket=s3.sock";
        let mut command = Command::new("weed");
        command.args(flags.split_whitespace()).current_dir(path);
        for (service, [http_port, grpc_port]) in SERVICES.iter().zip(self.ports) {
            command.arg(format!("-{service}.port={http_port}"));
            command.arg(format!("-{service}.port.grpc={grpc_port}"));
        }
        let log = fs::File::create(path.join("weed.log")).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let address = self.get_address();
        let is_listening = |_| TcpStream::connect(address).is_ok();
        let has_started = self.server.start(&mut command, is_listening);
        if has_started {
            wait_until("the bucket accepts a write", || {
                self.send("PUT", "", "");
                // A new server may accept one write, and then delays the next by up to 15 seconds.
                (0..2).all(|_| self.send("PUT", "/ready", "ready").status == 200)
            });
        }
        has_started
    }
}

impl Drop for SeaweedFs {
    fn drop(&mut self) {
        self.kill();
    }
}
