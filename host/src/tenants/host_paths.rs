//! Removes the host's paths from the load errors of an app of the admin API, whose tokens can read them.

use std::cmp::Reverse;

use super::rollout::log_rejection;
use crate::app::{Layer, Settings};

/// Returns `message` with each path in `settings` replaced by its last segment, and the component's
/// by its version. If that removes a directory, the host's own log gets the message with it.
pub(super) fn remove_host_paths(message: &str, settings: &Settings) -> String {
    // The control store names a component's file by its digest.
    let digest = settings.component.file_stem().unwrap_or_default();
    let version = format!("version {:.12}", digest.to_string_lossy());
    let message = message.replace(&*settings.component.to_string_lossy(), &version);

    let middleware_paths = settings.middleware.iter().filter_map(|layer| match layer {
        Layer::Component(path) => Some(path),
        Layer::Builtin(_) => None,
    });
    let paths = settings.hooks.iter().chain(middleware_paths);
    let mut paths = Vec::from_iter(paths.chain(settings.static_directories.values()));
    // One path may be a prefix of another.
    paths.sort_by_key(|path| Reverse(path.as_os_str().len()));
    let mut redacted = message.clone();
    for path in paths {
        if let Some(last_segment) = path.iter().next_back() {
            redacted = redacted.replace(&*path.to_string_lossy(), &last_segment.to_string_lossy());
        }
    }
    if redacted != message {
        log_rejection(&settings.name, &message);
    }
    redacted
}
