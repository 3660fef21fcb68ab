"""The registry described for people: what `llmeval metrics` and the reference page show."""

import inspect

import msgspec

from pytest_llmeval.files import as_text
from pytest_llmeval.metrics.base import Metric, defaults
from pytest_llmeval.metrics.judging.judge import Judged
from pytest_llmeval.metrics.registry import registry

_HEAD = """\
# Metrics

`llmeval metrics` lists what is installed, and `llmeval metrics NAME` shows one metric.
`llmeval metrics --markdown` writes this page.

A value runs from 0 to 1, and by default higher is better. Import a metric's class from
`pytest_llmeval`, or use its name in a YAML eval. "Reads" lists the columns that it takes from a
case unless a setting or `score()` gives them.

| Setting | Of | Meaning |
| --- | --- | --- |
| `name` | all | What reports and the policy call it |
| `threshold` | all | The lowest value that passes: 0.5, unless shown below |
| `higher_is_better` | judged, and your own | [Evals](../guides/evals.md#where-lower-is-better) |
| `needs` | all | The metrics that must pass before it runs |
| `model`, `jury`, `arbiter` | judged | Who judges: see [Judges](../guides/judges.md) |

A package adds its own by naming their module under the entry point group `llmeval.metrics`. Each
subclass of `Metric` in it joins the registry.
"""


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
    return as_text([value])[1:-1] if value and isinstance(value, str | tuple) else repr(value)


def page(listed: list[Entry]) -> str:
    lines = [_HEAD, "| Metric | Judged | Reads | Measures |", "| --- | --- | --- | --- |"]
    for entry in listed:
        cells = [
            f"[`{entry.name}`](#{entry.name})",
            "yes" if entry.judged else "",
            ", ".join(f"`{column}`" for column in entry.requires),
            entry.summary.replace("|", "\\|"),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    for entry in listed:
        lines += ["", f"## {entry.name}", "", f"`{entry.signature}`", "", entry.description]
    return "\n".join(lines)
