"""Which changes call for a run, and which evals it holds."""

import subprocess

import pytest

from pytest_llmeval.ci import plan
from pytest_llmeval.ci.event import Branch, Event, Pull, Repository, read_event
from pytest_llmeval.errors import InputError

CODE = ("evals/test_a.py", "src/app.py", "../lib/shared.py")
FILES = (*CODE, "docs/guide.md")


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """The plan for a change to a project in a subfolder."""
    root = tmp_path / "bot"
    monkeypatch.setenv("GITHUB_REPOSITORY", "acme/shop")
    monkeypatch.setenv(
        "GITHUB_WORKFLOW_REF", "acme/shop/.github/workflows/ci.yml@refs/pull/7/merge"
    )

    def git(*arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    def commit(files):
        for name, content in files.items():
            (path := (root / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        git("add", "-A")
        git("commit", "-qm", "change")
        return Branch(git("rev-parse", "HEAD"), "main", Repository("acme/shop"))

    def make(ci, change, app=""):
        git("init", "-q")
        base = commit(
            dict.fromkeys(FILES, "") | {"quality_gate.yaml": f"ci: {{{ci}}}", "src/app.py": app}
        )
        pull = Pull(7, commit(change), base, [])
        return plan.make_plan(root, Event("pull_request", pull=pull))

    return make


@pytest.mark.parametrize(
    ("ci", "name", "runs"),
    [
        *(("", name, True) for name in (*CODE, "uv.lock", "docs/faq.json", "faq/a.md", "é 1")),
        *(("", name, False) for name in ("README.md", "../README.md", "../LICENSE", "docs/a/b.md")),
        ("ignore: [docs]", "docs/guide.md", False),
        ("ignore: [docs]", "src/app.py", True),
        ("ignore: ['*.md']", "docs/guide.md", False),
        ("ignore: ['*.md']", "prompts/app.md", True),
        ("ignore: ['.']", "evals/test_a.py", True),
        ("paths: [src]", "docs/guide.md", False),
        ("paths: [src]", "src/new.py", True),
        ("paths: [src]", "datasets/x.jsonl", True),
        ("paths: [src]", "../.github/workflows/llmeval-bot.yml", True),
        ("paths: [src]", "../.github/workflows/ci.yml", True),
        ("paths: [src]", "../.github/workflows/deploy.yml", False),
        ("paths: [src, README.md]", "README.md", True),
        ("paths: [../lib]", "../lib/shared.py", True),
        ("paths: ['.']", "../lib/shared.py", False),
        ("paths: ['**/*.py']", "top.py", True),
        ("paths: [src], ignore: [src/ui]", "src/ui/page.css", False),
    ],
)
def test_what_calls_for_a_run(planned, ci, name, runs):
    assert planned(ci, {name: "new"}).relevant == runs


@pytest.mark.parametrize(
    ("app", "runs"),
    [
        ("index(ROOT / 'docs')", True),
        ("index(ROOT.rglob('*.md'))", True),
        ("answer()  # see the docs", False),
    ],
)
def test_the_docs_count_if_the_application_may_read_them(planned, app, runs):
    assert planned("", {"docs/guide.md": "new"}, app).relevant == runs


def test_a_mistyped_path_is_no_pass(planned):
    with pytest.raises(InputError, match=r"quality_gate.yaml:1: no file matches 'scr'"):
        planned("paths: [scr]", {"src/app.py": "new"})


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("", "ignore: [src]", "a change to src/app.py no longer runs"),
        ("", "paths: ['.']", "a change to ../lib/shared.py no longer runs"),
        ("", "evals: [src]", "ci.evals no longer holds evals/test_a.py"),
        ("paths: [src]", "", ""),
    ],
)
def test_narrowing_needs_accepting(planned, before, after, reason):
    weakened = planned(before, {"quality_gate.yaml": f"ci: {{{after}}}"}).weakened
    assert reason in " ".join(weakened) and len(weakened) == bool(reason)


def test_a_pull_requests_event_that_names_none_is_no_pass(tmp_path, monkeypatch):
    (path := tmp_path / "event.json").write_text("{}")
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(path))
    monkeypatch.setenv("GITHUB_EVENT_NAME", "pull_request")
    with pytest.raises(InputError, match="names no pull request"):
        read_event()


def test_an_event_of_another_shape_is_refused_by_its_field(tmp_path, monkeypatch):
    (path := tmp_path / "event.json").write_text('{"pull_request": {"number": 7}}')
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(path))
    with pytest.raises(InputError, match=r"event\.json: is no event that we know: .*`head`"):
        read_event()
