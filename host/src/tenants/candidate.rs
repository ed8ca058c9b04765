//! A version that a config specifies, at each stage before it starts.

use std::sync::Arc;

use super::DeployContext;
use crate::{
    app::{App, Release, Settings},
    oci::{Reference, TagPolicy},
    runtime::ComponentReader,
};

pub(super) enum Candidate {
    /// The component files have yet to be pulled or read.
    Unread(Arc<Settings>, TagPolicy),
    /// A component file could not be pulled or read.
    Unreadable(Arc<Settings>, anyhow::Error),
    /// The component files have been read and hashed.
    Read(Release),
    /// The components have been compiled and validated.
    Loaded(Arc<App>),
}

impl Candidate {
    pub fn new_unread(settings: Arc<Settings>) -> Self {
        Self::Unread(settings, TagPolicy::Cached)
    }

    /// Blocks on file I/O. A component in a registry is left unread, so that its pull delays no other app.
    pub fn read(settings: Arc<Settings>, reader: &mut ComponentReader<'_>) -> Self {
        if Reference::from_path(&settings.component).is_some() {
            return Self::new_unread(settings);
        }
        match Release::read(Arc::clone(&settings), reader) {
            Ok(release) => Self::Read(release),
            Err(error) => Self::Unreadable(settings, error),
        }
    }

    /// Pulls and reads the component files, if they are unread.
    pub async fn fetch(self, context: &Arc<DeployContext>) -> Self {
        let Self::Unread(settings, policy) = self else {
            return self;
        };
        let local_settings = match context.pulls.fetch_path(&settings.component, policy).await {
            Ok(component) if component == settings.component => settings,
            Ok(component) => Arc::new(Settings {
                component,
                pulled_reference: Some(settings.component.as_path().into()),
                ..Settings::clone(&settings)
            }),
            Err(error) => return Self::Unreadable(settings, error),
        };
        let read = |context: &Arc<DeployContext>| {
            Self::read(local_settings, &mut context.digests.new_reader())
        };
        context.run_blocking(read).await
    }

    pub fn release(&self) -> Option<&Release> {
        match self {
            Self::Unread(..) | Self::Unreadable(..) => None,
            Self::Read(release) => Some(release),
            Self::Loaded(app) => Some(&app.release),
        }
    }

    pub fn settings(&self) -> &Arc<Settings> {
        match self {
            Self::Unread(settings, _) | Self::Unreadable(settings, _) => settings,
            Self::Read(release) => &release.settings,
            Self::Loaded(app) => &app.release.settings,
        }
    }
}
