"""Which alerts a run calls for. Each target hears of a problem once, and once of its end."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_llmeval.alerts.delivery import Target
from pytest_llmeval.alerts.message import Message
from pytest_llmeval.ci.event import run_url
from pytest_llmeval.ci.workflow_commands import DRIFT, annotate, log
from pytest_llmeval.config.ci import AlertEvent, AlertSettings
from pytest_llmeval.documents import NewerFormat, read_stored
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import digest, excerpt, read_bytes, to_json, write_atomic
from pytest_llmeval.gate.budgets import figure
from pytest_llmeval.runs.records import Record, total
from pytest_llmeval.runs.report import Report, short_name
from pytest_llmeval.runs.verdict import Budget, Comparison
from pytest_llmeval.runs.wording import amount, count, dollars, label, some
from pytest_llmeval.views import verdict_rows

FORMAT = 1
_SHOWN = 8  # reasons, and likewise notes


class State(Record):
    """What one run hands on to the next. It holds no address and no model's text."""

    format: int
    run: str = ""  # the last one counted
    failures: int = 0  # in a row
    told: dict[str, list[str]] = {}  # for each target, the open problems that it knows of


@dataclass(frozen=True)
class Problem:
    event: AlertEvent
    subject: str  # what tells it from another of its kind
    headline: str
    detail: str = ""

    @property
    def key(self) -> str:
        return f"{self.event} {self.subject}"


def alert(report: Report, settings: AlertSettings, targets: list[Target], path: Path) -> bool:
    """Whether all was delivered. What was not is tried again by the next call."""
    state, run = _read_state(path), f"{report.run} {report.created}"
    if run != state.run:
        state.run = run
        state.failures = 0 if report.gate.verdict == "pass" else state.failures + 1
    problems = [p for p in _problems(report, settings, state) if p.event in settings.events]
    state.told = {target.name: state.told.get(target.name, []) for target in targets}
    delivered = True
    for target in targets:
        told = state.told[target.name]
        new = [problem for problem in problems if problem.key not in told]
        ended = [key for key in told if _has_ended(key, report, problems)]
        mended = [k for k in ended if "recovered" in settings.events and not k.startswith("drift")]
        if new or mended:
            message = _message(report, new, mended)
            if failure := target.send(message):
                annotate("error", f"The alert to {target.name} was not delivered: {failure}")
                delivered = False
                continue
            log(f"Told {target.name}: {message.title}")
        else:
            log(f"Nothing new for {target.name}.")
        state.told[target.name] = sorted({*told, *(p.key for p in new)} - set(ended))
    write_atomic(path, to_json(state))
    return delivered


def _read_state(path: Path) -> State:
    try:
        if path.exists():
            return read_stored(read_bytes(path), State, FORMAT, path, "The count starts afresh.")
    except NewerFormat:
        raise
    except InputError as error:  # a second alert is better than none
        annotate("warning", str(error))
    return State(FORMAT)


def _problems(report: Report, settings: AlertSettings, state: State) -> Iterator[Problem]:
    verdict = report.gate
    headline = f"quality gate {verdict_rows.HEADLINES[verdict.verdict]}"
    if verdict.verdict == "unjudged":
        yield Problem("unjudged", "", headline)
    elif verdict.verdict == "blocked":
        entries: list[Comparison | Budget] = [*verdict.comparisons, *verdict.budgets]
        subjects = {
            f"{entry.test}::{entry.name if isinstance(entry, Budget) else entry.metric}"
            for entry in entries
            if entry.standing == "blocked"
        }
        yield from (Problem("blocked", subject, headline) for subject in subjects or {""})
    if state.failures >= settings.failures_in_a_row:
        yield Problem("failures_in_a_row", "", f"{count(state.failures, 'failure')} in a row")
    for subject, detail in _red_lines(report, settings):
        yield Problem("red_line", subject, "red line crossed", detail)
    for drift in verdict.drift:
        yield Problem("drift", digest(drift.subject), DRIFT[drift.kind], drift.note)


def _red_lines(report: Report, settings: AlertSettings) -> Iterator[tuple[str, str]]:
    """The budgets that blocked, and the alerts' own limits, which block nothing."""
    verdict = report.gate
    for budget in verdict.budgets if verdict.verdict == "blocked" else ():
        if budget.standing == "blocked":
            yield label(budget.test, budget.name), ""  # the verdict's reasons say the rest
    if (limit := settings.max_cost) is not None:
        cost = total([verdict.usage, verdict.judge_usage]).cost
        if cost is None:
            yield "cost", "The run's cost is unknown, so max_cost was not checked. Add `prices`."
        elif cost > limit:
            yield "cost", f"The run cost {dollars(cost)}, over the red line of {dollars(limit)}."
    if (limit := settings.max_latency) is not None:
        seconds = defaultdict(list)
        for result in report.results:
            seconds[result.test].append(result.latency)
        for test, row in seconds.items():
            if (slow := figure("latency_p95", [row]) or 0) > limit:
                now, line = amount("latency", slow), amount("latency", limit)
                detail = f"the 95th percentile of latency is {now}, over the red line of {line}."
                yield f"latency of {short_name(test)}", f"{short_name(test)}: {detail}"


def _has_ended(key: str, report: Report, problems: list[Problem]) -> bool:
    """A failure ends with a pass, so one that comes and goes among others is not told twice."""
    if key.startswith(("red_line", "drift")):
        return report.gate.verdict != "unjudged" and all(p.key != key for p in problems)
    return report.gate.verdict == "pass"


def _message(report: Report, new: list[Problem], ended: list[str]) -> Message:
    verdict = report.gate
    headlines = list(dict.fromkeys(problem.headline for problem in new))
    lines = [problem.detail for problem in new if problem.detail][:_SHOWN]
    if under := [key.removeprefix("red_line ") for key in ended if key.startswith("red_line")]:
        lines.append(f"Back under the red line: {some(under)}.")
    if len(under) < len(ended):
        headlines.insert(0, "quality gate recovered")
        lines.append("The quality gate passes again.")
    lines += verdict.reasons[:_SHOWN]
    if new and (broke := [changes[0].case for changes in verdict_rows.by_case(verdict.broke)]):
        lines.append(f"{verdict_rows.broke_title(verdict)}: {some(broke, 10)}.")
    lines += [*verdict.notes[:_SHOWN], verdict_rows.spending(verdict)]
    place = [os.environ.get("GITHUB_REPOSITORY"), report.branch, (report.commit or "")[:7]]
    return Message(
        f"{' '.join(filter(None, place)) or 'llmeval'}: "
        + (", ".join(headlines) or "back under the red line"),
        [excerpt(line, 400) for line in dict.fromkeys(lines) if line],
        run_url(),
        good=not new,
    )
