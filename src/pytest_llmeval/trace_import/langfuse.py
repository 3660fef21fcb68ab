"""Langfuse's traces, observations, scores and comments, from its API, its UI or a blob export."""

from typing import Any

from pytest_llmeval.cases.columns import spelling
from pytest_llmeval.outputs.objects import Fields, fields_of
from pytest_llmeval.outputs.parts import first
from pytest_llmeval.trace_import.payloads import decoded, objects_in
from pytest_llmeval.trace_import.steps import (
    WHOLE_TRACE,
    Entries,
    Feedback,
    Kind,
    Step,
    score_value,
    seconds,
    text,
)

_KINDS: dict[str, Kind] = {
    "GENERATION": "model",
    "RETRIEVER": "retrieval",
    **dict.fromkeys(("TOOL", "EMBEDDING", "EVALUATOR", "GUARDRAIL"), "aside"),
}
# The UI's export has a column with a list for each score. These other columns may hold lists too.
_NO_SCORES = {
    *("input", "output", "metadata", "tags", "trace_tags", "observations", "scores", "comments"),
    *("tool_calls", "tool_call_names"),
}
# The API's traces have the first two. The SDKs and the blob export write names in snake_case.
_NOT_FROM_THE_UI = {"htmlPath", "observations", "project_id", "trace_id", "user_id", "start_time"}


def recognises(held: Fields) -> bool:
    is_step = "id" in held and not held.keys().isdisjoint(("timestamp", "start_time", "trace_id"))
    return is_step or _is_score(held) or "object_type" in held


def entries(held: Fields, record: Fields) -> Entries:
    if "object_type" in held:
        about = text(held.get("object_id"))
        trace, step = (about, None) if held["object_type"] == "TRACE" else (None, about)
        yield _comment(held, trace, step)
    elif _is_score(held):
        yield _score(held, None)
    else:
        yield from _step(held, _score_columns(record), None)


def _is_score(held: Fields) -> bool:
    has_value = not held.keys().isdisjoint(("value", "string_value"))
    return "data_type" in held or (has_value and "name" in held and "input" not in held)


def _step(held: Fields, scores: Fields, trace: str | None) -> Entries:
    name, is_trace = (
        str(held["id"]),
        held.keys().isdisjoint(("start_time", "trace_id")) and not trace,
    )
    trace = name if is_trace else text(held.get("trace_id")) or trace or name
    model = text(held.get("model") or held.get("provided_model_name"))
    kind = _KINDS.get(str(held.get("type")).upper(), "chain")
    failed = held.get("level") == "ERROR"
    step = Step(
        source="langfuse",
        trace=trace,
        id=WHOLE_TRACE if is_trace else name,
        parent=text(held.get("parent_observation_id")),
        name=text(held.get("name")),
        kind="aside" if "embed" in (model or "") else kind,
        start=seconds(first(held, ("start_time", "timestamp"))),
        input=held.get("input"),
        output=held.get("output"),
        model=model,
        error=(text(held.get("status_message")) or "error") if failed else None,
    )
    yield step
    for observation in objects_in(held.get("observations")):
        yield from _step(fields_of(observation), {}, trace)
    for score in objects_in(held.get("scores")):
        yield _score(fields_of(score), trace)
    for comment in objects_in(held.get("comments")):
        yield _comment(fields_of(comment), trace, step.id)
    for column, cell in scores.items():
        for value in _values(cell):
            yield Feedback(trace=trace, name=column, value=score_value(value))


def _score_columns(record: Fields) -> Fields:
    """Only the UI's export has them, under `scores` or in its place."""
    if isinstance(scores := decoded(record.get("scores")), dict):
        return scores
    if scores is not None or not _NOT_FROM_THE_UI.isdisjoint(record):
        return {}
    return {name: cell for name, cell in record.items() if spelling(name) not in _NO_SCORES}


def _values(cell: Any) -> list[Any]:
    values = decoded(cell) if isinstance(cell, str) and cell.startswith("[") else cell
    return [v for v in values if isinstance(v, str | int | float)] if type(values) is list else []


def _score(held: Fields, trace: str | None) -> Feedback:
    subject = fields_of(held.get("subject"))  # in version 3 of the API
    about = {f"{subject.get('kind')}_id": subject.get("id")} | subject | held
    feedback = Feedback(
        trace=text(about.get("trace_id")) or trace,
        id=text(held.get("id")),
        step=text(about.get("observation_id")),
        time=seconds(held.get("updated_at") or held.get("timestamp")),
        comment=text(held.get("comment")),
    )
    # Beside the text of a category or a correction, `value` is an index or 0.
    said = held.get("long_string_value") or held.get("string_value")
    value = held.get("value")
    if held.get("data_type") != "CORRECTION":
        feedback.name, feedback.value = text(held.get("name")), score_value(said or value)
    elif held.get("source") != "EVAL":
        feedback.correction = said or (value if subject or value not in (0, "0") else None)
    return feedback


def _comment(held: Fields, trace: str | None, step: str | None) -> Feedback:
    time = seconds(held.get("created_at"))
    return Feedback(trace=trace, step=step, time=time, comment=text(held.get("content")))
