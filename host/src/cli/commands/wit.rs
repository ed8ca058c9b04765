//! `sillo-host wit`: writes the embedded WIT package to a directory.

use std::path::Path;

use anyhow::Result;

use crate::cli::{Exit, sdk::Bundle};

pub fn main(directory: &Path) -> Result<Exit> {
    Bundle::wit().update(directory)?;
    Ok(Exit::Clean)
}
