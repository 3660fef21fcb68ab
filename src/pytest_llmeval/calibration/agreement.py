"""From rows of labels and verdicts to a Calibration."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import combinations

from pytest_llmeval.calibration import bias, confidence
from pytest_llmeval.calibration import statistics as stats
from pytest_llmeval.calibration.label_kinds import MAX_CLASSES, Kind, kind_of
from pytest_llmeval.calibration.rates import corrected_rate, wilson
from pytest_llmeval.calibration.rows import Row, Value
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import as_text, excerpt
from pytest_llmeval.outputs.attachments import with_stand_ins
from pytest_llmeval.outputs.reading import answer_of
from pytest_llmeval.runs.calibrations import FORMAT, Calibration, Disagreement, People, Scale
from pytest_llmeval.runs.wording import count, some

Pair = tuple[Value, Value]
_MAX_PEOPLE = 15  # pairs of them that are listed


@dataclass(frozen=True)
class Options:
    scale: tuple[float, float] | None = None
    pass_at: float | None = None
    target: float | None = None  # the agreement that a confidence threshold is fitted to
    worst: int = 5  # disagreements to list
    rising: bool = True  # whether a high rating is a good one


def calibrate(given: list[Row], metric: str, source: str, options: Options) -> Calibration:
    """Raises InputError where the rows cannot be compared."""
    try:
        kind = kind_of(given, options.scale, options.pass_at, options.rising)
        read = {verdict: kind.verdict(verdict) for verdict in {row.verdict for row in given}}
        rows = [
            row if read[row.verdict] == row.verdict else replace(row, verdict=read[row.verdict])
            for row in given
        ]
        labelled = [row for row in rows if row.label is not None]
        if not (compared := [row for row in labelled if row.verdict is not None]):
            raise ValueError(_why_no_verdict(given))
        classes, counts = _table([(row.label, row.verdict) for row in compared], kind)
        if len(classes) > 2 and not (counts.sum(0) * counts.sum(1)).any() and not kind.scale:
            raise ValueError(_why_no_verdict(given))
    except ValueError as error:
        raise InputError(str(error), source) from None
    agreed = int(counts.trace())
    found = Calibration(
        format=FORMAT,
        metric=metric,
        created=datetime.now(UTC).replace(microsecond=0),
        source=source,
        rows=len(rows),
        unlabelled=len(rows) - len(labelled),
        no_verdict=len(labelled) - len(compared),
        compared=len(compared),
        agreed=agreed,
        agreement=agreed / len(compared),
        agreement_interval=wilson(agreed, len(compared)),
        kappa=stats.kappa(counts),
        kappa_interval=stats.kappa_interval(counts),
        classes=[kind.name(value) for value in classes],
        confusion=counts.tolist(),
        scale=_scale(compared, kind),
        people=list(_people(rows, kind)),
        worst=_worst(compared, kind, options.worst),
        notes=list(_notes(given, kind)),
    )
    _add_confidence(found, compared, kind, options.target)
    if sides := None if kind.passes or kind.scale else bias.sides_of(labelled):
        found.position = bias.position(labelled, sides)
        found.length = bias.length_in_pairs(compared, sides)
    elif kind.binary or kind.scale:
        found.length = bias.length_alone(compared, kind.rising)
    if kind.passes and found.unlabelled:
        found.corrected = corrected_rate(
            (
                row.verdict is not None and bool(kind.class_of(row.verdict)),
                None if row.label is None else bool(kind.class_of(row.label)),
            )
            for row in rows
        )
    return found


def _table(pairs: Sequence[Pair], kind: Kind) -> tuple[list[float | str], stats.Counts]:
    """The classes in use, and the count for each two of them."""
    of = {value: kind.class_of(value) for value in {value for pair in pairs for value in pair}}
    used: set[float | str] = {0.0, 1.0} if kind.passes else set(of.values())
    classes = sorted(used, key=lambda value: (isinstance(value, str), value))
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"the columns hold {len(classes):,} different answers, over the limit of "
            f"{MAX_CLASSES}. Name columns of verdicts, not of free text."
        )
    place = {value: classes.index(found) for value, found in of.items()}
    ones, others = ([place[pair[side]] for pair in pairs] for side in (0, 1))
    return classes, stats.confusion(ones, others, len(classes))


def _why_no_verdict(rows: list[Row]) -> str:
    labelled = [row for row in rows if row.label is not None]
    if all(row.verdict is None for row in labelled):
        return f"no labelled row has a verdict. {labelled[0].reason or 'Check the columns.'}"
    labels, verdicts = (
        some(sorted({_shown(getattr(row, side)) for row in labelled} - {"None"}), 3)
        for side in ("label", "verdict")
    )
    return f"the verdicts ({verdicts}) are not in the labels' terms ({labels}). Write both alike."


def _shown(value: Value) -> str:
    return f"{value:g}" if isinstance(value, float) else excerpt(str(value), 30)


def _notes(rows: list[Row], kind: Kind) -> Iterator[str]:
    odd = [r.verdict for r in rows if r.verdict is not None and kind.verdict(r.verdict) is None]
    if odd:
        what = "on the scale of {:g} to {:g}".format(*kind.scale) if kind.scale else "pass or fail"
        examples = some(dict.fromkeys(map(_shown, odd)), 3)
        yield f"{count(len(odd), 'verdict')} not {what}, counted as failures: {examples}."


def _numbers(pairs: Sequence[Pair]) -> tuple[list[float], list[float]]:
    kept = [(a, b) for a, b in pairs if isinstance(a, float) and isinstance(b, float)]
    return [pair[0] for pair in kept], [pair[1] for pair in kept]


def _scale(compared: list[Row], kind: Kind) -> Scale | None:
    if kind.scale is None:
        return None
    pairs = [(row.label, row.verdict) for row in compared]
    labels, verdicts = _numbers(pairs)
    points, counts = _table(pairs, kind if kind.scale == (0, 1) else replace(kind, pass_at=None))
    return Scale(
        *kind.scale,
        stats.pearson(labels, verdicts),
        stats.spearman(labels, verdicts),
        stats.kappa(counts, list(map(float, points))),
        (sum(verdicts) - sum(labels)) / len(labels),
        kind.rising,
    )


def _agrees(row: Row, kind: Kind) -> bool:
    return kind.class_of(row.label) == kind.class_of(row.verdict)


def _add_confidence(
    found: Calibration, compared: list[Row], kind: Kind, target: float | None
) -> None:
    stated = [(r.confidence, _agrees(r, kind)) for r in compared if r.confidence is not None]
    found.confidence = confidence.bands(stated)
    found.calibration_error = confidence.calibration_error(found.confidence)
    if target is not None and not stated:
        problem = "no verdict has a confidence to fit a threshold to. Give --confidence COLUMN."
        raise InputError(problem, found.source)
    if target is not None:
        found.threshold = confidence.fitted(stated, target)
    if target is not None and any(row.first for row in compared):
        first = [
            (sure, kind.class_of(row.label) == kind.class_of(verdict))
            for row in compared
            for said, sure in [row.first or (row.verdict, row.confidence)]
            if sure is not None and (verdict := kind.verdict(said)) is not None
        ]
        found.first_threshold = confidence.fitted(first, target)


def _people(rows: list[Row], kind: Kind) -> Iterator[People]:
    shared: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for row in rows:
        said = [
            (who, value)
            for who, value in sorted(row.people.items())
            if value in (0, 1) or (not kind.binary and kind.verdict(value) is not None)
        ]
        for (one, first), (other, second) in combinations(said, 2):
            shared[one, other].append((first, second))
    for pair in sorted(sorted(shared, key=lambda pair: -len(shared[pair]))[:_MAX_PEOPLE]):
        _, counts = _table(answers := shared[pair], kind)
        found = stats.spearman(*_numbers(answers)) if kind.scale else None
        ranked = found.value if found else None
        agreement = int(counts.trace()) / len(answers)
        yield People(pair, len(answers), agreement, stats.kappa(counts), ranked)


def _worst(compared: list[Row], kind: Kind, most: int) -> list[Disagreement]:
    """The furthest off first, then where the judge was surest, then where the people were."""

    def badness(row: Row) -> tuple[float, float, int]:
        label, verdict = _numbers([(row.label, row.verdict)]) if kind.scale else ([0], [0])
        backers = sum(1 if v == row.label else -1 for v in row.people.values() if v is not None)
        return abs(label[0] - verdict[0]), row.confidence or 0, backers

    def shown(value: Value) -> Value:
        return value if kind.scale else kind.name(kind.class_of(value))

    return [
        Disagreement(
            row.id,
            shown(row.label),
            shown(row.verdict),
            row.line,
            row.confidence,
            _text(row.data.get("input")),
            _text(answer_of(row.data.get("output"))),
            row.reason,
            row.label_id,
        )
        for row in heapq.nlargest(most, (r for r in compared if not _agrees(r, kind)), badness)
    ]


def _text(value: object) -> str:
    """Whole, but with the name of an image or PDF in place of its data."""
    return "" if value is None else as_text(with_stand_ins(value, lambda file: f"[{file.name}]"))
