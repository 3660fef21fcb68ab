"""A trace as a dataset's row."""

import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pytest_llmeval.cases.case import to_case
from pytest_llmeval.cases.files import with_files
from pytest_llmeval.documents import too_deep
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import digest, excerpt, plain, to_json
from pytest_llmeval.metrics.rules.common import folded
from pytest_llmeval.trace_import.payloads import MissingAttachment
from pytest_llmeval.trace_import.questions import Question
from pytest_llmeval.trace_import.redaction import Redactor
from pytest_llmeval.trace_import.traces import Trace

Row = dict[str, Any]
_ERROR_LENGTH = 300


class NoCase(Exception):
    """Why a trace gives none, in words that follow a count."""


def case_id(question: Any) -> str:
    """The same for inputs that differ only in spacing or in upper and lower case."""
    text = folded(to_json(_spaced(question), ordered=True).decode())
    return f"trace-{digest(text)}"


def _spaced(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spaced(item) for key, item in value.items()}
    if isinstance(value, list):
        alone = len(value) == 1 and isinstance(value[0], dict) and value[0].get("role") == "user"
        return _spaced(value[0].get("content")) if alone else list(map(_spaced, value))
    return " ".join(value.split()) if isinstance(value, str) else value


def row_of(trace: Trace, redactor: Redactor, root: Path) -> tuple[Row, Counter[str]]:
    """The masked row, and how many values of each kind were masked."""
    try:
        row, masked = redactor.row(plain(_unmasked(trace)))
        if too_deep(row):
            raise RecursionError
        # Words such as "docs/terms.pdf" would send the project's own file to a model.
        if with_files(to_case(row, trace.id, 0), root, None, trace.id).files:
            raise MissingAttachment
    except (MissingAttachment, InputError):
        raise NoCase("with an attachment that the export does not hold") from None
    except RecursionError:
        raise NoCase("nested too deeply") from None
    metadata = {"trace_id": trace.id, "source": trace.steps[0].source} | row["metadata"]
    if trace.start:
        metadata["time"] = f"{datetime.fromtimestamp(trace.start, UTC):%Y-%m-%dT%H:%M:%SZ}"
    if trace.error:  # cut only now, since a part of a key would not have been found
        metadata["error"] = excerpt(metadata["error"], _ERROR_LENGTH)
    return {"id": case_id(row["input"])} | row | {"metadata": metadata}, masked


def _unmasked(trace: Trace) -> Row:
    if (question := Question(trace).read()) is None:
        if any(step.input for step in trace.calls or trace.steps):
            raise NoCase("with no message of a user that can be read")
        if trace.calls:
            raise NoCase("whose messages were not recorded")
        raise NoCase("with no model call and no input")
    corrections, _ = trace.corrections()
    metadata = {
        # An id that the application chose may say who the user is.
        "trace_id": None if re.fullmatch(r"[\da-fA-F-]{32,}", trace.id) else trace.id,
        "model": trace.calls[-1].model if trace.calls else None,
        "error": trace.error,
        "feedback": {f.name: f.value for f in trace.feedback if f.name and f.value is not None},
        "comments": list(dict.fromkeys(f.comment for f in trace.feedback if f.comment)),
    }
    row = {
        "input": question,
        "expected": corrections[-1] if corrections else None,
        "output": trace.answer(),
        "metadata": {name: value for name, value in metadata.items() if value},
    }
    return {name: value for name, value in row.items() if value is not None}
