"""Adds the cases in exported traces to a dataset, and counts what it left out."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.cases.columns import Columns
from pytest_llmeval.cases.datasets import load
from pytest_llmeval.cases.editing import extend, newest, one_at_a_time
from pytest_llmeval.cases.tables import is_chat
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.files import as_text, excerpt, to_json
from pytest_llmeval.trace_import.exports import files_in
from pytest_llmeval.trace_import.filters import Filters
from pytest_llmeval.trace_import.grouping import traces_in
from pytest_llmeval.trace_import.redaction import Redactor
from pytest_llmeval.trace_import.rows import NoCase, Row, case_id, row_of
from pytest_llmeval.trace_import.traces import Trace

_VALUES_SHOWN = 8
# Of the traces with one input, the highest rank gives the case, and then the latest.
_KEEP = """
    INSERT INTO cases VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
    SET rank = excluded.rank, start = excluded.start, row = excluded.row, masked = excluded.masked
    WHERE (excluded.rank, excluded.start) > (rank, start)
"""


@dataclass
class Outcome:
    files: int = 0
    traces: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # traces, by the reason
    unusable: int = 0  # those of them that met the filters, and gave no case
    added: int = 0
    corrected: int = 0
    masked: Counter[str] = field(default_factory=Counter)  # values in the added cases, by kind
    stray_feedback: int = 0  # on traces that are not in the files
    step_corrections: int = 0  # of a step that did not give the answer
    late_corrections: list[str] = field(default_factory=list)  # cases that were there without one
    unmet: dict[str, list[str]] = field(default_factory=dict)  # values seen, by unmet condition
    path: Path | None = None


@dataclass
class Importer:
    name: str
    root: Path
    filters: Filters
    redactor: Redactor
    sample: int | None = None
    columns: Columns = None
    dry_run: bool = False

    def run(self, paths: list[Path]) -> Outcome:
        newest(self.name, self.root)  # a wrong name should not wait for the reading
        files = list(files_in(paths))
        outcome = Outcome(files=len(files))
        try:
            # With no name, the database is a temporary file that nothing else can open.
            with closing(sqlite3.connect("")) as scratch:
                self._gather(traces_in(files, scratch), scratch, outcome)
                chosen = self._sampled(scratch, outcome)
                with one_at_a_time(self.root):
                    self._add(chosen, scratch, outcome)
        except sqlite3.OperationalError as error:
            raise InputError(
                f"the traces cannot be sorted on disk ({error}). Set TMPDIR to a folder with room "
                "for twice the export."
            ) from None
        return outcome

    def _gather(
        self, traces: Iterator[Trace], scratch: sqlite3.Connection, outcome: Outcome
    ) -> None:
        scratch.execute("CREATE TABLE cases (id TEXT PRIMARY KEY, rank, start, row, masked)")
        values: defaultdict[str, set[str]] = defaultdict(set)  # a few of each feedback's
        unmet = self.filters.feedback
        for trace in traces:
            if not trace.steps:
                outcome.stray_feedback += len(trace.feedback)
                continue
            outcome.traces += 1
            for given in trace.feedback:
                if given.name and len(values[given.name]) < _VALUES_SHOWN:
                    values[given.name].add(excerpt(given.label or given.value, 20))
            unmet = [condition for condition in unmet if not condition.holds(trace)]
            if reason := self.filters.objection(trace):
                outcome.left_out[reason] += 1
                continue
            try:
                row, masked = row_of(trace, self.redactor, self.root)
            except NoCase as no_case:
                outcome.left_out[str(no_case)] += 1
                outcome.unusable += 1
                continue
            outcome.step_corrections += trace.corrections()[1]
            rank = 2 * ("expected" in row) + bool(trace.error or trace.feedback)
            scratch.execute(
                _KEEP, (row["id"], rank, trace.start or 0, to_json(row), to_json(+masked))
            )
        if not outcome.traces:
            raise InputError("the files hold no trace. Give the export of the traces themselves.")
        for name in (condition.name for condition in unmet if condition.name not in values):
            raise InputError(f"no trace has feedback named {name!r}. {suggestion(name, values)}")
        outcome.unmet = {condition.text: sorted(values[condition.name]) for condition in unmet}

    def _sampled(self, scratch: sqlite3.Connection, outcome: Outcome) -> set[str]:
        """The dataset has no say in a sample, or a second import would pick other cases."""
        ids = [name for (name,) in scratch.execute("SELECT id FROM cases ORDER BY id")]
        outcome.left_out["with the same input as another"] = (
            outcome.traces - outcome.left_out.total() - len(ids)
        )
        if self.sample is None:
            return set(ids)
        from pytest_llmeval.trace_import.variety import varied

        rows = (
            msgspec.json.decode(r) for (r,) in scratch.execute("SELECT row FROM cases ORDER BY id")
        )
        chosen = {ids[at] for at in varied((_last_said(row["input"]) for row in rows), self.sample)}
        outcome.left_out["not in the sample"] = len(ids) - len(chosen)
        return chosen

    def _add(self, chosen: set[str], scratch: sqlite3.Connection, outcome: Outcome) -> None:
        def stored() -> Iterator[tuple[Row, bytes]]:
            for name, row, masked in scratch.execute(
                "SELECT id, row, masked FROM cases ORDER BY start, id"
            ):
                if name in chosen:
                    yield msgspec.json.decode(row), masked

        held, examples = self._held(), {}
        for row, masked in stored():
            if there := held.get(row["id"]) or held.get(_trace_key(row["metadata"])):
                chosen.remove(row["id"])
                outcome.left_out[f"already in {self.name}"] += 1
                if "expected" in row and not there[1]:
                    outcome.late_corrections.append(there[0])
                continue
            outcome.added += 1
            outcome.corrected += "expected" in row
            outcome.masked.update(msgspec.json.decode(masked))
            examples[tuple(row)] = row
        del held
        if chosen and not self.dry_run:
            rows = (row for row, _ in stored())
            outcome.path = extend(
                self.name, self.root, rows, self.columns, in_place=False, like=[*examples.values()]
            )

    def _held(self) -> dict[str | None, tuple[str, bool]]:
        """Each case's id and whether it expects anything, by its id, its input and its trace."""
        if not newest(self.name, self.root):
            return {}
        return {
            key: (case.id, case.expected is not None)
            for case in load(self.name, self.root, columns=self.columns).cases
            for key in (case.id, case_id(case.input), _trace_key(case.metadata))
            if key
        }


def _trace_key(metadata: dict[str, Any]) -> str | None:
    """An id that was masked, as [email] is, no longer tells one trace from another."""
    name = metadata.get("trace_id")
    return None if name is None or "[" in str(name) else f"trace_id {name}"


def _last_said(question: Any) -> str:
    return as_text(question[-1].get("content") if is_chat(question) else question)
