"""Requests generated from bookshelf's OpenAPI document get only the responses that it describes."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

from artifacts import build_component

KEY = "the-librarians-key"
# negative_data_rejection is omitted: it flags `?limit=`, which the SDK reads as a blank form field.
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "ignored_auth",
]


@pytest.mark.parametrize("has_key", [True, False], ids=["with key", "without key"])
def test_bookshelf_conforms_to_its_document(serve, tmp_path, has_key):
    origin = serve(build_component("bookshelf"), "--env", f"API_KEY={KEY}")
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{origin}/openapi.json"]
    command += ["--url", origin, "--checks", ",".join(CHECKS), "--seed", "1"]
    command += ["--phases", "coverage,fuzzing", "--max-examples", "50"]
    command += ["--generation-database", "none", "--no-color"]
    if has_key:
        command += ["--header", f"X-API-Key: {KEY}"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=180)

    # A run in which every write was rejected would pass the checks too.
    with urlopen(f"{origin}/books", timeout=10) as books:
        assert bool(json.load(books)) == has_key
