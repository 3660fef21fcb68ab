# shellcheck shell=bash
# The providers' SDKs and the agent frameworks, for tests/models. They pin many libraries, so they
# get an environment of their own, and the openai package's previous major version gets another.
for name in sdks openai2; do
  uv venv --quiet --allow-existing --python .venv/bin/python ".ci/tools/$name"
  uv pip install --quiet --compile-bytecode --python ".ci/tools/$name/bin/python" \
    --editable . --requirement ".ci/setup/$name.txt"
done
