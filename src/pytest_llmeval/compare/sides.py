"""A side of a comparison: a whole run, or what one variant or model did in it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from pytest_llmeval.runs.report import Eval, Report
from pytest_llmeval.summary.run import CaseRow, RunSummary
from pytest_llmeval.summary.score_columns import ScoreColumns

MAX_SIDES = 26  # a page gives each a letter


@dataclass(frozen=True)
class Side:
    name: str
    run: Report | RunSummary
    tests: dict[str, ScoreColumns]  # by the name under which tests are paired
    rows: Callable[[str, list[str]], dict[str, CaseRow]]  # of these cases of a test
    label: str = ""  # what it is, in a few words
    is_column: bool = False  # a variant or model, and not a whole run


def columns_of_run(run: Side) -> dict[str, Side]:
    """A side for each variant, for each model, and for each variant on a model."""
    sides: dict[str, Side] = {}
    for columns, base, info in _with_columns(run):
        choices = [(info.variant, "variant", info.model), (info.model, "model", info.variant)]
        if info.variant and info.model:
            choices.append((info.column, "variant and model", None))
        for name, label, other in choices:
            if name:
                own = replace(run, name=name, tests={}, label=label, is_column=True)
                sides.setdefault(name, own).tests[_with_parameter(base, other)] = columns
    return sides


def column_groups(run: Side) -> list[list[str]]:
    """The names that belong side by side: those of one test, unless another has them all too."""
    by_test: dict[str, list[str]] = defaultdict(list)
    for _, base, info in _with_columns(run):
        by_test[base].append(info.column or "")
    groups: list[list[str]] = []
    for names in by_test.values():
        wider = any(set(names) < set(others) for others in by_test.values())
        if len(names) > 1 and not wider and set(names) not in map(set, groups):
            groups.append(names)
    return groups


def _with_columns(run: Side) -> list[tuple[ScoreColumns, str, Eval]]:
    """Each test that has a variant or model and ran, with its id less those."""
    infos = ((each, run.run.tests.get(each.test)) for each in run.tests.values() if each.column)
    return [(each, info.without_column(each.test), info) for each, info in infos if info]


def _with_parameter(test: str, last: str | None) -> str:
    if last is None:
        return test
    return f"{test[:-1]}-{last}]" if test.endswith("]") else f"{test}[{last}]"
