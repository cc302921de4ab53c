#!/usr/bin/env bash
# Install gpuhist into .venv, make up an orthophoto, and write its class map and a report.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -x .venv/bin/pip ] || python3 -m venv .venv
.venv/bin/pip install --quiet -e '.[report]'
.venv/bin/gpuhist sample sample.tif --overwrite
.venv/bin/gpuhist segment sample.tif -o classes.tif -k 5 --smooth 3 --report report.html --overwrite
