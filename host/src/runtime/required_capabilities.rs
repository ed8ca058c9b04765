//! Derives the capabilities that a component requires from its imports.

use serde::Serialize;
use wasmtime::component::{Component, types::ComponentItem};

#[derive(Clone, Copy, Serialize)]
pub struct RequiredCapability {
    pub capability: &'static str,
    /// The flag that grants the capability, or `None` if every app has it.
    pub flag: Option<&'static str>,
}

const HTTP_CLIENTS: &[&str] = &["wasi:http/outgoing-handler@", "wasi:http/client@"];

/// Each entry holds import name prefixes, their capability, and the flag that grants it.
const CAPABILITY_IMPORTS: &[(&[&str], &str, Option<&str>)] = &[
    (&["sillo:host/sql@"], "SQL databases", Some("--database")),
    (
        &["sillo:host/stores@", "wasi:keyvalue/"],
        "named stores",
        Some("--store"),
    ),
    (&["sillo:host/mail@"], "mail", Some("--mail")),
    (&["sillo:host/buckets@"], "buckets", Some("--bucket")),
    (HTTP_CLIENTS, "outbound HTTP", Some("--allow-outbound")),
    (HTTP_CLIENTS, "calls to other apps", Some("--allow-app")),
    (
        &["wasi:cli/environment@", "wasi:config/"],
        "environment",
        Some("--env"),
    ),
    (&["sillo:host/state@"], "app.state", None),
    (&["sillo:host/channels@"], "channels", None),
    (&["sillo:host/sockets@"], "WebSockets", None),
    (&["sillo:host/tasks@"], "background tasks", None),
    (&["sillo:host/jobs@"], "durable jobs", None),
];

pub(super) fn list_from_imports(component: &Component) -> Vec<RequiredCapability> {
    let (world, engine) = (component.component_type(), component.engine());
    // An interface that is imported only for its types requires no capability.
    let has_functions = |item: &ComponentItem| match item {
        ComponentItem::ComponentInstance(interface) => interface
            .exports(engine)
            .any(|(_, export)| matches!(export.ty, ComponentItem::ComponentFunc(_))),
        _ => false,
    };
    let imports = Vec::from_iter(
        world
            .imports(engine)
            .filter(|(_, import)| has_functions(&import.ty))
            .map(|(name, _)| name),
    );
    let is_imported = |prefix: &&str| imports.iter().any(|name| name.starts_with(prefix));
    let required = CAPABILITY_IMPORTS
        .iter()
        .copied()
        .filter(|(prefixes, ..)| prefixes.iter().any(is_imported));
    required
        .map(|(_, capability, flag)| RequiredCapability { capability, flag })
        .collect()
}
