"""The required check: one verdict from the shards' reports and their jobs' results."""

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_llmeval.ci import changed_files, workflow_commands
from pytest_llmeval.ci.comment import comment_text, tell_pull
from pytest_llmeval.ci.event import Event
from pytest_llmeval.ci.plan import Plan, make_plan
from pytest_llmeval.ci.run_pytest import NOTHING_CHANGED, run_pytest
from pytest_llmeval.documents import parse_json
from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.report_files import judge_files
from pytest_llmeval.gate.verdict import can_be_accepted
from pytest_llmeval.project import REPORT, state_folder
from pytest_llmeval.runs.report import Report, short_name, unjudged_report, write_report
from pytest_llmeval.runs.verdict import Verdict
from pytest_llmeval.runs.wording import sentences, some
from pytest_llmeval.views.terminal import verdict_lines


def check(root: Path, event: Event, folder: Path, needs: str, name: str, comment: bool) -> Report:
    """Decide, then tell the log, the summary, later steps and the pull request."""
    plan = None
    try:
        failed = list(_failed_jobs(needs))
        plan = make_plan(root, event)
        report = _judge(root, event, plan, folder, may_run=not failed)
        _amend(report.gate, plan, event, [*failed, *_overridden(report, plan)])
        if new := [
            short_name(test) for test in report.tests if test not in plan.reference.baselines
        ]:
            report.gate.notes.append(
                f"With no baseline for {some(new)}, a drop goes unseen. Run "
                "`llmeval baseline update` and commit baselines/."
            )
        if plan.reference.ref and report.sources:
            report.gate.notes += changed_files.blind_spots(root, plan.reference, report.sources)
        if report.complete:
            report.gate.notes += changed_files.unrun_evals(root, report.tests)
    except InputError as error:
        report = unjudged_report(str(error))
    report.branch = os.environ.get("GITHUB_HEAD_REF") or os.environ.get("GITHUB_REF_NAME")
    state_folder(root)
    write_report(report, root / REPORT)
    for line, _ in verdict_lines(report):
        workflow_commands.log(line)
    workflow_commands.annotate_verdict(report, root)
    evaluated = "true" if report.results else "false"
    workflow_commands.set_outputs(
        verdict=report.gate.verdict, report=str(root / REPORT), evaluated=evaluated
    )
    workflow_commands.add_summary(comment_text(report, event.pull.head.sha if event.pull else None))
    if comment and event.pull and not event.from_fork:
        stale = plan.label if plan and plan.label_state == "stale" else None
        tell_pull(event.pull, report, name, stale)
    return report


def _failed_jobs(needs: str) -> Iterator[str]:
    """`needs` is the context of that name. GitHub counts a skipped job as passed; we do not."""
    jobs = parse_json(needs, "the needs input")
    if not (isinstance(jobs, dict) and jobs and all(isinstance(j, dict) for j in jobs.values())):
        raise InputError(
            "the needs input must be ${{ toJSON(needs) }}, in a job that needs the shards."
        )
    for name, job in jobs.items():
        if (result := job.get("result")) != "success":
            yield f"The job {name} ended as {result}. See its log."


def _overridden(report: Report, plan: Plan) -> Iterator[str]:
    """pytest's own settings are not read from the base branch, so they may not lower the bar."""
    remedy = "out of pytest's addopts and PYTEST_ADDOPTS."
    if report.trials and report.trials < plan.reference.gate.trials:
        yield f"The run had fewer trials than the policy allows. Take --llmeval-trials {remedy}"
    stored = any(given.startswith("--llmeval-replay") for given in plan.arguments) or (
        plan.reference.own.policy.cache == "all" and "--llmeval-cache=off" not in plan.arguments
    )
    if report.gate.usage and report.gate.usage.cached and not stored:
        yield (
            "Stored replies stood in for the application's model, which the policy does not "
            f"allow. Take --llmeval-replay and --llmeval-cache {remedy}"
        )


def _judge(root: Path, event: Event, plan: Plan, folder: Path, may_run: bool) -> Report:
    if not plan.relevant:
        report = unjudged_report("")
        report.gate = Verdict("pass", [], [NOTHING_CHANGED])
        return report
    if plan.refusal:
        report = unjudged_report(plan.refusal)
        report.gate.next_steps.append(
            "A maintainer who has read the change can push it to a branch of this repository."
        )
        return report
    if not (shards := sorted(folder.glob("shard-*.json"))):
        return unjudged_report("No shard left a report.")
    report = judge_files(root, shards, plan.base, plan.label)
    # On files alone the gate blocks some drops that pytest would first try to repeat.
    fell = (
        len(shards) > 1 and report.gate.verdict == "blocked" and sentences(report.gate, "blocked")
    )
    if may_run and (report.gate.wanted or fell):
        whole = folder / "whole.json"
        whole.unlink(missing_ok=True)
        run_pytest(root, event, plan, whole, resume=tuple(shards))
        report = judge_files(root, [whole], plan.base, plan.label)
    return report


def _amend(verdict: Verdict, plan: Plan, event: Event, failed: list[str]) -> None:
    """Add what only CI knows. With anything `failed`, the run cannot pass."""
    verdict.notes += plan.notes if plan.relevant else []
    if plan.weakened and verdict.verdict != "unjudged":
        if not (plan.base and can_be_accepted(verdict)):  # else the gate has said how
            verdict.next_steps.append(
                f"If this is intended, have it accepted with the label {plan.label}."
            )
        verdict.verdict = "blocked"
        verdict.reasons += plan.weakened
        verdict.weakened += plan.weakened
    if failed and verdict.verdict != "blocked":  # a block is reason enough for a job to fail
        verdict.verdict = "unjudged"
        verdict.reasons += failed
        if plan.label_state == "accepted" and event.pull and not event.pull.has_label(plan.label):
            verdict.next_steps.append(
                f"The label {plan.label} came after this run's event. If no new run follows, "
                "choose Re-run all jobs."
            )
    if plan.label_state in ("stale", "unconfirmed") and verdict.verdict != "pass":
        doubt = ", as far as this run can tell" if plan.label_state == "unconfirmed" else ""
        verdict.next_steps.append(
            f"The label {plan.label} was not given to this commit{doubt}. To accept it, take the "
            "label off if it is still there, and add it again."
        )
    if verdict.base and event.pull:
        verdict.base_ref = verdict.base
        verdict.base = f"{event.pull.base.ref} ({verdict.base})"
