//! A VFS that puts SQLite's temporary files under a quota. Other files use the system's VFS.
//!
//! A temporary file has no name in any directory, so nothing else can open it and a crash leaves
//! nothing behind. It is on the database's file system, since `/tmp` may be read-only or in memory.

#![expect(unsafe_code, reason = "SQLite takes a VFS as C functions")]

use std::{
    cell::{Cell, RefCell},
    ffi::{c_int, c_void},
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    ptr, slice,
    sync::Arc,
};

use rusqlite::ffi::{self, sqlite3_file, sqlite3_vfs};

use crate::quota::{Budget, QuotaExceeded, Reservation};

/// The directory of temporary files, and the budgets for their total size and their number.
pub struct TempQuota {
    directory: PathBuf,
    bytes: Arc<Budget>,
    descriptors: Arc<Budget>,
}

impl TempQuota {
    pub fn new(database_path: &Path, bytes: Arc<Budget>, descriptors: Arc<Budget>) -> Arc<Self> {
        let directory = match std::env::var_os("SQLITE_TMPDIR") {
            Some(directory) if !directory.is_empty() => directory.into(),
            _ => Path::new(".").join(database_path).with_file_name(""),
        };
        Arc::new(Self {
            directory,
            bytes,
            descriptors,
        })
    }
}

thread_local! {
    static QUOTA: RefCell<Option<Arc<TempQuota>>> = const { RefCell::new(None) };
    static EXCEEDED_LIMIT: Cell<Option<QuotaExceeded>> = const { Cell::new(None) };
}

#[repr(C)]
struct TempFile {
    base: sqlite3_file,
    file: File,
    /// The reserved amount equals the file's size in bytes.
    size_reservation: Reservation,
    _descriptor_reservation: Reservation,
}

/// The methods of a `TempFile`. Version 1 has no memory mapping, which would bypass `write_file`.
static METHODS: ffi::sqlite3_io_methods = ffi::sqlite3_io_methods {
    iVersion: 1,
    xClose: Some(close_file),
    xRead: Some(read_file),
    xWrite: Some(write_file),
    xTruncate: Some(truncate_file),
    xSync: Some(skip_operation),
    xFileSize: Some(get_file_size),
    xLock: Some(skip_operation),
    xUnlock: Some(skip_operation),
    xCheckReservedLock: Some(check_reserved_lock),
    xFileControl: Some(reject_file_control),
    xSectorSize: None,
    xDeviceCharacteristics: Some(get_device_characteristics),
    xShmMap: None,
    xShmLock: None,
    xShmBarrier: None,
    xShmUnmap: None,
    xFetch: None,
    xUnfetch: None,
};

/// The system's VFS, with `xOpen` replaced.
#[repr(C)]
struct Vfs {
    base: sqlite3_vfs,
    system: *mut sqlite3_vfs,
}

/// Makes this VFS the default. Returns SQLite's result code.
pub(super) fn install_vfs() -> c_int {
    // SAFETY: the system's VFS is static, and the copy is leaked, so both outlive every connection.
    unsafe {
        let system = ffi::sqlite3_vfs_find(ptr::null());
        if system.is_null() {
            return ffi::SQLITE_ERROR;
        }
        let base = sqlite3_vfs {
            szOsFile: (*system).szOsFile.max(size_of::<TempFile>() as c_int),
            zName: c"sillo".as_ptr(),
            xOpen: Some(open_file),
            ..system.read()
        };
        ffi::sqlite3_vfs_register(Box::into_raw(Box::new(Vfs { base, system })).cast(), 1)
    }
}

/// Sets the quota of the temporary files that this thread creates.
pub(super) fn set_thread_quota(quota: Option<Arc<TempQuota>>) {
    QUOTA.set(quota);
    EXCEEDED_LIMIT.set(None);
}

/// Returns the limit that caused this thread's last `SQLITE_FULL`, if one did, and clears it.
pub fn take_exceeded_limit() -> Option<QuotaExceeded> {
    EXCEEDED_LIMIT.take()
}

fn record_exceeded_limit(limit: QuotaExceeded) -> c_int {
    EXCEEDED_LIMIT.set(Some(limit));
    ffi::SQLITE_FULL
}

fn to_result_code(result: io::Result<()>, error_code: c_int) -> c_int {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    match result.map_err(|error| error.kind()) {
        Ok(()) => ffi::SQLITE_OK,
        Err(FileTooLarge | QuotaExceeded | StorageFull) => ffi::SQLITE_FULL,
        Err(_) => error_code,
    }
}

impl TempFile {
    fn create() -> Result<Self, c_int> {
        QUOTA.with_borrow(|quota| {
            let quota = quota.as_ref().ok_or(ffi::SQLITE_CANTOPEN)?;
            let descriptor_reservation = quota
                .descriptors
                .try_reserve(1)
                .map_err(record_exceeded_limit)?;
            Ok(Self {
                base: sqlite3_file { pMethods: &METHODS },
                file: tempfile::tempfile_in(&quota.directory).map_err(|_| ffi::SQLITE_CANTOPEN)?,
                size_reservation: quota.bytes.new_reservation(),
                _descriptor_reservation: descriptor_reservation,
            })
        })
    }

    /// Grows the reservation to at least `size` bytes, and then runs `write`.
    fn grow_and_write(
        &mut self,
        size: usize,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> c_int {
        let growth = size.saturating_sub(self.size_reservation.amount());
        match self.size_reservation.try_grow(growth) {
            Ok(()) => to_result_code(write(&self.file), ffi::SQLITE_IOERR_WRITE),
            Err(exceeded) => record_exceeded_limit(exceeded),
        }
    }
}

unsafe extern "C" fn open_file(
    vfs: *mut sqlite3_vfs,
    name: ffi::sqlite3_filename,
    file: *mut sqlite3_file,
    flags: c_int,
    output_flags: *mut c_int,
) -> c_int {
    // SAFETY: `vfs` is the one from `install_vfs`, `file` has `szOsFile` bytes aligned to 8, and
    // `output_flags` is null or writable.
    unsafe {
        // A thread without a quota belongs to a program that embeds the host and uses SQLite too.
        if !name.is_null() || QUOTA.with_borrow(Option::is_none) {
            let system = (*vfs.cast::<Vfs>()).system;
            let open = |open: unsafe extern "C" fn(_, _, _, _, _) -> _| {
                open(system, name, file, flags, output_flags)
            };
            return (*system).xOpen.map_or(ffi::SQLITE_CANTOPEN, open);
        }
        match TempFile::create() {
            Ok(temp_file) => {
                file.cast::<TempFile>().write(temp_file);
                if !output_flags.is_null() {
                    output_flags.write(flags);
                }
                ffi::SQLITE_OK
            }
            Err(code) => {
                (*file).pMethods = ptr::null();
                code
            }
        }
    }
}

unsafe extern "C" fn close_file(file: *mut sqlite3_file) -> c_int {
    // SAFETY: `open_file` wrote a `TempFile` there, and SQLite closes it once.
    unsafe { file.cast::<TempFile>().drop_in_place() };
    ffi::SQLITE_OK
}

unsafe extern "C" fn read_file(
    file: *mut sqlite3_file,
    buffer: *mut c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: `file` is an open `TempFile`, and `buffer` has `length` writable bytes. SQLite
    // requires zeros after a short read.
    let (temp_file, buffer) = unsafe {
        buffer.cast::<u8>().write_bytes(0, length as usize);
        let buffer = slice::from_raw_parts_mut(buffer.cast::<u8>(), length as usize);
        (&*file.cast::<TempFile>(), buffer)
    };
    match temp_file.file.read_exact_at(buffer, offset as u64) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => ffi::SQLITE_IOERR_SHORT_READ,
        result => to_result_code(result, ffi::SQLITE_IOERR_READ),
    }
}

unsafe extern "C" fn write_file(
    file: *mut sqlite3_file,
    data: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: `file` is an open `TempFile` that only this thread uses, and `data` has `length`
    // bytes.
    let (temp_file, data) = unsafe {
        let data = slice::from_raw_parts(data.cast::<u8>(), length as usize);
        (&mut *file.cast::<TempFile>(), data)
    };
    let end = offset as usize + data.len();
    temp_file.grow_and_write(end, |file| file.write_all_at(data, offset as u64))
}

unsafe extern "C" fn truncate_file(file: *mut sqlite3_file, size: i64) -> c_int {
    // SAFETY: `file` is an open `TempFile` that only this thread uses.
    let temp_file = unsafe { &mut *file.cast::<TempFile>() };
    let code = temp_file.grow_and_write(size as usize, |file| file.set_len(size as u64));
    if code == ffi::SQLITE_OK {
        temp_file.size_reservation.shrink_to(size as usize);
    }
    code
}

unsafe extern "C" fn get_file_size(file: *mut sqlite3_file, size: *mut i64) -> c_int {
    // SAFETY: `file` is an open `TempFile`, and `size` is writable.
    unsafe { size.write((*file.cast::<TempFile>()).size_reservation.amount() as i64) };
    ffi::SQLITE_OK
}

unsafe extern "C" fn check_reserved_lock(_: *mut sqlite3_file, is_locked: *mut c_int) -> c_int {
    // SAFETY: `is_locked` is writable.
    unsafe { is_locked.write(0) };
    ffi::SQLITE_OK
}

/// A temporary file has one user and is not durable, so it needs no lock and no `fsync`.
extern "C" fn skip_operation(_: *mut sqlite3_file, _: c_int) -> c_int {
    ffi::SQLITE_OK
}

extern "C" fn reject_file_control(_: *mut sqlite3_file, _: c_int, _: *mut c_void) -> c_int {
    ffi::SQLITE_NOTFOUND
}

extern "C" fn get_device_characteristics(_: *mut sqlite3_file) -> c_int {
    0
}
