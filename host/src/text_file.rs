//! Reads the operator's text files: config, secrets and certificates.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

/// This size allows tens of thousands of apps in one config file.
const MAX_BYTES: u64 = 16 << 20;

/// Returns the file's text, with any byte-order mark removed and CRLF converted to LF.
pub fn read(path: &Path) -> Result<String> {
    let read_text = || read_from(File::open(path)?);
    read_text().with_context(|| format!("cannot read {}", path.display()))
}

/// Works like `read`, for a file that is already open.
pub fn read_from(file: impl Read) -> Result<String> {
    // With this capacity, a typical file needs one call to read it and one to find its end.
    let mut bytes = Vec::with_capacity(4096);
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "the file is larger than {} MiB, which is the limit",
        MAX_BYTES >> 20
    );
    let text = str::from_utf8(&bytes)
        .ok()
        .context("the file is not UTF-8; save it in that encoding")?;
    Ok(text
        .strip_prefix('\u{feff}')
        .unwrap_or(text)
        .replace("\r\n", "\n"))
}
