"""An application may record anything as its input and output."""

import json
import random
from contextlib import suppress

import pytest

from pytest_llmeval.cases.datasets import load
from pytest_llmeval.trace_import.redaction import Redactor
from pytest_llmeval.trace_import.rows import NoCase, row_of
from pytest_llmeval.trace_import.steps import Feedback, Step
from pytest_llmeval.trace_import.traces import Trace

KEYS = [
    "role",
    "content",
    "parts",
    "type",
    "text",
    "messages",
    "input",
    "lc",
    "id",
    "kwargs",
    "args",
    "generations",
    "message",
    "choices",
    "data",
    "tool_calls",
    "output",
    "x",
    "uri",
]
WORDS = [
    *[
        "user",
        "assistant",
        "tool",
        "human",
        "ai",
        "text",
        "blob",
        "uri",
        "image_url",
        "HumanMessage",
        "Hello",
    ],
    "",
    "[{",
    None,
    1,
    True,
]
SYSTEM = {"role": "system", "content": "Old prompt."}


def payload(rng, depth):
    kind, inner = rng.randrange(7) if depth else 0, lambda: payload(rng, depth - 1)
    match kind:
        case 0 | 1:
            return rng.choice(WORDS)
        case 2:
            return [inner() for _ in range(rng.randrange(3))]
        case 3:
            return [SYSTEM, {"role": rng.choice(WORDS[:3]), rng.choice(KEYS[1:3]): inner()}]
        case 4:
            return (
                json.dumps(inner()) if rng.random() < 0.2 else {"role": inner(), "content": inner()}
            )
    return {key: inner() for key in rng.sample(KEYS, rng.randrange(4))}


@pytest.mark.quick
def test_any_payload_gives_a_case_that_loads_or_a_reason(tmp_path):
    rng, redactor, rows = random.Random(0), Redactor((), personal=True, allow=()), {}
    for _ in range(2000):
        steps = [
            Step(
                source="s",
                trace="t",
                id=kind,
                parent="chain",
                kind=kind,
                input=payload(rng, 3),
                output=payload(rng, 3),
            )
            for kind in ("chain", "model")
        ]
        with suppress(NoCase):
            trace = Trace("t", [*steps, Feedback(trace="t", correction=payload(rng, 2))])
            row, _ = row_of(trace, redactor, tmp_path)
            rows[row["id"]] = row
    data = [row["input"] for row in rows.values() if isinstance(row["input"], dict)]
    assert data and "Old prompt." not in str(data)
    assert len(load(list(rows.values()), tmp_path).cases) == len(rows) > 50
