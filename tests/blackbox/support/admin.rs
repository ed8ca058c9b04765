//! Queries and controls a running host's apps through its admin port.

use super::{
    ADMIN_TOKEN, Client, Host, Launch, PendingReply, Reply, Upload, Value, sillo_host, wait_until,
};

impl Host {
    /// Returns a client of the app at `NAME.test`.
    #[track_caller]
    pub fn app_client(&self, name: &str) -> Client {
        self.with_authority(&format!("{name}.test"))
    }

    /// Asserts that the `probe` app `name` responds at `NAME.test`.
    #[track_caller]
    pub fn assert_serves(&self, name: &str) {
        assert_eq!(self.app_client(name).get("/name").assert_ok(), name);
    }

    /// Returns the app's entry in `/apps`, or null if there is none.
    #[track_caller]
    pub fn get_app_status(&self, name: &str) -> Value {
        let apps = self.admin().get("/apps").json();
        let mut apps = apps.as_array().unwrap().iter();
        let found = apps.find(|app| app["name"] == name);
        found.cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_status(&self, name: &str, key: &str, value: impl Into<Value>) {
        let value = value.into();
        let description = format!("`{key}` of `{name}` is {value}");
        wait_until(&description, || self.get_app_status(name)[key] == value);
    }

    /// Returns the value of `series`, which is a metric name followed by its labels.
    #[track_caller]
    pub fn get_metric(&self, series: &str) -> f64 {
        let metrics = self.admin().get("/metrics").assert_ok();
        let parse_value = |line: &str| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok();
        let found = metrics.lines().find_map(parse_value);
        found.unwrap_or_else(|| panic!("no `{series}` in:\n{metrics}"))
    }

    /// Returns the host-wide instance count and charged memory in bytes.
    #[track_caller]
    pub fn get_resource_usage(&self) -> [f64; 2] {
        ["sillo_host_instances", "sillo_host_memory_bytes"].map(|name| self.get_metric(name))
    }

    /// Returns a launch of `subcommand` that connects to this host's admin port.
    pub fn admin_command(&self, subcommand: &str) -> Launch {
        let launch = sillo_host(subcommand).flags(format!("--admin {}", self.admin().address));
        launch.host_env("SILLO_ADMIN_TOKEN", ADMIN_TOKEN)
    }

    /// Runs `sillo-host reload`, asserts its exit code, and returns its output.
    #[track_caller]
    pub fn reload(&self, exit_status: i32) -> Vec<String> {
        self.admin_command("reload")
            .assert_exit_code(exit_status)
            .lines()
    }

    /// Starts a request that occupies an instance of the `probe` app `name` until it is finished or
    /// dropped.
    #[track_caller]
    pub fn start_blocked_request(&self, name: &str) -> BlockedRequest {
        let running = self.get_app_status(name)["running"].as_u64().unwrap();
        let (upload, pending) = self
            .app_client(name)
            .request("POST", "/echo")
            .start_upload();
        upload.send(vec![0; BlockedRequest::BYTES]);
        self.wait_for_status(name, "running", running + 1);
        BlockedRequest(upload, pending)
    }
}

pub struct BlockedRequest(Upload, PendingReply);

impl BlockedRequest {
    /// This size exceeds what the host buffers before it calls the guest.
    const BYTES: usize = 100_000;

    #[track_caller]
    pub fn finish(self) {
        drop(self.0);
        assert_eq!(self.1.wait_for_reply().assert_ok().len(), Self::BYTES);
    }

    #[track_caller]
    pub fn wait_for_reply(self) -> Reply {
        self.1.wait_for_reply()
    }
}
