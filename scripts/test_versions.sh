#!/usr/bin/env bash
# Runs the plugin's tests on the oldest Python and libraries that we declare, then on the newest
# libraries with the Python that the argument names.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

check() { # Python, and uv's resolution
  uv venv --quiet --clear --python "$1" "$scratch/env"
  uv pip install --quiet --compile-bytecode --python "$scratch/env" --resolution "$2" .
  uv pip install --quiet --python "$scratch/env" fastapi hypothesis pytest-asyncio pytest-cov pytest-django \
    django sqlalchemy pytest-randomly pytest-rerunfailures pytest-timeout pytest-xdist
  "$scratch/env/bin/python" -m pytest -n auto \
    tests/plugin tests/models tests/docs/test_example.py
}

check 3.11 lowest-direct
check "${1:-3.15}" highest
