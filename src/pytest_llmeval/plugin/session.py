"""One pytest run with evals in it: its inputs, its collection and the start of its report.

Under xdist each worker and the controller has one. Workers run cases and write the log; the
controller reads it, runs any further trials itself, and decides.
"""

import contextlib
import os
import platform
import shutil
import time
from collections.abc import Generator
from functools import partial
from pathlib import Path

import msgspec
import pytest

from pytest_llmeval.config.policy import Policy, PolicyFile, load_policy
from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.baseline_update import readable_baselines
from pytest_llmeval.gate.moves import following_moves
from pytest_llmeval.gate.reference import Reference, load_reference
from pytest_llmeval.history import location
from pytest_llmeval.models.clients.hooks import observing
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.models.recordings import recording_files
from pytest_llmeval.models.request import Storage
from pytest_llmeval.plugin import _compat, preflight, xdist
from pytest_llmeval.plugin.collect import Collector
from pytest_llmeval.plugin.isolation import Isolation
from pytest_llmeval.plugin.masked_reports import masking_logs
from pytest_llmeval.plugin.phases import Phases
from pytest_llmeval.plugin.processes import fork_safety
from pytest_llmeval.plugin.processes.pool import Pool
from pytest_llmeval.plugin.processes.starting import Launcher, files_for
from pytest_llmeval.plugin.processes.worker import Workplace
from pytest_llmeval.plugin.recorder import Recorder
from pytest_llmeval.plugin.report_header import describe
from pytest_llmeval.plugin.results import Results
from pytest_llmeval.plugin.runner import Runner
from pytest_llmeval.plugin.stages import StageRunner
from pytest_llmeval.plugin.state import root_of, run_id, uses_load_scheduler, worker_input
from pytest_llmeval.plugin.threads.hangs import FreezeGuard
from pytest_llmeval.plugin.threads.overlap import Overlap
from pytest_llmeval.project import REPORT
from pytest_llmeval.runs.labels import read_labels
from pytest_llmeval.runs.log import RunLog
from pytest_llmeval.runs.merge import absorb, case_key, shard_of
from pytest_llmeval.runs.records import Result, Span
from pytest_llmeval.runs.report import Report, unjudged_report, write_report
from pytest_llmeval.runs.resume import inherit, read_resumed, take_over
from pytest_llmeval.runs.sources import commit_and_branch, edits_since
from pytest_llmeval.runtime.rpc import Server
from pytest_llmeval.runtime.stages import providers

_LISTINGS = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")


class EvalSession:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.option = config, config.option
        self.began = time.monotonic()
        self.root = root_of(config)
        self.worker = worker_input(config)
        self._afresh = "llmeval_afresh" in self.worker
        self.log = RunLog(
            self.root, run_id(config), self.worker["workerid"] if self.worker else "main"
        )
        given = self.option.llmeval_report
        self.path: Path = config.invocation_params.dir / given if given else self.root / REPORT
        self.report = unjudged_report("The run has not finished.", run_id(config))
        self.asked = False  # whether there must be a verdict even with no eval to run
        self.started = False  # whether there is a report to finish
        self.results: Results | None = None
        self.runner: Runner | None = None
        self.cleanup = contextlib.ExitStack()
        self.notes: list[str] = []  # about how the cases ran, here or in xdist's workers
        self.hazard: str | None = None  # why workers cannot be forked
        self._gateway: Gateway | None = None
        self._share: list[int] = []
        self._resumed: list[Report] = []
        self._runs_tests = not any(getattr(self.option, o) for o in (*_LISTINGS, "llmeval_dry_run"))
        config.add_cleanup(self.cleanup.close)

        self.reference, problems = Reference(PolicyFile(Policy())), []
        try:
            self._read_inputs()
        except InputError as error:
            if not self.worker and self.option.llmeval_resume:
                raise pytest.UsageError(str(error)) from None  # and the old report stays whole
            problems.append(str(error))
        self.collector = Collector(self.root, self.reference, self.option.llmeval_full, problems)
        self.isolation = Isolation(config, self.reference.own.policy)

    def _read_inputs(self) -> None:
        _compat.check_versions(self.config)
        option, own = self.option, load_policy(self.root)
        if option.llmeval_update and option.llmeval_shard:
            raise InputError("one shard is no baseline. Give --llmeval-resume each shard's report.")
        if option.llmeval_update:
            old, labels = readable_baselines(self.root)[0], read_labels(self.root)
            self.reference = Reference(
                own, old, own_labels=labels, base_labels=labels, updating=True
            )
        else:
            base = None if option.llmeval_accept else option.llmeval_base
            self.reference = load_reference(self.root, own, base)
        if option.llmeval_resume and self._runs_tests and not self.worker:
            paths = [self.config.invocation_params.dir / path for path in option.llmeval_resume]
            self._resumed = read_resumed(paths, self.root)
            self.log.open()
            take_over(self._resumed, self.log)
        self.report.replayed = option.llmeval_replay and not option.llmeval_record
        self.report.replayed_unchanged = option.llmeval_replay_unchanged
        if shard := option.llmeval_shard:
            self.report.shards, self.report.shard_count = [shard[0]], shard[1]
        every = (option.llmeval_update or option.llmeval_record) * self.reference.gate.trials
        inherited = max((report.trials or 0 for report in self._resumed), default=0)
        self.report.trials = option.llmeval_trials or every or inherited or None

    def _storage(self) -> Storage:
        option, ref, files = self.option, self.reference.ref, None
        if option.llmeval_replay or option.llmeval_replay_unchanged:
            files = partial(recording_files, self.root)
        if ref and option.llmeval_replay_unchanged:  # a branch does not write what it is judged by
            from pytest_llmeval.gate.git_ref import recordings_at

            files = partial(recordings_at, self.root, ref)
        # Along with recording, only what is missing is asked for.
        only_those = option.llmeval_replay and not option.llmeval_record
        # A judge may have drifted, and an update is how that is accepted.
        renew = option.llmeval_update and not (files or option.llmeval_cache)
        return Storage(files, only_those, option.llmeval_record, renew)

    def open_gateway(self) -> Gateway:
        if self._gateway is None:
            policy = self.reference.own.policy
            gateway = Gateway(
                self.root,
                msgspec.structs.replace(policy, cache=self.option.llmeval_cache or policy.cache),
                self.log if self.started or self._afresh else None,
                self._storage(),
                lead=not self.worker,
            )
            if problem := self.report.stopped or next(iter(self.collector.problems), None):
                gateway.shut(problem, everywhere=False)
            self._gateway = self.cleanup.enter_context(gateway)
        return self._gateway

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        collector = self.collector
        collector.adopt(items)
        yield
        if self._afresh:
            return self._describe()
        option = self.option
        whole = option.llmeval_update_all or option.llmeval_full or option.llmeval_resume
        if option.llmeval_update and not whole:
            self.report.amended, kept = collector.dataset_changes(
                items, self.report.trials, option.llmeval_record
            )
            self._deselect(items, kept)
        collector.note_selection(items)
        if self.option.llmeval_shard:
            self._keep_shard(items, *self.option.llmeval_shard)
        if self.started:
            return None  # the controller is collecting, to run further trials
        self._describe()
        if not collector.problems:
            collector.problems += preflight.problems(self.reference, collector, self.report)
        chosen = any(test.info.expected for test in collector.tests.values())
        if (chosen or self.asked or collector.problems) and self._runs_tests:
            if collector.problems:
                self.report.stopped = collector.problems[0]
                items.clear()
            self._start(items)
        if collector.problems and not self.worker:
            raise pytest.UsageError(*dict.fromkeys(collector.problems))
        return None

    def _describe(self) -> None:
        describe(self.report, self.collector, self.config, self.reference.own.policy)
        if not self.reference.updating:
            self.reference = following_moves(self.reference, self.report, self.root)

    def _keep_shard(self, items: list[pytest.Item], index: int, count: int) -> None:
        keys = {i: case_key(job.test.id, job.case.id) for i, job in self.collector.jobs.items()}
        ours = {item for item in items if shard_of(keys.get(item, item.nodeid), count) == index}
        self._deselect(items, set(items) - ours)

    def _deselect(self, items: list[pytest.Item], others: set[pytest.Item]) -> None:
        if others:
            self.config.hook.pytest_deselected(items=[item for item in items if item in others])
            items[:] = [item for item in items if item not in others]

    def _start(self, items: list[pytest.Item]) -> None:
        """From here on a report exists, and is incomplete until the run's end says otherwise."""
        report = self.report
        inherit(report, self._resumed)
        try:
            self.log.open()
            location.mark(self.log.folder)
            if self.worker:
                evals = [place for place, item in enumerate(items) if item in self.collector.jobs]
                self._share = xdist.claim_share(
                    self.log, self.worker, evals, self.collector.problems
                )
            else:
                report.commit, report.branch = commit_and_branch(self.root)
                # A runner's jobs share their commit, and not what their own steps write.
                if not (os.environ.get("CI") or os.environ.get("GITHUB_ACTIONS")):
                    report.edits = edits_since(report.commit, self.root)
                report.versions = {
                    "python": platform.python_version(),
                    "pytest": pytest.__version__,
                }
                write_report(report, self.path)
            self.log.write_header(report)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        self.started = True

    def follow_workers(self) -> None:
        """On the controller, once a worker has collected evals."""
        if self.started or not (headers := self.log.headers("gw*")):
            return
        absorb(self.report, headers[0])
        self.report.narrowed, self.report.stopped = headers[0].narrowed, headers[0].stopped
        if not self.reference.updating:
            self.reference = following_moves(self.reference, self.report, self.root)
        self._start([])
        if problems := xdist.read_shares(self.log)[1]:
            raise pytest.UsageError(*dict.fromkeys(problems))
        self._open_results()
        self._serve()
        if uses_load_scheduler(self.config):
            scheduler = self.config.pluginmanager.getplugin("dsession").sched
            _compat.deal_first(scheduler, lambda: xdist.read_shares(self.log)[0])

    def _open_results(self) -> Results:
        if self.results is None:
            self.results = Results(self.report, self.collector.jobs, self.log, self.open_gateway())
            self.results.expect(self.log.carried_over(), self.reference.own_labels)
            self.cleanup.callback(self.results.close)
        return self.results

    def _serve(self) -> None:
        gateway = self.open_gateway()
        try:
            server = Server(
                self.log.server_file,
                gateway.dispatcher.process_ended,
                gateway.dispatcher,
                gateway.shared,
            )
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        self.cleanup.callback(shutil.rmtree, self.log.locks, ignore_errors=True)
        self.cleanup.callback(server.close)

    def workplace(self, session: pytest.Session) -> Workplace:
        """Make this process ready to run cases."""
        gateway, cleanup = self.open_gateway(), self.cleanup
        recorder = Recorder(self.results, gateway, self.reference)
        phases = Phases(self.config, self.isolation, recorder, gateway)
        self.config.pluginmanager.register(phases, "llmeval-phases")
        cleanup.enter_context(masking_logs(self.config, gateway.masker))
        providers.append(StageRunner(gateway, recorder, self.log.locks))
        cleanup.callback(providers.pop)
        cleanup.enter_context(observing())
        return Workplace(session, self.collector.jobs, phases, recorder, gateway)

    def spans(self, result: Result) -> list[Span]:
        return self.results.spans(result) if self.results else result.spans()

    def open_runner(self, session: pytest.Session) -> Runner:
        """No test has run in this process yet, so this is the moment to fork."""
        controller = self.results is not None  # whose workers have looked for hazards
        results, place = self._open_results(), self.workplace(session)
        isolation = self.isolation
        overlap = Overlap(
            self.config,
            isolation,
            place.recorder,
            place.gateway,
            results.progress,
            place.phases.fixtures,
        )
        pool = Pool(place, results, self.report, self.notes)
        self.cleanup.callback(pool.close)
        chosen = ((item, place.jobs.get(item)) for item in session.items)
        if most := max(
            (isolation.workers(item, job.test) for item, job in chosen if job), default=0
        ):
            self.cleanup.enter_context(files_for(most))
            place.phases.fixtures.has_workers = True
            if fork_safety.can_fork() and not controller:
                self.hazard = fork_safety.hazard(self.root)
            pool.open(launcher := Launcher(place, self.report.run, self.hazard))
            self.hazard = launcher.hazard
        if not (self.worker or controller):
            self._serve()
        self.cleanup.callback(FreezeGuard(self.config).close)
        self.runner = Runner(
            session, isolation, place.phases, overlap, pool, results, place.gateway
        )
        self.config.pluginmanager.register(self.runner, "llmeval-runner")
        return self.runner

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if not self.started:
            return self.option.llmeval_dry_run or None
        runner = self.open_runner(session)
        if self.worker:
            runner.expect([session.items[place] for place in self._share])
            return None
        runner.expect(session.items)
        runner.run_all()
        return True
