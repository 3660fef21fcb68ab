"""A calibration as lines for a terminal."""

from collections.abc import Iterator

from pytest_llmeval.files import excerpt
from pytest_llmeval.runs.calibrations import (
    Calibration,
    Corrected,
    Estimate,
    Interval,
    Scale,
    Threshold,
)
from pytest_llmeval.runs.labels import LABELS
from pytest_llmeval.runs.wording import count, dollars, percent
from pytest_llmeval.views.review import rating_text
from pytest_llmeval.views.terminal import Line, table, wrapped

MAX_TEXT = 1000  # characters of a disagreement's input, output or reason. --json has them whole


def calibration_lines(found: Calibration, width: int) -> list[Line]:
    lines = [*_headline(found, width), *_confusion(found), *_confidence(found, width)]
    for title, sentences in (("Bias", _bias(found)), ("Pass rate", _rate(found.corrected))):
        if said := [line for text in sentences for line in wrapped(text, width, "  ")]:
            lines += [("", ""), (title, "bold"), *said]
    lines += [*_people(found), *_worst(found, width)]
    notes = list(found.notes)
    if (usage := found.usage) and usage.calls:
        paid = "price unknown" if usage.spend is None else f"{dollars(usage.spend)} spent"
        notes.append(f"Judges: {count(usage.calls, 'call')} ({usage.cached:,} cached), {paid}.")
    lines += [("", "")] if notes else []
    lines += (line for note in notes for line in wrapped(note, width))
    return lines


def outdated(found: Calibration) -> str:
    """A warning, where these figures are not those of the judge in use."""
    if found.current is not False:
        return ""
    file = "" if found.source == LABELS else f"{found.source} --label COLUMN "
    return (
        "The latest run had another judge or rubric than the one measured here. To measure "
        f"today's, run `llmeval calibrate {file}--metric {found.name}`."
    )


def scale_words(scale: Scale) -> str:
    falling = "" if scale.higher_is_better else ", lower is better"
    return f"on a scale of {scale.low:g} to {scale.high:g}{falling}"


def _shares(interval: Interval | None) -> str:
    return " to ".join(map(percent, interval or ()))


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def _figures(interval: Interval | None) -> str:
    return " to ".join(map(_figure, interval or ()))


def _block(title: str, rows: list[list[str]]) -> Iterator[Line]:
    yield from (("", ""), (title, "bold"))
    yield from ((line, "") for line in table(rows))


def _headline(found: Calibration, width: int) -> Iterator[Line]:
    yield f"{found.metric} against {count(found.compared, 'label')} in {found.source}", "bold"
    if found.judges:
        yield from wrapped(f"Judged by {', '.join(found.judges)}.", width, "  ")
    yield from ((text, "yellow") for text, _ in wrapped(outdated(found), width, "  "))
    agreed = f"{found.agreed:,} of {found.compared:,}"
    rows = [
        ["", "", "95% interval", ""],
        ["agreement", percent(found.agreement), _shares(found.agreement_interval), agreed],
        ["kappa", _figure(found.kappa), _figures(found.kappa_interval), ""],
    ]
    if scale := found.scale:
        rows.append(["weighted kappa", _figure(scale.weighted_kappa), "", ""])
        for name, estimate in (("Spearman", scale.spearman), ("Pearson", scale.pearson)):
            value, interval = (estimate.value, estimate.interval) if estimate else (None, None)
            rows.append([name, _figure(value), _figures(interval), ""])
        rows.append(["judge less people", f"{scale.mean_difference:+.2f}", "", scale_words(scale)])
    yield from ((line, "") for line in table(rows))
    if found.no_verdict:
        left_out = f"Left out: {count(found.no_verdict, 'labelled row')} with no verdict."
        yield from ((text, "yellow") for text, _ in wrapped(left_out, width, "  "))


def _confusion(found: Calibration) -> Iterator[Line]:
    rows = [
        [name, *(f"{cell:,}" for cell in cells)]
        for name, cells in zip(found.classes, found.confusion, strict=True)
    ]
    return _block("People (rows) and the judge (columns)", [["", *found.classes], *rows])


def _confidence(found: Calibration, width: int) -> Iterator[Line]:
    if not found.confidence:
        return
    rows = [
        [f"{b.low:.2f} to {b.high:.2f}", f"{b.rows:,}", percent(b.confidence), percent(b.agreement)]
        for b in found.confidence
    ]
    yield from _block("By confidence", [["confidence", "rows", "stated", "agreement"], *rows])
    yield f"  Stated confidence is off by {percent(found.calibration_error or 0)} on average.", ""
    if found.first_threshold:
        yield from _threshold(found.first_threshold, "first verdicts", ["arbiter_below"], width)
    if found.threshold:
        keys = ["review_below"] if found.first_threshold else ["arbiter_below", "review_below"]
        yield from _threshold(found.threshold, "verdicts", keys, width)


def _threshold(fit: Threshold, what: str, keys: list[str], width: int) -> Iterator[Line]:
    if fit.value is None or fit.agreement is None:
        yield f"  No threshold brings the {what} to {percent(fit.target)} agreement.", "yellow"
        return
    unseen = "" if fit.held_out is None else f", and {percent(fit.held_out)} on held-out rows"
    yield from wrapped(
        f"From a confidence of {fit.value:g} up, {percent(fit.kept or 0)} of the {what} are kept "
        f"and agree {_share(fit.agreement)}{unseen}. In the policy:",
        width,
        "  ",
    )
    settings = ", ".join(f"{key}: {fit.value:g}" for key in keys)
    yield f"    judging: {{{settings}}}", "green"


def _share(estimate: Estimate) -> str:
    return f"{percent(estimate.value)} ({_shares(estimate.interval)})"


def _bias(found: Calibration) -> Iterator[str]:
    if position := found.position:
        yield (
            f"Position: the judge picks the output shown first in {_share(position.first)}, "
            f"and people in {percent(position.people_first)}."
        )
        if position.agreed and position.consistent is not None:
            given, swapped = position.agreed
            yield (
                f"Order: it keeps its winner in {percent(position.consistent)} of swaps. Of "
                f"{found.rows - found.unlabelled:,} it gets {given:,} right as given and "
                f"{swapped:,} swapped."
            )
    if length := found.length:
        low, high = length.bias.interval or (-1, 1)
        leaning = "It favours long outputs" if low > 0 else "It favours short outputs"
        leaning = f"{leaning} more than people do." if low * high > 0 else "That could be chance."
        if length.longer is not None and length.people_longer is not None:
            seen = (
                f"the judge picks the longer output in {percent(length.longer)}, and people in "
                f"{percent(length.people_longer)}"
            )
        else:
            tie = f"{length.bias.value:+.3f}"
            seen = f"among outputs with the same label, its correlation with the verdict is {tie}"
        yield f"Length: {seen}. {leaning}"


def _rate(rate: Corrected | None) -> Iterator[str]:
    if rate:
        yield f"{rate_sentence(rate)} This holds if the labelled rows were drawn at random."


def rate_sentence(rate: Corrected) -> str:
    return (
        f"People would pass {percent(rate.rate)} of all {rate.rows:,} ({_shares(rate.interval)}). "
        f"The judge alone says {percent(rate.judge_rate)}, and the {count(rate.labelled, 'label')} "
        f"alone {percent(rate.labels_rate)} ({_shares(rate.labels_interval)})."
    )


def _people(found: Calibration) -> Iterator[Line]:
    rows = [
        [
            " and ".join(people.pair),
            f"{people.rows:,}",
            percent(people.agreement),
            _figure(people.kappa),
            _figure(people.spearman) if found.scale else "",
        ]
        for people in found.people
    ]
    if rows:
        header = ["people", "rows", "agreement", "kappa", "Spearman"]
        yield from _block("People with each other", [header, *rows])


def _worst(found: Calibration, width: int) -> Iterator[Line]:
    if found.worst:
        yield from (("", ""), ("Worst disagreements", "bold"))
    for row in found.worst:
        label, verdict = rating_text(row.label), rating_text(row.verdict)
        sure = "" if row.confidence is None else f" at {row.confidence:.2f}"
        place = f" (line {row.line})" if row.line and row.id != f"line {row.line}" else ""
        yield f"  {row.id}{place}: people {label}, judge {verdict}{sure}", "red"
        for title, text in (("input", row.input), ("output", row.output), ("judge", row.reason)):
            if text:
                yield from wrapped(f"{title}: {excerpt(text, MAX_TEXT)}", width, "    ")
    if any(row.label_id for row in found.worst):
        yield "  `llmeval review --labelled --case ID` shows a label whole, and corrects it.", ""
