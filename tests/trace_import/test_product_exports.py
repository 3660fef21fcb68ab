"""Langfuse's and LangSmith's exports. The fields are those of their docs and their SDKs' models."""

import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from support.exports import SYSTEM, assistant, lines, only_case, run_import, user

from pytest_llmeval.trace_import.filters import Condition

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
        later | {"id": "s3", "observationId": "o2", "stringValue": "a tool's result"},
        later | {"id": "s4", "source": "EVAL", "stringValue": "a model's idea"},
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
    audit = FEEDBACK | {"id": "g", "key": "correct", "correction": {"score": 1}}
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


def test_few_shot_examples_are_no_earlier_turns_but_a_history_beside_them_is(tmp_path):
    sent = [SAID[0], serialised("Human", "2+2?"), serialised("AI", "Hi"), *SAID[1:]]
    template = CALL | {"id": "c3", "name": "ChatPromptTemplate", "run_type": "prompt"}
    template["inputs"] = {"input": "Where is it?", "history": SAID[1:3]}
    template["outputs"] = {"output": {"messages": sent}}
    assert (
        only_case(tmp_path, ROOT, template, CALL | {"inputs": {"messages": [sent]}})["input"]
        == TURNS
    )


@pytest.mark.parametrize(
    "given",
    [
        {"args": ["Where is it?", TURNS[:2]], "kwargs": {}},
        {"text": "Where is it?", "history": TURNS[:2], "session_id": "the longest of them"},
        {"question": "Where is it?", "chat_history": [["Hello", "Hi!"]]},
    ],
)
@pytest.mark.parametrize("calls", [[], [GENERATION]])
def test_a_history_beside_the_question_does_not_stand_in_for_it(tmp_path, given, calls):
    assert only_case(tmp_path, TRACE | {"input": given}, *calls)["input"] == TURNS


def test_a_structured_answer_and_its_correction_stay_whole(tmp_path):
    old, new = {"label": "late", "message": "Sorry."}, {"label": "lost", "message": "So sorry."}
    call = CALL | {"outputs": assistant(json.dumps(old))}
    root = ROOT | {"outputs": {"output": old}}
    row = only_case(tmp_path, root, call, FEEDBACK | {"correction": new})
    assert (row["output"], row["expected"]) == (old, new)


@pytest.mark.parametrize(
    ("correction", "expected"),
    [
        ('{"a": 1} is the form to use.', '{"a": 1} is the form to use.'),
        ("0", "0"),
        ('{"answer": "Soon.", "label": "lost"}', {"answer": "Soon.", "label": "lost"}),
        ('{"answer": "Later.", "sources": []}', "Later."),
    ],
)
def test_no_correction_is_lost_or_cut_down_to_the_old_answer(tmp_path, correction, expected):
    row = only_case(tmp_path, TRACE, GENERATION, version_3(CORRECTION, correction))
    assert row["expected"] == expected


@pytest.mark.parametrize(
    ("condition", "added"), [("thumbs=0", 0), ("thumbs=down", 0), ("thumbs=1", 1), ("thumbs=up", 1)]
)
def test_a_vote_that_was_changed_between_exports_counts_as_it_is_now(tmp_path, condition, added):
    old = FEEDBACK | {"value": "down", "modified_at": "2025-03-01T13:00:00"}
    new = FEEDBACK | {"score": 1, "value": "up", "modified_at": "2025-03-02T13:00:00"}
    files = {"a.jsonl": lines(ROOT, new), "b.jsonl": lines(ROOT | {"outputs": {}}, old)}
    _, rows = run_import(tmp_path, files, feedback=[Condition.parse(condition)])
    assert [row["output"] for row in rows] == ["Soon."] * added


def test_a_graph_that_waits_for_a_person_has_no_error_and_no_answer(tmp_path):
    error = "GraphInterrupt((Interrupt(value='Go on?'),))"
    row = only_case(tmp_path, ROOT | {"outputs": {"output": None}, "error": error})
    assert "output" not in row and "error" not in row["metadata"]


def test_a_trace_id_is_masked_and_then_hides_no_other_trace(tmp_path):
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets/cases.jsonl").write_text(lines({"id": "1", "input": "Ours."}))
    for name, said in (("415-555-2671", "One."), ("415-555-2672", "Two."), ("1", "Three.")):
        _, rows = run_import(tmp_path, {"e.jsonl": lines(TRACE | {"id": name, "input": said})})
    assert [row["metadata"]["trace_id"] for row in rows[1:]] == ["[phone]", "[phone]", "1"]


def test_a_users_words_cannot_name_a_file_of_the_project(tmp_path):
    (tmp_path / "salaries.pdf").write_bytes(b"%PDF-1.4")
    outcome, rows = run_import(tmp_path, {"e.jsonl": lines(TRACE | {"input": "salaries.pdf"})})
    assert not rows and +outcome.left_out == {"with an attachment that the export does not hold": 1}


def test_a_setting_beside_a_finished_conversation_is_no_question(tmp_path):
    given = {"messages": [*TURNS, assistant("Soon.")], "language": "English", "model": "gpt-4o"}
    assert only_case(tmp_path, TRACE | {"input": given})["input"] == TURNS


@pytest.mark.parametrize(
    ("correction", "expected", "score"),
    [
        ({"score": 1, "note": "The judge was wrong.", "by": "Ann"}, None, 1),
        ({"score": 1, "output": "On Monday."}, "On Monday.", 1),
        ({"comment": "Too vague."}, None, 0),
    ],
)
def test_a_remark_in_a_correction_is_no_expected_answer(tmp_path, correction, expected, score):
    row = only_case(tmp_path, ROOT, FEEDBACK | {"correction": correction})
    assert (row.get("expected"), row["metadata"]["feedback"]) == (expected, {"thumbs": score})


QUOTED = '"To be or not to be"'


@pytest.mark.parametrize(
    ("given", "calls"),
    [
        ({"question": QUOTED}, []),
        ({"args": [QUOTED], "kwargs": {}}, []),
        (json.dumps(QUOTED), []),
        (QUOTED, [GENERATION | {"input": [SYSTEM, user(QUOTED)]}]),
    ],
)
def test_words_wholly_in_quotes_keep_them(tmp_path, given, calls):
    row = only_case(tmp_path, TRACE | {"input": given, "output": {"answer": QUOTED}}, *calls)
    assert (row["input"], row["output"]) == (QUOTED, QUOTED)


@pytest.mark.parametrize("sign", [{"scores": []}, {"htmlPath": "/t1"}, {"project_id": "p"}])
def test_a_list_is_a_score_only_in_the_export_of_langfuses_ui(tmp_path, sign):
    assert "feedback" not in only_case(tmp_path, TRACE | sign | {"regions": ["eu"]})["metadata"]


@pytest.mark.parametrize(
    ("others", "is_question"),
    [({"text": "Where is it?"}, False), ({"model": "gpt-4o", "system": "Be kind."}, True)],
)
def test_with_no_model_call_a_prompt_beside_other_words_is_no_question(
    tmp_path, others, is_question
):
    given = {"prompt": "Answer in one line."} | others
    row = only_case(tmp_path, TRACE | {"input": given})
    assert row["input"] == (given["prompt"] if is_question else given)
