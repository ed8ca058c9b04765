//! Copies a SQLite file while other processes write to it.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{
    Connection, OpenFlags,
    backup::{Backup, StepResult},
};

use super::worker::{BUSY_TIMEOUT, configure_library};
use crate::durable_file::{persist_file, persist_new_file};

/// SQLite keeps a database's recent changes in files whose names have these suffixes.
const JOURNAL_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// Copies a snapshot of `source` to `destination`, which only its owner can read, and returns the
/// size in bytes. `destination` appears once it is complete, and dropping the future leaves no file.
pub async fn back_up_file(source: &Path, destination: &Path, may_replace: bool) -> Result<u64> {
    let (source, destination) = (source.canonicalize()?, path::absolute(destination)?);
    ensure!(source.is_file(), "the source is not a regular file");
    let directory = destination.parent().unwrap_or(&destination);
    let temporary_file = (tempfile::Builder::new().prefix(".sillo-backup-"))
        .tempfile_in(directory)
        .context("cannot create a file in the destination's directory")?;
    check_destination(&source, &destination, may_replace)?;
    let (source_path, temporary_path) = (source.clone(), temporary_file.path().to_owned());
    tokio::task::spawn_blocking(move || copy_snapshot(&source_path, &temporary_path)).await??;
    // A host may have opened the destination during the copy.
    check_destination(&source, &destination, may_replace)?;
    let size = temporary_file.as_file().metadata()?.len();
    match may_replace {
        true => persist_file(temporary_file, &destination)?,
        false => persist_new_file(temporary_file, &destination)?,
    }
    Ok(size)
}

fn check_destination(source: &Path, destination: &Path, may_replace: bool) -> Result<()> {
    let get_identity = |path: &Path| {
        let metadata = fs::metadata(path).ok()?;
        Some((metadata.dev(), metadata.ino()))
    };
    let is_destination = |file: &Path| {
        get_identity(file).is_some_and(|identity| Some(identity) == get_identity(destination))
            || file.file_name() == destination.file_name()
                && file.parent().and_then(get_identity)
                    == destination.parent().and_then(get_identity)
    };
    ensure!(
        !is_destination(source) && !list_journals(source).any(|journal| is_destination(&journal)),
        "the destination is one of the source's own files"
    );
    if let Some(journal) = list_journals(destination).find(|journal| journal.exists()) {
        bail!(
            "{} exists, so a database at the destination is in use or was not closed; stop its \
             host, and move that database's files away",
            journal.display()
        );
    }
    if let Ok(metadata) = destination.symlink_metadata() {
        ensure!(
            metadata.is_file(),
            "the destination exists, and is not a regular file"
        );
        ensure!(may_replace, "the destination exists; `--force` replaces it");
    }
    Ok(())
}

fn list_journals(database: &Path) -> impl Iterator<Item = PathBuf> {
    JOURNAL_SUFFIXES.into_iter().map(|suffix| {
        let mut path = database.as_os_str().to_owned();
        path.push(suffix);
        path.into()
    })
}

fn copy_snapshot(source: &Path, destination: &Path) -> Result<()> {
    configure_library();
    // A read-only connection would leave the source's `-wal` and `-shm` files behind.
    let open_existing = |path| Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
    let (source, mut copy) = (open_existing(source)?, open_existing(destination)?);
    source.busy_timeout(BUSY_TIMEOUT)?;
    // The copy is synced once, before it is renamed.
    let disable_journal = "pragma synchronous = off; pragma journal_mode = off";
    copy.execute_batch(disable_journal)?;
    // One step is one read transaction, which blocks no writer. Several would restart at each write.
    let result = Backup::new(&source, &mut copy)?.step(-1)?;
    ensure!(
        result == StepResult::Done,
        "another connection has locked the source for more than {BUSY_TIMEOUT:?}"
    );
    drop(copy);
    // The copy has inherited WAL mode, in which reading it would need a writable directory.
    Ok(open_existing(destination)?.execute_batch(disable_journal)?)
}
