"""A message that many steps take is stored once, and every reader gets whole spans."""

import copy
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from support.browser import chromium, watched_page
from support.project import numbered

from pytest_llmeval.files import to_json
from pytest_llmeval.masking import Masker
from pytest_llmeval.outputs.store import Store
from pytest_llmeval.runs.records import Result, Span
from pytest_llmeval.runs.report import read_report
from pytest_llmeval.runs.shared_values import MARK, Resolving, Sharing
from pytest_llmeval.runs.traces import stored_trace
from pytest_llmeval.tracing.copies import copied

LONG = "word " * 30
TEXTS = st.sampled_from(["", "a", LONG, LONG + "more", LONG + "more\nand more", "é" * 200])
KEYS = st.sampled_from([MARK, "then", "content", "api_key"])
VALUES = st.recursive(
    TEXTS | st.sampled_from([None, 0, 1, 1.0, True]),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)


@given(st.lists(VALUES, min_size=1, max_size=6), st.data())
def test_any_values_come_back_as_they_were(pool, data):
    lists = st.lists(st.sampled_from(pool), max_size=8)
    values = pool + data.draw(st.lists(lists, max_size=8))
    sharing = Sharing(continue_texts=True)
    stored, shared = json.loads(to_json([list(map(sharing.referring, values)), sharing.values]))
    assert to_json(list(map(Resolving(shared).whole, stored))) == to_json(values)


def result_of(inputs, root, patterns=()):
    spans = [Span(n, None, "step", "function", 0, input=given) for n, given in enumerate(inputs)]
    trace = stored_trace(spans, Store(root), masker := Masker(patterns))
    return masker.record(Result("t", "c", 0, "", [], trace=trace))[0]


def said(number):
    return {"role": "user", "content": f"{number} {LONG}"}


SHAPES = {
    "growing": lambda n: [said(k) for k in range(n)],
    "all alike": lambda n: [said(0)] * n,
    "short": lambda n: [f"message {k}" for k in range(n)],
    "a window": lambda n: [said(-1), *(said(k) for k in range(max(n - 50, 0), n))],
    "a new start": lambda n: {"messages": [said(-n), *(said(k) for k in range(n))]},
    "two agents": lambda n: [said(-1), *(said(k) for k in range(n % 2, n, 2))],
    "a transcript": lambda n: "".join(f"{k} {LONG}\n" for k in range(n)),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_size_is_linear_in_the_steps(shape, tmp_path):
    inputs = [shape(n) for n in range(300)]
    result = result_of(inputs, tmp_path)
    assert len(result.trace) < 300 * 600
    assert [span.input for span in result.spans()] == inputs


def test_a_trace_that_repeats_little_is_a_plain_list(tmp_path):
    for inputs in ([[said(k) for k in range(n)] for n in range(10)], list(map(said, range(999)))):
        assert [s["input"] for s in json.loads(bytes(result_of(inputs, tmp_path).trace))] == inputs


def test_a_compact_trace_is_masked_as_a_whole_one_is(tmp_path):
    key, pem = "sk-" + "a1" * 15, "BEGIN\n" + "secret words " * 20
    secrets = [{"password": "tiny"}, {"private_key": pem}, f"{LONG} {key}", {"card": 12345678}]
    inputs = [[*secrets, *map(said, range(n))] for n in range(60)]
    inputs += [f"{LONG}pin:", f"{LONG}pin: 4711"]
    result = result_of(inputs, tmp_path, [r"pin: \d+", r"\d{8}", r"\$\S+"])
    assert result.has_compact_trace
    for secret in (key, "tiny", "secret words", "12345678", "4711"):
        assert secret.encode() not in bytes(result.trace)
    masked = [{"password": "[masked]"}, {"private_key": "[masked]"}, f"{LONG} [masked]"]
    assert result.spans()[59].input == [*masked, {"card": "[masked]"}, *map(said, range(59))]


def test_an_argument_whose_repr_fails_is_traced_by_its_class():
    class Detached:
        def __repr__(self):
            raise RuntimeError

    assert copied({"row": Detached()})["row"].endswith("Detached object>")


@pytest.mark.parametrize("reference", [7, [0], [7, 0, 1], "x", None])
def test_a_damaged_reference_is_a_trace_of_the_wrong_shape(reference):
    trace = {"spans": [], "shared": [[1], [{MARK: reference}]]}
    with pytest.raises(msgspec.ValidationError, match="refers to nothing"):
        Result("t", "c", 0, "", [], trace=msgspec.Raw(to_json(trace))).spans()


AGENT = """
    import httpx2
    from opentelemetry import trace

    @traceable
    def plan(messages):
        return len(messages)

    def by_framework(messages):
        given = {"openinference.span.kind": "CHAIN", "input.value": json.dumps(messages)}
        trace.get_tracer("agent").start_span("chain", attributes=given).end()

    def by_client(messages):
        client.post("chat/completions", json={"model": "gpt-4o-mini", "messages": messages})

    client = httpx2.Client(base_url=os.environ["OPENAI_BASE_URL"])
"""
LOOP = """
    messages = []
    for n in range(40):
        messages.append({"role": "user", "content": f"<b>note {n}</b> " + "word " * 100})
        if n == 30:
            messages[0]["content"] = "edited"
        plan(messages), by_framework(messages), by_client(messages), llm.chat(messages)
    score("q0", Equals())
"""


def test_every_kind_of_step_is_stored_once_and_read_whole(project):
    project.dataset(numbered(1))
    project.eval_of(LOOP, before=AGENT)
    project.endpoint.app = lambda request: "fine"
    project.pytest().exits(0)
    messages, taken = [], []
    for n in range(40):
        messages.append({"role": "user", "content": f"<b>note {n}</b> " + "word " * 100})
        if n == 30:
            messages[0]["content"] = "edited"
        taken += [copy.deepcopy(messages)] * 4

    def inputs(given):
        return [each if isinstance(each, list) else each["messages"] for each in given[:160]]

    report, state = project.report(), project.root / ".llmeval"
    assert report["format"] == 2
    for path in (state / "report.json", *state.glob("runs/*/results-*")):
        assert path.read_text().count("note 5<") == 1
    assert json.loads(next(state.glob("runs/*/run-main.json")).read_text())["format"] == 2

    explained = json.loads(project.llmeval("explain", "c0", "--json").exits(0).out)
    assert inputs([s.get("input") for s in explained["cases"][0]["result"]["trace"]]) == taken
    project.llmeval("history", "spans", "plan").exits(0, "c0")
    project.llmeval("history", "export", "latest", "out.json").exits(0)
    exported = read_report(project.root / "out.json")
    assert exported.format == 2
    assert inputs([span.input for span in exported.results[0].spans()]) == taken

    project.llmeval("report", "--html", "report.html").exits(0)
    path = project.root / "report.html"
    assert path.read_text().count("note 5&lt;") <= 3  # as a message, and as JSON at two depths
    with chromium() as browser, watched_page(browser, path.as_uri()) as page:
        page.goto(path.as_uri())
        page.locator(".case > summary").click()
        traced, called = page.locator(".step").nth(156), page.locator(".step").nth(159)
        for step in (traced, called):
            step.locator("summary").first.click()
            expect(step.locator("[data-repeat]")).to_have_count(0)
        assert json.loads(traced.locator(".text").first.text_content()) == {"messages": messages}
        shown = called.locator(".listed .text").all_text_contents()
        assert shown == [message["content"] for message in messages]


@pytest.mark.parametrize(
    ("start", "rest"), [("open the", " gate 47119"), ("api_key =", " 'gate47119'")]
)
def test_a_growing_text_is_not_cut_inside_a_secret(tmp_path, monkeypatch, start, rest):
    if "key" not in start:
        monkeypatch.setenv("SHOP_PASSWORD", start + rest)
    inputs = [list(map(said, range(n))) for n in range(60)]
    result = result_of([*inputs, LONG + start, LONG + start + rest], tmp_path)
    assert result.has_compact_trace and b"47119" not in bytes(result.trace)


def test_a_cookie_and_a_number_held_as_a_float_are_masked(tmp_path):
    result = result_of([{"Cookie": "a=b", "card": 12345678.0, "p": 0.5}], tmp_path, [r"\d{8}"])
    assert result.spans()[0].input == {"Cookie": "[masked]", "card": "[masked]", "p": 0.5}
