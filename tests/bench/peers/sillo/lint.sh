#!/bin/sh
# Checks the Python apps with ruff and mypy, which it installs under target/peers.
set -eu
cd "$(dirname "$0")"
venv=../../../../target/peers/lint-venv

[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --requirement requirements.txt ruff==0.17.9 mypy==2.5.0
"$venv/bin/ruff" format --no-cache --check .
"$venv/bin/ruff" check --no-cache .
"$venv/bin/mypy" --strict --cache-dir "$venv/mypy-cache" ./*.py
