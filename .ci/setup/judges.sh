# bubblewrap for the code sandbox, and the real deepeval for the bridge's tests.

if ! command -v bwrap >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root apt-get install -y -qq bubblewrap >/dev/null
fi
# Ubuntu keeps user namespaces from ordinary users. A hosted runner is thrown away after the job.
if [ "${RUNNER_ENVIRONMENT:-}" = github-hosted ] &&
  [ -e /proc/sys/kernel/apparmor_restrict_unprivileged_userns ]; then
  sudo sysctl -q -w kernel.apparmor_restrict_unprivileged_userns=0
fi

# deepeval brings its own pytest plugins and version caps, so it gets an environment of its own.
uv venv --quiet --allow-existing --python .venv/bin/python .ci/tools/deepeval
uv pip install --quiet --python .ci/tools/deepeval/bin/python --editable ".[deepeval]" deepeval==4.3.1
