"""Baselines: a JSON file per eval test, with a line per case, and one for each later addition."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from pytest_llmeval.documents import read_stored
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import digest, excerpt, file_stem, read_bytes
from pytest_llmeval.outputs.reading import answer_of
from pytest_llmeval.project import BASELINES
from pytest_llmeval.runs.records import Billed, Record, Result, Usage, labels_of, oriented, total
from pytest_llmeval.runs.report import Eval, json_with_rows

T = TypeVar("T")
P = TypeVar("P", bound=Path | str)
FORMAT = 1
PerTrial = list[int | float | None]
Listed = dict[str, dict[str, str | list[str]]]  # values by step, then by aspect and name
_REMEDY = "Restore it from git, or write it anew with `llmeval baseline update`."


def reuses_answer(calls: float | None, first_calls: float | None, repeats_draw: bool) -> bool:
    """A trial that called no model, where the first did, has reused that one's answer."""
    return repeats_draw or bool(first_calls and not calls)


class Pace(Record):
    """What varies between runs of even a deterministic application."""

    latency: PerTrial = []
    stages: dict[str, PerTrial] = {}
    retries: PerTrial = []
    judge_calls: float = 0  # this and the next are means per trial
    judge_cost: float | None = 0


class BaselineCase(Record):
    id: str
    scores: dict[str, PerTrial]  # null for a skip; an allowed error is the worst value, as in a run
    fingerprint: str
    excerpt: str = ""
    must_pass: bool = False
    passes: dict[str, int] = {}  # trials that passed, where that is not the number of 1s
    # Fingerprints of metrics that differ from the file's; null for one that varies by trial.
    metrics: dict[str, str | None] = {}
    predicted: dict[str, list[str]] = {}  # by metrics that predict a label
    calls: PerTrial = []
    tokens: PerTrial = []
    cost: PerTrial = []
    billed: Billed = {}
    pace: Pace | None = None
    unsampled: bool = False  # outside `sample=`, so that only a full run has it
    repeats: list[int] = []  # the trials whose results have `repeats_draw`
    # How it was answered, left encoded: only a blocked run reads it. See diagnosis/stored.py.
    steps: msgspec.Raw | msgspec.UnsetType = msgspec.UNSET

    def qualities(self, metric: str, higher_is_better: bool) -> PerTrial:
        """Its scores on a scale where 1 is the best."""
        values = self.scores.get(metric, [])
        return (
            values if higher_is_better else [v if v is None else oriented(v, False) for v in values]
        )

    def draws(self, values: list[T]) -> list[T | None]:
        """A value for each trial, less those that reused an answer."""
        if not self.repeats and all(self.calls):  # as nearly all cases are
            return list(values)
        calls = self.calls or [0] * len(values)
        return [
            None if reuses_answer(calls[trial], calls[0], trial in self.repeats) else value
            for trial, value in enumerate(values)
        ]


class Baseline(Record, kw_only=True):
    format: int
    test: str
    dataset: str
    trials: int
    metrics: dict[str, str]  # each one's fingerprint, which covers its judge
    lower_is_better: list[str] = []  # those of the metrics
    prompts: dict[str, str] = {}
    models: dict[str, str] = {}
    slipped: dict[str, float] = {}  # how far each metric lies under its last accepted level
    skipped: dict[str, str] = {}  # the fingerprints of the cases that had no score
    shared_steps: dict[str, Listed] = {}  # what several cases have in their `steps`, by its hash
    cases: list[BaselineCase]

    @property
    def ids(self) -> set[str]:
        return {case.id for case in self.cases}.union(self.skipped)


def case_identity(case: BaselineCase) -> tuple[object, ...]:
    """Equal in a baseline's file and the run that wrote it. Timings and prices are left out."""
    return case.id, case.fingerprint, case.scores, case.excerpt, case.tokens


def baseline_mark(baseline: Baseline) -> str:
    return digest([baseline.test, list(map(case_identity, baseline.cases))], 24)


def baseline_path(root: Path, test: str) -> Path:
    return root / BASELINES / f"{file_stem(test)}.json"


def baseline_files(root: Path) -> dict[Path | str, bytes]:
    return {path: read_bytes(path) for path in sorted((root / BASELINES).glob("*.json"))}


def parse_baselines(files: dict[Path | str, bytes]) -> dict[str, Baseline]:
    return by_test({path: parse_baseline(data, path) for path, data in files.items()})


def by_test(parts: Mapping[P, Baseline]) -> dict[str, Baseline]:
    """An addition has the longer name, so it is joined to the test's first file."""
    baselines: dict[str, Baseline] = {}
    for path in sorted(parts, key=lambda path: (len(str(path)), str(path))):
        part = parts[path]
        first = baselines.get(part.test)
        if first and (first.trials != part.trials or first.ids & part.ids):
            remedy = "Delete one, or run `llmeval baseline update --all`."
            raise InputError(f"is a second baseline for {part.test}. {remedy}", path, 1)
        baselines[part.test] = joined(first, part) if first else part
    return dict(sorted(baselines.items()))


def joined(first: Baseline, more: Baseline) -> Baseline:
    """A case keeps the fingerprints of the metrics that scored it."""
    metrics = first.metrics | {
        m: mark for m, mark in more.metrics.items() if m not in first.metrics
    }
    other = {name: mark for name, mark in more.metrics.items() if mark != metrics[name]}
    cases = [msgspec.structs.replace(case, metrics=other | case.metrics) for case in more.cases]
    return msgspec.structs.replace(
        first,
        metrics=metrics,
        lower_is_better=sorted({*first.lower_is_better, *more.lower_is_better}),
        models=more.models | first.models,
        skipped=first.skipped | more.skipped,
        shared_steps=first.shared_steps | more.shared_steps,
        cases=sorted(first.cases + cases, key=lambda case: case.id),
    )


def parse_baseline(data: bytes, path: Path | str) -> Baseline:
    baseline = read_stored(data, Baseline, FORMAT, path, _REMEDY)
    seen, trials = set(), baseline.trials
    for case in baseline.cases:
        problem = "appears twice" if case.id in seen else None
        seen.add(case.id)
        if case.steps:
            case.steps = case.steps.copy()  # or it would keep the whole file in memory
        for name, values in case.scores.items():
            if len(values) != trials or name not in baseline.metrics:
                problem = f"has scores for {name} that do not fit the file's trials and metrics"
            for value in values:
                if value is not None and not 0 <= value <= 1:
                    problem = f"has a score of {value}, outside 0 to 1"
        if case.passes and not all(0 <= number <= trials for number in case.passes.values()):
            problem = "has passes that do not fit the file's trials"
        if any(len(values) not in (0, trials) for values in (case.calls, case.tokens, case.cost)):
            problem = "has usage that does not fit the file's trials"
        if problem:
            line = data.count(b"\n", 0, max(data.rfind(msgspec.json.encode(case.id)), 0)) + 1
            raise InputError(f"case {case.id!r} {problem}. {_REMEDY}", path, line)
    return baseline


def encode_baseline(baseline: Baseline) -> bytes:
    return b"".join(json_with_rows(baseline, "cases"))


def for_sample(baseline: Baseline | None, info: Eval | None) -> Baseline | None:
    """The baseline without the cases that a sampled run leaves out, as it always has."""
    if not (baseline and info and info.unsampled):
        return baseline
    left_out = set(info.unsampled) - set(info.cases)
    cases = [case for case in baseline.cases if not (case.unsampled and case.id in left_out)]
    return msgspec.structs.replace(baseline, cases=cases)


def build_baseline(test: str, info: Eval, trials: dict[str, list[Result]]) -> Baseline:
    """`trials` holds each case's results, in the order of their trials."""
    ran = {
        case: rs for case, rs in sorted(trials.items()) if any(r.scores for r in rs) or info.shared
    }
    marks: dict[str, Counter[str]] = {}
    lower = set()
    for results in ran.values():
        for score in (score for result in results for score in result.scores):
            if not score.higher_is_better:
                lower.add(score.metric)
            marks.setdefault(score.metric, Counter())[score.fingerprint] += 1
    metrics = {name: counts.most_common(1)[0][0] for name, counts in marks.items()}
    cases, unsampled = [_case(results, metrics) for results in ran.values()], set(info.unsampled)
    for case in cases:
        case.unsampled = case.id in unsampled
    return Baseline(
        format=FORMAT,
        test=test,
        dataset=info.dataset,
        trials=max(map(len, trials.values()), default=0),
        metrics=metrics,
        lower_is_better=sorted(lower),
        prompts=dict(sorted(info.prompts.items())),
        models=dict(sorted(info.models.items())),
        skipped={case: rs[0].fingerprint for case, rs in sorted(trials.items()) if case not in ran},
        cases=cases,
    )


def kept_excerpt(results: list[Result]) -> str:
    """What a baseline keeps of a case's outputs: the start of the best."""
    best = max(results, key=lambda result: sum(score.quality for score in result.scores))
    return excerpt(answer_of(best.output), 80)


def _case(results: list[Result], usual: dict[str, str]) -> BaselineCase:
    first = results[0]
    case = BaselineCase(first.case, {}, first.fingerprint, kept_excerpt(results), first.must_pass)
    passes: Counter[str] = Counter()
    marks: dict[str, set[str]] = {}
    for trial, result in enumerate(results):
        for score in result.scores:
            values = case.scores.setdefault(score.metric, [None] * len(results))
            worst = int(not score.higher_is_better)
            values[trial] = worst if score.outcome == "error" else _short(score.value, 12)
            if pair := labels_of(score):
                case.predicted.setdefault(score.metric, []).append(pair[1])
            passes[score.metric] += score.outcome == "pass"
            marks.setdefault(score.metric, set()).add(score.fingerprint)
    case.passes = {name: n for name, n in passes.items() if n != case.scores[name].count(1)}
    case.metrics = {
        name: seen.pop() if len(seen) == 1 else None
        for name, seen in marks.items()
        if seen != {usual[name]}
    }
    case.repeats = [result.trial for result in results if result.repeats_draw]
    usages = [result.usage or Usage() for result in results]
    if any(usage.calls or usage.unseen for usage in usages):
        case.calls = [usage.calls for usage in usages]
        case.tokens = [usage.tokens for usage in usages]
        case.cost = [_short(usage.cost, 10) for usage in usages]
    if all(result.billed or not result.usage for result in results):
        for key, rows in (item for result in results for item in result.billed.items()):
            case.billed.setdefault(key, []).extend(rows)
    judged = total(result.judge_usage for result in results)
    stages = sorted({name for result in results for name in result.stages or ()})
    latency = [_short(result.latency, 4) for result in results]
    case.pace = Pace(
        latency if any(value is not None for value in latency) else [],
        {name: [_short((r.stages or {}).get(name), 4) for r in results] for name in stages},
        [usage.retries for usage in usages] if any(usage.retries for usage in usages) else [],
        _short(judged.calls / len(results), 2) or 0,
        None if judged.cost is None else _short(judged.cost / len(results), 8),
    )
    return case


def _short(value: float | None, digits: int) -> int | float | None:
    if value is None:
        return None
    return int(value) if value == int(value) else round(value, digits)
