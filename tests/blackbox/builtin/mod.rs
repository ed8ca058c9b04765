//! Tests the built-in middleware, which runs in the host.

mod chain;
mod compression;
mod cors;
mod etag;
mod rate_limit;
mod request_id;
mod security_headers;
mod static_files;
mod trusted_hosts;

use std::fs;

use tempfile::TempDir;

use crate::support::*;

const SCOPES: [&str; 3] = ["app", "router", "route"];

/// Returns a launch of the guest `layered` with `layers`, outermost first, at app scope.
fn run_with_layers(layers: &str) -> Launch {
    run_with_scoped_layers("app", layers)
}

fn run_with_scoped_layers(scope: &str, layers: &str) -> Launch {
    run("layered").flags(format!("--env PLACE={scope} --env LAYERS={layers}"))
}

/// A config holds one app's config file in a temporary directory.
struct Config(TempDir);

impl Config {
    fn new(app: &str, keys: &str) -> Self {
        let config = Self(TempDir::new().unwrap());
        config.write(app, keys);
        config
    }

    fn write(&self, app: &str, keys: &str) {
        let component = guest(app);
        let text = format!("[apps.one]\ncomponent = {component:?}\nrequired = true\n{keys}");
        fs::write(self.0.path().join("sillo.toml"), text).unwrap();
    }

    fn launch(&self) -> Launch {
        run_config(self.0.path().join("sillo.toml"))
    }
}

/// Asserts that a `middleware` table with `members` is rejected, with its location and `reason`.
#[track_caller]
fn assert_settings_rejected(members: &str, reason: &str) {
    let config = Config::new("hello", &format!("middleware = [{{ {members} }}]"));
    let log = config.launch().assert_exit_code(2);
    log.assert_order(&["sillo.toml:4: `apps.one.middleware`", reason]);
}

/// Returns host-generated 413, 500, 503 and 504 responses. `layer` is inside a guest layer, which
/// each failure traps or skips.
fn collect_host_errors(layer: &str, header: (&str, &str)) -> Vec<Reply> {
    let launch = run_with_layers(&format!("guest,{layer}")).flags("--env HANDLERS=1");
    let host = launch
        .clone()
        .flags("--body-limit 1KiB --cpu-limit 200ms")
        .start();
    let too_large = host.request("PUT", "/echo").header(header.0, header.1);
    let mut replies = vec![too_large.body(vec![0; 2000]).send()];
    replies.extend(["/panic", "/spin"].map(|path| host.get_with_headers(path, &[header])));
    let host = launch.clone().flags("--request-timeout 200ms").start();
    replies.push(host.get_with_headers("/hang", &[header]));
    let (host, _running) = start_saturated(launch);
    replies.push(host.get_with_headers("/hello", &[header]));
    let statuses = Vec::from_iter(replies.iter().map(|reply| reply.status));
    assert_eq!(statuses, [413, 500, 503, 504, 503]);
    replies
}

/// Starts a host at its concurrency limit, and returns it with the request that holds the only
/// permit.
fn start_saturated(launch: Launch) -> (Host, impl Sized) {
    let host = launch
        .flags(format!(
            "--max-concurrency 1 --max-queue 0 --request-timeout {LONG_TIMEOUT}"
        ))
        .start();
    let running = host.request("GET", "/hang").start();
    host.log.wait_for_line("hanging");
    (host, running)
}
