"""The report: everything about one run, in one file."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.documents import read_stored
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_bytes, to_json, write_atomic
from pytest_llmeval.runs.records import Record, Result
from pytest_llmeval.runs.verdict import Drift, Verdict

FORMAT = 2  # it differs from 1 only in that a trace may be compact
Encoder = Callable[[Any], bytes]


class Eval(Record):
    """One eval test, as it was collected."""

    dataset: str
    cases: list[str]  # every id that the test has
    selected: list[str] | None = None  # what -k and its kin left; null for all
    unsampled: list[str] = []  # the dataset's ids outside `sample=`, whether they ran or not
    path: str | None = None  # of the dataset
    group: str | None = None  # such as a pipeline's layer
    description: str | None = None  # its criterion, in a line
    needs: dict[str, list[str]] = {}  # the metrics on which each metric depends
    model: str | None = None  # its entry in `models=`
    variant: str | None = None  # its name in `variants=`
    shared: bool = False  # a @per_trial function: it has usage and a trace, but no scores
    reader: str | None = None  # for one that is shared, a test that calls it
    serial: str | None = None  # why its cases could not overlap
    prompts: dict[str, str] = {}  # the fingerprint of each prompt used
    models: dict[str, str] = {}  # the model that served each one asked for

    @property
    def column(self) -> str | None:
        """Its name beside the other variants and models of its test."""
        return "@".join(filter(None, [self.variant, self.model])) or None

    def without_column(self, test: str) -> str:
        """Its id, less its variant and model."""
        return _without_parameter(_without_parameter(test, self.model), self.variant)

    @property
    def expected(self) -> list[str]:
        return self.cases if self.selected is None else self.selected


def _without_parameter(test: str, last: str | None) -> str:
    # pytest escapes what is not ASCII, unless it is told not to.
    for spelling in (last, last.encode("unicode_escape").decode()) if last else ():
        for end, left in ((f"[{spelling}]", ""), (f"-{spelling}]", "]")):
            if test.endswith(end):
                return test.removesuffix(end) + left
    return test


class Report(Record, kw_only=True):
    """A run of the evals. Tests are named by their pytest id, from the project's root."""

    format: int
    run: str
    created: str  # ISO 8601, in UTC
    complete: bool
    gate: Verdict
    stopped: str | None = None  # why the run ended early
    refused: dict[str, str] = {}  # the names in the policy that kept it from starting, and why
    seconds: float | None = None
    commit: str | None = None
    branch: str | None = None
    versions: dict[str, str] = {}
    trials: int | None = None  # when fixed beforehand, and not left to the gate
    replayed: bool = False  # no model was called, so a case has no more than the recorded trials
    replayed_unchanged: bool = False  # recordings served the requests that they hold
    wrote_baseline: bool = False
    amended: list[str] = []  # the tests of which an update ran only the added and edited cases
    shards: list[int] = []  # those that this report holds, from 1
    shard_count: int | None = None
    tests: dict[str, Eval] = {}
    collected: list[str] = []  # the test files of which every test was seen
    narrowed: bool = False  # whether arguments may have left eval tests uncollected
    sources: dict[str, str] = {}  # a hash of each file that the results depend on
    eval_files: list[str] | None = None  # its tests' files, and the others in their folders
    edits: dict[str, str] | None = None  # likewise, of each file that differed from `commit`
    results: list[Result]

    @property
    def has_stages(self) -> bool:
        return any(info.shared for info in self.tests.values())

    @property
    def lacks_shards(self) -> bool:
        return len(self.shards) < (self.shard_count or 0)


def unjudged_report(reason: str, run: str = "") -> Report:
    """An empty report: how every run begins, and what stands in for one that cannot be read."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    gate = Verdict("unjudged", [reason])
    return Report(format=FORMAT, run=run, created=now, complete=False, gate=gate, results=[])


def format_for(results: Iterable[Result]) -> int:
    """The oldest that can hold them. A run has FORMAT until all its results are known."""
    return FORMAT if any(result.has_compact_trace for result in results) else 1


def write_report(report: Report, path: Path, encode: Encoder = to_json) -> None:
    write_atomic(path, json_with_rows(report, "results", encode))


def json_with_rows(
    record: msgspec.Struct, field: str, encode: Encoder = to_json
) -> Iterator[bytes]:
    """Indented JSON whose last field, a long list, has a line per item."""
    head = to_json(msgspec.structs.replace(record, **{field: []}))
    yield msgspec.json.format(head).removesuffix(b"]\n}")
    for number, row in enumerate(getattr(record, field)):
        yield (b",\n" if number else b"\n") + encode(row)
    yield b"\n]\n}\n"


def read_report(path: Path) -> Report:
    remedy = "Run pytest to write a new report."
    return upgraded(read_stored(read_bytes(path), Report, FORMAT, path, remedy))


def upgraded(report: Report) -> Report:
    """llmeval 0.1.0 stored these facts only as sentences, and never set `gate.partial`."""
    gate = report.gate
    if gate.partial is not None:
        return report
    gate.drift = []
    for made in gate.comparisons:
        if made.awaiting and not made.scored:  # it counted a crash as a rating of 0
            made.now = None
    for note in gate.notes:
        if note.startswith("This was a partial run"):
            gate.partial = True
        elif old := re.match(r"The calibration of (.+?) is \d", note):
            gate.drift.append(Drift("calibration", old[1], note))
        elif moved := re.fullmatch(r"(.+?): the served model has changed: (.+)\.", note):
            gate.drift.append(Drift("model", f"{moved[1]} {moved[2]}", note))
    if named := re.fullmatch(r".* \((.+)\)", gate.base or ""):
        gate.base_ref = named[1]
    if refused := re.search(r"quality_gate.yaml:\d+: [^']*'(.+?)'", report.stopped or ""):
        report.refused = report.refused or {refused[1]: refused.string}
    return report


def in_utc(created: str) -> datetime:
    try:
        moment = datetime.fromisoformat(created)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(f"`created` is {created!r:.40}, which is no ISO 8601 time.") from None


def short_name(test: str) -> str:
    """`test_reply` for `evals/test_support.py::test_reply`."""
    return test.partition("::")[2] or test
