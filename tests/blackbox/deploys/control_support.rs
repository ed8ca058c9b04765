//! Helpers for the tests of the store and of fleets.

use std::{fs, path::Path};

use super::fixture::*;
use crate::support::*;

/// Returns a component that compiles quickly, has no hooks, and responds to `/` with 201. Each
/// `label` gives another digest.
pub fn build_small_component(label: u8) -> Vec<u8> {
    let component = wat::parse_str(include_str!("../stock/gc_app.wat")).unwrap();
    [&component[..], b"\0\x07\x05label", &[label]].concat()
}

impl ApiClient {
    /// Deploys the small component with `label`, and returns its version.
    #[track_caller]
    pub fn deploy_small(&self, name: &str, label: u8) -> Value {
        parse_created(&self.upload(name, build_small_component(label)))["version"].take()
    }

    #[track_caller]
    pub fn patch_settings(&self, name: &str, patch: Value) -> Reply {
        self.send_json("PATCH", format!("/apps/{name}"), &patch)
    }

    /// Returns the member `key` of each object in the array at `target`.
    #[track_caller]
    pub fn list_members(&self, target: &str, key: &str) -> Vec<Value> {
        let items = self.get(target).json();
        Vec::from_iter(
            items
                .as_array()
                .unwrap()
                .iter()
                .map(|item| item[key].clone()),
        )
    }

    #[track_caller]
    pub fn get_stored_version(&self, name: &str) -> Value {
        let versions = self.get(format!("/apps/{name}/versions")).json();
        let mut versions = versions.as_array().unwrap().iter();
        let current = versions.find(|version| version["current"] == true);
        current.map_or(Value::Null, |version| version["version"].clone())
    }
}

pub fn count_files(directory: impl AsRef<Path>) -> usize {
    fs::read_dir(directory).unwrap().count()
}
