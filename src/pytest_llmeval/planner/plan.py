"""A plan, and the YAML eval that it is saved as."""

import json
import re
import textwrap
from dataclasses import dataclass

from pytest_llmeval.cases.case import Case
from pytest_llmeval.runs.wording import count, dollars


@dataclass(frozen=True)
class Brief:
    """What the user asked for."""

    request: str
    dataset: str
    cases: list[Case]
    prompt: str | None = None
    call: str | None = None
    knowledge: str | None = None
    concurrency: int | None = None


@dataclass(frozen=True)
class Step:
    dimension: str  # the name of its score
    metric: str
    settings: dict[str, object]
    reason: str

    @property
    def entry(self) -> dict[str, dict[str, object]]:
        return {self.metric: {"name": self.dimension, **self.settings}}


@dataclass(frozen=True)
class Cost:
    """For one trial. `dollars` is None where a price is unknown."""

    app_calls: int | None  # None where the project's own code makes them
    judge_calls: int
    dollars: float | None

    def sentence(self, cases: int) -> str:
        calls = [count(self.judge_calls, "judge call")]
        calls += [count(self.app_calls, "application call")] if self.app_calls else []
        price = "a price is unknown" if self.dollars is None else f"about {dollars(self.dollars)}"
        beside = ", beside what the application spends" if self.app_calls is None else ""
        return (
            f"Expected cost of one trial of {count(cases, 'case')}: {' and '.join(calls)}; "
            f"{price}{beside}."
        )


@dataclass(frozen=True)
class Plan:
    brief: Brief
    steps: list[Step]
    model: str  # that made it
    cost: Cost

    def yaml(self) -> str:
        brief = self.brief
        lines = _comment(f"Planned by {self.model}. Review it, edit it and commit it.")
        lines += _comment(self.cost.sentence(len(brief.cases)))
        head = {
            "description": brief.request,
            "dataset": brief.dataset,
            "prompt": brief.prompt,
            "call": brief.call,
            "concurrency": brief.concurrency,
        }
        lines += (f"{key}: {_value(value)}" for key, value in head.items() if value)
        lines.append("metrics:")
        for step in self.steps:
            lines += [*_comment(step.reason, "  "), f"  - {step.metric}:"]
            settings = step.entry[step.metric].items()
            lines += (f"      {key}: {_value(value)}" for key, value in settings)
        return "\n".join(lines) + "\n"


def _comment(text: str, indent: str = "") -> list[str]:
    """No line break of any kind survives, so a model's words cannot leave their comment."""
    visible = "".join(character if character.isprintable() else " " for character in text)
    return [f"{indent}# {line}" for line in textwrap.wrap(visible, 96 - len(indent))]


def _value(value: object) -> str:
    """A plain name as it is, and anything else as JSON, which is YAML too."""
    if isinstance(value, str) and re.fullmatch(r"(?!(true|false|null)$)[a-z][a-z0-9_]*", value):
        return value
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
