//! Writes the components and the config file of a multi-tenant host.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use crate::admin::TOKEN;
use crate::setup::{Guest, Workspace};

/// The tenants of one host. Each tenant's name is also its host name.
pub struct TenantSet {
    pub names: Vec<String>,
    /// This compile cache persists between runs, and is shared by all sets of the same guest.
    pub cache: PathBuf,
    directory: TempDir,
    /// The config file's line for each element of `names`.
    apps: Vec<String>,
}

impl TenantSet {
    /// Creates a set with no tenant, which uses the compile cache of `guest`.
    pub fn new(workspace: &Workspace, guest: Guest) -> Result<Self> {
        let data_directory = &workspace.data_directory;
        fs::create_dir_all(data_directory)?;
        Ok(Self {
            names: Vec::new(),
            cache: data_directory.join(format!("{}-cache", guest.name())),
            directory: TempDir::new_in(data_directory)?,
            apps: Vec::new(),
        })
    }

    /// Creates `count` tenants, each with a distinct copy of `guest`.
    pub fn from_copies(workspace: &Workspace, guest: Guest, count: u16) -> Result<Self> {
        let mut tenant_set = Self::new(workspace, guest)?;
        let component = workspace.read_guest(guest)?;
        for number in 0..count {
            let name = format!("tenant-{number}");
            tenant_set.write_component(&name, &make_distinct_copy(&component, number))?;
            tenant_set.add(&name, &name, "");
        }
        Ok(tenant_set)
    }

    /// Adds a tenant that runs the component `component_name`. `keys` holds its other settings, as
    /// the content of an inline TOML table.
    pub fn add(&mut self, name: &str, component_name: &str, keys: &str) {
        self.names.push(name.into());
        self.apps.push(format!(
            "{name} = {{ component = '{component_name}.wasm', hosts = ['{name}'], {keys} }}\n"
        ));
    }

    pub fn remove_last(&mut self) {
        self.names.pop();
        self.apps.pop();
    }

    pub fn write_component(&self, component_name: &str, component: &[u8]) -> Result<()> {
        let path = self.directory().join(format!("{component_name}.wasm"));
        Ok(fs::write(path, component)?)
    }

    /// Writes the config file, and returns its path relative to the directory.
    pub fn write_config(&self) -> Result<&'static str> {
        const NAME: &str = "host.toml";
        let config = format!("admin_token = '{TOKEN}'\n[apps]\n{}", self.apps.concat());
        fs::write(self.directory().join(NAME), config)?;
        Ok(NAME)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn cache_entries(&self) -> HashSet<PathBuf> {
        let entries = fs::read_dir(&self.cache).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).collect()
    }
}

/// Returns `component` with `number` appended in a custom section, which changes its hash.
pub fn make_distinct_copy(component: &[u8], number: u16) -> Vec<u8> {
    const CUSTOM_SECTION: u8 = 0;
    const NAME: &[u8] = b"copy";
    let section = [&[NAME.len() as u8], NAME, &number.to_le_bytes()].concat();
    [component, &[CUSTOM_SECTION, section.len() as u8], &section].concat()
}
