//! Checks that a file is a component of a supported world, and diagnoses one that is not.

use std::fmt::{self, Display};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use wasmtime::{Engine, component::Component};

use super::wasi_http_handler::WasiVersion;

const PACKAGE: &str = "sillo:host/";
const VERSION: &str = "0.1";
const BUILD_HINT: &str = "build a `cdylib` crate that uses sillo-guest with `cargo build --release --target wasm32-wasip2`";
const WASI_HTTP_HANDLERS: [(&str, WasiVersion); 2] = [
    ("wasi:http/handler@0.3.", WasiVersion::P3),
    ("wasi:http/incoming-handler@0.2.", WasiVersion::P2),
];
const WASI_HTTP_HINT: &str = "this host also serves components that export `wasi:http/incoming-handler@0.2` or `wasi:http/handler@0.3`";
/// The hint for a component with an import that the linker does not define.
pub(super) const SUPPORTED_IMPORTS_HINT: &str = "this host provides sillo:host@0.1; wasi:cli, clocks, filesystem, http, random and sockets, each @0.2 and @0.3; wasi:io@0.2; wasi:keyvalue@0.2.0-draft and -draft2; and wasi:config@0.2.0-draft, -draft-2024-09-27 and -rc.1";

/// The role in which a component is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    App,
    Hook,
    Middleware,
}

impl Role {
    /// Returns the hint that tells the user how to load a component in this role.
    pub fn usage_hint(self) -> &'static str {
        match self {
            Self::App => "give it as the app",
            Self::Hook => "give it with --hook",
            Self::Middleware => "give it with --middleware",
        }
    }
}

impl Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::App => "an app",
            Self::Hook => "a hook component",
            Self::Middleware => "a middleware component",
        })
    }
}

pub fn check_header(wasm: &[u8]) -> Result<()> {
    match wasm {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(()),
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
            bail!("the file is a core WebAssembly module, not a component; {BUILD_HINT}")
        }
        [0x7f, b'E', b'L', b'F', ..] => {
            bail!("the file is native or precompiled code, which is never run; {BUILD_HINT}")
        }
        [] => bail!("the file is empty; {BUILD_HINT}"),
        _ => bail!("the file is not WebAssembly; {BUILD_HINT}"),
    }
}

pub(super) struct Exports {
    /// The names of the exported sillo:host interfaces.
    interfaces: Vec<String>,
    /// Set if the component exports wasi:http's handler instead of `interfaces`.
    pub wasi_http_handler: Option<WasiVersion>,
}

impl Exports {
    /// Fails unless `component` targets this version of the WIT, or wasi:http.
    pub fn from_component(engine: &Engine, component: &Component) -> Result<Self> {
        let world = component.component_type();
        let names: Vec<&str> = world.exports(engine).map(|(name, _)| name).collect();
        for name in world
            .imports(engine)
            .map(|(name, _)| name)
            .chain(names.clone())
        {
            ensure!(
                !is_release_candidate(name),
                "the component was built for `{name:.200}`, from a release candidate of WASI, and \
                 this host supports the releases 0.2 and 0.3; update its WASI bindings or SDK, and \
                 rebuild it"
            );
            if let Some((_, version)) = parse_interface_name(name)
                && version
                    .rsplit_once('.')
                    .is_none_or(|(minor_version, _)| minor_version != VERSION)
            {
                bail!(
                    "the component was built for `{name:.200}`, and this host supports \
                     sillo:host@{VERSION}; rebuild it with the sillo-guest that matches this host"
                );
            }
        }
        let exported = names.iter().filter_map(|name| parse_interface_name(name));
        let mut exports = Self {
            interfaces: exported.map(|(interface, _)| interface.into()).collect(),
            wasi_http_handler: None,
        };
        if !exports.has_interface("lifespan") {
            let is_exported = |handler| names.iter().any(|name| name.starts_with(handler));
            let found = WASI_HTTP_HANDLERS
                .into_iter()
                .find(|(handler, _)| is_exported(*handler));
            let Some((_, version)) = found else {
                bail!(
                    "{}, not `{PACKAGE}lifespan@{VERSION}.0`; {BUILD_HINT}; {WASI_HTTP_HINT}",
                    describe_exports(&names)
                );
            };
            (exports.interfaces, exports.wasi_http_handler) = (Vec::new(), Some(version));
        }
        Ok(exports)
    }

    /// Fails unless the component has the exports for `role`.
    pub fn check_role(&self, role: Role) -> Result<()> {
        if self.wasi_http_handler.is_some() {
            ensure!(
                role == Role::App,
                "the file is a wasi:http component, not {role}; {}",
                Role::App.usage_hint()
            );
        } else if role != Role::Hook && !self.has_interface("handler") {
            bail!(
                "the file is {}, with no `handle` export; {}",
                Role::Hook,
                Role::Hook.usage_hint()
            );
        }
        Ok(())
    }

    pub fn has_interface(&self, interface: &str) -> bool {
        self.interfaces.iter().any(|name| name == interface)
    }
}

/// Splits a sillo:host `name` into its interface and version. Returns `None` for other packages.
fn parse_interface_name(name: &str) -> Option<(&str, &str)> {
    let rest = name.strip_prefix(PACKAGE)?;
    Some(rest.split_once('@').unwrap_or((rest, "")))
}

/// Returns whether `name` is from a release candidate of a WASI package that has been released.
fn is_release_candidate(name: &str) -> bool {
    const RELEASED: [&str; 7] = [
        "cli",
        "clocks",
        "filesystem",
        "http",
        "io",
        "random",
        "sockets",
    ];
    let parts = name
        .strip_prefix("wasi:")
        .and_then(|rest| rest.split_once('/'));
    parts.is_some_and(|(package, rest)| RELEASED.contains(&package) && rest.contains("-rc"))
}

fn describe_exports(exports: &[&str]) -> String {
    let has_prefix = |prefix| exports.iter().any(|name| name.starts_with(prefix));
    let kind = if exports.is_empty() {
        return "the component lacks a `#[sillo_guest::app]` function: it exports nothing".into();
    } else if has_prefix("wasi:cli/run") {
        "a command-line program"
    } else if has_prefix("wasi:http/") {
        "for another version of wasi:http"
    } else {
        "for another world"
    };
    format!(
        "the component is {kind}: it exports `{:.300}`",
        exports.join("`, `")
    )
}
