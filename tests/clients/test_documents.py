"""The generated documents are valid OpenAPI 3.1."""

import json
import subprocess

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from artifacts import CACHE_DIRECTORY, build_component, find_host, list_example_apps


@pytest.mark.parametrize("guest", [*list_example_apps(), "probe", "forms"])
def test_document_is_valid(guest):
    command = [find_host(), "openapi", build_component(guest), "--cache-dir", CACHE_DIRECTORY]
    document = json.loads(subprocess.check_output(command, timeout=120))
    assert document["paths"]
    OpenAPIV31SpecValidator(document).validate()
