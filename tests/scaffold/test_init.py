"""`llmeval init`, and the linters on what it writes and on this repository's own workflows."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml
from support.endpoint import last_message, verdict
from support.project import REPOSITORY
from support.providers import point_at_loopback, reply

from pytest_llmeval.config.models import ModelSettings
from pytest_llmeval.errors import InputError
from pytest_llmeval.scaffold import install_source
from pytest_llmeval.scaffold.project import Wanted, scaffold
from pytest_llmeval.scaffold.starters import STARTERS

URL = "git+https://git.example/team/llmeval"


def lint(folder):
    for command in (["actionlint"], ["zizmor", "--offline", "--strict-collection", "."]):
        if not shutil.which(command[0]):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no {command[0]}")
        if command[0] == "zizmor":  # and not the workflows of packages in .venv
            command[-1:] = [name for name in (".github", "action.yml") if (folder / name).exists()]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def defaults(root, name="llmeval"):
    action = yaml.safe_load((root / f".github/actions/{name}/action.yml").read_text())
    return {key: spec["default"] for key, spec in action["inputs"].items()}


@pytest.fixture
def empty(project):
    (project.root / "quality_gate.yaml").unlink()
    project.git("init", "-q")
    return project


def test_an_empty_repository_gets_a_working_eval_and_a_wheel_to_install(empty, endpoint, tmp_path):
    empty.llmeval("init").exits(
        0, "gh secret set OPENAI_API_KEY", 'the check "Quality gate"', "/baselines @OWNER/TEAM"
    )
    rows = map(json.loads, (empty.root / "datasets/example/v1.jsonl").read_text().splitlines())
    answers = {row["input"]: row["expected"] for row in rows}
    endpoint.app = lambda request: answers[last_message(request)]

    # The package runs from the wheel alone, with its templates and its entry points.
    with zipfile.ZipFile(empty.root / defaults(empty.root)["source"]) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert (site / "pytest_llmeval/scaffold/templates/action.yml.j2").is_file()
    assert "[pytest11]" in next(site.glob("*.dist-info/entry_points.txt")).read_text()
    empty.pytest("evals", PYTHONPATH=site).exits(0, "6 passed", "Quality gate passed")
    assert all(text in str(endpoint.app_requests[0]) for text in answers.values())
    assert ".llmeval" not in empty.git("status", "--porcelain")

    lint(empty.root)


@pytest.mark.parametrize("provider", ["azure", "anthropic", "google", "bedrock"])
def test_each_provider_gets_a_project_that_runs_and_workflows_with_its_key(
    empty, endpoint, provider
):
    point_at_loopback(empty)
    starter = STARTERS[provider]
    empty.llmeval("init", "--provider", provider, "--source", URL).exits(
        0, f"gh secret set {starter.secrets[0]}"
    )
    rows = map(json.loads, (empty.root / "datasets/example/v1.jsonl").read_text().splitlines())
    everything = " ".join(row["expected"] for row in rows)
    endpoint.any = lambda path, asked: reply(
        path, verdict() if "to assess" in str(asked) else everything
    )
    empty.pytest("evals").exits(0, "6 passed", "Quality gate passed")
    assert "\nmax_spend" in (empty.root / "quality_gate.yaml").read_text()  # so it has a price
    workflow = (empty.root / ".github/workflows/llmeval.yml").read_text()
    assert all(name in workflow for name in (*starter.secrets, *starter.variables))
    assert " OPENAI_" not in workflow
    lint(empty.root)


def test_nothing_is_overwritten_and_the_projects_own_settings_are_used(empty):
    empty.policy("""
        models: {app: {name: m, api_key_env: XAI_API_KEY}, judge: {name: j, api_key_env: null}}
        alerts: {to: ["slack://${SLACK_HOOK}"]}
    """)
    empty.write(".gitignore", b"*.jsonl\r\n/__pycache__")
    empty.write("prompts/example.md", "mine")
    empty.write("requirements.txt", "")
    before = contents(empty.root)
    said = "\n".join(scaffold(empty.root, ModelSettings("gpt-4o"), URL))
    after = contents(empty.root)
    assert after[".gitignore"] == before.pop(".gitignore") + b"\n.llmeval/\n"
    assert before.items() <= after.items() and "kept  prompts/example.md" in said
    assert "Git ignores datasets/example/v1.jsonl" in said
    nightly = after[".github/workflows/llmeval-nightly.yml"].decode()
    assert "secrets.XAI_API_KEY" in nightly and "secrets.SLACK_HOOK" in nightly
    assert "secrets.OPENAI_API_KEY" not in nightly
    assert defaults(empty.root)["install"] == "uv pip install -r requirements.txt"
    assert "wrote" not in "".join(scaffold(empty.root, ModelSettings("other"), None))
    assert contents(empty.root) == after


@pytest.mark.parametrize(
    ("name", "content", "command"),
    [
        ("uv.lock", "", "--active --no-install-package pytest-llmeval-gate"),
        ("setup.py", "", "uv pip install -e ."),
        ("pyproject.toml", "[ build-system ]# ours", "uv pip install -e ."),
        ("pyproject.toml", "project.name = 'x' # no [build-system] here", "-r pyproject.toml"),
    ],
)
def test_the_runner_installs_the_application_as_the_project_does(empty, name, content, command):
    empty.write(name, content)
    list(scaffold(empty.root, ModelSettings("our-own-model"), URL))
    assert defaults(empty.root)["install"].endswith(command)


def init(root, **wanted):
    return "\n".join(scaffold(root, ModelSettings("our-own-model"), URL, Wanted(**wanted)))


PACKAGE = "[project]\nname = 'bot'\nversion = '1'\n"
SYNC = "uv sync --frozen --inexact --active --no-install-package pytest-llmeval-gate"


@pytest.mark.parametrize(
    ("top", "own", "command", "watched"),
    [
        ("members = ['apps/*']", PACKAGE, SYNC, "../../uv.lock"),
        ("members = ['.', './apps/bot/']", PACKAGE, SYNC, "../../uv.lock"),
        ("members = ['**']", PACKAGE, SYNC, "../../uv.lock"),
        ("members = ['libs/*']", PACKAGE, "uv pip install -r pyproject.toml", "pyproject.toml"),
        (
            "members = ['apps/*']\nexclude = ['apps/b*']",
            PACKAGE,
            "uv pip install -r pyproject.toml",
            "pyproject.toml",
        ),
        (
            "members = ['libs/*']",
            "[tool.ruff]",
            f"cd ../.. && {SYNC} --all-packages",
            "../../uv.lock",
        ),
    ],
)
def test_a_workspaces_lock_is_used_by_its_members(empty, top, own, command, watched):
    empty.write("pyproject.toml", f"[tool.uv.workspace]\n{top}")
    empty.write("uv.lock", "")
    bot = empty.write("apps/bot/pyproject.toml", own).parent
    init(bot)
    assert defaults(empty.root, "llmeval-apps-bot")["install"] == command
    assert f"# paths: [src, {watched}]" in (bot / "quality_gate.yaml").read_text()


def test_uv_itself_installs_what_the_workspace_has_locked(empty):
    def publish(version):
        info = f"tiny-{version}.dist-info"
        with zipfile.ZipFile(empty.write(f"wheels/tiny-{version}-py3-none-any.whl", ""), "w") as z:
            z.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}")
            z.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            z.writestr(f"{info}/RECORD", "")

    def shell(script):
        env = {"UV_OFFLINE": 1, "UV_NO_CACHE": 1, "UV_PYTHON": sys.executable, "UV_NO_SYNC": None}
        return empty.run("bash", "-ec", script, VIRTUAL_ENV=bot / ".venv", **env).exits(0)

    if not shutil.which("uv"):
        pytest.skip("no uv")
    settings = "no-index = true\nfind-links = ['wheels']\nworkspace.members = ['apps/*']"
    empty.write("pyproject.toml", f"[tool.uv]\n{settings}")
    bot = empty.write("apps/bot/pyproject.toml", PACKAGE + "dependencies = ['tiny']").parent
    publish(1)
    shell("uv lock")
    publish(2)
    init(bot)
    install = defaults(empty.root, "llmeval-apps-bot")["install"]
    shell(f"cd apps/bot; uv venv .venv; {install}")
    assert [path.name for path in bot.glob(".venv/**/tiny-*")] == ["tiny-1.dist-info"]


def test_a_secret_is_named_once_at_first_or_later_and_edits_stay(empty):
    empty.write("app.py", "keys = os.environ['SEARCH_API_KEY'], os.environ['ANTHROPIC_API_KEY']")
    empty.git("add", "app.py")
    said = init(empty.root, secrets=["ANTHROPIC_API_KEY"], nightly=False, forks=False)
    assert "gh secret set ANTHROPIC_API_KEY" in said and "ALERT" not in said
    assert said.endswith("llmeval init --secret SEARCH_API_KEY")
    (workflow,) = (empty.root / ".github/workflows").iterdir()
    assert workflow.read_text().count("secrets.ANTHROPIC_API_KEY") == 1

    # As 0.1.0 wrote it, with each step's own list, and then edited on Windows.
    old = (REPOSITORY / "tests/ci/released/llmeval.yml").read_bytes().replace(b"\n", b"\r\n")
    workflow.write_bytes(old + b"      - {run: deploy, env: {KEY: '${{ secrets.KEY }}'}}\r\n")
    before = contents(empty.root)
    said = init(empty.root, secrets=["SEARCH_API_KEY", "OPENAI_API_KEY"])
    assert "to .github/workflows/llmeval.yml" in said and "CODEOWNERS" not in said
    line = b"          SEARCH_API_KEY: ${{ secrets.SEARCH_API_KEY }}\r\n"
    assert workflow.read_bytes().count(line) == 2
    assert {name: text.replace(line, b"") for name, text in contents(empty.root).items()} == before
    assert "added" not in init(empty.root, secrets=["SEARCH_API_KEY"])

    init(empty.root, nightly=True)
    nightly = workflow.with_name("llmeval-nightly.yml").read_text()
    assert "secrets.SEARCH_API_KEY" in nightly and "secrets.KEY" not in nightly

    workflow.write_text("jobs: {gate: {steps: [{uses: ./.github/actions/llmeval}]}}")
    before = contents(empty.root)
    with pytest.raises(InputError, match=r"llmeval\.yml: --secret needs an `env:` block"):
        init(empty.root, secrets=["OTHER"])
    assert contents(empty.root) == before


@pytest.mark.parametrize("name", ["KEY=hunter2", "sk-hunter2", "GITHUB_TOKEN", "1KEY", "", "A\nB"])
def test_a_secrets_value_in_place_of_its_name_is_refused_and_not_repeated(empty, name):
    with pytest.raises(InputError, match="takes a variable's name") as raised:
        init(empty.root, secrets=[name])
    assert contents(empty.root) == {} and "hunter2" not in str(raised.value)


def test_another_ci_system_gets_no_workflows(empty):
    empty.llmeval("init", "--no-github", "--nightly").exits(2, "are for GitHub")
    done = empty.llmeval("init", "--no-github", "--secret=SEARCH_API_KEY")
    done.exits(0, "export SEARCH_API_KEY", "pytest evals --llmeval-base")
    assert "gh " not in done.out and not (empty.root / ".github").exists()
    empty.pytest("evals", "--collect-only").exits(0, "6 tests collected")


@pytest.mark.parametrize(
    "folders", [("apps/a-b", "apps/a/b"), ("bot", "bot-nightly"), ("nightly", "."), (".", "+")]
)
def test_projects_whose_names_would_clash_get_workflows_of_their_own(empty, folders):
    for folder in folders:
        (empty.root / folder).mkdir(parents=True, exist_ok=True)
        said = list(scaffold(empty.root / folder, ModelSettings("m"), URL))
        assert not [line for line in said if line.startswith("kept") and ".github" in line]
    names = [path.name for path in (empty.root / ".github/actions").iterdir()]
    assert {defaults(empty.root, name)["working-directory"] for name in names} == set(folders)
    rulesets = (json.loads(path.read_text()) for path in empty.root.glob(".github/rulesets/*"))
    assert len({json.dumps(ruleset["rules"]) for ruleset in rulesets}) == 2  # and so two checks

    before = contents(empty.root)
    list(scaffold(empty.root / folders[1], ModelSettings("m"), URL, Wanted(secrets=["MY_TOKEN"])))
    changed = [data for name, data in contents(empty.root).items() if before.get(name) != data]
    own = next(n for n in names if defaults(empty.root, n)["working-directory"] == folders[1])
    assert len(changed) == 2 and all(f"actions/{own} ".encode() in data for data in changed)


def test_a_project_in_a_subfolder_gets_workflows_at_the_top(empty):
    empty.write("pyproject.toml", "[project]\nname = 'top'")
    (inner := empty.root / "apps/help bot").mkdir(parents=True)
    said = "\n".join(scaffold(inner, ModelSettings("our-own-model"), None))
    found = defaults(empty.root, "llmeval-apps-help-bot")
    assert (inner / found["source"]).is_file() and found["working-directory"] == "apps/help bot"
    assert "/apps/help\\ bot/baselines" in said and "Quality gate (apps-help-bot)" in said
    # A cap would stop every run of a model whose price is unknown.
    assert "max_spend" not in yaml.safe_load((inner / "quality_gate.yaml").read_text())
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "evals", "--collect-only", "-q"],
        cwd=inner,
        env=empty.env,
        capture_output=True,
        text=True,
    )
    assert "6 tests collected" in done.stdout, done.stdout + done.stderr
    lint(empty.root)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"url": URL[4:], "vcs_info": {"vcs": "git", "commit_id": "abc"}}, f"{URL}@abc"),
        (
            {
                "url": "ssh://git@host/x",
                "vcs_info": {"vcs": "git", "commit_id": "abc"},
                "subdirectory": "p",
            },
            "git+ssh://git@host/x@abc#subdirectory=p",
        ),
        ({"url": "https://host/x.whl", "archive_info": {}}, "https://host/x.whl"),
        ({"url": "{root}/vendor/llmeval", "dir_info": {}}, "./vendor/llmeval"),
        ({"url": "{root}/clone", "dir_info": {}}, ".whl"),
        ({"url": "file:///gone/x.whl", "archive_info": {}}, ".whl"),
        ({"url": "file:///gone", "vcs_info": {"vcs": "git", "commit_id": "abc"}}, ".whl"),
        (None, ".whl"),
    ],
)
def test_the_source_is_whence_this_copy_came(empty, monkeypatch, record, expected):
    empty.write("vendor/llmeval/pyproject.toml", "")
    empty.git("add", "vendor")
    empty.write("clone/pyproject.toml", "")
    text = record and json.dumps(record).replace("{root}", empty.root.as_uri())
    kind = type(install_source.metadata.distribution(install_source.DISTRIBUTION))
    read = kind.read_text
    monkeypatch.setattr(
        kind, "read_text", lambda self, name: text if "direct_url" in name else read(self, name)
    )
    found = install_source.find_source(None, empty.root, empty.root, empty.root / "here")
    if expected == ".whl":
        assert found.wheel and found.location.startswith("./here/pytest_llmeval_gate-")
    else:
        assert found == install_source.Source(expected)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ("pytest-llmeval-gate", "stranger's package"),
        ("llmeval==1.0", "stranger's package"),
        ("https://user:hunter2@host/x.git", "holds a login"),
        ("https://host/x.whl?token=hunter2", "or a query"),
        ("https://host/a b", "holds a space"),
        ("https://[host/x", "no URL"),
        ("git+https://host/${{secrets.X}}", "read as an expression"),
        (str(REPOSITORY), "outside the repository"),
    ],
)
def test_a_bad_source_is_refused_before_anything_is_written(empty, given, problem):
    with pytest.raises(InputError, match=problem) as raised:
        list(scaffold(empty.root, ModelSettings("gpt-4o"), given))
    assert contents(empty.root) == {} and "hunter2" not in str(raised.value)


def test_this_repository_uses_the_same_templates():
    files = runpy.run_path(REPOSITORY / ".github/regenerate.py")["SETUP"].files()
    for name, content in files.items():
        assert (REPOSITORY / name).read_bytes() == content, "run .github/regenerate.py"
    lint(REPOSITORY)


def test_the_next_steps_fit_a_gated_project_with_a_service_and_no_requirements(empty):
    empty.policy()
    empty.write("baselines/.keep", "")
    empty.write("evals/a.eval.yaml", "dataset: cases\nhttp: {url: '${AT}'}\nmetrics: [contains]")
    done = empty.llmeval("init", "--source", URL)
    done.exits(0, "list its packages in requirements.txt", "service that evals/a.eval.yaml calls")
    assert "record their baseline" not in done.out
    empty.write("requirements.txt", "anthropic")
    shutil.rmtree(empty.root / ".github/actions/llmeval")
    assert "list its packages" not in empty.llmeval("init", "--source", URL).exits(0).out
    assert defaults(empty.root)["install"] == "uv pip install -r requirements.txt"
