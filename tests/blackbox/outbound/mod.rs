//! Tests outbound HTTP against mock servers on loopback.

mod client;
mod decompression;
mod faults;
mod grants;
mod limits;
mod proxy;
mod relaying;
mod retries;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use tempfile::NamedTempFile;

use crate::support::servers::Mock;
use crate::support::*;

/// These stock components use wasi:http 0.2 and 0.3. Both forward `/fetch?URL` to that URL.
const STOCK_GUESTS: [&str; 2] = ["stock-wstd", "stock-spin"];

/// This pairs a certificate for `localhost` with a roots file that makes a host trust it.
struct TrustedCertificate {
    certificate: Certificate,
    roots_file: NamedTempFile,
}

impl TrustedCertificate {
    fn new() -> Self {
        let (certificate, roots_file) =
            (Certificate::new("localhost"), NamedTempFile::new().unwrap());
        std::fs::write(&roots_file, certificate.pem()).unwrap();
        Self {
            certificate,
            roots_file,
        }
    }

    fn start_mock(&self, protocol: &str) -> Mock {
        Mock::with_tls(&self.certificate, protocol)
    }

    fn start_host(&self, launch: Launch) -> Host {
        (launch.host_env("SSL_CERT_FILE", self.roots_file.path())).start()
    }
}

/// Returns a launch of `outbound-app` with a grant for each of `servers`.
fn run_outbound_app(servers: &[&Mock]) -> Launch {
    grant_servers(run("outbound-app"), servers)
}

fn grant_servers(launch: Launch, servers: &[&Mock]) -> Launch {
    let grant = |launch: Launch, server: &&Mock| launch.arg("--allow-outbound").arg(server.url(""));
    servers.iter().fold(launch, grant)
}

/// Returns the request target that makes the guest's `route` call `url`.
fn format_call(route: &str, url: impl AsRef<str>) -> String {
    let url = utf8_percent_encode(url.as_ref(), NON_ALPHANUMERIC);
    format!("/{route}?url={url}")
}
