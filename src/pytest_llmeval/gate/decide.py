"""From a report and its reference to the verdict."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_llmeval.errors import suggestion
from pytest_llmeval.files import excerpt
from pytest_llmeval.gate import judges, weakening
from pytest_llmeval.gate.budgets import budget_names, budgets
from pytest_llmeval.gate.looks import look_at
from pytest_llmeval.gate.policy import BUDGETS
from pytest_llmeval.gate.quality import compared_metrics, gated_figures, quality
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.table import ERROR, Table, by_test_and_case
from pytest_llmeval.gate.wording import count, label, percent, sentences, some
from pytest_llmeval.project import POLICY
from pytest_llmeval.runs.merge import missing
from pytest_llmeval.runs.records import total
from pytest_llmeval.runs.report import Report, short_name
from pytest_llmeval.runs.verdict import Budget, Comparison, Verdict

SLICE_SHARE = 0.25  # of the false alarms, where there are slices
BUDGET_SHARE = 0.1  # likewise, where the application's usage is compared


def decide(
    report: Report, reference: Reference, root: Path | None = None, *, running: bool = False
) -> Verdict:
    """`running` is for pytest, which can add trials and may have been asked for only some cases.

    Raises InputError where the policy names what the run does not have.
    """
    tables = [
        Table(test, cases, reference.baselines.get(test))
        for test, cases in by_test_and_case(report).items()
    ]
    verdict = Verdict("pass", [], base=reference.ref)
    verdict.usage = total(result.usage for result in report.results)
    verdict.judge_usage = total(result.judge_usage for result in report.results)
    unjudged = [*_incomplete(report, verdict), *_errors(tables, reference, verdict)]
    blocked = list(_failures(tables))
    removed = weakening.removed_tests(report, reference.baselines, root)
    if not (report.tests or removed or unjudged):
        unjudged.append("The report holds no eval test.")
    left_out = _left_out(report, reference, removed)
    if left_out and running:
        verdict.notes.append(
            f"This was a partial run: {left_out}. `llmeval gate` needs a whole one."
        )
    elif left_out:
        unjudged.append(f"The report is partial: {left_out}.")
        verdict.next_steps.append("Run all the evals, with no -k, file or test argument.")
    if not (unjudged or blocked or left_out or removed or report.narrowed):
        _check_names(reference, tables)

    if tables and not any(table.rows for table in tables) and not unjudged:
        verdict.notes.append("Every case was skipped, so nothing was checked.")
        if not running and not reference.baselines:
            unjudged.append(verdict.notes.pop())

    shares = _shares(tables, reference)
    wanted = {}
    for table in tables:
        gate, info = reference.gate, report.tests.get(table.test)
        look = look_at(table.trials, gate.trials, gate.false_alarms, fixed=bool(report.trials))
        look = replace(look, can_rerun=running)
        unrun = set(info.cases if info else ()) - {*table.ids, *table.skipped}
        found = quality(table, reference, look.share(shares[0]), look.share(shares[1]), unrun)
        used = list(budgets(table, reference, look.share(shares[2])))
        verdict.comparisons += found.comparisons
        verdict.budgets += used
        verdict.broke += found.broke
        verdict.fixed += found.fixed
        blocked += found.hard_misses
        if info:
            verdict.weakened += weakening.in_test(table, info, gate.false_alarms)
            verdict.notes += _context(table, info.prompts, info.models)
        if found.unguarded and _BASELINE_STEP not in verdict.next_steps:
            verdict.next_steps.append(_BASELINE_STEP)
        judged: list[Comparison | Budget] = [*found.comparisons, *used]
        if look.next and any(entry.standing == "open" for entry in judged):
            wanted[table.test] = look.next
    verdict.weakened += [f"The test {short_name(test)} was removed or skipped." for test in removed]
    verdict.weakened += [
        *weakening.in_policy(reference, tables),
        *weakening.in_baselines(reference, tables),
        *judges.changed_labels(reference),
    ]
    blocked += judges.check_calibrations(tables, reference, root, verdict) if root else ()
    verdict.notes += judges.review_notes(report)
    unjudged += _unmeasured(verdict, reference, whole=not (unjudged or left_out or report.narrowed))
    verdict.broke.sort(
        key=lambda change: change.after - (1 if change.before is None else change.before)
    )
    verdict.fixed.sort(key=lambda change: (change.before or 0) - change.after)
    _conclude(verdict, reference, unjudged, blocked, wanted, running=running)
    return verdict


_BASELINE_STEP = "To gate on changes, run `llmeval baseline update` and commit baselines/."


def _conclude(
    verdict: Verdict,
    reference: Reference,
    unjudged: list[str],
    blocked: list[str],
    wanted: dict[str, int],
    *,
    running: bool,
) -> None:
    fell = sentences(verdict, "blocked")
    undecided = [f"Undecided: {sentence}" for sentence in sentences(verdict, "undecided")]
    if reference.gate.undecided == "block":
        fell += undecided
    elif not unjudged:
        verdict.notes[:0] = undecided
    if unjudged:
        # Means over a broken run would mislead, but these stand whatever else is missing.
        verdict.verdict, verdict.reasons = "unjudged", unjudged + blocked
        verdict.next_steps = [step for step in verdict.next_steps if step != _BASELINE_STEP]
    elif reasons := fell + blocked + verdict.weakened:
        verdict.verdict, verdict.reasons = "blocked", reasons
        steps = list(_steps_after_block(verdict, reference.ref, running=running))
        if any("baseline update" in step for step in steps):
            verdict.next_steps = [step for step in verdict.next_steps if step != _BASELINE_STEP]
        verdict.next_steps[:0] = steps
    elif wanted:
        verdict.verdict, verdict.wanted = "unjudged", wanted
        verdict.reasons = [f"More trials are needed: {s}" for s in sentences(verdict, "open")]
        verdict.next_steps.append(
            "Run them with `pytest --llmeval-resume REPORT`, for each report."
        )


def _steps_after_block(verdict: Verdict, ref: str | None, *, running: bool) -> Iterator[str]:
    accept = "run `llmeval baseline update` and commit baselines/"
    if ref:
        option = "--llmeval-accept" if running else "--accept"
        accept += f", then have it accepted against {ref} ({option}; a label in CI)"
    metrics = [c for c in verdict.comparisons if c.standing == "blocked"]
    used = [b for b in verdict.budgets if b.standing == "blocked"]
    # No baseline lifts a floor or a ceiling.
    hard = sum(c.floor is not None and (c.now or 0) < c.floor for c in metrics)
    hard += sum(b.ceiling is not None and (b.now or 0) > b.ceiling for b in used)
    if hard:
        yield f"Bring it back within its floor or ceiling, or change that limit in {POLICY}."
    if len(metrics) + len(used) > hard:
        yield f"Fix what broke. If the change is intended, {accept}."
    elif verdict.weakened:
        yield f"If these changes are intended, {accept}."


def _shares(tables: list[Table], reference: Reference) -> tuple[float, float, float]:
    """The share of the false alarms that each metric, slice and budget may spend."""
    metrics = slices = limits = 0
    for table in tables:
        compared = len(compared_metrics(table))
        metrics += compared + len(gated_figures(table, reference))
        slices += compared * sum(len(table.slices(key)) for key in reference.gate.slices)
        calls = any(case and case.calls for case in table.pairs)
        names = (
            budget_names(table)
            if any("latency" in key for key in reference.gate.metrics)
            else BUDGETS
        )
        limits += sum(
            reference.limits(table.test, name).max_rise is not None and (calls or "latency" in name)
            for name in names
        )
    for_slices, for_budgets = SLICE_SHARE * bool(slices), BUDGET_SHARE * bool(limits)
    return (
        (1 - for_slices - for_budgets) / max(metrics, 1),
        SLICE_SHARE / max(slices, 1),
        BUDGET_SHARE / max(limits, 1),
    )


def _incomplete(report: Report, verdict: Verdict) -> Iterator[str]:
    lacking = missing(report)
    if report.stopped:
        yield f"The run stopped: {report.stopped}"
    elif lacking or not report.complete:
        yield f"The run is incomplete: {'; '.join(lacking) or 'it did not reach its end'}."
    if report.results and (lacking or not report.complete):
        verdict.next_steps.append("`pytest --llmeval-resume REPORT` runs only what is missing.")
    shards = report.shard_count or 0
    if absent := [f"{n}/{shards}" for n in range(1, shards + 1) if n not in report.shards]:
        yield f"Shards are missing: {some(absent)}."
        verdict.next_steps.append("Give `llmeval gate` the report of every shard.")


def _errors(tables: list[Table], reference: Reference, verdict: Verdict) -> Iterator[str]:
    if lost := [r for table in tables for r in table.unfinished if r.status == "error"]:
        common, _ = Counter(result.error for result in lost).most_common(1)[0]
        cases = sorted({result.case for result in lost})
        yield f"{count(len(cases), 'case')} could not be measured ({some(cases, 3)}): {common}"
    columns = [column.cells for table in tables for column in table.columns.values()]
    if not any(ERROR in cells for cells in columns):
        return
    errors = [
        (label(table.test, score.metric), result, score.reason)
        for table in tables
        for results in table.rows
        for result in results
        for score in result.scores
        if score.outcome == "error"
    ]
    if not errors:
        return
    scores = sum(s.outcome != "skip" for t in tables for rs in t.rows for r in rs for s in r.scores)
    (name, reason), _ = Counter((name, reason) for name, _, reason in errors).most_common(1)[0]
    cases = sorted({result.case for _, result, _ in errors})
    allowed = reference.gate.max_errors
    are = "is an error" if len(errors) == 1 else "are errors"
    summary = f"{len(errors):,} of {count(scores, 'score')} {are}"
    detail = f"on {some(cases, 3)}. {name}: {excerpt(reason, 400)}"
    if len(errors) > allowed * scores + 1e-9:
        yield f"{summary} (max_errors: {percent(allowed)}), {detail}"
    elif vital := sorted({result.case for _, result, _ in errors if result.must_pass}):
        yield f"{count(len(vital), 'must_pass case')} could not be scored: {some(vital)}."
    else:
        verdict.notes.append(f"{summary}, allowed and counted as 0, {detail}")


def _failures(tables: list[Table]) -> Iterator[str]:
    for table in tables:
        if failed := [result for result in table.unfinished if result.status == "failed"]:
            cases = sorted({result.case for result in failed})
            first = excerpt(failed[0].error or "", 200)
            where = f"{count(len(cases), 'case')} ({some(cases)})"
            yield f"{short_name(table.test)} failed on {where}: {first}"


def _left_out(report: Report, reference: Reference, removed: list[str]) -> str:
    """What a run that was asked for only some tests or cases did not run."""
    absent = sorted(reference.baselines.keys() - report.tests.keys() - set(removed))
    parts = [f"{short_name(test)} did not run" for test in absent] + [
        f"{short_name(test)} ran {len(info.selected)} of {count(len(info.cases), 'case')}"
        for test, info in sorted(report.tests.items())
        if info.selected is not None
    ]
    return some(parts, 3)


def _unmeasured(verdict: Verdict, reference: Reference, *, whole: bool) -> Iterator[str]:
    """A limit that was asked for and could not be checked is not a limit kept."""
    asked = {key.rpartition("::")[2] for key in reference.gate.metrics}
    untimed = []
    seen = verdict.usage and verdict.usage.calls
    for budget in verdict.budgets:
        name, limited = budget.name, budget.ceiling is not None or budget.max_rise is not None
        what = label(budget.test, name)
        if whole and budget.ceiling is not None and name in ("cost", "tokens") and not seen:
            yield f"{what} has a ceiling, but no model call was seen. Use record_usage()."
        if budget.now is not None or not limited:
            continue
        if name not in ("cost", "tokens"):
            untimed.append(what)
            continue
        problem = f"{what} is unknown: a model has no entry under `prices`, or reports no usage."
        if budget.ceiling is not None or (name in asked and budget.baseline is not None):
            yield problem
        elif budget.baseline is not None or name in asked:
            verdict.notes.append(f"{problem} Its rise was not checked.")
    if untimed:
        verdict.notes.append(f"Not checked, since no live call measured it: {some(untimed)}.")


def _context(table: Table, prompts: dict[str, str], models: dict[str, str]) -> Iterator[str]:
    """What changed since the baseline, as a lead for whoever reads the verdict."""
    if (baseline := table.baseline) is None:
        return
    name = short_name(table.test)
    if edited := sorted(p for p, mark in prompts.items() if baseline.prompts.get(p) != mark):
        yield f"{name}: the prompt {some(edited)} differs from the baseline's."
    for asked, served in sorted(models.items()):
        if baseline.models.get(asked, served) != served:
            yield f"{name}: the served model has changed: {baseline.models[asked]} → {served}."
    if added := sum(case not in table.known for case in table.ids):
        yield f"{name}: {count(added, 'new case')} not in the baseline yet."


def _check_names(reference: Reference, tables: list[Table]) -> None:
    if any(table.skipped and not table.rows for table in tables):
        return
    metrics = {table.test: table.metric_names() for table in tables}
    if reference.own.policy.gate.metrics:
        reference.own.check_names(metrics, {t.test: set(budget_names(t)) for t in tables})
    for index, key in enumerate(reference.own.policy.gate.slices):
        if not any(table.slices(key) for table in tables):
            known = {name for table in tables for rs in table.rows for name in rs[0].metadata}
            problem = f"no case has the metadata {key!r}. {suggestion(key, known)}"
            raise reference.own.error(problem, "gate", "slices", index)
