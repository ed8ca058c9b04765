//! Measures how much of an address range is private to this process, through Linux's pagemap.

use std::{fs::File, ops::Range, os::unix::fs::FileExt, sync::LazyLock};

/// The flags of a pagemap entry, from the kernel's `Documentation/admin-guide/mm/pagemap.rst`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE_BACKED: u64 = 1 << 61;
const ENTRY_BYTES: usize = size_of::<u64>();

static PAGEMAP: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/pagemap").ok());

/// Returns the bytes at `addresses` that are in anonymous pages, or `None` if the system does not
/// report them. Untouched pages, and those that are still shared with a file, do not count.
pub(in crate::runtime) fn count_private_bytes(addresses: Range<usize>) -> Option<usize> {
    let page_size = rustix::param::page_size();
    let pages = addresses.start / page_size..addresses.end.div_ceil(page_size);
    let mut entries = vec![[0; ENTRY_BYTES]; pages.len()];
    let offset = (pages.start * ENTRY_BYTES) as u64;
    PAGEMAP
        .as_ref()?
        .read_exact_at(entries.as_flattened_mut(), offset)
        .ok()?;
    let is_private = |entry: &u64| entry & (PRESENT | SWAPPED) != 0 && entry & FILE_BACKED == 0;
    Some(
        entries
            .into_iter()
            .map(u64::from_ne_bytes)
            .filter(is_private)
            .count()
            * page_size,
    )
}
