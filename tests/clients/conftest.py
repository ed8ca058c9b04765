"""Fixtures that start the host and a browser."""

import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from artifacts import CACHE_DIRECTORY, find_host

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "chromium is not on PATH; install it, or set CHROMIUM to a browser's path"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[offline, "--disable-quic"])


@pytest.fixture
def serve(tmp_path):
    """Starts `sillo-host run` with the given arguments on a free port, and returns its origin."""
    log = tmp_path / "host.log"

    def start_host(*arguments):
        command = [find_host(), "run", "--listen", "127.0.0.1:0"]
        command += ["--cache-dir", CACHE_DIRECTORY, *arguments]
        host = subprocess.Popen(command, stderr=cleanup.enter_context(log.open("w")))
        cleanup.callback(host.wait)
        cleanup.callback(host.kill)
        deadline = time.monotonic() + 120
        while host.poll() is None and time.monotonic() < deadline:
            if announced := re.search(r"listening on (http://[\d.:]+)\s", log.read_text()):
                return announced[1]
            time.sleep(0.05)
        pytest.fail(f"the host did not start:\n{log.read_text()}")

    with ExitStack() as cleanup:
        yield start_host
