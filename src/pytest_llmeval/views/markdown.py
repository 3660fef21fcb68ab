"""A verdict as GitHub-flavoured Markdown. Every text from a user or model stays text."""

import re
from collections.abc import Iterable, Iterator

from pytest_llmeval.files import excerpt
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.verdict import CaseChange, Verdict
from pytest_llmeval.summary.evals import Entry, by_group, standing_of, test_names
from pytest_llmeval.views import diagnosis, verdict_rows
from pytest_llmeval.views.breakdowns import breakdowns
from pytest_llmeval.views.tables import without_empty_columns
from pytest_llmeval.views.terminal import inert

MAX_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters
_MARKS = {"pass": "✅", "blocked": "❌", "unjudged": "⚠️"}
_JOINER = "\u2060"  # invisible, and enough to stop GitHub from linking or notifying
_ARROW = "&nbsp;→&nbsp;"  # keeps a narrow column from breaking a movement
_MAX_BREAKDOWNS = 10
_MAX_LINES = 12  # removed from a prompt, and as many added
_MAX_CASES = 1000  # more than can fit


def quiet(value: str) -> str:
    """One line with no mention, link, issue number or emoji code, on GitHub or in a chat."""
    triggers = r"@|#(?=\w)|:(?=//|[\w+-]{1,50}:(?!:))|(?i:www(?=\.)|gh-(?=\d))"
    return re.sub(triggers, rf"\g<0>{_JOINER}", inert(value))


def text(value: str) -> str:
    """Text that shows as it is, in a paragraph or a table's cell."""
    value = re.sub(r"[\\`*\[\]<>|~$&!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", quiet(value))
    if value.count("$") > 1:  # GitHub finds formulas after it has parsed the backslashes away
        value = value.replace("\\$", "<span>$</span>")
    return re.sub(r"^(\s*\d*)([#+=.)-])(?=\s|[#=-]|$)", r"\1\\\2", value)


def sentence(value: str) -> str:
    """One of the gate's own sentences, whose commands stay code."""
    parts = re.split(r"(`(?:(?:llmeval|pytest) [\w ./-]+|[a-z_.]+)`)", excerpt(value, 1000))
    return "".join(part if n % 2 else text(part) for n, part in enumerate(parts))


def verdict_markdown(report: Report, link: str | None = None, commit: str | None = None) -> str:
    """The verdict comes first; what does not fit is counted and left out."""
    verdict = report.gate
    where = f"[the full report]({link})" if link else "the full report"
    against = f" against {text(excerpt(verdict.base))}" if verdict.base else ""
    page = _Page(MAX_BYTES - 1500 - len(where))
    headline, despite = verdict_rows.HEADLINES[verdict.verdict], verdict_rows.despite(verdict)
    page.add(f"## {_MARKS[verdict.verdict]} Quality gate {headline}{against}{despite}")
    page.add_rows("", _bullets(verdict.reasons), "reasons", share=0.3)
    steps = [f"**Next:** {sentence(step)}\n" for step in verdict.next_steps]
    page.add_rows("", steps, "steps", share=0.2)
    page.add_rows("", list(_diagnoses(verdict)), "findings", share=0.25)
    page.add_rows(*_table(("test", *verdict_rows.COLUMNS), list(_rows(report))), "rows", share=0.5)
    page.add_rows(
        "", _bullets([verdict_rows.spending(verdict), *verdict.notes]), "notes", share=0.2
    )
    tables = breakdowns(report)
    broke_heading, fixed_heading = verdict_rows.headings(verdict)
    for title, changes, share in (
        (broke_heading, verdict.broke, 0.8 if verdict.fixed or tables else 1),
        (fixed_heading, verdict.fixed, 0.7 if tables else 1),
    ):
        if cases := verdict_rows.by_case(changes):
            names = test_names({change.test for change in changes})
            header, rows = _table(
                ("case", "score", "input", "before", "now", "reason"),
                [_case(changes, names) for changes in cases[:_MAX_CASES]],
            )
            page.add(f"<details><summary>{title}</summary>")
            page.add_rows(header, rows, "cases", share, len(cases))
            page.add("</details>")
    if tables:
        page.add("<details><summary>Breakdowns</summary>")
        for title, (titles, *body) in tables[:_MAX_BREAKDOWNS]:
            header, rows = _table(map(text, titles), [list(map(text, row)) for row in body])
            page.add_rows(f"{_bold(text(excerpt(title)))}\n\n{header}", rows, "rows")
        page.left_out(len(tables) - _MAX_BREAKDOWNS, "tables")
        page.add("</details>")
    closing = [f"Commit {text(commit[:7])}."] if commit else []
    if page.cut or (link and report.tests):
        closing.append(f"Every case and its evidence is in {where}.")
    elif link:
        closing.append(f"See [the run]({link}).")
    return "\n\n".join(filter(None, [*page.blocks, " ".join(closing)])) + "\n"


class _Page:
    def __init__(self, room: int) -> None:
        self.blocks: list[str] = []
        self.room, self.cut = room, False

    def add(self, block: str) -> None:
        self.blocks.append(block)
        self.room -= len(block.encode()) + 2

    def add_rows(
        self, header: str, rows: list[str], noun: str, share: float = 1, total: int = 0
    ) -> None:
        kept, room = [], self.room * share - len(header.encode())
        for row in rows:
            if (room := room - len(row.encode()) - 1) < 0:
                break
            kept.append(row)
        if kept:
            self.add("\n".join(filter(None, [header, *kept])).rstrip())
        self.left_out((total or len(rows)) - len(kept), noun)

    def left_out(self, number: int, noun: str) -> None:
        if number > 0:
            self.add(f"{number:,} more {noun} are left out.")
            self.cut = True


def _bold(cell: str) -> str:
    return f"**{cell.strip()}**" if cell.strip() else ""


def _bullets(sentences: list[str]) -> list[str]:
    return [f"- {sentence(item)}" for item in sentences if item]


def _table(titles: Iterable[str], rows: list[list[str]]) -> tuple[str, list[str]]:
    """The header and the rows, from cells that are Markdown. Empty columns go."""
    if not (kept := without_empty_columns([list(titles), *rows])):
        return "", []
    header, *body = map(table_row, kept)
    return f"{header}\n{table_row(['---'] * len(kept[0]))}", body


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _diagnoses(verdict: Verdict) -> Iterator[str]:
    """Blocks that each stand alone, so that none is cut inside its fence."""
    for section in diagnosis.sections(verdict, _MAX_LINES):
        blocks = []
        for found in section.findings:
            block = "- " + "Then: " * (not found.leads) + sentence(found.sentence)
            block += "".join(f" {text(excerpt(detail, 500))}" for detail in found.details)
            if found.lines:  # after its sign, no line can close the fence
                lines = ["```diff", *(f"{sign} {quiet(line)}" for sign, line in found.lines), "```"]
                block += "".join(f"\n  {line}" for line in lines)
            blocks.append(block)
        blocks += _bullets(section.remarks)
        yield f"\n{_bold(f'{diagnosis.TITLE} in {text(excerpt(section.title))}')}\n\n{blocks[0]}"
        yield from blocks[1:]


def _rows(report: Report) -> Iterator[list[str]]:
    verdict = report.gate
    for group, tests in by_group(verdict, report.tests).items():
        if group:
            yield [_bold(text(excerpt(group))), *[""] * len(verdict_rows.COLUMNS)]
        for test in tests:
            title = text(excerpt(test.name) + verdict_rows.size(test))
            if test.info.description:
                title += f"<br><sub>{text(excerpt(test.info.description, 200))}</sub>"
            entries: list[Entry] = [*test.metrics, *test.budgets]
            for number, entry in enumerate(entries):
                row = [text(excerpt(cell)) for cell in verdict_rows.cells(entry, verdict)]
                if standing_of(entry, verdict) == "blocked":
                    row = list(map(_bold, row))
                yield ["" if number else title, *row]


def _case(changes: list[CaseChange], names: dict[str, str]) -> list[str]:
    """One row, however many of the case's metrics moved."""

    def lines(items: Iterable[str], length: int) -> str:
        return "<br>".join(text(excerpt(item, length)) for item in items if item)

    first, shown = changes[0], changes[:5]
    return [
        lines([first.case, names[first.test] if len(names) > 1 else ""], 100),
        lines(map(verdict_rows.movement, shown), 120).replace(" → ", _ARROW),
        *(lines([cell], 200) for cell in (first.input, first.output_before, first.output_after)),
        lines((change.reason for change in shown), 400),
    ]
