//! Reads the operator's `middleware` list, and the directories granted for static files.

use std::path::PathBuf;

use super::{document::Section, values::parse_key_value};
use crate::{app::Layer, pipeline::builtin};

/// Reads `middleware`, in which a string is a component's path and a table is built-in middleware.
pub(super) fn read(section: &mut Section<'_>) -> Vec<Layer> {
    let parse_path = section.get_path_parser();
    section.read_mixed_list(
        "middleware",
        |text| parse_path(text).map(Layer::Component),
        |json| match builtin::validate_settings(&json) {
            Ok(()) => Ok(Layer::Builtin(json)),
            Err(error) => Err(format!("{error:#}")),
        },
    )
}

pub(super) fn read_directories(section: &mut Section<'_>) -> Vec<(String, PathBuf)> {
    let Some(mut directories) = section.read_section("folders") else {
        return Vec::new();
    };
    let names = directories.keys().into_iter();
    let grants = names.filter_map(|name| {
        Some((
            name.into(),
            directories.read_value(name, directories.get_path_parser())?,
        ))
    });
    grants.collect()
}

/// Parses the `NAME=DIR` value of `--folder`.
pub(super) fn parse_named_directory(text: &str) -> Result<(String, PathBuf), String> {
    let (name, path) = parse_key_value(text).map_err(|_| "expected NAME=DIR")?;
    Ok((name, path.into()))
}
