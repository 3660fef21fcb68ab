"""From a report and its reference to the verdict."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_llmeval.config.policy import BUDGETS, Policy
from pytest_llmeval.gate import completeness, judge_checks, weakening
from pytest_llmeval.gate.alignment import Table, by_test_and_case, new_failures, note_replayed
from pytest_llmeval.gate.alpha_spending import FEW_CASES, Look, look_at, share_out
from pytest_llmeval.gate.baseline import baseline_mark, for_sample
from pytest_llmeval.gate.budgets import budget_names, budgets
from pytest_llmeval.gate.metric_checks import compared_metrics, gated_figures, quality
from pytest_llmeval.gate.moves import following_moves
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.repricing import repriced
from pytest_llmeval.gate.skips import lost_scores
from pytest_llmeval.project import POLICY
from pytest_llmeval.runs.causes import Miss, origins
from pytest_llmeval.runs.merge import not_run
from pytest_llmeval.runs.records import Result, SpansOf, oriented, total
from pytest_llmeval.runs.report import Eval, Report, short_name
from pytest_llmeval.runs.verdict import Rerun, Verdict
from pytest_llmeval.runs.wording import count, sentences, some

_BEHIND = "Merge or rebase on {} first: it has changed its baselines or policy since this branch."


def decide(
    report: Report,
    reference: Reference,
    root: Path | None = None,
    *,
    running: bool = False,
    picked: bool = False,
    spans_of: SpansOf = Result.spans,
    resume: Sequence[str] = (),
) -> Verdict:
    """`running` is for pytest, which can add trials and may have been asked for only some cases.

    `picked` says that its command line asked, and not a setting that a branch could change.
    `resume` has the arguments with which pytest would go on from this run, if its id will not do.
    Raises InputError where the policy names what a whole run does not have.
    """
    report, reference = repriced(report, following_moves(reference, report, root))
    tables = [
        Table(test, cases, for_sample(reference.baselines.get(test), report.tests.get(test)))
        for test, cases in by_test_and_case(report).items()
    ]
    if report.replayed_unchanged:
        note_replayed(tables, report)
    verdict = Verdict("pass", [], base=reference.ref, partial=False)
    held = (reference.baselines[t.test] for t in tables if t.baseline)
    verdict.baselines = {baseline.test: baseline_mark(baseline) for baseline in held}
    command = shlex.join(["pytest", *(resume or ("--llmeval-resume", report.run))])
    verdict.usage = total(result.usage for result in report.results)
    verdict.judge_usage = total(result.judge_usage for result in report.results)
    removed = weakening.removed_tests(report, reference.baselines, root)
    blocked = [why for t in tables for why in completeness.failures(t.test, t.unfinished)]
    unjudged = [
        *completeness.incomplete(report, reference, verdict, command),
        *completeness.errors(tables, reference, verdict),
    ]
    if not (report.tests or removed or unjudged):
        unjudged.append("The report holds no eval test.")
    # Against a base, leaving cases out would be a way to lower the bar.
    may_be_partial = running and (picked or not reference.ref)
    red = bool(unjudged or blocked or removed)
    unjudged += completeness.gaps(report, reference, tables, removed, verdict, may_be_partial, red)

    gate, unguarded = reference.gate, False
    shares, reruns = _shares(tables, reference), {}

    def look_after(table: Table, done: int) -> Look:
        few = len(table.rows) <= FEW_CASES and not report.replayed
        look = look_at(done, gate, fixed=bool(report.trials), few=few)
        return replace(look, can_rerun=running, can_exceed=not report.replayed)

    for table in tables:
        looks = partial(look_after, table)
        info, look = report.tests.get(table.test), looks(table.trials)
        unrun = set(info.cases if info else ()) - {*table.ids, *table.skipped}
        lost = lost_scores(table, gate.false_alarms, report.trials or gate.trials)
        found = quality(table, reference, looks, shares, unrun, lost)
        used = list(budgets(table, reference, look.share(shares[2]), unrun))
        verdict.comparisons += found.comparisons
        verdict.budgets += used
        verdict.broke += [*new_failures(table), *found.broke]
        verdict.fixed += found.fixed
        blocked += found.hard_misses
        if info:
            verdict.weakened += weakening.in_test(table, info, lost)
            _add_context(verdict, table, info, reference.own.policy)
        if not (no_calls := weakening.stopped_calling(table)):
            verdict.weakened += weakening.in_budgets(table, used)
        # A stage may read stored outputs for a local look, but not to get a change merged.
        stored = info and info.shared and not reference.ref
        (verdict.notes if stored else verdict.weakened).extend(no_calls)
        verdict.notes += found.notes
        unguarded |= found.unguarded
        if any(budget.standing == "open" for budget in used):
            found.rerun.whole = max(found.rerun.whole, look.next or 0)
        if found.rerun.whole > 1 or found.rerun.cases:
            reruns[table.test] = found.rerun
    _trace_causes(verdict, report)
    _count_unrun(verdict, report)
    weakening.upgrade(tables, verdict)
    verdict.weakened += [
        *(f"The test {short_name(test)} was removed or skipped." for test in removed),
        *weakening.in_policy(reference, tables),
        *weakening.in_baselines(reference, tables),
        *judge_checks.changed_labels(reference),
    ]
    blocked += judge_checks.check_calibrations(tables, reference, root, verdict) if root else ()
    verdict.notes += judge_checks.review_notes(report)
    verdict.notes += () if report.trials else _spent(tables, report)
    unjudged += completeness.unmeasured(verdict, reference)
    unjudged += completeness.unrated(verdict)
    unjudged += completeness.too_few_trials(report, reference, verdict)
    verdict.broke.sort(key=lambda change: change.gain)
    verdict.fixed.sort(key=lambda change: -change.gain)
    amends = any(t.baseline and (None in t.pairs or t.known.keys() - t.ids) for t in tables)
    _conclude(verdict, reference, unjudged, blocked, reruns, running=running, amends=amends)
    if verdict.verdict == "blocked" and reference.baselines:
        from pytest_llmeval.gate.diagnosis.diagnose import diagnoses

        verdict.diagnoses = diagnoses(tables, report, verdict, spans_of)
    if verdict.reruns and reference.ci_label is None:
        verdict.next_steps.append(f"Run them with `{command}`.")
    if unguarded and not unjudged and not can_be_accepted(verdict):
        verdict.next_steps.append(f"To gate on changes, {_update()}.")
    return verdict


def _trace_causes(verdict: Verdict, report: Report) -> None:
    misses = (Miss(c.test, c.case, c.metric, c.cause) for c in verdict.broke)
    found = origins(misses, report.has_stages)
    for entries in (verdict.broke, verdict.comparisons):
        for entry in entries:
            entry.origin = entry.cause and found[entry.test, entry.cause]


def _count_unrun(verdict: Verdict, report: Report) -> None:
    """Cases that a run never reached are among those that it did not score."""
    lacking = {} if report.complete else not_run(report)
    for made in verdict.comparisons:
        made.cases += 0 if made.slice else lacking.get(made.test, 0)


def _spent(tables: list[Table], report: Report) -> Iterator[str]:
    evals = (t for t in tables if not (t.test in report.tests and report.tests[t.test].shared))
    trials = [len(results) for table in evals for results in table.every]
    if again := sum(number > 1 for number in trials):
        each = f"{sum(trials) / len(trials):.2f} trials a case"
        yield f"{again:,} of {count(len(trials), 'case')} had to run again: {each}."


def _shares(tables: list[Table], reference: Reference) -> tuple[float, float, float]:
    gate = reference.gate
    timed = any("latency" in key for key in gate.metrics)
    metrics = slices = limits = 0
    for table in tables:
        compared = len(compared_metrics(table))
        metrics += compared + len(gated_figures(table, reference))
        slices += compared * sum(len(table.slices(key)) for key in gate.slices)
        calls = any(case and case.calls for case in table.pairs)
        limits += sum(
            reference.limits(table.test, name).max_rise is not None and (calls or "latency" in name)
            for name in (budget_names(table) if timed else BUDGETS)
        )
    return share_out(metrics, slices, limits)


def _add_context(verdict: Verdict, table: Table, info: Eval, policy: Policy) -> None:
    """What changed since the baseline, as a lead for whoever reads the verdict."""
    name, note = short_name(table.test), verdict.notes.append
    if table.shared_draws:
        note(
            f"{name}: {count(table.shared_draws, 'later trial')} called no model where the first "
            "did, and so cannot count as evidence. Switch the application's cache off in evals."
        )
    if (baseline := table.baseline) is None:
        return
    if edited := sorted(p for p, mark in info.prompts.items() if baseline.prompts.get(p) != mark):
        note(f"{name}: the prompt {some(edited)} differs from the baseline's.")
    for asked, served in sorted(info.models.items()):
        if baseline.models.get(asked, served) != served:
            change = f"{baseline.models[asked]} → {served}"
            said = f"{name}: the served model has changed: {change}."
            verdict.note_drift("model", f"{name} {change}", said)
    if (
        "judge" not in policy.models
        and info.models.keys() - baseline.models.keys()
        and any(column.changed for column in table.columns.values())
        and any(result.judge_usage for results in table.rows for result in results)
    ):
        note(
            f"{name}: with no `models.judge` in the policy, the application's new model judges "
            "too. To compare the two models, name the old one as the judge."
        )
    added = {case for case in table.ids if case not in table.known}
    if beyond := added.intersection(info.unsampled):
        note(
            f"{name}: {count(len(beyond), 'case')} outside the sample could not be compared. "
            "`llmeval baseline update --llmeval-full` adds them to the baseline."
        )
    if added := added - beyond:
        note(
            f"{name}: {count(len(added), 'new case')} not in the baseline yet, counted under "
            '"now" but not under "change".'
        )
    if table.replayed:
        note(f"{name}: {count(len(table.replayed), 'case')} made no new request.")


def _conclude(
    verdict: Verdict,
    reference: Reference,
    unjudged: list[str],
    blocked: list[str],
    reruns: dict[str, Rerun],
    *,
    running: bool,
    amends: bool,
) -> None:
    """`amends` says that a plain update would run only the cases that changed."""
    fell = sentences(verdict, "blocked")
    undecided = [f"Undecided: {sentence}" for sentence in sentences(verdict, "undecided")]
    if reference.gate.undecided == "block":
        fell += undecided
    elif not unjudged:
        verdict.notes[:0] = undecided
    if unjudged:
        # Means over a broken run would mislead, but these stand whatever else is missing.
        verdict.verdict, verdict.reasons = "unjudged", unjudged + blocked
    elif reasons := fell + blocked + verdict.weakened:
        verdict.verdict, verdict.reasons = "blocked", reasons
        verdict.next_steps[:0] = _steps_after_block(verdict, reference, running, amends)
    elif reruns:
        verdict.verdict, verdict.reruns = "unjudged", reruns
        verdict.wanted = {test: max([r.whole, *r.cases.values()]) for test, r in reruns.items()}
        verdict.reasons = [f"More trials are needed: {s}" for s in sentences(verdict, "open")]


def _blocks(verdict: Verdict) -> list[bool]:
    """For each blocked metric and budget, whether it is past a floor or ceiling."""
    metrics = (c for c in verdict.comparisons if c.standing == "blocked")
    used = (b for b in verdict.budgets if b.standing == "blocked")
    return [
        *(
            c.floor is not None and (c.quality or 0) < oriented(c.floor, c.higher_is_better)
            for c in metrics
        ),
        *(b.ceiling is not None and (b.now or 0) > b.ceiling for b in used),
    ]


def can_be_accepted(verdict: Verdict) -> bool:
    """Whether a new baseline would lift any of a block. It lifts no floor or ceiling."""
    return verdict.verdict == "blocked" and (bool(verdict.weakened) or not all(_blocks(verdict)))


def _update(*, every_case: bool = False) -> str:
    return f"run `llmeval baseline update{' --all' * every_case}` and commit baselines/"


def _steps_after_block(
    verdict: Verdict, reference: Reference, running: bool, amends: bool
) -> Iterator[str]:
    ref, blocks = reference.ref, _blocks(verdict)
    accept = _update(every_case=amends and not all(blocks))
    if ref and reference.ci_label is not None:
        accept += f", then have it accepted with the label {reference.ci_label}"
    elif ref:
        option = "--llmeval-accept" if running else "--accept"
        accept += f", then have it accepted against {ref} ({option}; a label in CI)"
    if reference.behind:
        yield _BEHIND.format(ref)
    if any(blocks):
        yield f"Bring it back within its floor or ceiling, or change that limit in {POLICY}."
    if not all(blocks):
        yield f"Fix what broke. If the change is intended, {accept}."
    elif verdict.weakened:
        yield f"If these changes are intended, {accept}."
