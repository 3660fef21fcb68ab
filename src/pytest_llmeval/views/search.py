"""What a search found."""

from collections.abc import Iterator

from pytest_llmeval.files import excerpt
from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.search import Hit
from pytest_llmeval.runs.wording import count, label
from pytest_llmeval.views.tables import aligned, width_of
from pytest_llmeval.views.terminal import Colour, Line

COLOURS: dict[str, Colour] = {"pass": "green", "miss": "red", "failed": "red", "error": "yellow"}


def hit_row(result: Result, hit: Hit) -> dict[str, object]:
    found = {name: getattr(hit, name) for name in ("metric", "outcome", "value", "reason")}
    place = {"test": result.test, "case": result.case, "trial": result.trial}
    return place | found | {"metadata": result.metadata}


def hit_lines(hits: list[tuple[Result, Hit]], most: int, width: int) -> Iterator[Line]:
    trials = any(result.trial for result, _ in hits)
    rows = [
        (
            excerpt(result.case, 40) + (f" (trial {result.trial})" if trials else ""),
            label(result.test, hit.metric),
            hit.outcome,
            hit.reason,
        )
        for result, hit in hits[:most]
    ]
    for (*cells, reason), start in zip(rows, aligned([row[:3] for row in rows]), strict=True):
        text = f"{start}  {excerpt(reason, max(width - width_of(start) - 2, 30))}"
        yield text.rstrip(), "" if cells[2] == "pass" else COLOURS.get(cells[2], "")
    if not hits:
        yield "Nothing matches.", ""
        return
    cases = count(len({(result.test, result.case) for result, _ in hits}), "case")
    more = f"; the first {most:,} are shown (--limit)" if len(hits) > most else ""
    yield f"{count(len(hits), 'score')} in {cases}{more}. `llmeval explain CASE` opens one.", ""
