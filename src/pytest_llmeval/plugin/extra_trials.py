"""The trials after the first, which run until the gate can decide."""

from dataclasses import replace

import pytest

from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.plugin import _compat
from pytest_llmeval.plugin.pytest_outputs import quiet_collection
from pytest_llmeval.plugin.report_header import settle
from pytest_llmeval.plugin.results import Results
from pytest_llmeval.plugin.session import EvalSession
from pytest_llmeval.project import DECLARED
from pytest_llmeval.runs.merge import absorb, missing
from pytest_llmeval.runs.report import short_name
from pytest_llmeval.runs.verdict import Verdict
from pytest_llmeval.runs.wording import count, some


def further_trials(run: EvalSession, results: Results, session: pytest.Session) -> Verdict | None:
    """Those fixed beforehand or that a resumed run had begun, then those that the gate wants.

    Returns the verdict, unless the run was cut short or this is a worker.
    """
    report = run.report
    gather(run)
    goal = dict.fromkeys(report.tests, report.trials or 1)
    if run.worker:
        _run_up_to(run, results, session, goal)
        return None
    for result in report.results:
        goal[result.test] = max(goal[result.test], result.trial + 1)
    while not (report.stopped or missing(report, trials=1)):
        if missing(report, trials=goal):
            _run_up_to(run, results, session, goal)
            gather(run)
            if missing(report, trials=goal):
                break
        verdict, goal = verdict_now(run), {}
        for test, trials in verdict.wanted.items():
            while reader := report.tests[test].reader:  # a stage runs when a test calls it
                test = reader
            goal[test] = max(goal.get(test, 0), trials)
        if not missing(report, trials=goal):
            return verdict
    return None


def _run_up_to(
    run: EvalSession, results: Results, session: pytest.Session, goal: dict[str, int]
) -> None:
    if run.runner is None:  # xdist's controller collects only when it has to
        with quiet_collection(run.config):
            session.perform_collect()
    runner = run.runner or run.open_runner(session)
    attempts = [
        attempt
        for number in range(1, max(goal.values(), default=1))
        for item in (runner.ran if run.worker else session.items)
        if (attempt := results.attempt(item, number))
        and number < goal.get(attempt.job.test.id, 1)
        and attempt.result is None
    ]
    if attempts and (terminal := run.config.pluginmanager.get_plugin("terminalreporter")):
        tests = sorted({attempt.job.test.id for attempt in attempts})
        results.progress.clear()
        most, names = max(goal[test] for test in tests), some(map(short_name, tests), 3)
        _compat.end_line(terminal)
        terminal.write_line(f"llmeval: running {names} up to {count(most, 'trial')}")
    runner.run_quietly(attempts)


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
    try:
        return decide(report, reference, run.root, running=True, picked=_picked(run.config))
    except InputError as error:
        return Verdict("unjudged", [str(error)])


def _picked(config: pytest.Config) -> bool:
    """Whether the command line itself names the cases to run."""
    given = _compat.command_line(config)
    files = (name.partition("::")[0] for name in given.file_or_dir)
    by_name = given.keyword or given.deselect or getattr(given, "lf", False)
    return bool(by_name) or any(name.endswith((".py", *DECLARED)) for name in files)
