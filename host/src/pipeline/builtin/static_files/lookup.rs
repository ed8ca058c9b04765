//! Resolves a request path to a file inside a root directory, without path traversal.

use std::{fs::File, io, os::fd::AsFd, path::Path};

use percent_encoding::percent_decode_str;
use rustix::{
    fs::{CWD, Mode, OFlags, openat},
    io::Errno,
};

const INDEX_FILE_NAME: &str = "index.html";
/// The only dotfile name that is served, because RFC 8615 defines it as public.
const WELL_KNOWN: &str = ".well-known";
/// Without `NONBLOCK`, opening a named pipe would wait for a writer.
const OPEN_FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY);

pub(super) enum Lookup<'n> {
    /// An open regular file, and its name.
    File(File, &'n str),
    /// A directory that has an index file, and was requested without a trailing slash.
    Directory,
    NotFound,
}

/// Returns the decoded segments of `path`, or `None` if one is empty, is a dotfile, or contains a
/// slash or NUL.
pub(super) fn decode_segments(path: &str) -> Option<Vec<String>> {
    let names = path.split_terminator('/').skip(1).map(|segment| {
        let name = percent_decode_str(segment).decode_utf8().ok()?;
        let is_hidden = name.starts_with('.') && name != WELL_KNOWN;
        let is_valid = !name.is_empty() && !is_hidden && !name.contains(['/', '\0']);
        is_valid.then(|| name.into_owned())
    });
    names.collect()
}

/// Opens each of `names` relative to the previous directory's descriptor and follows no symbolic
/// link, so a concurrent rename cannot redirect the lookup outside `root`.
pub(super) fn find_file<'n>(
    root: &Path,
    names: &'n [String],
    has_trailing_slash: bool,
) -> io::Result<Lookup<'n>> {
    let walk = || {
        let root = openat(CWD, root, OPEN_FLAGS | OFlags::DIRECTORY, Mode::empty())?;
        let file = names.iter().try_fold(File::from(root), |directory, name| {
            open_child(directory, name)
        })?;
        if let Some(name) = names.last()
            && !has_trailing_slash
            && file.metadata()?.is_file()
        {
            return Ok(Lookup::File(file, name));
        }
        let index = open_child(file, INDEX_FILE_NAME)?;
        Ok(match (index.metadata()?.is_file(), has_trailing_slash) {
            (true, true) => Lookup::File(index, INDEX_FILE_NAME),
            (true, false) => Lookup::Directory,
            (false, _) => Lookup::NotFound,
        })
    };
    walk().or_else(|error| match Errno::from_io_error(&error) {
        Some(
            Errno::NOENT
            | Errno::NOTDIR
            | Errno::LOOP
            | Errno::ACCESS
            | Errno::NAMETOOLONG
            | Errno::NXIO,
        ) => Ok(Lookup::NotFound),
        _ => Err(error),
    })
}

fn open_child(directory: impl AsFd, name: &str) -> io::Result<File> {
    Ok(openat(
        directory,
        name,
        OPEN_FLAGS | OFlags::NOFOLLOW,
        Mode::empty(),
    )?
    .into())
}
