"""A verdict as lines for a terminal or a log."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Literal

from pytest_llmeval.files import excerpt
from pytest_llmeval.runs.report import Report, short_name
from pytest_llmeval.runs.verdict import CaseChange, Verdict
from pytest_llmeval.runs.wording import some
from pytest_llmeval.summary.evals import Entry, by_group, standing_of
from pytest_llmeval.views import verdict_rows
from pytest_llmeval.views.breakdowns import breakdowns
from pytest_llmeval.views.tables import aligned, without_empty_columns

Colour = Literal["", "red", "green", "yellow", "bold"]
Line = tuple[str, Colour]
SHOWN_CASES = 10
_SHOWN_TESTS, _SHOWN_LINES = 3, 8  # of what changed; the lines are for each sign
_CRITERION = 48  # characters
_VERDICTS: dict[str, Colour] = {"pass": "green", "blocked": "red", "unjudged": "yellow"}
_STANDINGS: dict[str, Colour] = {"blocked": "red", "undecided": "yellow"}
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def inert(line: str) -> str:
    """One line that neither a terminal nor a CI runner reads as a command."""
    line = _CONTROL.sub(" ", line)
    return (
        re.sub(r"^(\s*):(?=:)", r"\1: ", line).replace("##[", "## [").replace("##vso[", "## vso[")
    )


def verdict_lines(
    report: Report, width: int = 100, most: int | None = SHOWN_CASES, *, conclude: bool = True
) -> list[Line]:
    """At `most` so many cases are shown whole. Without `conclude`, only the figures."""
    width, lines = max(width, 60), list(_figures(report))
    lines += _cases(report, width, most) if conclude else ()
    for note in filter(None, [verdict_rows.spending(report.gate), *report.gate.notes]):
        lines += wrapped(note, width)
    if conclude:
        lines += _diagnoses(report.gate, width, whole=most is None)
        lines += conclusion(report.gate, width)
        lines += (line for s in report.gate.next_steps for line in wrapped(f"Next: {s}", width))
    return [(inert(text), colour) for text, colour in lines]


def _figures(report: Report) -> Iterator[Line]:
    verdict = report.gate
    # Each heading's rows. A group has one table, in which a test of one metric takes one row.
    blocks: dict[str, list[tuple[list[str], str]]] = {}
    for group, tests in by_group(verdict, report.tests).items():
        for test in tests:
            entries: list[Entry] = [*test.metrics, *test.budgets]
            rows = [(verdict_rows.cells(e, verdict), standing_of(e, verdict)) for e in entries]
            about = test.info.description
            if not group:
                blocks[test.name + verdict_rows.size(test) + (f": {about}" if about else "")] = rows
                continue
            criterion = excerpt(about or test.name, _CRITERION)
            if len(rows) == 1:
                rows[0][0][0] = criterion
            else:
                rows = [([criterion, *[""] * (len(verdict_rows.COLUMNS) - 1)], "")] + [
                    ([f"  {row[0]}", *row[1:]], standing) for row, standing in rows
                ]
            blocks.setdefault(group, []).extend(rows)
    lines = iter(
        table([verdict_rows.COLUMNS, *(row for rows in blocks.values() for row, _ in rows)])
    )
    header = next(lines, "")
    for title, rows in blocks.items():
        yield from ((title, "bold"), (header, ""))
        yield from ((next(lines), _STANDINGS.get(standing, "")) for _, standing in rows)
        yield "", ""
    for title, small in breakdowns(report):
        yield title, "bold"
        yield from ((line, "") for line in [*table(small), ""])


def _cases(report: Report, width: int, most: int | None) -> Iterator[Line]:
    verdict = report.gate
    broke_heading, fixed_heading = verdict_rows.headings(verdict)
    if broke := verdict_rows.by_case(verdict.broke):
        yield broke_heading, "bold"
        for changes in broke[:most]:
            yield from _case(changes, report, width)
        if most is not None and len(broke) > most:
            rest = some((changes[0].case for changes in broke[most:]), 30)
            yield from wrapped(f"also (-v shows them): {rest}", width, "  ")
        yield "", ""
    if fixed := [changes[0].case for changes in verdict_rows.by_case(verdict.fixed)]:
        yield from wrapped(f"{fixed_heading}: {some(fixed, 10)}", width)


def _diagnoses(verdict: Verdict, width: int, *, whole: bool) -> Iterator[Line]:
    if not verdict.diagnoses:
        return
    from pytest_llmeval.views import diagnosis

    sections = diagnosis.sections(verdict, None if whole else _SHOWN_LINES)
    for section in sections if whole else sections[:_SHOWN_TESTS]:
        yield from (("", ""), (f"{diagnosis.TITLE} in {section.title}", "bold"))
        for found in section.findings:
            yield from wrapped(("" if found.leads else "Then: ") + found.sentence, width, "  ")
            for sign, line in found.lines:
                colour: Colour = "red" if sign == "-" else "green"
                yield from ((text, colour) for text, _ in wrapped(f"{sign} {line}", width, "    "))
            yield from wrapped(" ".join(found.details), width, "    ")
        for remark in section.remarks:
            yield from wrapped(remark, width, "  ")
    if rest := [] if whole else [section.title for section in sections[_SHOWN_TESTS:]]:
        yield from wrapped(f"-v shows what changed in {some(rest)}.", width)
    yield "", ""


def conclusion(verdict: Verdict, width: int) -> Iterator[Line]:
    against = f" against {verdict.base}" if verdict.base else ""
    colour = _VERDICTS[verdict.verdict]
    headline = verdict_rows.HEADLINES[verdict.verdict]
    yield f"Quality gate {headline}{against}{verdict_rows.despite(verdict)}.", colour
    for reason in verdict.reasons:
        yield from ((text, colour) for text, _ in wrapped(f"- {reason}", width, "  "))


def _case(changes: list[CaseChange], report: Report, width: int) -> Iterator[Line]:
    first = changes[0]
    info = report.tests.get(first.test)
    place = f"  ({info.path}:{first.line})" if info and info.path and first.line else ""
    several = sum(not info.shared for info in report.tests.values()) > 1
    name = f"{short_name(first.test)}[{first.case}]" if several else first.case
    yield f"  {name}{place}", "red"
    for change in changes:
        reason = f": {change.reason}" if change.reason else ""
        yield from wrapped(verdict_rows.movement(change) + reason, width, "    ")
    shown = {"input": first.input, "before": first.output_before, "now": first.output_after}
    for title, text in shown.items():
        if text:
            yield f"    {title + ':':<8}{excerpt(text, width - 12)}", ""


def wrapped(text: str, width: int, indent: str = "") -> Iterator[Line]:
    lines = textwrap.wrap(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return ((line, "") for line in lines)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned columns under a header: text at the two ends, figures between. Empty ones go."""
    if not (rows := without_empty_columns(rows)):
        return []
    figures = range(1, len(rows[0]) - (not rows[0][-1]))
    return [f"  {line}".rstrip() for line in aligned(rows, figures)]
