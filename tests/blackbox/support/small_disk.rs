//! A small file system that a test can fill, in a mount namespace of its own.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, ErrorKind, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::Launch;

const FILLER_FILE: &str = "filler";

/// A tmpfs that outlives the hosts that use it, so a test can restart one on the same files.
pub struct SmallDisk {
    /// This process keeps the namespace alive until its standard input is closed.
    holder: Child,
    mount_point: TempDir,
}

impl SmallDisk {
    pub fn new(size_bytes: usize) -> Self {
        let mount_point = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o size="$1" tmpfs "$0" && echo mounted && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command.arg(mount_point.path()).arg(size_bytes.to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = command.spawn().unwrap();
        let mut lines = BufReader::new(holder.stdout.as_mut().unwrap()).lines();
        assert!(lines.next().is_some(), "`unshare` cannot mount a tmpfs");
        Self {
            holder,
            mount_point,
        }
    }

    /// Returns the disk's directory, as a host that was launched through `attach` sees it.
    pub fn path(&self) -> &Path {
        self.mount_point.path()
    }

    /// Returns the path at which the test itself can reach the file `name` on the disk.
    pub fn get_external_path(&self, name: &str) -> PathBuf {
        let (process_id, directory) = (self.holder.id(), self.path().display());
        format!("/proc/{process_id}/root{directory}/{name}").into()
    }

    /// Returns `launch`, changed to run in the disk's namespace.
    pub fn attach(&self, launch: Launch) -> Launch {
        let script = r#"exec nsenter --target "$DISK_HOLDER" --user --mount \
            --preserve-credentials "$0" "$@""#;
        let launch = launch.host_env("DISK_HOLDER", self.holder.id().to_string());
        launch.with_shell_script(script)
    }

    /// Takes all of the free space except `free_bytes`.
    pub fn fill(&self, free_bytes: u64) {
        let mut file = File::create(self.get_external_path(FILLER_FILE)).unwrap();
        let error = std::iter::repeat_with(|| file.write_all(&[0; 4096])).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), ErrorKind::StorageFull);
        let size = file.metadata().unwrap().len();
        file.set_len(size - free_bytes).unwrap();
    }

    /// Frees the space that `fill` has taken.
    pub fn free(&self) {
        fs::remove_file(self.get_external_path(FILLER_FILE)).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // `wait` closes the standard input, at which `cat` exits.
        let _ = self.holder.wait();
    }
}
