//! Reads the URL of the PostgreSQL database in which several hosts keep the admin API's apps.

use std::path::Path;

use super::{
    document::Section,
    grants::urls::{self, RedactingParser},
};
use crate::capabilities::sql::Location;

pub(super) const FLAG_PARSER: RedactingParser<Location, String> =
    RedactingParser(|url| parse_url(url, Path::new("")));

pub(super) fn read(root: &mut Section<'_>) -> Option<Location> {
    let directory = root.get_directory();
    urls::read_url(root, "control_store", |url| parse_url(url, directory))
}

fn parse_url(url: &str, directory: &Path) -> Result<Location, String> {
    match url.trim().split_once(':') {
        Some(("postgres" | "postgresql", _)) => {
            Location::parse(url, directory).map_err(|error| error.to_string())
        }
        _ => Err(
            "expected `postgres://USER:PASSWORD@HOST/DATABASE`; a single host needs no control \
             store, and keeps its apps in `data_dir`"
                .into(),
        ),
    }
}
