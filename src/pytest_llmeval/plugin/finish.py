"""The end of a run: its verdict, its exit code, the files that it leaves and its summary."""

import contextlib
import time
from collections.abc import Generator
from typing import Any

import pytest

from pytest_llmeval.errors import InputError
from pytest_llmeval.gate import baseline_update
from pytest_llmeval.gate.baseline_runs import behind_baselines
from pytest_llmeval.gate.dataset_changes import NEEDS_ALL
from pytest_llmeval.models.recordings import delete_journal, read_journal, save_recordings
from pytest_llmeval.plugin import extra_trials, pytest_outputs
from pytest_llmeval.plugin.session import EvalSession
from pytest_llmeval.plugin.threads.hangs import exit_despite_threads
from pytest_llmeval.project import POLICY, RECORDINGS, relative, run_id_in
from pytest_llmeval.runs.merge import share
from pytest_llmeval.runs.pruning import prune
from pytest_llmeval.runs.report import read_report, short_name, write_report
from pytest_llmeval.runs.sources import note_written
from pytest_llmeval.runs.verdict import Verdict
from pytest_llmeval.runs.wording import sentences, some
from pytest_llmeval.runtime.deadlines import Deadline
from pytest_llmeval.views.terminal import SHOWN_CASES, Line, inert, verdict_lines

_WAITED = 1.0  # seconds of waiting, one case at a time, that are worth a hint


class Finish:
    def __init__(self, run: EvalSession) -> None:
        self.run, self.report, self.config = run, run.report, run.config
        self._verdict: Verdict | None = None  # of the results as they stand
        self._red = self._failed_eval = self._interrupted = self._needs_all = False
        self._lines: list[Line] | None = None

    def after_tests(self, session: pytest.Session, error: BaseException | None) -> None:
        """pytest's own loop over the tests has ended, by `error` if there is one."""
        results = self.run.results
        try:
            if results and not (error or session.shouldfail or session.shouldstop):
                self._verdict = extra_trials.further_trials(self.run, results, session)
            if self.run.runner and type(error) is not KeyboardInterrupt:
                self.run.runner.finish()
        except KeyboardInterrupt as interrupt:
            error = interrupt
            raise
        finally:
            self._interrupted = type(error) is KeyboardInterrupt  # pytest has subclasses of its own
            if self.run.runner and self._interrupted:
                self.run.runner.finish(interrupted=True)
            if results:
                results.progress.close()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        run = self.run
        if run.started and run.worker:
            extra_trials.gather(run)
            output = self.config.workeroutput  # type: ignore[attr-defined]
            output.update(
                llmeval_notes=run.collector.notes() + run.notes, llmeval_hazard=run.hazard
            )
            try:
                run.log.write_header(self.report)
            except InputError as error:
                output["llmeval_stopped"] = str(error)
        elif (
            run.started
            and not run.collector.problems
            and session.exitstatus != pytest.ExitCode.USAGE_ERROR
        ):
            self._finish(session)
        elif run.started:
            self.report.gate = Verdict(
                "unjudged", [self.report.stopped or "The run did not start."]
            )
            with contextlib.suppress(InputError):
                write_report(self.report, run.path)
        if self._interrupted or Deadline.any_missed:
            self.config.add_cleanup(lambda: exit_despite_threads(session))
        yield

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {})
        self.report.stopped = self.report.stopped or output.get("llmeval_stopped")
        self.run.hazard = self.run.hazard or output.get("llmeval_hazard")
        self.run.notes += output.get("llmeval_notes", [])

    def _finish(self, session: pytest.Session) -> None:
        run, report = self.run, self.report
        if run.results:
            run.results.close()
        if self._interrupted:
            report.stopped = "it was interrupted."
        if self._verdict is None or self._interrupted:
            extra_trials.gather(run)
            self._verdict = extra_trials.verdict_now(run)
        verdict = report.gate = self._verdict
        verdict.notes += self._hints()
        note_written(report, run.root)
        report.seconds = round(time.monotonic() - run.began, 3)
        try:
            self._lines = self._store(verdict)
        except InputError as error:
            report.gate, self._red = Verdict("unjudged", [str(error)]), True
            self._lines = verdict_lines(report)
        if self._red:
            if not self._failed_eval:
                pytest_outputs.fail_in_junit(self.config, report)
            broke = {(change.test, change.case) for change in verdict.broke}
            jobs = run.collector.jobs.items()
            pytest_outputs.remember_broken(
                self.config, [i for i, j in jobs if (j.test.id, j.case.id) in broke]
            )
        code = pytest.ExitCode
        if session.exitstatus in (code.OK, code.NO_TESTS_COLLECTED) or (
            session.exitstatus == code.INTERRUPTED and self._distributed_stop()
        ):
            session.exitstatus = code.TESTS_FAILED if self._red else code.OK
            session.exitstatus = NEEDS_ALL if self._needs_all else session.exitstatus

    def _distributed_stop(self) -> bool:
        """xdist calls it an interruption when a worker stops the run."""
        return bool(self.report.stopped and not self._interrupted and self.run.log.headers("gw*"))

    def _store(self, verdict: Verdict) -> list[Line]:
        """Write all that the run leaves behind, settle `_red`, and return the summary."""
        run, report = self.run, self.report
        sound = verdict.verdict != "unjudged"
        self._red = verdict.verdict != "pass"
        closing: list[Line] = []
        conclude = not run.option.llmeval_update
        if (
            sound
            and (new := baseline_update.new_metrics(report, run.reference.baselines))
            and not baseline_update.obstacles(report)
        ):
            self._needs_all, self._red = True, False
            closing.append((inert(f"Every case has to run, for what is new: {some(new)}."), ""))
        elif run.option.llmeval_update:
            self._red, closing = _update_baselines(run)
            report.wrote_baseline = not self._red
        elif report.shard_count and report.shard_count > 1 and report.complete:
            self._red = conclude = False
            shard = f"Shard {report.shards[0]}/{report.shard_count} is done."
            closing.append((f"{shard} `llmeval gate` decides, given every shard's report.", ""))
        if run.option.llmeval_record and (
            saved := save_recordings(run.root, read_journal(run.log.folder))
        ):
            closing.append((f"Recorded {saved:,} replies in {RECORDINGS}/.", ""))
        if run_id_in(run.path) not in (None, report.run):
            # Whoever reads that file next expects the later run, which may have failed.
            closing.append(
                (
                    f"A later run has taken over {run.path.name}, so this one's is elsewhere.",
                    "yellow",
                )
            )
            run.path = run.log.folder / "report.json"
        if run.results:
            run.results.write_report(run.path)
        else:
            write_report(report, run.path)
        run.log.write_header(report)
        if report.complete and sound:
            delete_journal(run.log.folder)
        closing += [(note, "") for note in self._prune()]
        width = (
            self.config.get_terminal_writer().fullwidth
            if self.config.pluginmanager.has_plugin("terminalreporter")
            else 100
        )
        most = None if self.config.get_verbosity() > 0 else SHOWN_CASES
        lines = verdict_lines(report, width, most, conclude=conclude)
        return [
            *lines,
            *closing,
            (f"Report: {relative(run.path, self.config.invocation_params.dir)}", ""),
        ]

    def _prune(self) -> list[str]:
        if (limit := self.run.reference.own.policy.max_logs_mb) is None:
            return []
        try:
            return prune(self.run.root, limit, self.report.run, behind_baselines)
        except (OSError, InputError) as error:  # which is no reason to doubt the verdict
            return [inert(f"Old run logs were not deleted: {str(error).rstrip('.')}.")]

    def _hints(self) -> list[str]:
        run = self.run
        hints = list(dict.fromkeys(run.collector.notes() + run.notes))
        hints += run.open_gateway().dispatcher.remarks() if run.results else []
        if run.hazard:
            hints.append(
                f"Workers started afresh, which is slower than forking, because {run.hazard}. "
                "Move that into a fixture to speed them up."
            )
        serial = {test: info.serial for test, info in self.report.tests.items() if info.serial}
        hints += [
            f"{short_name(test)} ran one case at a time, because {why}."
            for test, why in serial.items()
        ]
        doubtful = {r.test for r in self.report.results if r.usage and r.usage.doubtful}
        hints += [
            f"The usage of {short_name(test)} is unknown: while its cases overlapped, a thread or "
            "task that belongs to none of them called a model. Set concurrency=1 on its marker "
            "to count those calls."
            for test in sorted(doubtful)
        ]
        if run.runner and len(self.report.results) > 1:
            wall, cpu = run.runner.time_alone, run.runner.cpu_alone
            if wall - cpu > max(_WAITED, wall / 3):
                hints.append(
                    f"Cases ran one at a time and spent {wall - cpu:.0f} s waiting. Unless your "
                    f"tests share state, set `concurrency: 32` in {POLICY} to overlap them."
                )
        return hints

    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        if report.when == "call" and report.passed and (tally := getattr(report, "llmeval", None)):
            if tally["errors"]:
                return "unscored", "e", ("UNSCORED", {"yellow": True})
            if tally["missed"]:
                return "missed", "m", ("MISSED", {"yellow": True})
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup" and report.passed:
            return
        tally = getattr(report, "llmeval", None)
        self._failed_eval |= bool(tally) and report.failed
        if results := self.run.results:
            if tally and self.run.runner is None:
                results.progress.add(tally)
            if report.when != "teardown" or not report.passed:
                results.progress.clear()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        if self.run.results:
            self.run.results.progress.draw()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.run.option.llmeval_dry_run and not self.run.collector.problems:
            self._lines = _dry_run_lines(self.run)
        if self._lines is not None:
            terminalreporter.section("llmeval")
            for text, colour in self._lines:
                terminalreporter.line(text, **({colour: True} if colour else {}))
            if self._red and not self._failed_eval:
                pytest_outputs.count_as_failed(terminalreporter, self.report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        if self.run.started:
            pytest_outputs.add_to_json_report(json_report, self.report)


def _update_baselines(run: EvalSession) -> tuple[bool, list[Line]]:
    """Whether the update was refused, and what to say."""
    report, verdict = run.report, run.report.gate
    unjudged = verdict.verdict == "unjudged"
    if reasons := verdict.reasons if unjudged else baseline_update.obstacles(report):
        lines: list[Line] = [(inert(f"  - {reason}"), "red") for reason in reasons]
        return True, [("No baseline was written.", "red"), *lines]
    written = baseline_update.update_baselines(run.root, report, run.reference.gate, run.spans)
    lines = [(inert(line), "green") for line in written]
    lines += [
        (inert(f"The gate will still block: {sentence}"), "yellow")
        for sentence in sentences(verdict, "blocked")
    ]
    return False, [*lines, ("Review the changes in baselines/ and commit them.", "")]


def _dry_run_lines(run: EvalSession) -> list[Line]:
    from pytest_llmeval.gate.estimate import estimates
    from pytest_llmeval.views.forecasts import estimate_lines

    report, last = run.report, None
    with contextlib.suppress(InputError):
        last = read_report(run.path)
    cases = {test: len(share(report, test, info)) for test, info in report.tests.items()}
    cases |= {
        t: len(b.cases)
        for t, b in run.reference.baselines.items()
        if t in cases and report.tests[t].shared
    }
    found = estimates({test: n for test, n in cases.items() if n}, run.reference.baselines, last)
    return list(estimate_lines(found, report.trials, run.reference.gate.trials)) if found else []
