//! The source of a host's config, which is read at startup and at each reload.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{AppConfig, Config, Flags, embedded, file};

#[derive(Clone)]
pub enum ConfigSource {
    /// `sillo-host run APP`: one component, configured by flags.
    Component {
        path: PathBuf,
        flags: Box<Flags>,
        /// `sillo-host dev` applies migrations, and shows debug pages on a loopback listener.
        is_development: bool,
    },
    /// `sillo-host run --config FILE`.
    File { path: PathBuf, flags: Box<Flags> },
    /// `sillo-host run --admin ADDR`: no app other than those of the admin API.
    Flags(Box<Flags>),
    /// The embedding API.
    Embedded {
        flags: Vec<OsString>,
        apps: Vec<AppConfig>,
    },
}

impl ConfigSource {
    /// Returns the source for the config file at `path`, with no flags.
    pub fn from_file(path: &Path) -> Result<Self> {
        let flags = embedded::parse_flags(&[]).map_err(anyhow::Error::msg)?;
        Ok(Self::File {
            path: path.into(),
            flags: Box::new(flags),
        })
    }

    /// Builds the config, reading any files that it names again.
    pub fn read(&self) -> Result<Config> {
        match self {
            Self::Component {
                path,
                flags,
                is_development,
            } => Config::from_component(path, flags, *is_development)?.apply_flags(flags),
            Self::Flags(flags) => Config::from_flags(flags)?.apply_flags(flags),
            Self::File { path, flags } => file::read(path, flags)?.apply_flags(flags),
            Self::Embedded { flags, apps } => embedded::read(flags, apps),
        }
    }

    /// Calls `read` on tokio's blocking pool.
    pub async fn read_async(&self) -> Result<Config> {
        let source = self.clone();
        tokio::task::spawn_blocking(move || source.read()).await?
    }

    /// Replaces the apps of an embedded host.
    pub fn set_apps(&mut self, new_apps: Vec<AppConfig>) {
        if let Self::Embedded { apps, .. } = self {
            *apps = new_apps;
        }
    }
}
