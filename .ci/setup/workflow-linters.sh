# shellcheck shell=bash
# actionlint and zizmor, which tests/scaffold/test_init.py runs on our workflows and on those that init writes.
linters="$PWD/.ci/tools/workflow-linters"
PATH="$linters/bin:$linters/conda/bin:$PATH"

if ! command -v zizmor >/dev/null; then
  UV_TOOL_DIR="$linters/uv" UV_TOOL_BIN_DIR="$linters/bin" uv tool install --quiet zizmor==1.34.0
fi
if ! command -v actionlint >/dev/null; then
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$linters/conda" -c conda-forge actionlint shellcheck
  else # GitHub's runners have Go and shellcheck
    GOBIN="$linters/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
  fi
fi
