"""Locates the debug host, and builds the components that the tests serve."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET_DIRECTORY = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
# The black-box tests use the same directory, so components are compiled once.
CACHE_DIRECTORY = TARGET_DIRECTORY / "tmp" / "compile-cache"


def find_host():
    path = TARGET_DIRECTORY / "debug" / "sillo-host"
    assert path.exists(), f"{path} does not exist; run `cargo build` first"
    return path


def run_cargo(*arguments):
    """Returns the JSON messages that cargo prints."""
    output = subprocess.check_output(["cargo", *arguments], cwd=ROOT)
    return [json.loads(line) for line in output.splitlines()]


@cache
def discover_guests():
    """Returns the package and the target of each `cdylib` in the workspace, by name."""
    (metadata,) = run_cargo("metadata", "--no-deps", "--format-version=1")
    return {
        target["name"].replace("_", "-"): (package, target)
        for package in metadata["packages"]
        for target in package["targets"]
        if "cdylib" in target["crate_types"]
    }


def list_example_apps():
    return sorted(name for name in discover_guests() if (ROOT / "examples" / name).is_dir())


@cache
def build_component(name):
    """Builds the guest `name` with the release profile, and returns the path of its component."""
    package, target = discover_guests()[name]
    arguments = ["build", "--release", "--target=wasm32-wasip2", "--package", package["name"]]
    arguments += ["--example", target["name"]] if "example" in target["kind"] else ["--lib"]
    messages = run_cargo(*arguments, "--message-format=json-render-diagnostics")
    files = (Path(file) for message in messages for file in message.get("filenames", []))
    return next(file for file in files if file.suffix == ".wasm")
