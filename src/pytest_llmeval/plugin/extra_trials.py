"""The trials after the first, which run until the gate can decide."""

from dataclasses import replace

import pytest

from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.plugin import _compat
from pytest_llmeval.plugin.attempt import Attempt
from pytest_llmeval.plugin.pytest_outputs import quiet_collection
from pytest_llmeval.plugin.report_header import settle
from pytest_llmeval.plugin.results import Results
from pytest_llmeval.plugin.session import EvalSession
from pytest_llmeval.project import DECLARED
from pytest_llmeval.runs.merge import absorb, missing, owed
from pytest_llmeval.runs.report import Report, short_name
from pytest_llmeval.runs.verdict import Rerun, Verdict
from pytest_llmeval.runs.wording import count, some

Due = dict[tuple[str, str, int], list[str] | None]  # each trial, with its metrics unless it has all


def further_trials(run: EvalSession, results: Results, session: pytest.Session) -> Verdict | None:
    """Those fixed beforehand, then those that the gate wants.

    Returns the verdict, unless the run was cut short or this is a worker.
    """
    report = run.report
    gather(run)
    fixed = dict.fromkeys(report.tests, Rerun(whole=report.trials or 1))
    if run.worker:
        _run(run, results, session, dict.fromkeys(owed(report, fixed)))
        return None
    due: Due = dict.fromkeys(owed(report, fixed))
    while not (report.stopped or missing(report, trials=1)):
        if due:
            _run(run, results, session, due)
            gather(run)
            if due.keys() - results.by_key.keys():
                break
        verdict, last = verdict_now(run), due
        # A replay scores every metric: its judges cost nothing, and masked scores come together.
        due = {
            key: None if report.replayed else only
            for key, only in owed(report, verdict.reruns).items()
        }
        if not due or due == last:
            return verdict
    return None


def _run(run: EvalSession, results: Results, session: pytest.Session, due: Due) -> None:
    if not due:
        return
    if run.runner is None:  # xdist's controller collects only when it has to
        with quiet_collection(run.config):
            session.perform_collect()
    runner, jobs = run.runner or run.open_runner(session), run.collector.jobs
    items = [item for item in (runner.ran if run.worker else session.items) if item in jobs]
    attempts = [
        Attempt(item, jobs[item], number, only=due[key])
        for number in sorted({number for *_, number in due})
        for item in items
        if (key := (jobs[item].test.id, jobs[item].case.id, number)) in due
    ]
    if attempts and (terminal := run.config.pluginmanager.get_plugin("terminalreporter")):
        results.progress.clear()
        _compat.end_line(terminal)
        terminal.write_line(f"llmeval: running {_described(attempts, run.report)}")
    runner.run_quietly(attempts)


def _described(attempts: list[Attempt], report: Report) -> str:
    cases = {attempt.key[:2] for attempt in attempts}
    tests = sorted({test for test, _ in cases})
    names, most = some(map(short_name, tests), 3), attempts[-1].number + 1
    if len(cases) < sum(len(report.tests[test].expected) for test in tests) and not report.trials:
        names = f"{count(len(cases), 'case')} of {names}"
    return f"{names} up to {count(most, 'trial')}"


def gather(run: EvalSession) -> None:
    """Bring the report up to date with what has run, here and in the workers."""
    report = run.report
    if (results := run.results) is None:
        return
    if not run.worker and (headers := run.log.headers("gw*")):
        results.read_workers()
        for header in headers:
            absorb(report, header)
            report.stopped = report.stopped or header.stopped
    settle(report, run.reference.baselines, run.root)
    report.results = results.in_order()
    if results.cut_short:  # a cap that the very last call reached has cost the run nothing
        report.stopped = report.stopped or run.open_gateway().stopped


def verdict_now(run: EvalSession) -> Verdict:
    report, reference = run.report, run.reference
    report.complete = not (report.stopped or missing(report))
    if reference.updating and report.tests:  # with no test left, the baselines are to be deleted
        reference = replace(reference, baselines={})
    resume = [*run.option.file_or_dir, "--llmeval-resume", report.run]
    try:
        return decide(
            report,
            reference,
            run.root,
            running=True,
            picked=_picked(run.config),
            spans_of=run.spans,
            resume=resume,
        )
    except InputError as error:
        return Verdict("unjudged", [str(error)])


def _picked(config: pytest.Config) -> bool:
    """Whether the command line itself names the cases to run."""
    given = _compat.command_line(config)
    files = (name.partition("::")[0] for name in given.file_or_dir)
    by_name = given.keyword or given.deselect or getattr(given, "lf", False)
    return bool(by_name) or any(name.endswith((".py", *DECLARED)) for name in files)
