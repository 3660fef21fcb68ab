"""Records as OTLP, Langfuse and LangSmith export them, and an import in the test's own process."""

import json

from pytest_llmeval.cases.datasets import load
from pytest_llmeval.trace_import.filters import Filters
from pytest_llmeval.trace_import.importer import Importer
from pytest_llmeval.trace_import.redaction import Redactor

SYSTEM = {"role": "system", "content": "You are the shop's assistant."}
NOON = 1740830400  # 2025-03-01T12:00:00Z


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def in_parts(*messages):
    parts = [
        {"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in messages
    ]
    return json.dumps(parts)


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(any_value, value))}}
    return {"stringValue": value} if isinstance(value, str) else {"intValue": str(value)}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(attributes, trace=1, number=1, parent=None, events=(), **more):
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "step",
        "startTimeUnixNano": str((NOON + (trace - 1) * 86400 + number) * 10**9),
        "attributes": pairs(attributes),
        "events": [{"name": name, "attributes": pairs(held)} for name, held in events],
        **more,
    }


def chat(sent, answer="Soon.", **more):
    sent = [SYSTEM, user(sent)] if isinstance(sent, str) else sent
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": in_parts(*sent)}
    return span(attributes | {"gen_ai.output.messages": in_parts(assistant(answer))}, **more)


def otlp(*spans):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": spans}]}]}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def run_import(root, files, sample=None, **filters):
    """`files` maps names to contents. Returns the outcome, and the dataset's rows."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    redactor = Redactor((), personal=True, allow=())
    importer = Importer("cases", root, Filters(**filters), redactor, sample)
    outcome = importer.run(list(dict.fromkeys(root / name.split("/")[0] for name in files)))
    there = (root / "datasets").exists()
    return outcome, [case.row() for case in load("cases", root).cases] if there else []


def only_case(root, *records):
    (row,) = run_import(root, {"export.jsonl": lines(*records)})[1]
    return row
