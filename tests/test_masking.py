"""No telling part of a secret is stored, however it was quoted or cut."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import numbered
from support.workers import MEET

from pytest_llmeval.files import excerpt
from pytest_llmeval.masking import Masker

KEY = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"


def test_what_a_reason_cuts_short_reaches_no_file(project):
    project.policy("mask: ['[\\w.]+@\\w+\\.example', '\\d{10}']\ngate: {trials: 1}")
    secrets = {"key": KEY, "mail": "ada.lovelace@engines.example", "account": 4400123456}
    project.dataset([{"id": name, "input": name, "expected": "x"} for name in secrets])
    project.eval_of(
        f"secret = {secrets}[case.id]\n"
        'score({"n": secret} if case.id == "account" else f"{chr(45) * 38} {secret}", Equals())',
    )
    done = project.update(AZURE_OPENAI_KEY=KEY)
    stored = [*project.root.glob(".llmeval/**/*.json*"), *project.root.glob("baselines/*")]
    for text in (done.out, *(path.read_text() for path in stored)):
        assert [secret for secret in secrets.values() if str(secret)[:8] in text] == []
    assert "[masked]…" in project.scores(field="reason")["mail"]


@pytest.mark.parametrize(
    ("name", "value", "masked"),
    [
        ("PGPASSWORD", "hunter2hunter2", True),
        ("DATABASE_URL", "postgresql://app:hunter2hunter2@db.invalid/app", True),
        ("SORT_KEY", "hunter2hunter2", False),
    ],
)
def test_secrets_are_found_in_the_environment(monkeypatch, name, value, masked):
    monkeypatch.setenv(name, value)
    assert Masker().text("is hunter2hunter2") == ("is [masked]" if masked else "is hunter2hunter2")


@given(st.text("0123\\\"'é", min_size=12, max_size=40), st.integers(8, 60))
def test_a_secret_is_masked_in_any_quoting_and_at_any_cut(secret, length):
    masker, secret = Masker(), f"Zz9#Qq{secret}"
    masker.add(secret)
    for said in (secret, repr(secret), excerpt({"k": secret}, length), excerpt(secret, length)):
        assert "Zz9#Qq" not in masker.record({"reason": said})[1].decode()
    assert masker.text(f"'{secret[:9]}...{secret[-9:]}'") == "'[masked]...[masked]'"


def stored_text(project):
    files = (p for p in project.root.rglob("*") if p.is_file() and p.suffix not in (".py", ".pyc"))
    return "".join(path.read_bytes().decode(errors="replace") for path in files)


ISOLATIONS = ["", "concurrency: 2", "isolation: thread", "concurrency: 2\nisolation: thread"]
EVERY_OUTPUT = (
    *("-rA", "-l", "--junitxml=junit.xml", "-ojunit_logging=all", "-ppytest_jsonreport"),
    *("--json-report", "--log-file=log.txt", "--log-cli-level=INFO"),
)


@pytest.mark.parametrize("policy", ISOLATIONS)
def test_what_a_case_prints_logs_or_raises_is_masked(project, policy):
    project.policy(policy)
    project.dataset(numbered(4))
    project.eval_of(
        """
        key = os.environ["SEARCH_API_KEY"]
        print(key)
        __import__("logging").warning("using %s", key)
        __import__("warnings").warn(key)
        if case.id == "c1": raise ValueError(key)
        if case.id == "c2": pytest.skip(key)
        score(key, Contains("9"))
        """
    )
    done = project.pytest(*EVERY_OUTPUT, SEARCH_API_KEY=KEY)
    done.exits(1, "ValueError: [masked]", "using [masked]")
    assert KEY[:8] not in done.out + stored_text(project)


SETTERS = {
    "fixture": (
        "",
        "@pytest.fixture(autouse=True)\ndef key(monkeypatch): monkeypatch.setenv('SEARCH_API_KEY', KEY())",
    ),
    "first call": ("os.environ.setdefault('SEARCH_API_KEY', KEY())", ""),
    "briefly": (
        "with __import__('unittest.mock').mock.patch.dict(os.environ, SEARCH_API_KEY=KEY()): pass",
        "",
    ),
    "dict": ("search({'api_key': KEY()})", ""),
    "header": ("search([{'Authorization': 'Bearer ' + KEY()}])", ""),
    "dataclass": (
        "search(Settings(KEY()))",
        "@__import__('dataclasses').dataclass\nclass Settings: search_api_key: str",
    ),
    "repr": (
        "search(Client())",
        "class Client:\n    def __repr__(self): return f'Client(apiKey={KEY()!r})'",
    ),
}


@pytest.mark.parametrize("policy", ["concurrency: 2", "isolation: thread"])
@pytest.mark.parametrize("way", SETTERS)
def test_a_key_that_appears_while_a_case_runs_is_masked(project, policy, way):
    project.policy(f"{policy}\ngate: {{trials: 1}}")
    project.dataset(numbered(2))
    project.eval_of(
        f"{SETTERS[way][0]}\nsearch(KEY())\nassert case.id != os.environ.get('BAD'), KEY()\nscore(KEY(), Contains('9'))",
        before=f"KEY = lambda: {KEY[::-1]!r}[::-1]\nsearch = traceable(lambda given: 1)\n{SETTERS[way][1]}",
    )
    said = project.update().out + project.pytest("--junitxml=junit.xml", BAD="c1").exits(1).out
    project.llmeval("report", "--html", "report.html").exits(0)
    assert KEY[:8] not in said + stored_text(project)


def test_ordinary_fields_are_not_taken_for_secrets():
    fields = {"token": "hello123world", "sort_key": "created_2024", "password": "not_given"}
    assert Masker().value(fields) == fields


@pytest.mark.parametrize("through", ["llm.chat(case.input)", "stage()"])
def test_a_masked_reply_scores_in_a_replay_as_it_did_live(project, endpoint, through):
    endpoint.app = lambda request: "Use sk-proj-a1b2c3d4e5f6g7h8i9j0k1l2m3n4"
    project.policy("gate: {trials: 1, metrics: {'*': {floor: 0}}}")
    project.dataset(numbered(1))
    project.eval_of(
        f"score({through}, NoSecrets(), Rubric('ok'), Contains(os.environ.get('WORD', 'Use')))",
        before="@per_trial\ndef stage(): return LLM().chat('x')",
    )
    project.pytest("--llmeval-record").exits(0, "Recorded 2 replies")
    live = project.report()["results"]
    assert project.scores("no_secrets") == {"c0": 0} and "a1b2c3" not in stored_text(project)
    project.pytest("--llmeval-replay").exits(0)
    assert [r["scores"] for r in project.report()["results"]] == [r["scores"] for r in live]
    project.pytest("--llmeval-replay", WORD="sk-").exits(1, "a recorded reply was masked")


def test_a_run_deleted_from_the_history_leaves_the_disk(project):
    project.dataset(numbered(1))
    project.eval_of("score('x' + 'yzzy', Contains('x'))")
    project.pytest().exits(0)
    project.llmeval("history", "delete", project.report()["run"]).exits(0)
    assert "xyzzy" not in stored_text(project)


def test_a_key_that_a_stage_learnt_is_masked_in_the_other_workers(project):
    project.policy("concurrency: 2\ngate: {trials: 1}")
    project.dataset(numbered(2))
    stage = f"@per_trial\ndef stage(): return os.environ.setdefault('SEARCH_API_KEY', {KEY[::-1]!r}[::-1])"
    project.eval_of("meet(case, 2)\nscore(stage(), Contains('9'))", before=MEET + stage)
    assert KEY[:8] not in project.update().out + stored_text(project)
