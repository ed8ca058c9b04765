//! Finds the `sillo-host` binary.

use std::{
    env,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use crate::{Result, error::Context};

const PROGRAM_NAME: &str = "sillo-host";

/// Builds the command `sillo-host test-client SUBCOMMAND`, with its standard output piped.
pub fn build_command(subcommand: &str) -> Command {
    let configured = env::var_os("SILLO_HOST").filter(|path| !path.is_empty());
    let program = configured.map(PathBuf::from).or_else(find_workspace_binary);
    let mut command = Command::new(program.unwrap_or(PROGRAM_NAME.into()));
    command
        .args(["test-client", subcommand])
        .stdout(Stdio::piped());
    command
}

pub fn spawn(command: &mut Command) -> Result<Child> {
    let hint = "install it with `cargo install --locked --path host` in a clone of sillo-host, \
                  or set SILLO_HOST to its path";
    let spawned = command.spawn().map_err(|error| format!("{error}; {hint}"));
    let program = command.get_program().display();
    spawned.context(format_args!("cannot run `{program}`"))
}

/// Returns the `sillo-host` of the test's workspace, if it is built. Cargo puts a test in
/// `build/PACKAGE/HASH/out`, and the workspace's binaries beside `build`.
fn find_workspace_binary() -> Option<PathBuf> {
    let test = env::current_exe().ok()?;
    Some(test.ancestors().nth(4)?.with_file_name(PROGRAM_NAME)).filter(|path| path.is_file())
}
