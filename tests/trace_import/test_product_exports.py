"""Langfuse's and LangSmith's exports. The fields are those of their docs and their SDKs' models."""

import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from support.exports import SYSTEM, assistant, lines, only_case, run_import, user

pytestmark = pytest.mark.quick
TURNS = [user("Hello"), assistant("Hi!"), user("Where is it?")]
TIME = "2025-03-01T12:00:00.000Z"
TRACE = {
    "id": "t1",
    "timestamp": TIME,
    "name": "chat",
    "tags": ["web"],
    "input": {"question": "Where is it?"},
    "output": {"answer": "Soon."},
}
GENERATION = {
    "id": "o1",
    "traceId": "t1",
    "type": "GENERATION",
    "startTime": TIME,
    "model": "gpt-4o",
    "level": "DEFAULT",
    "input": [SYSTEM, *TURNS],
    "output": assistant("Soon."),
    "parentObservationId": None,
}
SCORE = {
    "id": "s1",
    "traceId": "t1",
    "name": "thumbs",
    "source": "API",
    "timestamp": TIME,
    "dataType": "BOOLEAN",
    "value": 0,
    "stringValue": "False",
    "comment": "Too vague.",
}
CORRECTION = SCORE | {
    "id": "s2",
    "name": "output",
    "source": "ANNOTATION",
    "dataType": "CORRECTION",
    "stringValue": "On Monday.",
    "comment": None,
}


def table(rows, cell=lambda value: value if isinstance(value, str) else json.dumps(value)):
    writer = csv.writer(text := io.StringIO())
    writer.writerows([rows[0], *(["" if v is None else cell(v) for v in r.values()] for r in rows)])
    return text.getvalue()


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def blob(record):
    """With names in snake_case, payloads as JSON and ClickHouse's times."""
    return {
        "".join(f"_{c.lower()}" if c.isupper() else c for c in key): (
            json.dumps(value)
            if key in ("input", "output")
            else "2025-03-01 12:00:00.000000"
            if value == TIME
            else value
        )
        for key, value in record.items()
    }


def in_blobs(suffix, write):
    tables = {"traces": [TRACE], "observations": [GENERATION], "scores": [SCORE, CORRECTION]}
    files = {f"p/{name}/1{suffix}": write(list(map(blob, rows))) for name, rows in tables.items()}
    return files | {"p/manifests/1.json": '{"files": []}'}


def version_3(score, value):
    kept = {k: v for k, v in score.items() if k not in ("traceId", "stringValue")}
    return kept | {"value": value, "subject": {"kind": "observation", "id": "o1", "traceId": "t1"}}


LANGFUSE = {
    "a trace with its details": {
        "t.json": json.dumps(TRACE | {"observations": [GENERATION], "scores": [SCORE, CORRECTION]})
    },
    "pages of the API": {
        "t.json": json.dumps(
            {"data": [TRACE | {"observations": ["o1"], "scores": ["s1"]}], "meta": {"page": 1}},
            indent=1,
        ),
        "o.json": json.dumps({"data": [GENERATION], "meta": {}}),
        "s.json": json.dumps({"data": [{"trace": {"tags": []}} | SCORE, CORRECTION]}, indent=1),
    },
    "observations alone": {
        "o.jsonl": lines(GENERATION, version_3(SCORE, False), version_3(CORRECTION, "On Monday."))
    },
    "the download of one trace": {
        "t.json": json.dumps(
            {"trace": TRACE | {"scores": [SCORE, CORRECTION]}, "observations": [GENERATION]},
            indent=2,
        )
    },
    "blob JSON": in_blobs(".json", json.dumps),
    "blob JSONL": in_blobs(".jsonl.gz", lambda rows: gzip.compress(lines(*rows).encode())),
    "blob CSV": in_blobs(".csv", table),
    "blob Parquet": in_blobs(".parquet", parquet),
}


@pytest.mark.parametrize("form", LANGFUSE)
def test_each_form_of_langfuse_gives_the_same_case(tmp_path, form):
    _, (row,) = run_import(tmp_path, LANGFUSE[form])
    assert (row["input"], row["output"], row["expected"]) == (TURNS, "Soon.", "On Monday.")
    assert row["metadata"] == {
        "trace_id": "t1",
        "source": "langfuse",
        "model": "gpt-4o",
        "time": "2025-03-01T12:00:00Z",
        "feedback": {"thumbs": 0},
        "comments": ["Too vague."],
    }


@pytest.mark.parametrize(
    ("name", "write"),
    [("ui.json", json.dumps), ("ui.csv", table), ("old.csv", lambda rows: table(rows, json.dumps))],
)
def test_langfuses_ui_has_a_column_for_each_score(tmp_path, name, write):
    call = {"args": ['Is "it", here?\nSay.'], "kwargs": {}}
    comments = [{"id": "c", "content": "Should be Monday.", "author_email": "ann@example.com"}]
    trace = TRACE | {"input": json.dumps(call), "output": "Soon.", "comments": comments}
    scores = {"Helpful": [0.25], "tone": ["rude"], "unused": None}
    _, (row,) = run_import(tmp_path, {name: write([trace | scores])})
    assert (row["input"], row["output"], row.get("expected")) == (call["args"][0], "Soon.", None)
    assert row["metadata"]["feedback"] == {"Helpful": 0.25, "tone": "rude"}
    assert row["metadata"]["comments"] == ["Should be Monday."]


def test_only_a_persons_latest_correction_of_the_answer_is_expected(tmp_path):
    tool = GENERATION | {"id": "o2", "type": "TOOL", "level": "ERROR", "statusMessage": "down"}
    later = CORRECTION | {"timestamp": "2025-03-03T00:00:00Z"}
    records = [
        *(TRACE, GENERATION, tool, SCORE | {"traceId": "gone"}),
        CORRECTION
        | {"timestamp": "2025-03-02T00:00:00Z", "stringValue": json.dumps(assistant("Tuesday."))},
        CORRECTION,
        later | {"observationId": "o2", "stringValue": "a tool's result"},
        later | {"source": "EVAL", "stringValue": "a model's idea"},
        {"id": "c", "objectType": "OBSERVATION", "objectId": "o1", "content": "Wrong day."},
    ]
    outcome, (row,) = run_import(tmp_path, {"e.jsonl": lines(*records)})
    assert row["expected"] == "Tuesday." and row["metadata"]["comments"] == ["Wrong day."]
    assert row["metadata"]["error"] == "down"
    assert (outcome.traces, outcome.step_corrections, outcome.stray_feedback) == (1, 1, 1)


def serialised(kind, content, **more):
    path = ["langchain", "schema", "messages", f"{kind}Message"]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": {"content": content, **more}}


SAID = [
    serialised("System", "Be kind."),
    serialised("Human", "Hello"),
    serialised("AI", "Hi!"),
    serialised("Human", "Where is it?"),
]
ROOT = {
    "id": "a1",
    "name": "chain",
    "run_type": "chain",
    "start_time": "2025-03-01T12:00:00",
    "trace_id": "a1",
    "parent_run_id": None,
    "inputs": {"input": "Where is it?"},
    "outputs": {"output": "Soon."},
    "extra": None,
    "dotted_order": "20250301T120000000000Za1",
}
CALL = ROOT | {
    "id": "b2",
    "run_type": "llm",
    "parent_run_id": "a1",
    "inputs": {"messages": [SAID]},
    "outputs": {"generations": [[{"text": "Soon.", "message": serialised("AI", "Soon.")}]]},
    "extra": {"metadata": {"ls_model_name": "gpt-4o"}},
    "dotted_order": "20250301T120000000000Za1.20250301T120001000000Zb2",
}
FEEDBACK = {
    "id": "f",
    "run_id": "a1",
    "key": "thumbs",
    "score": 0,
    "correction": {"output": "On Monday."},
    "feedback_source": {"type": "app"},
}


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def flat(run, write):
    return {key: write(value) if isinstance(value, dict) else value for key, value in run.items()}


LANGSMITH = {
    "nested": {"r.json": json.dumps([ROOT | {"child_runs": [CALL], "feedback": [FEEDBACK]}])},
    "a page of the API": {
        "r.json": json.dumps({"runs": [CALL, ROOT], "cursors": {}}),
        "f.json": json.dumps([FEEDBACK]),
    },
    "dotted orders": {
        "r.jsonl": lines(FEEDBACK, *(without(run, "trace_id") for run in (CALL, ROOT)))
    },
    "parents alone": {
        "r.jsonl": lines(
            FEEDBACK | {"run_id": "b2"},
            *(without(run, "trace_id", "dotted_order") for run in (CALL, ROOT)),
        )
    },
    "version 2 of the API": {
        "r.json": json.dumps(
            {
                "items": [
                    without(ROOT, "parent_run_id")
                    | {"run_type": "CHAIN", "parent_run_ids": [], "feedback_stats": "null"},
                    without(CALL, "parent_run_id", "extra")
                    | CALL["extra"]
                    | {"run_type": "LLM", "parent_run_ids": ["a1"]},
                ]
            }
        ),
        "f.jsonl": lines(FEEDBACK),
    },
    "bulk": {
        "r.parquet": parquet([flat(ROOT, json.dumps), flat(CALL, json.dumps)]),
        "f.jsonl": lines(FEEDBACK),
    },
    "pandas": {
        "r.csv": table([flat(ROOT, repr), flat(CALL, repr)]),
        "f.jsonl": lines(FEEDBACK | {"correction": "On Monday."}),
    },
}


@pytest.mark.parametrize("form", LANGSMITH)
def test_each_form_of_langsmith_gives_the_same_case(tmp_path, form):
    _, (row,) = run_import(tmp_path, LANGSMITH[form])
    assert (row["input"], row["output"], row["expected"]) == (TURNS, "Soon.", "On Monday.")
    assert row["metadata"] == {
        "trace_id": "a1",
        "source": "langsmith",
        "model": "gpt-4o",
        "time": "2025-03-01T12:00:00Z",
        "feedback": {"thumbs": 0},
    }


def test_an_audited_score_and_an_evaluators_correction_are_no_expected_answer(tmp_path):
    stats = {"stars": {"n": 2, "avg": 1.5}, "tone": {"n": 1, "avg": None, "values": {"rude": 1}}}
    audit = FEEDBACK | {"key": "correct", "correction": {"score": 1}}
    judged = FEEDBACK | {"feedback_source": {"type": "model"}}
    row = only_case(tmp_path, ROOT | {"feedback_stats": stats}, audit, judged)
    assert "expected" not in row
    assert row["metadata"]["feedback"] == {"stars": 1.5, "tone": "rude", "correct": 1, "thumbs": 0}


TOOL_USE = {"type": "tool_use", "id": "1", "name": "look_up", "input": {}}
TEXT = {"type": "text", "text": "Soon."}
STATE = [
    {"type": "human", "content": "Where is it?"},
    {"type": "ai", "content": "", "tool_calls": [{"name": "look_up", "args": {}}]},
    {"type": "tool", "content": "x"},
]


@pytest.mark.parametrize(
    ("inputs", "outputs", "answer"),
    [
        (
            {"messages": [["system", "Be kind."], ["user", "Where is it?"]]},
            {"messages": [*STATE, {"type": "ai", "content": [TEXT]}]},
            "Soon.",
        ),
        ({"messages": [["user", "Where is it?"]]}, {"messages": STATE}, None),
        (
            {"prompts": ["System: Be kind.\nHuman: Where is it?"]},
            {"generations": [[{"text": "Soon."}]]},
            "Soon.",
        ),
        (
            {"messages": [SYSTEM, user("Where is it?")]},
            {"choices": [{"message": assistant("<think>Hm.</think>Soon.")}]},
            "Soon.",
        ),
        (
            {
                "system": "Be kind.",
                "messages": [
                    user("Where is it?"),
                    assistant([TOOL_USE]),
                    user([{"type": "tool_result", "content": "x"}]),
                ],
            },
            {"type": "message", "role": "assistant", "content": [TEXT]},
            "Soon.",
        ),
        (
            {
                "instructions": "Be kind.",
                "input": [user([{"type": "input_text", "text": "Where is it?"}])],
            },
            {
                "object": "response",
                "output": [assistant([{"type": "output_text", "text": "Soon."}])],
            },
            "Soon.",
        ),
        (
            {"contents": [{"role": "user", "parts": [{"text": "Where is it?"}]}]},
            {"candidates": [{"content": {"role": "model", "parts": [{"text": "Soon."}]}}]},
            "Soon.",
        ),
        ({"review": "Where is it?"}, {"label": "late", "stars": 2}, {"label": "late", "stars": 2}),
    ],
)
def test_the_payloads_of_frameworks_and_providers(tmp_path, inputs, outputs, answer):
    row = only_case(tmp_path, ROOT | {"inputs": inputs, "outputs": outputs})
    assert (row["input"], row.get("output")) == ("Where is it?", answer)
