"""LangSmith's runs and feedback, from its SDK, its API or a bulk export."""

from pytest_llmeval.outputs.objects import Fields, fields_of
from pytest_llmeval.outputs.parts import first
from pytest_llmeval.trace_import.payloads import decoded, objects_in
from pytest_llmeval.trace_import.steps import (
    Entries,
    Feedback,
    Kind,
    Step,
    score_value,
    seconds,
    text,
)

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "chat_model"), "model"),
    "retriever": "retrieval",
    **dict.fromkeys(("tool", "embedding"), "aside"),
}
_REMARKS = {"comment", "note", "notes", "explanation", "few_shot_explanation", "reasoning"}
_BESIDE_A_SCORE = ("output", "outputs", "answer", "expected", "expected_output")
_MODELS = ("model", "auto_eval", "evaluator")  # as sources of feedback
# LangGraph raises these to wait for a person, and to hand over to another agent.
_NO_ERRORS = ("GraphInterrupt(", "ParentCommand(")


def recognises(held: Fields) -> bool:
    # A query's reply has only the fields that it selected.
    is_selected = "inputs" in held and not held.keys().isdisjoint(("start_time", "trace_id"))
    return "run_type" in held or "dotted_order" in held or is_selected or _is_feedback(held)


def entries(held: Fields, record: Fields) -> Entries:
    if _is_feedback(held):
        yield _feedback(held, None, None)
    else:
        yield from _run(held, None)


def _is_feedback(held: Fields) -> bool:
    return "key" in held and not held.keys().isdisjoint(("run_id", "trace_id", "feedback_source"))


def _run(held: Fields, above: Step | None) -> Entries:
    if not (name := text(first(held, ("id", "run_id")))):
        raise ValueError("the run has no id")
    ancestors = decoded(held.get("parent_run_ids")) or [above.id if above else None]
    parent = text(held.get("parent_run_id") or ancestors[-1])
    # It joins the time and id of each run from the root down.
    root = str(held.get("dotted_order", "")).partition(".")[0].partition("Z")[2]
    trace = text(held.get("trace_id")) or root or (above.trace if above else None)
    metadata = fields_of((held | fields_of(decoded(held.get("extra")))).get("metadata"))
    failed = held.get("status") in ("error", "ERROR")
    error = text(held.get("error")) or ("error" if failed else None)
    step = Step(
        source="langsmith",
        trace=trace or (None if parent else name),
        id=name,
        parent=parent,
        name=text(held.get("name")),
        kind=_KINDS.get(str(held.get("run_type")).lower(), "chain"),
        start=seconds(held.get("start_time")),
        input=held.get("inputs"),
        output=held.get("outputs"),
        model=text(metadata.get("ls_model_name")),
        error=None if error and error.startswith(_NO_ERRORS) else error,
    )
    yield step
    for key, stats in (decoded(held.get("feedback_stats")) or {}).items():
        stats = stats if isinstance(stats, dict) else {"avg": stats}
        for value in [stats["avg"]] if stats.get("avg") is not None else stats.get("values") or ():
            yield Feedback(trace=step.trace, step=name, name=key, value=score_value(value))
        for comment in stats.get("comments") or ():
            yield Feedback(trace=step.trace, step=name, comment=text(comment))
    for given in objects_in(first(held, ("feedback", "feedbacks"))):
        yield _feedback(fields_of(given), step.trace, name)
    for child in objects_in(held.get("child_runs")):
        yield from _run(fields_of(child), step)


def _feedback(held: Fields, trace: str | None, run: str | None) -> Feedback:
    value, correction = first(held, ("score", "value")), held.get("correction")
    # Whoever audits an evaluator corrects its score, and says nothing of the right answer.
    if "score" in (audit := fields_of(decoded(correction))):
        value, correction = audit["score"], first(audit, _BESIDE_A_SCORE)
    elif audit and audit.keys() <= _REMARKS:
        correction = None
    if fields_of(decoded(held.get("feedback_source"))).get("type") in _MODELS:
        correction = None
    return Feedback(
        trace=text(held.get("trace_id")) or trace,
        id=text(held.get("id")),
        step=text(held.get("run_id")) or run,
        time=seconds(held.get("modified_at") or held.get("created_at")),
        name=text(held.get("key")),
        value=score_value(value),
        label=text(held.get("value")),
        comment=text(held.get("comment")),
        correction=correction,
    )
