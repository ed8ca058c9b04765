//! Tests the commands that create, inspect and deploy an app. `tests/install/run` additionally
//! tests an installed binary and the new app's `cargo test`.

mod deploy;
mod dev;
mod help;
mod inspect;
mod new;

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::support::*;

/// A project is the output of `sillo-host new`, in a temporary directory outside the checkout.
struct Project {
    directory: PathBuf,
    _parent: TempDir,
}

impl Project {
    fn new(name: &str) -> Self {
        let parent = TempDir::with_prefix("with space ").unwrap();
        let directory = parent.path().join(name);
        sillo_host("new").arg(&directory).assert_exit_code(0);
        Self {
            directory,
            _parent: parent,
        }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.directory.join(file)).unwrap()
    }

    fn write(&self, file: &str, text: impl AsRef<str>) {
        let file = self.directory.join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text.as_ref()).unwrap();
    }

    #[track_caller]
    fn edit(&self, file: &str, old: &str, new: &str) {
        let text = self.read(file);
        assert_contains(&text, old);
        self.write(file, text.replace(old, new));
    }
}

fn list_files_recursively(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => {
            Vec::from_iter(entries.flat_map(|entry| list_files_recursively(&entry.unwrap().path())))
        }
        Err(_) => vec![path.into()],
    }
}
