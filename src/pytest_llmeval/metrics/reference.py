"""The registry described for people: what `llmeval metrics` and the reference page show."""

import inspect

import msgspec

from pytest_llmeval.files import as_text
from pytest_llmeval.metrics.base import Metric, defaults
from pytest_llmeval.metrics.judging.judge import Judged
from pytest_llmeval.metrics.registry import registry

_HEAD = """\
# Metrics

Import a metric's class from `pytest_llmeval`, or use its name in a YAML eval. Its value runs from
0 to 1, and higher is better. `llmeval metrics` lists what is installed, with a line on each.
"""
_COMMON = """\
Each entry says whether the metric needs a judge, which costs a model call, and which of the case's
columns. A setting or `score()` can stand in for a column. One shown as `…` is read from the case
if you leave it out. These settings are not repeated below:

| Setting | Of | Meaning |
| --- | --- | --- |
| `name` | all | What reports and the policy call it |
| `threshold` | all | The lowest value that passes: 0.5, unless shown below |
| `needs` | all | The metrics that must pass before it runs |
| `higher_is_better` | judged, and your own | [Evals](../guides/evals.md#where-lower-is-better) |
| `model`, `jury`, `arbiter` | judged | Who judges: see [Judges](../guides/judges.md) |

A package adds its own subclasses of `Metric` by naming their module under the entry point group
`llmeval.metrics`. `llmeval metrics --markdown` writes this page."""
# The index of the page, by the last part of each metric's module.
_TOPICS = {
    "Text": ("text",),
    "A number or a class": ("number", "math_answers", "labels"),
    "Likeness to a reference": ("overlap",),
    "JSON and other formats": ("json_checks", "syntax"),
    "Lists": ("lists",),
    "Quality, by a judge": ("rubric", "answers", "pairwise", "logic", "facts"),
    "Retrieval and its use": ("retrieval", "rag", "quotes"),
    "Agents and conversations": ("tools", "agents"),
    "Safety": ("safety",),
    "Code": ("checks",),
    "Cost and time": ("usage",),
    "Parts, or several things together": ("combine", "panel"),
}
_OTHER = "By a person or another tool"


class Entry(msgspec.Struct):
    name: str
    cls: str
    package: str
    judged: bool
    requires: tuple[str, ...]
    settings: list[str]
    summary: str
    description: str

    @property
    def signature(self) -> str:
        return f"{self.cls}({', '.join(self.settings)})"


def entries() -> list[Entry]:
    found = []
    for name, kind in registry().items():
        description = inspect.cleandoc(kind.__doc__ or "")
        found.append(
            Entry(
                name,
                kind.__name__,
                kind.__module__.partition(".")[0],
                issubclass(kind, Judged),
                tuple(kind.requires),
                _settings(kind),
                " ".join(description.partition("\n\n")[0].split()),
                description,
            )
        )
    return found


def _settings(kind: type[Metric]) -> list[str]:
    common = defaults(Judged if issubclass(kind, Judged) else Metric)
    return [
        name if default is msgspec.NODEFAULT else f"{name}={_shown(default)}"
        for name, default in defaults(kind).items()
        if name not in common or common[name] != default
    ]


def _shown(value: object) -> str:
    if value is msgspec.UNSET:
        return "…"
    return as_text([value])[1:-1] if value and isinstance(value, str | tuple) else repr(value)


def _topic(kind: type[Metric]) -> str:
    module = kind.__module__.rpartition(".")[2]
    return next((topic for topic, modules in _TOPICS.items() if module in modules), _OTHER)


def page(listed: list[Entry]) -> str:
    lines, kinds = [_HEAD, "| To check | Use |", "| --- | --- |"], registry()
    for topic in (*_TOPICS, _OTHER):
        if links := [f"[`{e.cls}`](#{e.name})" for e in listed if _topic(kinds[e.name]) == topic]:
            lines.append(f"| {topic} | {', '.join(links)} |")
    lines += ["", _COMMON]
    for entry in listed:
        needs = ["a judge"] * entry.judged + [f"`{column}`" for column in entry.requires]
        head = f"`{entry.signature}`" + f" needs {' and '.join(needs)}." * bool(needs)
        lines += ["", f"## {entry.name}", "", head, "", entry.description]
    return "\n".join(lines)
