//! Replaces a file atomically, and makes files and directory entries durable.

use std::{fs::File, io, path::Path};

use tempfile::NamedTempFile;

/// Renames `file` to `path`, so that after a crash `path` has either its old or its new content.
pub fn persist_file(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_parent(path)
}

/// Like `persist_file`, but fails if `path` exists.
pub fn persist_new_file(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    sync_parent(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    sync_directory(path.parent().unwrap_or(path))
}

/// Makes the entries of `directory` durable.
pub fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}
