"""One case, from the gate's verdict down to what produced each score."""

from collections.abc import Iterator
from dataclasses import dataclass

from pytest_llmeval.gate.baseline import BaselineCase
from pytest_llmeval.runs.labels import as_judged, is_labelled
from pytest_llmeval.runs.records import MetricScore, Result
from pytest_llmeval.runs.report import Report, short_name
from pytest_llmeval.runs.wording import count, percent
from pytest_llmeval.views import verdict_rows
from pytest_llmeval.views.search import COLOURS
from pytest_llmeval.views.terminal import Line, conclusion
from pytest_llmeval.views.trace import trace_lines
from pytest_llmeval.views.values import value_lines

SHOWN_CHARACTERS = 1000  # of each text, unless all is asked for


@dataclass(frozen=True)
class Evidence:
    """One case of one test."""

    shown: Result
    trials: list[Result]
    scores: list[MetricScore]  # those of `shown` that were asked for
    baseline: BaselineCase | None


def explain_lines(report: Report, found: list[Evidence], width: int, full: bool) -> list[Line]:
    lines, most = list(conclusion(report.gate, width)), None if full else SHOWN_CHARACTERS
    for evidence in found:
        lines += _Case(report, evidence, width, most).lines()
    return lines


@dataclass(frozen=True)
class _Case:
    report: Report
    found: Evidence
    width: int
    most: int | None

    def lines(self) -> Iterator[Line]:
        result, trials = self.found.shown, len(self.found.trials)
        info = self.report.tests.get(result.test)
        facts = [f"{info.path}:{result.line}"] if info and info.path and result.line else []
        facts += ["must_pass"] * result.must_pass
        facts += [f"trial {result.trial} of 0 to {trials - 1}"] * (trials > 1)
        place = f"  ({', '.join(facts)})" if facts else ""
        yield from (("", ""), (f"{result.case} in {short_name(result.test)}{place}", "bold"))
        yield from self._values("  ", **self._summary())
        for score in self.found.scores:
            yield from self._score(score)
        left_out = {s.metric for s in result.scores} - {s.metric for s in self.found.scores}
        if trace := list(trace_lines(result.spans(), left_out, self.width, self.most)):
            yield from (("", ""), ("  Trace", "bold"))
            yield from trace

    def _summary(self) -> dict[str, object]:
        result, old = self.found.shown, self.found.baseline
        edited = old and old.fingerprint != result.fingerprint
        return {
            "input": result.input,
            "expected": result.expected,
            **{f"{name} ": value for name, value in result.fields.items()},
            "metadata": result.metadata or None,
            "output": result.output,
            "baseline's output": old and old.excerpt,
            "baseline": "the case was edited since" if edited else None if old else "none",
            f"the test's body ({result.status})": result.error,
        }

    def _values(self, indent: str, /, **values: object) -> Iterator[Line]:
        for title, value in values.items():
            if value is not None:
                yield from value_lines(title.strip(), value, self.width, indent, self.most)

    def _score(self, score: MetricScore) -> Iterator[Line]:
        yield from (("", ""), (f"  {score.metric}: {_said(score)}", COLOURS.get(score.outcome, "")))
        old, judged = self.found.baseline, as_judged(score)
        before = old.scores.get(score.metric) if old else None
        now = [s.value for r in self.found.trials for s in r.scores if s.metric == score.metric]
        yield from self._values(
            "    ",
            reason=score.reason or None,
            judge=f"{_said(judged)}: {judged.reason}" if is_labelled(score) else None,
            baseline=_by_trial(before) if before else None,
            now=_by_trial(now) if before or len(now) > 1 else None,
            gate=self._standing(score.metric),
        )
        yield from self._values("    ", **(judged.details or {}))

    def _standing(self, metric: str) -> str | None:
        key = self.found.shown.test, metric, None
        for made in self.report.gate.comparisons:
            if (made.test, made.metric, made.slice) == key and made.now is not None:
                *_, standing = verdict_rows.cells(made, self.report.gate)
                was = "" if made.baseline is None else f", baseline {percent(made.baseline)}"
                over = f"{percent(made.now)} over {count(made.cases, 'case')}{was}"
                return f"{over}: {standing}" if standing else over
        return None


def _said(score: MetricScore) -> str:
    facts = [] if score.value is None else [f"{score.value:.3g}"]
    facts += [] if score.confidence is None else [f"confidence {score.confidence:.2f}"]
    facts += ["a person's label"] * is_labelled(score)
    return score.outcome + (f" ({', '.join(facts)})" if facts else "")


def _by_trial(values: "list[float | None] | list[int | float | None]") -> str:
    return " ".join("none" if value is None else f"{value:.3g}" for value in values)
