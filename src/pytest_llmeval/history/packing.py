"""A report as rows of the tables, and the way back."""

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from pytest_llmeval.calibration import review
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import as_text, digest, excerpt, to_json
from pytest_llmeval.gate.baseline import Baseline, build_baseline
from pytest_llmeval.gate.outline import CaseRow, Outline, outline
from pytest_llmeval.gate.sheets import number_for
from pytest_llmeval.gate.sides import RECENT
from pytest_llmeval.gate.table import by_test_and_case
from pytest_llmeval.history import schema
from pytest_llmeval.history.database import storable
from pytest_llmeval.runs.labels import label_key
from pytest_llmeval.runs.records import MetricScore, Record, Result
from pytest_llmeval.runs.report import Report

FORMAT = 1  # of a line in an archive
SAMPLE_SIZE = 50  # outputs drawn for review, for each judged metric
SEARCHED = 2000  # characters of each text that a search sees
_NO_TRACE = msgspec.Raw(b"[]")
Row = dict[str, Any]


class Traces(Record):
    """One case's traces, a list of spans for each trial. An archive has a line of this each."""

    format: int
    test: str
    case: str
    traces: list[msgspec.Raw]


@dataclass(frozen=True)
class Identity:
    run: str
    digest: str


def identify(report: Report) -> Identity:
    """A run's log and its report hold the same results in another order."""
    mark = digest(b"".join(sorted(digest(to_json(r), 24).encode() for r in report.results)), 24)
    fit = re.fullmatch(r"\w[\w.-]{0,99}", report.run) and report.run not in (*RECENT, "baseline")
    return Identity(report.run if fit else digest([report.run, report.created, mark]), mark)


def baseline_mark(baseline: Baseline) -> str:
    """Equal for a baseline's file and the run that wrote it. Timings are left out."""
    return digest([baseline.test, [(c.id, c.fingerprint, c.scores) for c in baseline.cases]], 24)


def label_number(result: Result, metric: str) -> int:
    return number_for(*label_key(result.case, metric, result.output)[:3])


class Packed:
    """The slow part of an import, which needs no lock."""

    def __init__(self, report: Report) -> None:
        self.report, self.created = report, _in_utc(report.created)
        self.outline: Outline = outline(report)

    def run(self) -> Row:
        summary = self.outline.summary
        return {
            "created": self.created,
            "results": len(self.report.results),
            "verdict": summary.gate.verdict,
            "finished": summary.complete or summary.seconds is not None,
            "whole": summary.complete and not summary.partial,
            "wrote_baseline": summary.wrote_baseline,
            "commit": summary.commit and storable(summary.commit),
            "branch": summary.branch and storable(summary.branch),
            "broke": summary.counts["broke"],
            "fixed": summary.counts["fixed"],
            **{n: getattr(summary.figures, n) for n in ("cases", "quality", "cost", "latency")},
            "archive": None,
        }

    def parts(self, run: str) -> Iterator[tuple[sa.Table, Row]]:
        report, found = self.report, self.outline
        header = zlib.compress(to_json(msgspec.structs.replace(report, results=[])), 1)
        summary = msgspec.structs.replace(found.summary, run=run, created=self.created)
        yield schema.headers, {"summary": summary, "report": header}
        yield from self._sheets()
        bits: dict[str, bytearray] = defaultdict(lambda: bytearray(len(found.rows) // 8 + 1))
        places = {id(result): place for place, result in enumerate(report.results)}
        for position, (row, results) in enumerate(zip(found.rows, found.results, strict=True)):
            for tag in row.tags():
                bits[tag][position >> 3] |= 1 << (position & 7)
            yield from _case(position, row, results, [places[id(result)] for result in results])
        for tag, members in bits.items():
            yield schema.tags, {"tag": number_for(tag), "bits": zlib.compress(members, 1)}
        yield from self._reviews()

    def _sheets(self) -> Iterator[tuple[sa.Table, Row]]:
        report = self.report
        # `llmeval baseline update` always fixes the number of trials.
        trials = by_test_and_case(report) if report.trials and report.complete else {}
        for place, sheet in enumerate(self.outline.sheets):
            mark = None
            if (cases := trials.get(sheet.test)) and (info := report.tests.get(sheet.test)):
                mark = baseline_mark(build_baseline(sheet.test, info, cases))
            data, model = msgspec.msgpack.encode(sheet), sheet.model and storable(sheet.model)
            yield schema.sheets, {"place": place, "baseline": mark, "model": model, "data": data}

    def _reviews(self) -> Iterator[tuple[sa.Table, Row]]:
        positions = {(row.test, row.case): n for n, row in enumerate(self.outline.rows)}
        waiting = review.queue(self.report, {}) + review.sample(self.report, {}, SAMPLE_SIZE)
        for place, item in enumerate(waiting):
            result, metric = item.result, item.score.metric
            where = {"position": positions[result.test, result.case], "trial": result.trial}
            what = {"metric": storable(metric), "label": label_number(result, metric)}
            yield schema.reviews, {"sampled": item.sampled, "place": place, **where, **what}


def _in_utc(created: str) -> str:
    try:
        moment = datetime.fromisoformat(created)
        moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(f"`created` is {created!r:.40}, which is no ISO 8601 time.") from None
    return moment.isoformat(timespec="milliseconds")


def _case(
    position: int, row: CaseRow, results: list[Result], places: list[int]
) -> Iterator[tuple[sa.Table, Row]]:
    at = {"position": position}
    texts = [row.case, results[0].input, *(r.output for r in results), *(r.error for r in results)]
    scores = [(result.trial, score) for result in results for score in result.scores]
    for place, (trial, score) in enumerate(scores):
        texts.append(words := _words(_reasons(score)))
        said = {"reason": storable(excerpt(score.reason, 400)), "words": words}
        made = {"metric": _name(score.metric), "outcome": score.outcome, "value": score.value}
        yield schema.scores, {**at, "place": place, "trial": trial, **made, **said}
    key = number_for(row.test, row.case)
    yield schema.cases, {**at, "key": key, "outline": row, "words": _words(texts)}

    traced = [result for result in results if result.trace != _NO_TRACE]
    bare = [msgspec.structs.replace(result, trace=_NO_TRACE) for result in results]
    packed = zlib.compress(to_json([*zip(places, bare, strict=True)]), 1)
    traces = None
    if traced:  # a gzip member, so that an archive is these laid end to end
        line = to_json(Traces(FORMAT, row.test, row.case, [result.trace for result in results]))
        traces = gzip.compress(one_line(line), 3, mtime=0)
    yield schema.evidence, {**at, "results": packed, "traces": traces}
    with suppress(msgspec.ValidationError):  # another program's trace is kept, but not indexed
        steps = [(result.trial, span) for result in traced for span in result.spans()]
        for place, (trial, span) in enumerate(steps):
            error = span.error and storable(excerpt(span.error, 400))
            named = {"span": span.id, "name": _name(span.name), "kind": _name(span.kind)}
            ended = {"seconds": span.seconds, "error": error}
            yield schema.spans, {**at, "place": place, "trial": trial, **named, **ended}


def one_line(json: bytes) -> bytes:
    """A trace from a report that was indented still holds its line breaks."""
    return (msgspec.json.format(json, indent=-1) if b"\n" in json else json) + b"\n"


def _name(text: str) -> str:
    return storable(text[:200])  # PostgreSQL bounds an index's entries


def _reasons(score: MetricScore) -> list[Any]:
    items = (score.details or {}).get("items")
    listed = items if isinstance(items, list) else []
    return [score.reason, *(item.get("reason") for item in listed if isinstance(item, dict))]


def _words(texts: list[Any]) -> str:
    distinct = dict.fromkeys(as_text(text)[:SEARCHED] for text in texts if text is not None)
    return storable("\n".join(distinct).casefold())


_RESULTS = msgspec.json.Decoder(list[tuple[int, Result]])


def unpack(results: bytes, traces: bytes | None) -> list[tuple[int, Result]]:
    """A case's results, each with its place in the report."""
    found = _RESULTS.decode(zlib.decompress(results))
    if traces:
        spans = msgspec.json.decode(gzip.decompress(traces), type=Traces).traces
        for (_, result), trace in zip(found, spans, strict=True):
            result.trace = trace
    return found
