"""A verdict as GitHub-flavoured Markdown. Every text from a user or model stays text."""

import re
from collections.abc import Iterator

from pytest_llmeval.files import excerpt
from pytest_llmeval.gate.wording import count
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.verdict import CaseChange, Verdict
from pytest_llmeval.views import cells
from pytest_llmeval.views.terminal import inert

MAX_CHARS = 60_000  # GitHub refuses a comment of over 65,536
_MARKS = {"pass": "✅", "blocked": "❌", "unjudged": "⚠️"}
_JOINER = "\u2060"  # invisible, and enough to stop GitHub from linking or notifying


def text(value: str) -> str:
    """Text that shows as it is, in a paragraph or a table's cell."""
    value = re.sub(r"([@#])(?=\w)|(:)(?=//|\w+:)|(?<=\bwww)(\.)", rf"\1\2\3{_JOINER}", inert(value))
    value = re.sub(r"[\\`*\[\]<>|~$&!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", value)
    return re.sub(r"^(\s*\d*)([#+=.)-])(?=\s|[#=-])", r"\1\\\2", value)


def sentence(value: str) -> str:
    """One of the gate's own sentences, whose commands stay code."""
    parts = re.split(r"(`(?:llmeval|pytest) [\w -]+`)", value)
    return "".join(part if n % 2 else text(part) for n, part in enumerate(parts))


def verdict_markdown(report: Report, link: str | None = None, limit: int = MAX_CHARS) -> str:
    """The verdict comes first; what does not fit in `limit` bytes is counted and left out."""
    verdict = report.gate
    where = f"[the full report]({link})" if link else "the full report"
    against = f" against {text(verdict.base)}" if verdict.base else ""
    page = _Page(limit - 1000 - 2 * len(where))
    page.add(
        f"## {_MARKS[verdict.verdict]} Quality gate {cells.HEADLINES[verdict.verdict]}{against}"
    )
    page.add_rows("", _bullets(verdict.reasons), "reasons", share=0.3)
    page.add_rows("", [f"**Next:** {sentence(step)}\n" for step in verdict.next_steps], "steps")
    page.add_rows(_header("test", *cells.COLUMNS), list(_rows(verdict)), "rows", share=0.5)
    page.add_rows("", _bullets([cells.spending(verdict), *verdict.notes]), "notes", share=0.2)
    for title, changes in ((cells.broke_title(verdict), verdict.broke), ("Fixed", verdict.fixed)):
        if changes:
            summary = f"{title}: {count(len(cells.by_case(changes)), 'case')}"
            page.add(f"<details><summary>{summary}</summary>")
            header = _header("case", "metric", "input", "before", "now", "reason")
            share = 0.8 if verdict.fixed and title != "Fixed" else 1
            page.add_rows(header, list(map(_change, changes[:2000])), "rows", share, len(changes))
            page.add("</details>")
    if link or page.cut:
        page.add(f"Every case and its evidence is in {where}.")
    return "\n\n".join(page.blocks) + "\n"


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
        kept, room = [], self.room * share - len(header)
        for row in rows:
            if (room := room - len(row.encode()) - 1) < 0:
                break
            kept.append(row)
        if kept:
            self.add("\n".join(filter(None, [header, *kept])).rstrip())
        if left_out := (total or len(rows)) - len(kept):
            self.add(f"{left_out:,} more {noun} are left out.")
            self.cut = True


def _bullets(sentences: list[str]) -> list[str]:
    return [f"- {sentence(excerpt(item, 1000))}" for item in sentences if item]


def _header(*titles: str) -> str:
    return f"| {' | '.join(titles)} |\n{'| --- ' * len(titles)}|"


def _rows(verdict: Verdict) -> Iterator[str]:
    tests = cells.sections(verdict)
    names = cells.test_names(tests)
    for test, entries in tests.items():
        for number, entry in enumerate(entries):
            row = [text(cell) for cell in cells.cells(entry, verdict)]
            if entry.standing == "blocked" and verdict.verdict == "blocked":
                row = [f"**{cell}**" if cell else "" for cell in row]
            title = "" if number else text(cells.heading(names[test], entries))
            yield f"| {' | '.join([title, *row])} |"


def _change(change: CaseChange) -> str:
    row = [
        excerpt(change.case, 100),
        f"{change.metric} {cells.movement(change)}",
        change.input,
        change.output_before,
        change.output_after,
        change.reason,
    ]
    return f"| {' | '.join(map(text, row))} |"
