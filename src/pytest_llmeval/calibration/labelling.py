"""Giving a label, correcting one and finding one again."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from pytest_llmeval.calibration.asking import judges_in, metric_spans, question_in
from pytest_llmeval.calibration.review import Item
from pytest_llmeval.config.policy import applies, load_policy
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import as_text
from pytest_llmeval.masking import Masker
from pytest_llmeval.runs.labels import FORMAT, Label, add_label, first_verdict
from pytest_llmeval.runs.records import oriented
from pytest_llmeval.runs.search import words_in
from pytest_llmeval.runs.sources import git


def unanswered(item: Item, run: str = "") -> Label:
    """All of an item's label but the person's part, which `save_label` fills in."""
    result, fields = item.result, dict(item.result.fields)
    label = Label(
        FORMAT,
        result.case,
        item.score.metric,
        result.output,
        value=0,
        test=result.test,
        input=result.input,
        expected=result.expected,
        context=fields.pop("context", None),
        sampled=item.sampled,
        seed=item.seed,
        fields=fields,
        given=result.given,
        part=item.score.part,
    )
    return with_verdict(label, item, run)


def with_verdict(label: Label, item: Item, run: str) -> Label:
    """The label beside what this item's judge was asked, and said."""
    score, spans = item.score, metric_spans(item.result, item.score.metric)
    return replace(
        label,
        judged=None if score.value is None else score.quality,
        confidence=score.confidence,
        first=first_verdict(score),
        reason="" if score.outcome == "skip" else score.reason,
        threshold=oriented(score.threshold, score.higher_is_better),
        run=run,
        fingerprint=score.fingerprint,
        judges=judges_in(spans),
        question=str(item.details.get("question") or question_in(spans)),
        scale=item.scale,
        higher_is_better=score.higher_is_better,
    )


def value_of(label: Label, rating: float) -> float:
    """From a rating on the label's scale. With no scale, 1 is a pass and 0 a fail."""
    low, high = label.scale or (0, 1)
    if not low <= rating <= high:
        raise InputError(f"{rating:g} is off the scale. Give a number from {low:g} to {high:g}.")
    return oriented((rating - low) / (high - low), label.higher_is_better or not label.scale)


def save_label(root: Path, label: Label, value: float, by: str, note: str | None = None) -> Label:
    """`value` runs from 0 for the worst to 1 for the best. With no `note`, the label's stays."""
    if not 0 <= value <= 1:
        raise InputError(f"a label's value is from 0 to 1, not {value!r}.")
    saved = replace(
        label,
        value=float(value),
        by=by,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        note=label.note if note is None else Masker(load_policy(root).policy.mask).text(note),
    )
    add_label(root, saved)
    return saved


def reviewer(root: Path) -> str:
    return (git(root, "config", "user.name") or b"").decode(errors="replace").strip()


def find_labels(labels: Iterable[Label], metric: str | None = None, words: str = "") -> list[Label]:
    """The newest first. `metric` is a name, or `test::name`."""
    wanted = words_in(words)

    def has_words(label: Label) -> bool:
        texts = label.case, label.by, label.note, label.input, label.output
        text = "\n".join(as_text(text) for text in texts if text is not None).casefold()
        return all(word in text for word in wanted)

    found = (
        label
        for label in labels
        if (not metric or applies(metric, label.test, label.metric))
        and (not wanted or has_words(label))
    )
    return sorted(found, key=lambda label: label.created)[::-1]
