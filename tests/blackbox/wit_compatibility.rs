//! Checks that the package in `wit/` is a superset of the released one, so that components that
//! were built against the release still link.

use std::{collections::BTreeMap, path::Path};

use wit_parser::{Function, Handle, Resolve, Type, TypeDefKind, TypeId, TypeOwner, WorldItem};

const RELEASED_WIT: &str = include_str!("fixtures/released.wit");

/// Maps the path of each item in a package and its dependencies to the item's structure.
type Definitions = BTreeMap<String, String>;

fn parse_definitions(source: &str) -> Definitions {
    let mut resolve = Resolve::new();
    resolve.push_str("released.wit", source).unwrap();
    collect_definitions(&resolve)
}

fn collect_definitions(resolve: &Resolve) -> Definitions {
    let mut definitions = Definitions::new();
    for (id, interface) in resolve.interfaces.iter() {
        let path = resolve.id_of(id).expect("every interface is named");
        for (name, type_id) in &interface.types {
            definitions.insert(
                format!("{path}#{name}"),
                format_structure(resolve, *type_id),
            );
        }
        for (name, function) in &interface.functions {
            definitions.insert(format!("{path}#{name}"), format_function(resolve, function));
        }
        definitions.insert(path, "interface".into());
    }
    for (_, world) in resolve.worlds.iter() {
        let path = format!("world {}", world.name);
        for (key, item) in &world.imports {
            let name = resolve.name_world_key(key);
            definitions.insert(
                format!("{path} import {name}"),
                format_world_item(resolve, item),
            );
        }
        // A world's exports are one definition, with each interface's functions, because a released
        // component lacks any export that is added.
        let mut exports = Vec::from_iter(world.exports.iter().map(|(key, item)| {
            let mut functions = match item {
                WorldItem::Interface { id, .. } => {
                    Vec::from_iter(resolve.interfaces[*id].functions.keys())
                }
                _ => Vec::new(),
            };
            functions.sort();
            let (name, structure) = (
                resolve.name_world_key(key),
                format_world_item(resolve, item),
            );
            format!("{name}: {structure} {functions:?}")
        }));
        exports.sort();
        definitions.insert(format!("{path} exports"), exports.join(", "));
    }
    definitions
}

fn format_world_item(resolve: &Resolve, item: &WorldItem) -> String {
    match item {
        WorldItem::Interface { .. } => "interface".into(),
        WorldItem::Function(function) => format_function(resolve, function),
        WorldItem::Type { id, .. } => format_structure(resolve, *id),
    }
}

fn format_function(resolve: &Resolve, function: &Function) -> String {
    let params = (function.params.iter()).map(|param| (&param.name, Some(param.ty)));
    format!(
        "{}func({}) -> {}",
        if function.kind.is_async() {
            "async "
        } else {
            ""
        },
        format_members(resolve, params),
        format_type(resolve, function.result)
    )
}

/// Formats parameters, fields or cases in order, because the canonical ABI depends on their order.
fn format_members<'a>(
    resolve: &Resolve,
    members: impl Iterator<Item = (&'a String, Option<Type>)>,
) -> String {
    let members =
        members.map(|(name, member_type)| format!("{name}: {}", format_type(resolve, member_type)));
    Vec::from_iter(members).join(", ")
}

/// Formats a named type as its path, under which it is compared, and any other by its structure.
fn format_type(resolve: &Resolve, value_type: Option<Type>) -> String {
    match value_type {
        None => "_".into(),
        Some(Type::Id(id)) => match (&resolve.types[id].name, resolve.types[id].owner) {
            (Some(name), TypeOwner::Interface(owner)) => {
                format!("{}#{name}", resolve.id_of(owner).unwrap())
            }
            _ => format_structure(resolve, id),
        },
        Some(primitive) => format!("{primitive:?}"),
    }
}

fn format_structure(resolve: &Resolve, id: TypeId) -> String {
    let format_one = |value_type: &Type| format_type(resolve, Some(*value_type));
    let kind = &resolve.types[id].kind;
    let contents = match kind {
        TypeDefKind::Resource => String::new(),
        TypeDefKind::Record(record) => format_members(
            resolve,
            (record.fields.iter()).map(|field| (&field.name, Some(field.ty))),
        ),
        TypeDefKind::Variant(variant) => format_members(
            resolve,
            (variant.cases.iter()).map(|case| (&case.name, case.ty)),
        ),
        TypeDefKind::Enum(enumeration) => format_members(
            resolve,
            (enumeration.cases.iter()).map(|case| (&case.name, None)),
        ),
        TypeDefKind::Flags(flags) => {
            format_members(resolve, (flags.flags.iter()).map(|flag| (&flag.name, None)))
        }
        TypeDefKind::Tuple(tuple) => Vec::from_iter(tuple.types.iter().map(format_one)).join(", "),
        TypeDefKind::Result(result) => [result.ok, result.err]
            .map(|case| format_type(resolve, case))
            .join(", "),
        TypeDefKind::Handle(Handle::Own(resource)) => {
            format!("own {}", format_one(&Type::Id(*resource)))
        }
        TypeDefKind::Handle(Handle::Borrow(resource)) => {
            format!("borrow {}", format_one(&Type::Id(*resource)))
        }
        TypeDefKind::Option(inner) | TypeDefKind::List(inner) | TypeDefKind::Type(inner) => {
            format_one(inner)
        }
        TypeDefKind::Future(inner) | TypeDefKind::Stream(inner) => format_type(resolve, *inner),
        TypeDefKind::Map(key, value) => [key, value].map(format_one).join(", "),
        TypeDefKind::FixedLengthList(element, length) => {
            format!("{}, {length}", format_one(element))
        }
        TypeDefKind::Unknown => unreachable!("a resolved package has no unknown types"),
    };
    format!("{}<{contents}>", kind.as_str())
}

/// Returns the paths of the released definitions that `current` has removed or changed.
fn find_breaking_changes(current: &Definitions) -> Vec<String> {
    let mut released = parse_definitions(RELEASED_WIT);
    released.retain(|path, structure| current.get(path) != Some(&*structure));
    released.into_keys().collect()
}

/// Returns the breaking changes that result from replacing the first `old` in the released WIT.
fn find_breaking_changes_after_edit(old: &str, new: &str) -> Vec<String> {
    assert!(
        RELEASED_WIT.contains(old),
        "the released WIT does not contain `{old}`"
    );
    find_breaking_changes(&parse_definitions(&RELEASED_WIT.replacen(old, new, 1)))
}

#[test]
fn the_current_wit_is_a_superset_of_the_released_wit() {
    let mut resolve = Resolve::new();
    resolve
        .push_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../wit"))
        .unwrap();
    let changes = find_breaking_changes(&collect_definitions(&resolve));
    assert!(changes.is_empty(), "removed or changed: {changes:#?}");
}

#[test]
fn a_removed_or_changed_interface_item_is_a_breaking_change() {
    for (old, new, interface, item) in [
        ("max-level: func() -> level;", "", "log", "max-level"),
        (
            "max-level: func() -> level;",
            "max-level: func() -> u8;",
            "log",
            "max-level",
        ),
        (
            "max-level: func()",
            "max-level: async func()",
            "log",
            "max-level",
        ),
        (
            "last-words: func(",
            "last-words: func(added: u8, ",
            "log",
            "last-words",
        ),
        ("enum level {", "enum level { added,", "log", "level"),
        (
            "record response {",
            "record response { added: u8,",
            "http",
            "response",
        ),
        ("variant body {", "variant body { added,", "http", "body"),
        (
            "prepend: func",
            "renamed: func",
            "bodies",
            "[method]reader.prepend",
        ),
    ] {
        let expected = format!("sillo:host/{interface}@0.1.0#{item}");
        assert_eq!(find_breaking_changes_after_edit(old, new), [expected]);
    }
}

#[test]
fn a_removed_import_or_an_added_export_is_a_breaking_change() {
    for (old, new, expected) in [
        (
            "import sockets;",
            "",
            "world app import sillo:host/sockets@0.1.0",
        ),
        (
            "world hook {",
            "world hook { export readiness;",
            "world hook exports",
        ),
        (
            "interface commands {",
            "interface commands { added: func();",
            "world app exports",
        ),
    ] {
        assert_eq!(find_breaking_changes_after_edit(old, new), [expected]);
    }
}

#[test]
fn an_added_import_is_not_a_breaking_change() {
    for (old, new) in [
        (
            "interface log {",
            "interface log { record added { id: u8 } get-added: func() -> added;",
        ),
        ("resource reader {", "resource reader { added: func();"),
        (
            "world hook {",
            "interface added { run: func(); } world hook { import added;",
        ),
    ] {
        let changes = find_breaking_changes_after_edit(old, new);
        assert!(changes.is_empty(), "`{new}` changed {changes:?}");
    }
}
