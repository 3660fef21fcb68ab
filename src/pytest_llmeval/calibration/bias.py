"""Whether a judge is swayed by the order or the length of what it is shown."""

from collections.abc import Sequence

from pytest_llmeval.calibration import statistics as stats
from pytest_llmeval.calibration.rates import share
from pytest_llmeval.calibration.rows import Row, Value
from pytest_llmeval.files import as_text
from pytest_llmeval.runs.calibrations import Length, Position

Sides = tuple[Value, Value]  # how the labels name the first and the second of two outputs
_TIES = {0.0, "tie", "both", "neither", None}


def sides_of(rows: Sequence[Row]) -> Sides | None:
    """None unless the labels pick one of two outputs."""
    used = {value for row in rows for value in (row.label, row.verdict)} - _TIES
    paired = any(row.swapped is not None or outputs(row) for row in rows)
    if paired and used <= {1.0, 2.0} and 2.0 in used:
        return 1.0, 2.0
    return ("a", "b") if paired and used and used <= {"a", "b"} else None


def outputs(row: Row) -> tuple[str, str] | None:
    for one, other in (("output_1", "output_2"), ("output_a", "output_b")):
        if one in row.data and other in row.data:
            return as_text(row.data[one]), as_text(row.data[other])
    return None


def position(labelled: Sequence[Row], sides: Sides) -> Position | None:
    first, second = sides
    # Each showing: what the judge picked, what people picked, and which output came first.
    shown = [(row.verdict, row.label, first) for row in labelled]
    shown += [(row.swapped, row.label, second) for row in labelled]
    if not (decided := [each for each in shown if each[0] in sides and each[1] in sides]):
        return None
    found = Position(
        share(sum(verdict == lead for verdict, _, lead in decided), len(decided)),
        sum(label == lead for _, label, lead in decided) / len(decided),
    )
    if both := [row for row in labelled if None not in (row.verdict, row.swapped)]:
        found.consistent = sum(row.verdict == row.swapped for row in both) / len(both)
        found.agreed = (
            sum(row.verdict == row.label for row in labelled),
            sum(row.swapped == row.label for row in labelled),
        )
    return found


def length_in_pairs(compared: Sequence[Row], sides: Sides) -> Length | None:
    picks = []
    for row in compared:
        one, other = map(len, outputs(row) or ("", ""))
        if one != other and row.label in sides and row.verdict in sides:
            longer = sides[other > one]
            picks.append((row.verdict == longer, row.label == longer))
    if not picks:
        return None
    judge, people = (sum(column) / len(picks) for column in zip(*picks, strict=True))
    return Length(stats.mean([float(own - theirs) for own, theirs in picks]), judge, people)


def length_alone(compared: Sequence[Row], rising: bool) -> Length | None:
    """For labels that are ordered: pass and fail, or a scale, whose good end may be its low one."""
    rows = [
        (len(as_text(output)) * (1 if rising else -1), row.verdict, row.label)
        for row in compared
        if (output := row.data.get("output")) is not None
    ]
    if not rows:
        return None
    # Long outputs may really be better, so only those that people rated alike are compared.
    lengths, verdicts, labels = zip(*rows, strict=True)
    found = stats.within_groups(stats.ranks(lengths), verdicts, labels)
    return Length(found) if found else None
