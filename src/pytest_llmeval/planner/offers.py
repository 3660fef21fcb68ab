"""The metrics that a plan may use on one dataset, and the check that one does fit it."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.cases.case import Case
from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.metrics.base import Metric, Sample
from pytest_llmeval.metrics.judging.judge import Judged
from pytest_llmeval.metrics.registry import registry
from pytest_llmeval.metrics.yaml_evals import takes
from pytest_llmeval.models.prompts import Prompts
from pytest_llmeval.outputs.reading import text_of
from pytest_llmeval.project import PROMPTS
from pytest_llmeval.runs.records import Usage

KNOWLEDGE = "knowledge"  # the one setting that is the user's to give, and never a model's
PROBED_CASES = 200
_STAND_IN = "An answer."  # for an output that does not exist yet


@dataclass(frozen=True)
class Offer:
    name: str
    about: str
    setting: msgspec.structs.FieldInfo | None = None  # the one that the model has to write

    def line(self) -> str:
        needs = f" Setting: its {self.setting.name}." if self.setting else ""
        return f"{self.name}: {self.about}{needs}"

    def settings(self, text: str) -> dict[str, object]:
        if self.setting is None:
            return {}
        if text.strip() in ("", "null"):
            raise ValueError(f"{self.name} needs its {self.setting.name} as the setting.")
        try:
            return {self.setting.name: text if self.setting.type is str else json.loads(text)}
        except (ValueError, RecursionError):
            return {self.setting.name: text}


def offers(cases: list[Case], has_knowledge: bool) -> dict[str, Offer]:
    found, columns = {}, shared_columns(cases)
    for name, kind in registry().items():
        fields = msgspec.structs.fields(kind)
        needed = [field for field in fields if field.required]
        needed = needed or ([] if _stands_alone(kind) else [fields[0]])
        if KNOWLEDGE in kind.__struct_fields__ and not has_knowledge:
            continue
        needed = [field for field in needed if field.name != KNOWLEDGE]
        # A reply is text, so it cannot hold other metrics or code.
        written = not any(
            takes(field.type, kind) for field in needed for kind in (Metric, Callable)
        )
        # What else is async calls models in ways whose cost cannot be told.
        priced = issubclass(kind, Judged) or not inspect.iscoroutinefunction(kind.measure)
        if not (written and priced and len(needed) <= 1 and set(kind.requires) <= columns):
            continue
        if needed or KNOWLEDGE in kind.__struct_fields__ or not misfit(kind(), cases[:3]):
            about = (inspect.getdoc(kind) or "").partition("\n")[0].replace("`", "")
            found[name] = Offer(name, about, *needed)
    return found


def _stands_alone(kind: type[Metric]) -> bool:
    try:
        kind()
    except (LlmevalError, TypeError, ValueError):
        return False
    return True


def shared_columns(cases: list[Case]) -> set[str]:
    """Those that every case has."""
    names = {"input", "expected", "context", "criteria", *cases[0].columns}
    return {name for name in names if all(case.get(name) not in (None, "", []) for case in cases)}


def prompted(root: Path, name: str, cases: list[Case]) -> list[str]:
    """The prompt's text for each of the first cases. Raises InputError if one lacks a variable."""
    prompt = Prompts(root / PROMPTS).get(name)
    messages = (prompt.messages(case.variables()) for case in cases[:PROBED_CASES])
    return ["".join(map(text_of, sent)) for sent in messages]


def misfit(metric: Metric, cases: list[Case]) -> str | None:
    """Why it cannot score one of the cases, as far as trying that calls no model."""
    attempt: Any = metric.question if isinstance(metric, Judged) else metric.measure
    for case in () if inspect.iscoroutinefunction(attempt) else cases[:PROBED_CASES]:
        try:
            usage = None if "output" in case else Usage(calls=1, cost=0.0)
            attempt(Sample(case.get("output", _STAND_IN), case, usage=usage))
        except Exception as error:  # in a run, the score would be an error
            return f"it cannot score the case {case.id}: {error}"
    return None
