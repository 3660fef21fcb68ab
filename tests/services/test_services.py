"""A FastAPI service in another process, gated from YAML alone."""

import json
import os
import socket
from pathlib import Path

import pytest
import requests
from support.project import numbered
from support.services import served

TOKEN = "open-sesame-4711"
AWKWARD = [
    'say "hi" \\ {"a": 1}',
    "a&b=c #d ?e +f %41 /g",
    "..",
    "../../control",
    "@localhost:1//x",
    "{{ 7*7 }} {% raw %} {# c #} {{ __environment }}",
    "${SHOP_KEY} $HOME",
    " 日本語 é\u2028 😀 ",
    "data: [DONE]",
    "42",
]


@pytest.fixture(scope="module")
def address():
    with served(Path(__file__).parent, "shop_service", os.environ) as address:
        yield address


@pytest.fixture
def switch(address, project):
    """Sets how the service behaves, and returns the requests that it has had since the last."""

    def switch(mode="well"):
        with requests.Session() as session:
            session.trust_env = False
            return session.post(f"{address}/control", params={"mode": mode}).json()

    project.env |= {"SHOP_URL": address, "SHOP_KEY": TOKEN}
    project.dataset(numbered(6))
    declare(project)
    switch()
    return switch


def declare(project, name="shop", path="/chat", **http):
    http = {
        "url": "${SHOP_URL}" + path,
        "headers": {"Authorization": "Bearer ${SHOP_KEY}"},
        "body": {"question": "{{ input }}"},
        "answer": "$.data.answer",
    } | http
    declared = {"dataset": "cases", "metrics": ["equals"], "http": http}
    project.write(f"{name}.eval.yaml", json.dumps(declared, indent=1))


def verdict(project):
    return project.report()["gate"]["verdict"]


def files_with(project, text):
    files = (path for path in project.root.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


def test_a_regression_blocks_and_neither_cache_nor_recordings_hide_it(project, switch):
    project.policy("{cache: all, max_spend: 1, gate: {trials: 2}, concurrency: 4, models: {}}")
    project.update("--llmeval-record").says("12 calls", "price unknown", "max_spend covers only")
    result = project.report()["results"][0]
    assert (result["usage"]["cost"], result["usage"]["unmetered"]) == (None, 1)
    assert result["latency"] >= 0.02
    assert result["trace"][0]["input"] == {
        "method": "POST",
        "url": "${SHOP_URL}/chat",
        "body": {"question": "q0"},
    }
    assert len(seen := switch("worse")) == 12 and not any("cookie" in each for each in seen)
    assert files_with(project, TOKEN) == []

    project.pytest("--llmeval-replay-unchanged").exits(1, "No idea.")
    assert verdict(project) == "blocked" and switch("buggy")
    replay = project.pytest("--llmeval-replay", SHOP_URL=None, SHOP_KEY=None)
    replay.exits(0, "The service was not called")
    assert switch("buggy") == []

    done = project.pytest().exits(1, "POST /chat answered HTTP 500: Internal Server Error")
    assert verdict(project) == "blocked" and "traceback" not in done.out


def test_an_outage_is_unjudged_and_a_brief_one_is_waited_out(project, switch):
    switch("waking")
    project.update("--llmeval-trials=1")
    first = project.report()["results"][0]
    assert first["usage"]["retries"] == 1 and len(first["trace"][0]["attributes"]["retried"]) == 2

    switch("down")
    project.pytest().exits(1, "is unavailable (HTTP 503: ", "no model is loaded")
    assert verdict(project) == "unjudged" and len(switch()) == 3 * 7

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = f"http://127.0.0.1:{closed.getsockname()[1]}"
        project.pytest(SHOP_URL=away).exits(1, f"cannot reach {away}", "the eval's `url`")
    assert verdict(project) == "unjudged"


def test_a_wrong_or_missing_key_gives_one_message(project, switch):
    done = project.pytest(SHOP_KEY="wrong").exits(1, "Bearer [masked] is not", "Check SHOP_KEY.")
    assert len(switch()) == 1 and verdict(project) == "unjudged"
    assert "Bearer wrong" not in done.out and files_with(project, "Bearer wrong") == []
    project.pytest(SHOP_KEY=None).exits(1, "shop.eval.yaml:9: SHOP_KEY is not set.")
    assert switch() == []


def test_case_text_stays_text_in_bodies_urls_and_streams(project, switch):
    project.dataset([{"id": f"c{n}", "input": t, "expected": t} for n, t in enumerate(AWKWARD)])
    declare(project, "find", "/find/{{ input }}?q={{ input }}", body=None, answer=None)
    for form in ("sse", "ndjson", "text"):
        declare(project, form, f"/stream/{form}", answer=None if form == "text" else "$.delta")
    project.write("conftest.py", "import os\ndel os.fork  # no worker is needed")
    project.pytest("--llmeval-concurrency=8").exits(0, "50 passed")
    assert [result["output"] for result in project.report()["results"]] == AWKWARD * 5
    targets = [each["target"].split("/") for each in switch() if "/find" in each["target"]]
    assert len(targets) == 10 and all(len(t) == 3 and t[2] != ".." for t in targets)


def test_a_reply_with_no_answer_is_an_error_that_shows_it(project, switch):
    project.dataset(numbered(1))
    declare(project, answer="$.answer")
    declare(project, "moved", "/moved")
    project.pytest().exits(
        1,
        "nothing is at $.answer in the reply. Check `answer`. POST /chat answered: "
        '{"data": {"answer": "q0"}, "caller": "[masked]"}',
        "redirects to /chat",
    )
    assert verdict(project) == "unjudged" and len(switch()) == 2


def test_retrieved_passages_are_scored_and_named_when_they_change(project, switch):
    project.dataset(numbered(6, context=["the dataset's, which the service did not use"]))
    declare(project, path="/search", answer="$.answer", context="$.found")
    file = project.root / "shop.eval.yaml"
    file.write_text(file.read_text().replace('"equals"', '"retrieval_recall", "quotes_in_source"'))
    project.update("--llmeval-trials=2")
    assert {s["value"] for result in project.report()["results"] for s in result["scores"]} == {1}
    switch("worse")
    project.pytest().exits(1, "is not in the context", "passages")
    assert {s["value"] for result in project.report()["results"] for s in result["scores"]} == {0}
