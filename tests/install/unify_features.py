"""Lets `cargo install` reuse the Wasmtime that `cargo test --workspace` has compiled.

Cargo resolves features separately for the two commands, and one different feature in a crate such
as indexmap recompiles Wasmtime and Cranelift. Run in a temporary copy of the workspace, this script
compares the two resolutions and appends the difference to host/Cargo.toml. It changes the features
only of the dependencies of REUSED_CRATES.
"""

import re
import subprocess
import sys
from pathlib import Path

MANIFEST = Path("host/Cargo.toml")
REUSED_CRATES = {"wasmtime", "rustls"}
INSTALL_SELECTION = ["--package", "sillo-host", "--edges", "normal,build"]
TEST_SELECTION = ["--workspace"]
TREE_LINE = re.compile(r"([|` -]*)(?:\[([\w-]+)\]|(\S+) v(\S+)(.*) features=(.*))")
INDENT_WIDTH = 4


def parse_tree(selection):
    """Yields (ancestor names, manifest table, name, version, features) for each tree node."""
    command = ["cargo", "tree", "--offline", "--no-dedupe", "--charset=ascii", "--color=never"]
    # Without `--target`, cargo merges a crate's build-time and run-time nodes.
    command += ["--target=host-tuple", "--format={p} features={f}", *selection]
    # For each ancestor: its name, and whether its next children are compiled for build scripts.
    names, is_build_time = [], []
    for line in filter(None, subprocess.check_output(command, text=True).splitlines()):
        indent, heading, name, version, suffix, features = TREE_LINE.fullmatch(line).groups()
        depth = len(indent) // INDENT_WIDTH
        if heading:
            is_build_time[depth] = heading == "build-dependencies"
            continue
        names[depth:] = [name]
        is_build_time[depth:] = ["(proc-macro)" in suffix]
        table = "build-dependencies" if any(is_build_time) else "dependencies"
        yield names[:-1], table, name, version, features


def resolve_dependencies(selection):
    """Returns (manifest table, name, version, features) for each dependency of REUSED_CRATES."""
    tree = parse_tree(selection)
    return {tuple(crate) for ancestors, *crate in tree if not REUSED_CRATES.isdisjoint(ancestors)}


def format_dependency(table, name, version, features):
    """Returns a manifest entry, under `cfg(all())` so that it cannot repeat an existing key."""
    return (
        f"\n[target.'cfg(all())'.{table}.{name}]\n"
        f'version = "={version}"\n'
        "default-features = false\n"
        f"features = {features.split(',') if features else []}\n"
    )


def main():
    expected = resolve_dependencies(TEST_SELECTION)
    missing = expected - resolve_dependencies(INSTALL_SELECTION)
    with MANIFEST.open("a") as manifest:
        manifest.writelines(format_dependency(*crate) for crate in sorted(missing))
    # This second resolution also adds the new entries to Cargo.lock.
    if difference := expected ^ resolve_dependencies(INSTALL_SELECTION):
        sys.exit(f"these features differ between the install and the tests: {sorted(difference)}")


if __name__ == "__main__":
    main()
