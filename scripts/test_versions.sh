#!/usr/bin/env bash
# Runs the plugin's tests on the oldest Python and libraries that we declare, then on the newest.
# Give `oldest` or `newest` to run only that one.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

check() { # Python, and uv's resolution
  uv venv --quiet --clear --python "$1" "$scratch/env"
  uv pip install --quiet --compile-bytecode --python "$scratch/env" --resolution "$2" .
  uv pip install --quiet --python "$scratch/env" fastapi hypothesis pytest-asyncio pytest-cov pytest-django \
    django openai opentelemetry-sdk sqlalchemy pytest-randomly pytest-rerunfailures pytest-timeout pytest-xdist
  "$scratch/env/bin/python" -m pytest -n auto \
    tests/plugin tests/models tests/docs/test_example.py
}

[ $# -gt 0 ] || set -- oldest newest
for versions in "$@"; do
  case $versions in
    oldest) check 3.11 lowest-direct ;;
    newest) check "${NEWEST_PYTHON:-3.15}" highest ;;
    *) echo "usage: $0 [oldest] [newest]" >&2 && exit 2 ;;
  esac
done
