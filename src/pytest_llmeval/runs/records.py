"""The records of one trial of one case. They are stored: add fields, never change them."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec

from pytest_llmeval.runs.shared_values import Resolving

Outcome = Literal["pass", "miss", "error", "skip"]
Status = Literal["ran", "failed", "error", "skipped"]
# By what priced them: the trial, a number of calls, and their tokens in and out.
Billed = dict[str, list[tuple[int, int, int, int]]]
NO_LABEL = "(none)"
NO_TRACE = msgspec.Raw(b"[]")
_TRACE = msgspec.Meta(
    description="A list of spans or, in format 2, `spans` that refer to `shared` values.",
    extra_json_schema={
        "anyOf": [{"type": "array"}, {"required": ["spans", "shared"], "type": "object"}]
    },
)
FEW_SPANS = 24  # so many are handled whole, which is quickest


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """Base of stored records: a field at its default is left out."""


class Usage(Record):
    """Model calls, added up. Money is in dollars, and null when a price is unknown."""

    calls: int = 0
    cached: int = 0  # calls answered from the cache or a recording
    retries: int = 0
    unmetered: int = 0  # calls whose reply did not count its tokens
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0  # at list price, paid or not: this is what the gate compares
    spend: float | None = 0.0  # paid in this run, after the provider's cache discount
    unseen: int = 0  # calls that only a framework's span tells of: they are unmetered
    doubtful: bool = False  # calls of no known case were made meanwhile, and some may be its own

    @property
    def tokens(self) -> int | None:
        return None if self.unmetered else self.input_tokens + self.output_tokens


def total(usages: Iterable[Usage | None]) -> Usage:
    out = Usage()
    for usage in usages:
        if usage is not None:
            out.calls += usage.calls
            out.cached += usage.cached
            out.retries += usage.retries
            out.unmetered += usage.unmetered
            out.unseen += usage.unseen
            out.doubtful |= usage.doubtful
            out.input_tokens += usage.input_tokens
            out.output_tokens += usage.output_tokens
            out.cost = None if out.cost is None or usage.cost is None else out.cost + usage.cost
            out.spend = (
                None if out.spend is None or usage.spend is None else out.spend + usage.spend
            )
    return out


class Span(Record):
    """One step in a case's trace."""

    id: int
    parent: int | None
    name: str
    kind: str  # function, model, metric, juror or arbiter
    start: float  # seconds since the epoch
    seconds: float = 0.0
    input: Any = None
    output: Any = None
    error: str | None = None
    attributes: dict[str, Any] = {}


class CompactTrace(Record):
    """A trace that repeats much. Its spans' inputs and outputs refer to the shared values."""

    spans: list[Span]
    shared: list[Any]


def oriented(value: float, higher_is_better: bool) -> float:
    """A metric's own value as a quality, where 1 is the best; and a quality as its own value."""
    return value if higher_is_better else round(1 - value, 12)


def passes(value: float, threshold: float, higher_is_better: bool) -> bool:
    return value >= threshold if higher_is_better else value <= threshold


class MetricScore(Record):
    """One metric's score. The value is null for an error or a skip."""

    metric: str
    value: Annotated[float, msgspec.Meta(ge=0, le=1)] | None
    outcome: Outcome
    reason: str
    confidence: float | None = None
    details: dict[str, Any] | None = None
    fingerprint: str = ""  # of the metric, its settings and its judge
    threshold: float = 0.5  # the value from which it passes
    part: int | None = None  # which of the result's outputs it scored, where there are several
    higher_is_better: bool = True

    @property
    def quality(self) -> float:
        """From 0 for the worst value, or for none, to 1 for the best."""
        return 0.0 if self.value is None else oriented(self.value, self.higher_is_better)


def awaits_review(score: MetricScore) -> bool:
    """Whether only a person can give this score, and none has yet."""
    return score.outcome == "skip" and "review" in (score.details or ())


def labels_of(score: MetricScore) -> tuple[str, str] | None:
    """The expected and the predicted label, where the metric is one that predicts a label."""
    details = score.details
    if not details or "predicted" not in details or "expected" not in details:
        return None
    predicted = details["predicted"]
    return str(details["expected"]), NO_LABEL if predicted is None else str(predicted)


class Result(Record):
    """One trial of one case.

    `status` tells how the test body ended: it `ran`, `failed` on an assertion or exception, met
    an `error` of measurement (no reply, a timeout, nothing scored), or was `skipped`.
    """

    test: str
    case: str
    trial: Annotated[int, msgspec.Meta(ge=0, le=999)]
    output: Any
    scores: list[MetricScore]
    status: Status = "ran"
    error: str | None = None
    input: Any = None
    expected: Any = None
    fields: dict[str, Any] = {}  # the context and the like, where a judge or a person saw them
    given: list[str] = []  # which of those came from score(), and not from the case
    metadata: dict[str, Any] = {}
    must_pass: bool = False
    line: int | None = None  # in the dataset
    fingerprint: str = ""  # of the case
    usage: Usage | None = None  # the application's
    billed: Billed = {}  # the same, where it can be priced anew
    judge_usage: Usage | None = None
    latency: float | None = None  # seconds; null when a reply was not live
    stages: dict[str, float | None] | None = None  # seconds in each traced function
    only: list[str] | None = None  # the metrics in doubt, where a further trial scored no other
    repeats_draw: bool = False  # a fixture or stage gave it what an earlier trial's calls made
    # Left encoded: it is large and rarely read.
    trace: Annotated[msgspec.Raw, _TRACE] = msgspec.field(default_factory=lambda: NO_TRACE)

    @property
    def key(self) -> tuple[str, str, int]:
        return self.test, self.case, self.trial

    def was_asked(self, metric: str) -> bool:
        return self.only is None or metric in self.only

    def without_trace(self) -> "Result":
        return msgspec.structs.replace(self, trace=NO_TRACE)

    @property
    def has_compact_trace(self) -> bool:
        return memoryview(self.trace)[0] == ord("{")

    def spans(self) -> list[Span]:
        """Whole, however they are stored. They may share parts, so change none of those."""
        if not self.has_compact_trace:
            return msgspec.json.decode(self.trace, type=list[Span])
        trace = msgspec.json.decode(self.trace, type=CompactTrace)
        whole = Resolving(trace.shared).whole
        for span in trace.spans:
            span.input, span.output = whole(span.input), whole(span.output)
        return trace.spans

    def with_whole_trace(self) -> "Result":
        """For a program that reads it as JSON."""
        if self.has_compact_trace:
            with suppress(msgspec.ValidationError):  # a report that another program wrote
                trace = msgspec.Raw(msgspec.json.encode(self.spans()))
                return msgspec.structs.replace(self, trace=trace)
        return self


SpansOf = Callable[[Result], list[Span]]  # during a run, a result's trace is only in the log
