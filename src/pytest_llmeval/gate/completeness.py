"""Whether a run measured all that it had to. What is yielded keeps it from passing."""

from collections import Counter
from collections.abc import Iterable, Iterator

from pytest_llmeval.config.policy import applies
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import excerpt
from pytest_llmeval.gate.alignment import ERROR, SLACK, Table
from pytest_llmeval.gate.budgets import budget_names
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.runs.merge import missing
from pytest_llmeval.runs.records import Result, oriented
from pytest_llmeval.runs.report import Report, short_name
from pytest_llmeval.runs.verdict import Verdict
from pytest_llmeval.runs.wording import count, label, limit_name, percent, sentences, some

_RUN_ALL = "Run all the evals: skip none, and give no -k, file or test argument."


def incomplete(
    report: Report, reference: Reference, verdict: Verdict, resume: str
) -> Iterator[str]:
    lacking, steps = missing(report), []
    if report.stopped:
        yield f"The run stopped: {report.stopped}"
    elif lacking or not report.complete:
        yield f"The run is incomplete: {'; '.join(lacking) or 'it did not reach its end'}."
    if report.results and (lacking or not report.complete):
        steps.append(f"`{resume}` runs only what is missing.")
    shards = report.shard_count or 0
    if absent := [f"{n}/{shards}" for n in range(1, shards + 1) if n not in report.shards]:
        yield f"Shards are missing: {some(absent)}."
        steps.append("Give `llmeval gate` the report of every shard.")
    if reference.ci_label is None:  # on a runner, the way to what is missing is "Re-run"
        verdict.next_steps += steps


def errors(tables: list[Table], reference: Reference, verdict: Verdict) -> Iterator[str]:
    if lost := [r for table in tables for r in table.unfinished if r.status == "error"]:
        common, _ = Counter(result.error for result in lost).most_common(1)[0]
        cases = sorted({result.case for result in lost})
        yield f"{count(len(cases), 'case')} could not be measured ({some(cases, 3)}): {common}"
    columns = [column for table in tables for column in table.columns.values()]
    if not any(ERROR in cells for c in columns for cells in (c.cells, *c.further.values())):
        return
    found = [
        (label(table.test, score.metric), result, score.reason)
        for table in tables
        for results in table.every
        for result in results
        for score in result.scores
        if score.outcome == "error"
    ]
    if not found:
        return
    scores = sum(
        s.outcome != "skip" for t in tables for rs in t.every for r in rs for s in r.scores
    )
    (name, reason), _ = Counter((name, reason) for name, _, reason in found).most_common(1)[0]
    cases = sorted({result.case for _, result, _ in found})
    allowed = reference.gate.max_errors
    are = "is an error" if len(found) == 1 else "are errors"
    summary = f"{len(found):,} of {count(scores, 'score')} {are}"
    detail = f"on {some(cases, 3)}. {name}: {excerpt(reason, 400)}"
    if len(found) > allowed * scores + 1e-9:
        yield f"{summary} (max_errors: {percent(allowed)}), {detail}"
    elif vital := sorted({result.case for _, result, _ in found if result.must_pass}):
        yield f"{count(len(vital), 'must_pass case')} could not be scored: {some(vital)}."
    else:
        verdict.notes.append(f"{summary}, allowed and counted as 0, {detail}")


def failures(test: str, results: Iterable[Result]) -> Iterator[str]:
    if failed := [result for result in results if result.status == "failed"]:
        cases = sorted({result.case for result in failed})
        first = excerpt(failed[0].error or "", 200)
        where = f"{count(len(cases), 'case')} ({some(cases)})"
        yield f"{short_name(test)} failed on {where}: {first}"


def gaps(
    report: Report,
    reference: Reference,
    tables: list[Table],
    removed: list[str],
    verdict: Verdict,
    may_be_partial: bool,
    red: bool,
) -> Iterator[str]:
    """Tests and cases that did not run, and rules that met nothing to hold.

    A run that is `red` already may lack a rule's metric for that very reason.
    """
    if left_out := _left_out(report, reference, removed):
        if report.amended and reference.updating:
            verdict.partial = True
        elif may_be_partial:
            _allow_partial(verdict, left_out)
        else:
            verdict.next_steps.append(_RUN_ALL)
            yield f"The report is partial: {left_out}."
    if red or left_out:
        return
    if not any(table.rows for table in tables):
        nothing = "Every case was skipped, so nothing was checked."
        if may_be_partial or reference.baselines:  # the latter blocks, and names the cases
            verdict.notes.append(nothing)
        else:
            yield nothing
        return
    whole = not (report.narrowed or any(table.skipped and not table.rows for table in tables))
    if idle := _idle_rules(reference, tables):
        problem = next(iter(idle.values()))
        if whole:
            raise InputError(f"{problem} With the policy mended, `llmeval gate` needs no new run.")
        if may_be_partial:
            _allow_partial(verdict, f"it had nothing for the policy's {some(map(repr, idle))}")
        else:
            verdict.next_steps.append(_RUN_ALL)
            yield f"Some evals were left out or skipped, and among the rest: {problem}"
    if whole or not may_be_partial:
        yield from _unseen_calls(reference, tables)


def _allow_partial(verdict: Verdict, why: str) -> None:
    verdict.partial = True
    verdict.notes.append(f"This was a partial run: {why}. `llmeval gate` needs a whole one.")


def _left_out(report: Report, reference: Reference, removed: list[str]) -> str:
    """What a run that was asked for only some tests or cases did not run."""
    absent = sorted(reference.baselines.keys() - report.tests.keys() - set(removed))
    parts = [f"{short_name(test)} did not run" for test in absent] + [
        f"{short_name(test)} ran {len(info.selected)} of {count(len(info.cases), 'case')}"
        for test, info in sorted(report.tests.items())
        if info.selected is not None
    ]
    return some(parts, 3)


def _idle_rules(reference: Reference, tables: list[Table]) -> dict[str, InputError]:
    own, gate = reference.own, reference.own.policy.gate
    names = {t.test: (t.metric_names(), set(budget_names(t))) for t in tables if gate.metrics}
    labels = (rows[0].metadata for table in tables for rows in table.rows)
    return own.idle_rules(names) | own.idle_slices(labels)


def _unseen_calls(reference: Reference, tables: list[Table]) -> Iterator[str]:
    for key, rule in reference.gate.metrics.items():
        name = key.rpartition("::")[2]
        if rule.ceiling is not None and name in ("cost", "tokens"):
            rows = [row for t in tables if applies(key, t.test, name) for row in t.rows]
            if rows and not any(result.usage for results in rows for result in results):
                yield f"{key} has a ceiling, but no model call was seen. Use record_usage()."


def unmeasured(verdict: Verdict, reference: Reference) -> Iterator[str]:
    """A ceiling that could not be checked is not a ceiling kept."""
    asked = {key.rpartition("::")[2] for key in reference.gate.metrics}
    untimed = []
    for budget in verdict.budgets:
        if budget.now is not None or not budget.is_limited:
            continue
        what = label(budget.test, budget.name)
        problem = f"{what} is unknown: a model has no entry under `prices`, or reports no usage."
        if budget.name not in ("cost", "tokens"):
            untimed.append(what)
        elif budget.ceiling is not None or (budget.name in asked and budget.baseline is not None):
            yield problem
        elif budget.name in asked:
            verdict.notes.append(f"{problem} Its rise was not checked.")
    if untimed:
        verdict.notes.append(f"Not checked, since no live call measured it: {some(untimed)}.")


def unrated(verdict: Verdict) -> Iterator[str]:
    """Nor is a floor kept while the ratings that are still to come could break it."""
    for made in verdict.comparisons if not sentences(verdict, "blocked") else ():
        if made.floor is not None and made.awaiting:
            least = (made.quality or 0) * made.scored / (made.scored + made.awaiting)
            if least < oriented(made.floor, made.higher_is_better) - SLACK:
                name = limit_name(made.higher_is_better)
                yield (
                    f"{label(made.test, made.metric)} has a {name} of {percent(made.floor)}, "
                    f"which hangs on {count(made.awaiting, 'unrated case')}. Run `llmeval review`."
                )


def too_few_trials(report: Report, reference: Reference, verdict: Verdict) -> Iterator[str]:
    """A branch's pytest settings can fix the trials, so that a drop is never settled."""
    most = reference.gate.trials
    if reference.ref and (report.trials or most) < most and not sentences(verdict, "blocked"):
        for sentence in sentences(verdict, "undecided"):
            yield f"The policy allows {most} trials, and --llmeval-trials gave fewer: {sentence}"
