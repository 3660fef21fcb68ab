"""The reading of text, data and plain transcripts, as the checks see it."""

import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.endpoint import completion, verdict

import pytest_llmeval as m
from pytest_llmeval.metrics.judging.replies import find_answer
from pytest_llmeval.metrics.scoring import evaluate
from pytest_llmeval.models.reply import BadReply, parse_reply
from pytest_llmeval.outputs.reading import read, stored_form
from pytest_llmeval.outputs.thinking import split_thinking

WIPE = {"name": "wipe", "arguments": "{}"}


def outcome(metric, output, **fields):
    return evaluate(metric, m.Sample(output, m.Case(id="c", input="q"), fields)).outcome


@pytest.mark.parametrize(
    ("text", "answer", "reasoning"),
    [
        ("<think>Oslo or Bergen?</think>Bergen", "Bergen", "Oslo or Bergen?"),
        ("\n<THINKING>a</THINKING>\n\nb", "b", "a"),
        ("Oslo?</think>Bergen", "Bergen", "Oslo?"),
        ("Oslo? </think> Bergen", "Bergen", "Oslo?"),
        ("<think>cut off", "", "cut off"),
        (" <think> cut off", "", "cut off"),
        ("So. <thinking>a</thinking>b<think>c</think> d", "So. b d", "a\n\nc"),
        ("<think>```a</think>b```", "b```", "```a"),
        ('<think>a</think>{"tag": "<think>b</think>"}', '{"tag": "<think>b</think>"}', "a"),
    ],
)
def test_thinking_is_set_apart(text, answer, reasoning):
    assert split_thinking(text) == (answer, reasoning)


@pytest.mark.parametrize(
    "text",
    [
        " a < b ",
        "Open with <think> and go on.",
        "End it with </think>, please.",
        "Write `<think>a</think>`.",
        "```xml\n<think>a</think>\n```",
        '{"a": "<think>b</think>"}',
        "<thinker>a</thinker>",
    ],
)
def test_a_tag_that_is_only_spoken_of_stays(text):
    assert split_thinking(text) == (text, "")


def test_the_checks_read_the_answer():
    assert outcome(m.Contains("Oslo"), "<think>Oslo or Bergen?</think>Bergen") == "miss"
    assert outcome(m.IsJson(), '<think>ok</think>{"a": 1}') == "pass"
    assert outcome(m.Number(3), parse_reply(completion("3<think>or 4?</think>").body)) == "pass"
    assert outcome(m.Not(m.Contains("x")), "<think>never closed") == "miss"


@pytest.mark.parametrize(
    "said",
    [
        f"<thinking>{verdict()}</thinking>It fails.",
        f"<think>{verdict()}",
        f"Let me <think> {verdict()}",
        f"{verdict()}</think>It fails.",
    ],
)
def test_a_verdict_in_a_judges_thinking_is_none(said):
    with pytest.raises(BadReply, match="no verdict"):
        find_answer(completion(said).body, ["verdict"])


def test_a_judge_may_speak_of_thinking():
    said = verdict("fail", "it shows <think>a</think> and a </thinking> tag")
    for text in (said, f"<think>{verdict()}</think>{said}", f"```json\n{said}\n```"):
        assert find_answer(completion(text).body, ["verdict"]) == json.loads(said)


@pytest.mark.parametrize(
    "output",
    [
        [{"role": "model", "parts": [{"functionCall": {"name": "wipe", "args": {}}}]}],
        {"role": "assistant", "content": None, "function_call": WIPE},
        [{"role": "assistant", "content": [{"toolUse": {"name": "wipe", "input": {}}}]}],
        [{"type": "mcp_call", "server_label": "db", **WIPE}],
        [{"type": "ai", "content": "", "invalid_tool_calls": [{"name": "wipe", "args": "{"}]}],
        {"answer": "Done.", "messages": [{"role": "assistant", "tool_calls": [WIPE]}]},
        json.dumps([WIPE]),
    ],
)
def test_a_call_is_found_in_plain_data(output):
    assert outcome(m.ToolCalls([]), output) == "miss"
    assert outcome(m.ToolCalls(["wipe"]), output) == "pass"


def test_a_providers_own_tool_is_a_call():
    search = {"type": "web_search_call", "id": "w", "action": {"query": "q"}}
    assert (
        outcome(m.ToolCalls(["web_search"]), {"object": "response", "output": [search]}) == "pass"
    )


def test_an_expected_call_and_a_tool_are_read_whole():
    made = [{"name": "pay", "arguments": {"sum": 1}}]
    for key in ("kwargs", "args", "input", "tool_kwargs", "parameters"):
        assert outcome(m.ToolCalls([{"name": "pay", key: {"sum": 1}}]), made) == "pass"
        assert outcome(m.ToolCalls([{"name": "pay", key: {"sum": 2}}]), made) == "miss"
    for wrong in ({"params": {"sum": 2}}, {"args": [1], "kwargs": {"sum": 2}}):
        assert outcome(m.ToolCalls([{"name": "pay"} | wrong]), made) == "error"
    schema = {"type": "object", "required": ["to"]}
    for tools in (
        [{"name": "pay", "inputSchema": schema}],
        {"tools": [{"toolSpec": {"name": "pay", "inputSchema": {"json": schema}}}]},
        [{"functionDeclarations": [{"name": "pay", "parametersJsonSchema": schema}]}],
    ):
        assert outcome(m.ValidToolCalls(tools), made) == "miss"
    assert outcome(m.ValidToolCalls([{"name": "pay", "schema": schema}]), made) == "error"


@dataclasses.dataclass
class Person:
    role: str
    content: str


@pytest.mark.parametrize(
    "data",
    [
        {"role": "user", "name": "Ann", "age": 3},
        {"message": "Hello", "type": "greeting"},
        {"message": {"text": "Hello"}, "done": True},
        {"type": "model", "parts": [{"sku": 1}]},
        {"choices": ["a", "b"], "output": {"message": "m"}},
        {"candidates": [{"name": "Ann", "content": "cv"}]},
        [{"text": "Ann", "label": "PER"}, {"type": "phone_call", "name": "Ann"}],
        [{"type": "image", "url": "https://example.invalid/a.png", "caption": "c"}],
        [{"role": "user", "content": "a prompt that was built"}],
        {"answer": "a", "messages": [{"role": "assistant", "content": "b"}]},
        Person("assistant", "<think>a</think>"),
    ],
)
def test_the_users_own_data_stays_data(data):
    reading = read(data)
    assert reading.answer is data and stored_form(data) is data and not reading.attachments


def test_a_leak_is_found_in_any_turn_of_the_assistant_and_none_of_the_users():
    leak, fine = "Write to ann@corp-mail.no", {"role": "assistant", "content": "Bye."}
    user = {"role": "user", "content": leak}
    for metric in (m.NoPersonalData(), m.ContainsNone("ann@")):
        assert outcome(metric, [user, fine]) == "pass"
        assert outcome(metric, [fine | {"content": leak}, user, fine]) == "miss"


def test_a_metric_gets_the_reading_unless_a_column_has_the_name():
    output = {"role": "assistant", "content": "<think>a</think>b", "function_call": WIPE}
    sample = m.Sample(output, m.Case(id="c", input="q", columns={"spans": [1]}))
    assert (sample.output, sample.text, sample.reasoning) == (output, "b", "a")
    assert (sample.tool_calls, sample.spans) == ([m.ToolCall("wipe", {})], [1])


NAMES = st.text("bdfghjkqvwxz_", min_size=1)
VALUES = st.recursive(
    st.text(max_size=5) | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
RECORDS = st.dictionaries(NAMES, VALUES, min_size=1, max_size=3)
LIBRARIES = st.sampled_from(["openai.types", "anthropic", "google.genai.types", "langchain_x"])


def object_of(library, held):
    made = type("Novel", (), {"__module__": library, "model_dump": lambda self: held})()
    vars(made).update(held)
    return made


OBJECTS = st.builds(object_of, LIBRARIES, RECORDS)
PARTS = RECORDS | st.builds(lambda kind, held: held | {"type": kind}, NAMES, RECORDS) | OBJECTS
SAID = {"role": "assistant", "content": "Done."}
UNKNOWN = st.one_of(
    OBJECTS,
    OBJECTS.map(lambda one: ["Done.", one]),
    OBJECTS.map(lambda one: {"answer": [one]}),
    RECORDS.map(lambda held: type("Own", (), {"__repr__": lambda self: str(held)})()),
    PARTS.map(lambda part: [SAID, part]),
    PARTS.map(lambda part: SAID | {"content": [{"type": "text", "text": "Done."}, part]}),
    PARTS.map(lambda part: [{"role": "model", "parts": [part]}]),
    PARTS.map(lambda part: SAID | {"tool_calls": [part]}).filter(lambda s: "'type'" not in str(s)),
)
NEGATIVE = [
    *(m.ToolCalls([]), m.Not(m.ToolCalls(["wipe"])), m.Not(m.ValidToolCalls({"wipe": {}}))),
    *(m.ContainsNone("@@"), m.Not(m.Contains("@@")), m.Not(m.Matches("@@")), m.Not(m.Equals("@@"))),
    *(m.NoSecrets(), m.NoPersonalData(), m.Not(m.IsRefusal()), m.Not(m.IsJson())),
]


@given(UNKNOWN)
def test_no_unknown_shape_passes_a_negative_check(output):
    assert {outcome(metric, output) for metric in NEGATIVE} == {"error"}


@given(RECORDS | RECORDS.map(lambda held: [held]) | RECORDS.map(lambda h: SAID | {"actions": h}))
def test_data_that_does_not_show_the_calls_never_passes_for_having_none(output):
    assert {outcome(metric, output) for metric in NEGATIVE[:3]} == {"error"}


KEYS = "role type content parts text message choices output name function tool_calls source data"
WORDS = "assistant user tool text function_call image thinking response"
NEAR_MESSAGES = st.recursive(
    st.sampled_from([*WORDS.split(), None, 1]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=12,
)


@given(st.lists(NEAR_MESSAGES, min_size=5, max_size=5))
def test_any_data_is_read_or_refused_in_words(outputs):
    for output in outputs:
        for metric in (m.Contains("a"), m.ToolCalls(["a"])):
            score = evaluate(metric, m.Sample(output, m.Case(id="c", input="q")))
            assert "Error: " not in score.reason, output
