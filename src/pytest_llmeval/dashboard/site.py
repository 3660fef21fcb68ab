"""What the pages and the API share: the server's state, and the answers to both."""

from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Query, Request

from pytest_llmeval.compare.comparison import compare
from pytest_llmeval.compare.names import find_sides
from pytest_llmeval.compare.records import RunComparison
from pytest_llmeval.compare.sides import MAX_SIDES, Side
from pytest_llmeval.config.policy import load_policy
from pytest_llmeval.dashboard.importer import Importer
from pytest_llmeval.dashboard.job import Job
from pytest_llmeval.errors import InputError
from pytest_llmeval.history import cases
from pytest_llmeval.history.schema import runs
from pytest_llmeval.history.sides import find_side, newest_with_columns
from pytest_llmeval.history.store import History, Run
from pytest_llmeval.runs.labels import LABELS, Labels, read_labels

TREND_RUNS = 200


@dataclass(frozen=True)
class Site:
    history: History
    importer: Importer
    job: Job


def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _history(request: Request, project: str = "") -> History:
    """With the local runs brought up to date. A page can say that some are still to come."""
    site = _site(request)
    if request.url.path.startswith("/api/") and not request.state.in_browser:
        site.importer.finish()  # a script must not take an older run for the latest
    else:
        request.state.importing = site.importer.start()
    project = project or request.state.project or site.history.project
    return History(site.history.database, site.history.root, project)


TheSite = Annotated[Site, Depends(_site)]
TheHistory = Annotated[History, Depends(_history)]
TheFilter = Annotated[cases.Filter, Depends()]
PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]
SideNames = Annotated[list[str] | None, Query(max_length=MAX_SIDES + 1)]


def trend(history: History, branch: str = "") -> list[Run]:
    """Oldest first. A partial or unjudged run has other cases, so its figures would mislead."""
    where = [runs.c.whole, (runs.c.verdict != "unjudged") | runs.c.wrote_baseline]
    where += [runs.c.branch == branch] * (branch.isprintable() and bool(branch))
    return history.runs(*where, limit=TREND_RUNS)[::-1]


def comparison(history: History, names: list[str], run: str, most: int | None) -> RunComparison:
    """A name that is no run or version is a variant or model of `run`."""
    source = partial(run_with_columns, history, run)
    sides = find_sides(names, partial(find_side, history), source, bool(run))
    return compare(sides, load_policy(history.root).policy, most)


def run_with_columns(history: History, run: str) -> Side | None:
    return find_side(history, run) if run else newest_with_columns(history)


def labels(root: Path) -> Labels:
    return _labels(root, labels_stamp(root))


def labels_stamp(root: Path) -> tuple[int, int] | None:
    path = root / LABELS
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None


@lru_cache(1)
def _labels(root: Path, stamp: object) -> Labels:
    return read_labels(root)


def sentence(error: InputError) -> str:
    """An error's message follows `error:` in a terminal, and stands alone here."""
    text = str(error)
    return text if error.path or error.subject else text[:1].upper() + text[1:]
