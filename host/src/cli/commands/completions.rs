//! `sillo-host completions`: prints a shell completion script.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::{Exit, args::Command, print::print_bytes};

pub fn main(shell: Shell) -> Result<Exit> {
    const NAME: &str = "sillo-host";
    // Hidden subcommands are removed, because the generator would include them.
    let full_command = Command::command();
    let visible_subcommands = full_command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set());
    let mut command = clap::Command::new(NAME)
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(visible_subcommands.cloned());
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, NAME, &mut script);
    // The bash generator escapes the hyphen in `NAME` in two different ways, and its script then
    // finds no flags for any subcommand.
    let script = String::from_utf8(script)?.replace("sillo__subcmd__host", "sillo__host");
    print_bytes(script.as_bytes())?;
    Ok(Exit::Clean)
}
