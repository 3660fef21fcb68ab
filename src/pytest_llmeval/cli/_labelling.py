"""Asking for labels in a terminal, one output after another."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import typer

from pytest_llmeval.calibration.golden import GoldenSet
from pytest_llmeval.calibration.labelling import save_label, unanswered, value_of
from pytest_llmeval.calibration.review import Item
from pytest_llmeval.cli.output import print_lines, width
from pytest_llmeval.cli.selecting import last_report
from pytest_llmeval.errors import InputError
from pytest_llmeval.project import REPORT
from pytest_llmeval.runs.labels import LABELS, Label, every_label, remove_label
from pytest_llmeval.runs.records import oriented
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.wording import count
from pytest_llmeval.views.review import answer_lines, label_lines

Entry = Item | Label  # a Label has been given, and may be corrected
_VALUES = {"p": 1.0, "pass": 1.0, "f": 0.0, "fail": 0.0}
_MOVES = {word[:length]: word for word in ("skip", "back", "quit") for length in (1, 4)}


def golden_set(root: Path, path: Path | None = None) -> tuple[GoldenSet, Report | None]:
    """With the last run, if there is one: a fresh clone has only the labels."""
    if path is None and not (root / REPORT).exists():
        return GoldenSet(every_label(root)), None
    report = last_report(root, path)
    return GoldenSet(every_label(root), report.run, report.results), report


@dataclass(frozen=True)
class ReviewSession:
    root: Path
    by: str
    run: Report | None  # that the items are from
    blind: bool  # whether the judge's verdict stays hidden even after the answer
    removes: bool  # whether a label may be taken back

    def show(self, entries: list[Entry]) -> None:
        for place in range(len(entries)):
            self._present(entries, place)

    def ask(self, entries: list[Entry]) -> None:
        place, saved, removed = 0, set[str](), 0
        with suppress(typer.Abort):  # Ctrl-C or the end of the input: every label is on disk
            while place < len(entries):
                match self._answer(label := self._present(entries, place)):
                    case (value, note):
                        entries[place] = label = save_label(self.root, label, value, self.by, note)
                        print_lines(answer_lines(label, "saved", width(), self.blind))
                        saved.add(label.id)
                        place += 1
                    case "remove":
                        remove_label(self.root, label.id)
                        saved.discard(label.id)
                        removed += 1
                        del entries[place]
                    case "skip":
                        place += 1
                    case "back":
                        place = max(place - 1, 0)
                    case _:
                        break
        gone = f" and removed {removed:,}" if removed else ""
        typer.echo(f"\nSaved {count(len(saved), 'label')}{gone} in {LABELS}.")
        if saved or removed:
            typer.echo("Commit it; `llmeval gate` and the next run use it.")
            typer.echo("If a label overrules the judge, run `llmeval baseline update` too.")
        if saved and not self.removes:
            typer.echo("`llmeval review --labelled` corrects a label.")

    def _present(self, entries: list[Entry], place: int) -> Label:
        entry, heading = entries[place], f"[{place + 1}/{len(entries)}]"
        if isinstance(entry, Label):
            print_lines(label_lines(entry, heading, {}, width()))
            print_lines(answer_lines(entry, "label", width(), self.blind))
            return entry
        assert self.run
        label, info = unanswered(entry, self.run.run), self.run.tests.get(entry.result.test)
        described = info.description if info and not label.question else None
        about = {"why": entry.why, "eval": described or ""}
        print_lines(label_lines(label, heading, about, width()))
        return label

    def _answer(self, label: Label) -> tuple[float, str | None] | str:
        """A value and a note, or else a command."""
        wanted = "A rating from {:g} to {:g}".format(*label.scale) if label.scale else None
        prompt = f"{wanted or '[p]ass or [f]ail'}, then any note"
        prompt += " (none keeps the old one, - drops it)" * bool(label.note)
        prompt += "; [s]kip; [b]ack; [q]uit" + "; remove" * self.removes
        commands = _MOVES | ({"remove": "remove"} if self.removes else {})
        while (typed := typer.prompt(prompt).strip()).lower() not in commands:
            word, _, note = typed.partition(" ")
            try:
                value = _value(label, word.lower().rstrip(",:;"), bool(note))
            except InputError as error:
                typer.echo(error)
            except ValueError:
                typer.echo(f"Nothing was saved: start with {'a rating' if wanted else 'p or f'}.")
            else:
                return value, {"": None, "-": ""}.get(note.strip(), note.strip())
        return commands[typed.lower()]


def _value(label: Label, word: str, has_note: bool) -> float:
    """Raises ValueError for a word that is no answer."""
    if word in _VALUES:
        return _VALUES[word]
    if label.scale:
        return value_of(label, float(word))
    if has_note:  # as in "1 step is missing"
        raise ValueError(word)
    return oriented(value_of(label, float(word)), label.higher_is_better)  # the metric's own value
