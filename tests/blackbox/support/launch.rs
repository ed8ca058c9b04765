//! Builds a `sillo-host` command line and spawns it.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
    process::Command,
};

use super::{
    Host, Log, guest,
    guests::{SCRATCH, prepare_for_guest_build},
};

#[derive(Clone, Default)]
#[must_use]
pub struct Launch {
    args: Vec<OsString>,
    variables: Vec<(OsString, Option<OsString>)>,
    script: Option<&'static str>,
}

/// Returns a launch with the space-separated `args` and the tests' shared compile cache.
pub fn sillo_host(args: &str) -> Launch {
    let launch = Launch::default().flags(args);
    let cache = Path::new(SCRATCH).join("compile-cache");
    launch.host_env("SILLO_CACHE_DIR", cache)
}

/// Returns a launch that serves the guest `package` on a free port.
pub fn run(package: &str) -> Launch {
    run_path(guest(package))
}

pub fn run_path(app: impl AsRef<Path>) -> Launch {
    sillo_host("run --listen 127.0.0.1:0").arg(app.as_ref())
}

/// Returns a launch that serves the config file at `path` on a free port.
pub fn run_config(path: impl AsRef<Path>) -> Launch {
    let launch = sillo_host("run --listen 127.0.0.1:0");
    launch.arg("--config").arg(path.as_ref())
}

impl Launch {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    /// Splits `flags` at whitespace, and appends each word as an argument.
    pub fn flags(self, flags: impl AsRef<str>) -> Self {
        flags.as_ref().split_whitespace().fold(self, Self::arg)
    }

    pub fn hook(self, package: &str) -> Self {
        self.arg("--hook").arg(guest(package))
    }

    pub fn middleware(self, package: &str) -> Self {
        self.arg("--middleware").arg(guest(package))
    }

    pub fn admin(self) -> Self {
        self.flags("--admin 127.0.0.1:0")
    }

    /// Sets an environment variable of the host process. Guests do not inherit it.
    pub fn host_env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables
            .push((name.into(), Some(value.as_ref().into())));
        self
    }

    pub fn without_host_env(mut self, name: &str) -> Self {
        self.variables.push((name.into(), None));
        self
    }

    /// Runs `script` with `sh -c`, where `$0` is the host binary and `$@` holds its arguments.
    pub fn with_shell_script(mut self, script: &'static str) -> Self {
        self.script = Some(script);
        self
    }

    /// Spawns the host without waiting for it to listen.
    pub fn spawn(self) -> Host {
        let program = env!("CARGO_BIN_EXE_sillo-host");
        let mut command = Command::new(self.script.map_or(program, |_| "sh"));
        if let Some(script) = self.script {
            command.args(["-c", script, program]);
        }
        prepare_for_guest_build(&mut command).args(self.args);
        for (name, value) in self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Host::spawn(command)
    }

    /// Spawns the host, and waits until it listens.
    #[track_caller]
    pub fn start(self) -> Host {
        let host = self.spawn();
        host.client();
        host
    }

    /// Spawns the host, and waits until `/readyz` passes. It requires an admin port.
    #[track_caller]
    pub fn start_until_ready(self) -> Host {
        let host = self.spawn();
        host.wait_until_ready();
        host
    }

    /// Lazily starts one host for each `--isolation` mode.
    pub fn start_in_each_isolation(self) -> impl Iterator<Item = Host> {
        let start = move |mode| self.clone().arg("--isolation").arg(mode).start();
        ["pooled", "request"].into_iter().map(start)
    }

    /// Runs the command to completion, asserts that its exit code is `status`, and returns its log.
    #[track_caller]
    pub fn assert_exit_code(self, status: i32) -> Log {
        self.spawn().assert_exit_code(status)
    }
}
