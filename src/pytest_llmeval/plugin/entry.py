"""What pytest loads in every run. It imports the rest only once an eval is collected."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from pytest_llmeval.plugin.stale_report import LastReport
from pytest_llmeval.plugin.state import (
    COLLECTED,
    note_inherited,
    root_of,
    run_id,
    uses_load_scheduler,
    worker_input,
)
from pytest_llmeval.project import (
    BASELINES,
    DECLARED,
    POLICY,
    RUNS,
    relative,
)

if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

    from pytest_llmeval.models.llm import LLM
    from pytest_llmeval.plugin.finish import Finish
    from pytest_llmeval.plugin.session import EvalSession

SESSION = pytest.StashKey["EvalSession"]()
_ASKING = ("resume", "shard", "update", "base")  # options that call for a verdict in any case


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _trials(text: str) -> int:
    if _positive(text) > 100:
        raise argparse.ArgumentTypeError(f"{text} is over the limit of 100")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N, such as 1/3, with I from 1 to N")
    return int(index), int(count)


def pytest_addoption(parser: pytest.Parser) -> None:
    note_inherited()
    group = parser.getgroup("llmeval", "LLM evals and their quality gate")

    def add(name: str, help: str, **settings: Any) -> None:
        group.addoption(f"--llmeval-{name}", help=help, **(settings or {"action": "store_true"}))

    add("report", "Where to write the report (.llmeval/report.json).", metavar="PATH")
    add("concurrency", "Cases to run at once.", type=_positive, metavar="N")
    add("trials", "Run exactly N trials of each case.", type=_trials, metavar="N")
    add("cache", "Whose replies may come from the cache.", choices=("judges", "all", "off"))
    add("replay", "Serve recorded replies, and open no connection.")
    add("replay-unchanged", "Serve the requests that are recorded, and send the others.")
    add("record", "Save the replies of all trials to recordings/.")
    add("base", "Take the baseline and the policy from this git ref.", metavar="REF")
    add("accept", "Use the branch's own baseline and policy, despite --llmeval-base.")
    add("shard", "Run one of N parts of the suite.", type=_shard, metavar="I/N")
    add(
        "resume",
        "Keep this report's or run's results and run the rest.",
        action="append",
        metavar="REPORT",
    )
    add("full", "Ignore sample= and run whole datasets.")
    add("dry-run", "Print the cases, calls and expected cost, and run nothing.")
    add("update", argparse.SUPPRESS)  # what `llmeval baseline update` passes
    add("update-all", argparse.SUPPRESS)
    add("run-id", argparse.SUPPRESS, metavar="ID")  # by which the dashboard knows its own run


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "llmeval(dataset, *, models, variants, sample, concurrency, isolation, columns, group, "
        "description, needs): run this test once for each case of a dataset, and gate its scores.",
    )
    if config.option.llmeval_dry_run:
        config.option.dist = "no"  # xdist has nothing to distribute
    config.pluginmanager.register(_Watcher(config), "llmeval-watcher")


def session_for(config: pytest.Config) -> EvalSession:
    if SESSION not in config.stash:
        from pytest_llmeval.plugin.finish import Finish
        from pytest_llmeval.plugin.session import EvalSession

        config.stash[SESSION] = run = EvalSession(config)
        config.pluginmanager.register(run, "llmeval-session")
        config.pluginmanager.register(Finish(run), "llmeval-finish")
    return config.stash[SESSION]


@pytest.hookimpl(trylast=True)  # so that the case comes last in ids, and varies fastest
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("llmeval"):
        session_for(metafunc.config).collector.parametrize(metafunc, marker)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith(DECLARED):
        return None
    from pytest_llmeval.plugin.yaml_evals import DeclaredFile

    return DeclaredFile.from_parent(parent, path=file_path, run=session_for(parent.config))


@pytest.fixture(scope="session")
def llm(pytestconfig: pytest.Config) -> LLM:
    """Calls the application's model: `chat`, `prompt`, `achat` and `aprompt`."""
    from pytest_llmeval.models.llm import LLM

    session_for(pytestconfig).open_gateway()
    return LLM()


@pytest.fixture(scope="session")
def score() -> Callable[..., None]:
    """`score(output, *metrics, **fields)` records what to measure once the test returns."""
    from pytest_llmeval.plugin.attempt import score

    return score


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    given, root = early_config.known_args_namespace, root_of(early_config)
    # `llmeval baseline update` and CI run `python -m pytest`, which can import the application.
    if (root / POLICY).is_file() and str(root) not in sys.path:
        sys.path.append(str(root))
    if given.llmeval_replay and not given.llmeval_record:  # a conftest may build a client
        from pytest_llmeval.plugin.replay import replaying

        early_config.add_cleanup((undo := ExitStack()).close)
        undo.enter_context(replaying(root))
    try:
        return (yield)
    except (Exception, pytest.fail.Exception) as error:
        LastReport(early_config).retire(None)
        if isinstance(error, pytest.fail.Exception):  # pytest would show it as a crash
            raise pytest.UsageError(error.msg) from None
        raise


def _has_baseline(config: pytest.Config, file: str) -> bool:
    root = root_of(config)
    start = f'"test": "{relative(config.rootpath / file, root)}::'.encode()
    return any(start in path.read_bytes()[:1000] for path in (root / BASELINES).glob("*.json"))


class _Watcher:
    """The few hooks that must see a run before its first eval."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.collected = config.stash[COLLECTED] = {}
        self.last_report = LastReport(config)
        if not worker_input(config).get("llmeval_afresh"):
            config.pluginmanager.register(self.last_report, "llmeval-last-report")

    def pytest_sessionstart(self) -> None:
        if any(self.config.getoption(f"llmeval_{name}") for name in _ASKING):
            session_for(self.config).asked = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        file = report.nodeid.partition("::")[0]
        if report.skipped and _has_baseline(self.config, file):
            session_for(self.config).asked = True  # skipping the last eval must not end the gate
        if file == report.nodeid or report.failed:
            self.collected[file] = (
                "failed" if self.collected.get(file) == "failed" else report.outcome
            )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        # It is here because xdist's controller first hears of evals inside this very loop.
        failure = None
        try:
            return (yield)
        except BaseException as error:
            failure = error
            raise
        finally:
            finish: Finish | None = self.config.pluginmanager.get_plugin("llmeval-finish")
            if finish:
                finish.after_tests(session, failure)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = self.config
        if hasattr(config, "workerinput") or config.option.collectonly:
            return
        lost = [file for file, outcome in self.collected.items() if outcome != "passed"]
        empty = session.exitstatus in (
            pytest.ExitCode.USAGE_ERROR,
            pytest.ExitCode.NO_TESTS_COLLECTED,
        )
        if (lost or empty) and not (SESSION in config.stash and config.stash[SESSION].started):
            self.last_report.retire(None if empty else lost)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        config = self.config
        narrowed = config.args_source == pytest.Config.ArgsSource.TESTPATHS
        if narrowed and SESSION not in config.stash and (root_of(config) / POLICY).is_file():
            terminalreporter.line(
                "llmeval: the quality gate did not run, since `testpaths` holds no eval. "
                "Name their folder, as in `pytest evals`.",
                yellow=True,
            )

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(
            llmeval_run=run_id(self.config), llmeval_load_scheduler=uses_load_scheduler(self.config)
        )

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        folder = root_of(self.config) / RUNS / run_id(self.config)
        if folder.is_dir():  # a worker has collected evals
            session_for(self.config).follow_workers()
