"""The facts of each trial of a test's cases. Traces are read a case at a time."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec

from pytest_llmeval.files import digest
from pytest_llmeval.gate.alignment import shares_draw
from pytest_llmeval.gate.diagnosis.facts import Fact
from pytest_llmeval.gate.diagnosis.templates import Template, learn
from pytest_llmeval.gate.diagnosis.text import HOLE
from pytest_llmeval.gate.diagnosis.traces import Reading
from pytest_llmeval.runs.records import Result, SpansOf

_SAMPLE = 100  # cases from which the templates are learnt


class Cases:
    def __init__(self, results: Mapping[str, list[Result]], spans_of: SpansOf) -> None:
        self._results, self._spans_of = results, spans_of
        self._templates: dict[str, Template] = defaultdict(Template)
        self._sample: dict[str, list[Reading]] = {}

    def learn(self, share: float) -> None:
        """Find each step's template, whose whole lines at least that share of the cases have."""
        chosen = heapq.nsmallest(_SAMPLE, self._results, key=digest)
        self._sample = {case: list(self._read(case)) for case in chosen}
        prompts = defaultdict(list)
        for trials in self._sample.values():
            for step in {step for trial in trials for step in trial.prompts}:
                prompts[step].append([t.prompts[step] for t in trials if step in t.prompts])
        for step, cases in prompts.items():
            self._templates[step] = learn(cases, share)

    def know(self, facts: Iterable[Fact]) -> None:
        """Take a baseline's whole lines for the templates', however few cases have them now."""
        for step, lines in lines_by_step(facts).items():
            self._templates[step].lines.update(line for line in lines if HOLE not in line)

    def trials(self, case: str, before: Mapping[str, Collection[str]]) -> list[list[Fact]]:
        """`before` has the lines by which a baseline knows each step's prompt."""
        return [
            trial.facts
            + [
                Fact(step, "prompt", "", line)
                for step, prompts in trial.prompts.items()
                for line in self._templates[step].lines_in(prompts, before.get(step, ()))
            ]
            for trial in self._sample.pop(case, None) or self._read(case)
        ]

    def _read(self, case: str) -> Iterator[Reading]:
        results = self._results[case]
        for result in results:
            if result.status in ("ran", "failed") and not shares_draw(result, results[0]):
                try:
                    spans = self._spans_of(result)
                except msgspec.DecodeError:
                    continue
                if spans or not result.usage:  # or else its calls left no trace
                    yield Reading(spans, [result.input, result.metadata])


def lines_by_step(facts: Iterable[Fact]) -> dict[str, dict[str, None]]:
    lines: dict[str, dict[str, None]] = defaultdict(dict)
    for fact in facts:
        if fact.aspect == "prompt":
            lines[fact.step][fact.value] = None
    return lines
