"""The history's lists, for a terminal."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pytest_llmeval.files import excerpt
from pytest_llmeval.runs.report import short_name
from pytest_llmeval.runs.wording import amount, count, label, percent
from pytest_llmeval.views.tables import aligned, without_empty_columns
from pytest_llmeval.views.terminal import Line

if TYPE_CHECKING:
    from pytest_llmeval.history.backup import Contents
    from pytest_llmeval.history.search import ScoreHit, SpanHit
    from pytest_llmeval.history.store import Page, Run
    from pytest_llmeval.history.versions import Version


def _table(header: str, rows: Iterable[list[str]], none: str) -> list[Line]:
    if not (body := list(rows)):
        return [(none, "")]
    lines = aligned(without_empty_columns([header.split(), *body]))
    return [(line.rstrip(), "" if n else "bold") for n, line in enumerate(lines)]


def _figures(run: "Run") -> list[str]:
    quality = "" if run.quality is None else percent(run.quality)
    return [
        quality,
        amount("cost", run.cost),
        "" if run.latency is None else amount("latency", run.latency),
    ]


def _verdict(run: "Run") -> str:
    extent = run.extent and f" ({run.extent})"
    return ("baseline" if run.wrote_baseline else run.verdict) + extent


def run_lines(runs: "list[Run]") -> list[Line]:
    rows = (
        [
            run.run,
            _verdict(run),
            f"{run.cases:,}",
            *_figures(run),
            run.branch or "",
            ", ".join(run.versions),
        ]
        for run in runs
    )
    none = "No runs yet. Run pytest, or `llmeval history import report.json`."
    return _table("run verdict cases quality cost latency branch versions", rows, none)


def version_lines(versions: "list[Version]") -> list[Line]:
    rows = (
        [
            version.name,
            "baseline" if version.baseline else "yes" * version.protected,
            version.run.run,
            (version.commit or "")[:7],
            *_figures(version.run),
            excerpt(version.description, 80),
        ]
        for version in versions
    )
    none = "No versions yet. `llmeval history tag NAME` names the latest run."
    return _table("version protected run commit quality cost latency description", rows, none)


def score_lines(found: "Page[ScoreHit]") -> list[Line]:
    rows = (
        [hit.run, hit.case, str(hit.trial), label(hit.test, hit.metric), hit.outcome, hit.reason]
        for hit in found.items
    )
    return _table("run case trial metric outcome reason", rows, "No score fits.") + _more(found)


def span_lines(found: "Page[SpanHit]") -> list[Line]:
    rows = (
        [h.run, short_name(h.test), h.case, h.name, amount("latency", h.seconds), h.error or ""]
        for h in found.items
    )
    return _table("run test case span time error", rows, "No span fits.") + _more(found)


def _more(found: "Page[ScoreHit] | Page[SpanHit]") -> list[Line]:
    return [("There are more: raise --limit.", "")] if found.more else []


def contents_line(contents: "Contents") -> str:
    parts = (
        f"{count(len(p.runs), 'run')} and {count(len(p.versions), 'version')} of project {p.name}"
        for p in contents.projects
    )
    return "; ".join(parts) or "no runs"
