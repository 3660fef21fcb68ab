"""A report as rows of the tables, and the way back."""

import gzip
import itertools
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
import sqlalchemy as sa

from pytest_llmeval.calibration import review
from pytest_llmeval.compare.names import RECENT
from pytest_llmeval.files import digest, excerpt, to_json
from pytest_llmeval.gate.baseline import baseline_mark
from pytest_llmeval.gate.baseline_runs import baselines_of
from pytest_llmeval.history import schema
from pytest_llmeval.history.database import storable, storable_json
from pytest_llmeval.runs.labels import label_key
from pytest_llmeval.runs.records import NO_TRACE, Record, Result
from pytest_llmeval.runs.report import Report, format_for, in_utc
from pytest_llmeval.runs.search import Hit, case_words, hits_in
from pytest_llmeval.summary.run import CaseRow, summarise
from pytest_llmeval.summary.score_columns import number_for

SAMPLE_SIZE = 50  # outputs drawn for review, for each judged metric
_GZIP = 16 + zlib.MAX_WBITS
Part = tuple[sa.Table, tuple[object, ...]]  # a row, in the order of its table's columns


class Traces(Record):
    """One case's traces, a list of spans for each trial. An archive has a line of this each."""

    format: int  # as a report of these results would have
    test: str
    case: str
    traces: list[msgspec.Raw]


class _Step(Record):
    """What is indexed of a span. Its input and output are left unread."""

    id: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    name: str
    kind: str
    seconds: float = 0.0
    error: str | None = None


class _Compact(Record):
    spans: list[_Step]


_STEPS = msgspec.json.Decoder(list[_Step] | _Compact)


@dataclass(frozen=True)
class Identity:
    run: str
    digest: str


def identify(report: Report) -> Identity:
    """A run's log and its report hold the same results in another order."""
    mark = digest(b"".join(sorted(digest(to_json(r), 24).encode() for r in report.results)), 24)
    fit = re.fullmatch(r"\w[\w.-]{0,99}", report.run) and report.run not in (*RECENT, "baseline")
    return Identity(report.run if fit else digest([report.run, report.created, mark]), mark)


class Packed:
    """A report summarised, which is done before the writer's lock is taken."""

    def __init__(self, report: Report) -> None:
        self.report, self.created = (
            report,
            in_utc(report.created).isoformat(timespec="milliseconds"),
        )
        self.summarised = summarise(report)

    def run(self) -> dict[str, object]:
        summary = self.summarised.summary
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
            **{n: getattr(summary.totals, n) for n in ("cases", "quality", "cost", "latency")},
            "archive": None,
        }

    def parts(self, run_id: int, run: str) -> Iterator[Part]:
        report, found = self.report, self.summarised
        header = zlib.compress(to_json(msgspec.structs.replace(report, results=[])), 1)
        summary = msgspec.structs.replace(found.summary, run=run, created=self.created)
        yield schema.headers, (run_id, storable_json(summary), header)
        yield from self._columns(run_id)
        places = {id(result): place for place, result in enumerate(report.results)}
        for at, (row, results) in enumerate(zip(found.rows, found.results, strict=True)):
            yield from _indexes(run_id, at, row, results)
            yield schema.evidence, (run_id, at, *_evidence(results, places), None, None)
        yield from ((schema.tags, row) for row in tag_rows(run_id, dict(enumerate(found.rows))))
        yield from self._reviews(run_id)

    def _columns(self, run_id: int) -> Iterator[Part]:
        marks = baseline_marks(self.report)
        for place, columns in enumerate(self.summarised.columns):
            mark, column = marks.get(columns.test), columns.column and storable(columns.column)
            yield schema.sheets, (run_id, place, mark, column, msgspec.msgpack.encode(columns))

    def _reviews(self, run_id: int) -> Iterator[Part]:
        positions = {(row.test, row.case): n for n, row in enumerate(self.summarised.rows)}
        waiting = review.queue(self.report, {})
        with suppress(msgspec.ValidationError):  # it reads traces, to tell which have a judge
            waiting += review.sample(self.report, {}, SAMPLE_SIZE)
        for place, item in enumerate(waiting):
            result, metric = item.result, item.score.metric
            label = number_for(*label_key(result.case, metric, result.output)[:3])
            what = positions[result.test, result.case], result.trial, storable(metric), label
            yield schema.reviews, (run_id, item.sampled, place, *what)


def tag_rows(run_id: int, rows: dict[int, CaseRow]) -> Iterator[tuple[object, ...]]:
    """From each case's row, by its position."""
    bits: dict[str, bytearray] = defaultdict(lambda: bytearray(len(rows) // 8 + 1))
    for at, row in rows.items():
        for tag in row.tags():
            bits[tag][at >> 3] |= 1 << (at & 7)
    return ((run_id, number_for(tag), zlib.compress(members, 1)) for tag, members in bits.items())


def baseline_marks(report: Report) -> dict[str, str]:
    """By test, those of the baselines that the run wrote."""
    return {baseline.test: baseline_mark(baseline) for baseline in baselines_of(report)}


def _indexes(run_id: int, at: int, row: CaseRow, results: list[Result]) -> Iterator[Part]:
    """The rows by which a case is found."""
    scores, spans = itertools.count(), itertools.count()
    for result in results:
        for hit in hits_in(result):
            yield schema.scores, (run_id, at, next(scores), result.trial, *hit_columns(hit))
        with suppress(msgspec.ValidationError):  # another program's trace is kept, but not indexed
            steps = _STEPS.decode(result.trace)
            for step in steps if isinstance(steps, list) else steps.spans:
                what = step.id, _name(step.name), _name(step.kind), step.seconds
                error = step.error and _brief(step.error)
                yield schema.spans, (run_id, at, next(spans), result.trial, *what, error)
    key = number_for(row.test, row.case)
    yield schema.cases, (run_id, at, key, storable_json(row), storable(case_words(results)))


def hit_columns(hit: Hit) -> tuple[str, str, float | None, str, str]:
    """The metric, outcome, value, reason and words of a row of `scores`."""
    return _name(hit.metric or ""), hit.outcome, hit.value, _brief(hit.reason), storable(hit.words)


def _evidence(results: list[Result], places: dict[int, int]) -> tuple[bytes, bytes | None]:
    """A case's results without their traces, and those as a gzip member for an archive."""
    bare = to_json([(places[id(r)], r.without_trace()) for r in results])
    packed = zlib.compress(bare, 1)
    traces = [result.trace for result in results]
    if all(trace == NO_TRACE for trace in traces):
        return packed, None
    line = one_line(to_json(Traces(format_for(results), results[0].test, results[0].case, traces)))
    return packed, zlib.compress(line, 1, _GZIP)


def one_line(json: bytes) -> bytes:
    """A trace from a report that was indented still holds its line breaks."""
    return (msgspec.json.format(json, indent=-1) if b"\n" in json else json) + b"\n"


def _name(text: str) -> str:
    return storable(text[:200])  # PostgreSQL bounds an index's entries


def _brief(text: str) -> str:
    return text and storable(excerpt(text, 400))


_RESULTS = msgspec.json.Decoder(list[tuple[int, Result]])


def unpack(results: bytes, traces: bytes | None) -> list[tuple[int, Result]]:
    """A case's results, each with its place in the report."""
    found = _RESULTS.decode(zlib.decompress(results))
    if traces:
        spans = msgspec.json.decode(gzip.decompress(traces), type=Traces).traces
        for (_, result), trace in zip(found, spans, strict=True):
            result.trace = trace
    return found
