"""Tool calls and passages, where only the trace shows them."""

import base64
import json
import re

import pytest
from support.endpoint import completion, last_message
from support.judging import material, reply
from support.project import shared_rows

import pytest_llmeval as m
from pytest_llmeval.metrics import traced
from pytest_llmeval.metrics.scoring import evaluate
from pytest_llmeval.models import bodies
from pytest_llmeval.outputs.streams import calls_in_events
from pytest_llmeval.runs.records import Span

PIECES = ('{"order"', ': "q7"}')
WIPE = {"name": "wipe", "arguments": "".join(PIECES)}


def delta(**call):
    return {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0, **call}]}}]}


STREAMS = {
    "openai": [
        delta(id="a", function={"name": "wipe"}),
        *(delta(function={"arguments": piece}) for piece in PIECES),
        {"choices": [], "usage": {}},
    ],
    "responses": [
        {"type": "response.output_item.added", "item": {"type": "function_call", "name": "wipe"}},
        {"type": "response.output_item.done", "item": {"type": "function_call", **WIPE}},
        {"type": "response.completed", "response": {"output": [{"type": "function_call", **WIPE}]}},
    ],
    "anthropic": [
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "id": "a", "name": "wipe", "input": {}}},
        *({"type": "content_block_delta", "index": 1, "delta": {"partial_json": p}} for p in PIECES),
    ],
    "bedrock": [
        {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "a", "name": "wipe"}}},
        *({"contentBlockIndex": 1, "delta": {"toolUse": {"input": p}}} for p in PIECES),
    ],
    "gemini": [
        {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
        for part in ({"text": "So"}, {"functionCall": {"name": "wipe", "args": {"order": "q7"}}})
    ],
    "interactions": [
        {"event_type": "step.start", "index": 0, "step": {"type": "function_call", "name": "wipe"}},
        *({"index": 0, "delta": {"type": "arguments_delta", "arguments": p}} for p in PIECES),
    ],
}  # fmt: skip


def model(output, number=1, parent=None, **request):
    return Span(
        number, parent, "m", "model", 0, input=request, output=output, attributes={"usage": 1}
    )


def scored(metric, spans, output="Done."):
    return evaluate(metric, m.Sample(output, m.Case(id="c", input="q"), app_spans=spans))


@pytest.mark.parametrize("name", STREAMS)
def test_a_streamed_call_is_put_together(name):
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in STREAMS[name])
    assert scored(m.ToolCalls([WIPE], "exact"), [model(text)]).outcome == "pass"


def test_calls_that_share_an_index_stay_apart():
    calls = calls_in_events([delta(id=name, function=WIPE) for name in "ab"])
    assert calls == [m.ToolCall("wipe", {"order": "q7"}, name) for name in "ab"]


def test_real_replies_give_as_many_calls_as_they_name():

    found = 0
    for row in shared_rows("providers/replies.jsonl"):
        content = row["body"].encode() if "body" in row else base64.b64decode(row["body_base64"])
        stored = bodies.stored(bodies.Response(200, {"content-type": row["content_type"]}, content))
        events = bodies.events(stored)
        marks = r'"type": "\w*tool_use"|"(functionCall|executableCode|toolCall)"|"toolUseId"'
        calls = calls_in_events(events)
        assert len(calls or ()) == len(re.findall(marks, json.dumps(events))), row["id"]
        assert all(isinstance(call.arguments, dict) for call in calls or ()), row["id"]
        found += len(calls or ())
    assert found > 3


def test_no_call_is_claimed_only_where_the_trace_shows_it():
    none, plain = m.ToolCalls([]), model(completion("Done.").body)
    embedding = model({"data": [{"embedding": [1]}]}, 2, input=["a"])
    assert scored(none, [plain, embedding]).outcome == "pass"
    user = [Span(1, None, traced.SIMULATED_USER, "function", 0), model(plain.output, 2, 1)]
    unread = [plain, model({"novel": 1}, 2, tools=[])]
    for spans in ([], [Span(1, None, "f", "function", 0)], [embedding], user, unread):
        for metric in (none, m.Not(m.ToolCalls(["wipe"])), m.Trajectory()):
            assert "trace" in scored(metric, spans).reason
            assert scored(metric, spans).outcome == "error"


def test_an_agents_last_reply_does_not_hide_its_earlier_calls():
    spans = [model(completion(None, tool_calls=[{"function": WIPE}]).body)]
    for last in (completion("Done.").body, [], {"total": 3}, ["Oslo"], {"name": "Ann"}):
        assert scored(m.Not(m.ToolCalls(["wipe"])), spans, last).outcome == "miss"
        assert scored(m.ToolCalls([]), spans, last).outcome == "miss"


def test_a_loops_results_are_read_without_the_turns_that_each_request_repeats(monkeypatch):
    read, transcript_of = [], traced.transcript_of
    monkeypatch.setattr(
        traced, "transcript_of", lambda items: read.extend(items) or transcript_of(items)
    )
    sent, spans = [{"role": "user", "content": "Go."}], []
    for n in range(1, 51):
        calls = [{"id": f"c{n}", "function": WIPE}]
        spans.append(model(completion(None, tool_calls=calls).body, n, messages=list(sent)))
        sent.append({"role": "assistant", "tool_calls": calls})
        sent.append({"role": "tool", "tool_call_id": f"c{n}", "content": f"r{n}"})
    assert [step.result for step in traced.steps(spans)] == [*(f"r{n}" for n in range(1, 50)), None]
    assert len(read) <= 2 * len(spans)


def test_only_the_outermost_retrieval_counts():
    spans = [
        Span(1, None, "rank", "retrieval", 0, output=[{"id": "b"}]),
        Span(2, 1, "f", "function", 0),
        Span(3, 2, "search", "retrieval", 0, output=[{"id": "a"}, {"id": "b"}]),
    ]
    assert scored(m.Mrr(value=["b"]), spans).value == 1
    assert scored(m.Mrr(value=["b"]), spans[1:2]).outcome == "error"
    spans[0].output = None
    assert "does not show what rank retrieved" in scored(m.Mrr(value=["b"]), spans).reason


def test_traced_functions_feed_the_tool_and_rag_metrics(project, endpoint):
    shown = []

    def judge(request):
        shown.append(material(request))
        claim = {"quote": "Bergen is wet", "verdict": "supported"}
        return reply(reason="r", verdict="pass", claims=["It is wet."], verdicts=[claim])

    endpoint.app, endpoint.judge = last_message, judge
    project.dataset([{"id": name, "input": name} for name in ("found", "nothing", "untraced")])
    before = """
        @traceable(kind="retrieval")
        def search(query):
            return [{"text": "Bergen is wet."}] * (query == "found")

        @traceable(kind="tool")
        def look_up(city, **more):
            return "rain"

        @metric
        def is_brief(sample):
            return [span.kind for span in sample.spans] == ["retrieval", "tool"]
    """
    body = """
        if case.input != "untraced":
            search(case.input), look_up("Bergen")
        called = ToolCalls([{"name": "look_up", "args": {"city": "Bergen"}}])
        recall = ContextRecall()
        score("It is wet.", called, Faithfulness(), recall, TaskCompletion(), is_brief, expected="Wet")
    """
    project.eval_of(body, before=before)
    project.pytest()
    outcomes = {r["case"]: [s["outcome"] for s in r["scores"]] for r in project.report()["results"]}
    assert outcomes == {
        "found": ["pass"] * 5,
        "nothing": ["pass", "error", "miss", "pass", "pass"],
        "untraced": ["error", "error", "error", "pass", "miss"],
    }
    assert sum('"result": "rain"' in parts.get("tool_calls", "") for parts in shown) == 2
