//! Starts a host with no apps, and calls its admin API with a token.

use std::fs;

use bytes::Bytes;

use crate::support::*;

/// Starts a host that has `ADMIN_TOKEN` and no apps. `ConfigDirectory::start` restarts it with the
/// same data directory.
#[track_caller]
pub fn start_empty_host() -> (ConfigDirectory, Host) {
    serve_config(NO_APPS)
}

pub fn read_guest(package: &str) -> Vec<u8> {
    fs::read(guest(package)).unwrap()
}

/// Returns the guest `package` with a custom section that holds `label`, and so a distinct digest.
/// The host compiles each distinct component.
pub fn read_labeled_guest(package: &str, label: u8) -> Vec<u8> {
    [&read_guest(package)[..], b"\0\x07\x05label", &[label]].concat()
}

/// A client of the admin API that sends one bearer token.
#[derive(Clone)]
pub struct ApiClient {
    pub client: Client,
    pub token: String,
}

impl Host {
    /// Returns a client of the admin API with the operator's token.
    #[track_caller]
    pub fn operator(&self) -> ApiClient {
        ApiClient {
            client: self.admin(),
            token: ADMIN_TOKEN.into(),
        }
    }
}

impl ApiClient {
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            client: self.client.clone(),
            token: token.into(),
        }
    }

    pub fn request(&self, method: &str, target: impl AsRef<str>) -> Request {
        let request = self.client.request(method, target);
        request.header("authorization", format!("Bearer {}", self.token))
    }

    /// Sends a request without a body.
    #[track_caller]
    pub fn send(&self, method: &str, target: impl AsRef<str>) -> Reply {
        self.request(method, target).send()
    }

    #[track_caller]
    pub fn get(&self, target: impl AsRef<str>) -> Reply {
        self.send("GET", target)
    }

    #[track_caller]
    pub fn send_json(&self, method: &str, target: impl AsRef<str>, body: &Value) -> Reply {
        let request = self.request(method, target).body(body.to_string());
        request.header("content-type", "application/json").send()
    }

    /// Creates the app `name` at `NAME.test`, with the variable `NAME`, and no version.
    #[track_caller]
    pub fn create_app(&self, name: &str) {
        let settings = json!({ "hosts": [format!("{name}.test")], "env": { "NAME": name } });
        (self.send_json("PUT", format!("/apps/{name}"), &settings)).assert_status(201);
    }

    /// Creates a token for the app `name`, and returns a client that sends it.
    #[track_caller]
    pub fn create_token(&self, name: &str) -> Self {
        let reply = self.send("POST", format!("/apps/{name}/tokens"));
        self.with_token(parse_created(&reply)["token"].as_str().unwrap())
    }

    /// Returns the request that uploads a version of the app `name`, without its body.
    pub fn build_upload(&self, name: &str) -> Request {
        let request = self.request("POST", format!("/apps/{name}/versions"));
        request.header("content-type", "application/wasm")
    }

    #[track_caller]
    pub fn upload(&self, name: &str, component: impl Into<Bytes>) -> Reply {
        self.build_upload(name).body(component).send()
    }

    /// Deploys the guest `package` as the app `name`, and returns the version once it serves.
    #[track_caller]
    pub fn deploy(&self, name: &str, package: &str) -> Value {
        parse_created(&self.upload(name, read_guest(package)))
    }
}

/// Asserts that the status is 201, and parses the body as JSON.
#[track_caller]
pub fn parse_created(reply: &Reply) -> Value {
    serde_json::from_str(&reply.assert_status(201)).unwrap()
}
