"""`isolation: process`: cases overlap, and each is still an ordinary pytest test."""

import json
import signal
import socket
import sys
from xml.etree import ElementTree

import psutil
import pytest
from support.endpoint import Http, last_message
from support.project import finish, numbered, wait_until
from support.workers import BACKTRACK, MEET

CHAT = "score(llm.chat(case.input), Equals())"
PASS = "score(case.input, Equals())"


def lines(project, name="seen.txt"):
    return (project.root / name).read_text().splitlines()


def test_mocks_seeds_and_fixtures_are_each_cases_own_while_cases_overlap(project, any_start):
    project.policy("concurrency: 4")
    project.dataset(numbered(4))
    project.write("bot.py", "def look_up(): return 'real'")
    project.eval_of(
        """
        random.seed(case.id)
        signal.signal(signal.SIGUSR1, print)
        (tmp_path / "note").write_text(case.id)
        with patch("bot.look_up", return_value=case.expected):
            meet(case, 4)
            found = [bot.look_up(), os.environ["CASE"], (tmp_path / "note").read_text()]
        found += [random.random(), tenant.get(), database.execute("SELECT 1").fetchone()[0]]
        score(found, Equals([case.expected, case.id, case.id, random.Random(case.id).random(), "a", 1]))
        """,
        "case, score, tmp_path, database",
        before=MEET
        + """
import bot, contextvars, random, signal, sqlite3
from unittest.mock import patch
tenant = contextvars.ContextVar("tenant")

@pytest.fixture(scope="session")
def database():
    tenant.set("a")
    return sqlite3.connect(":memory:")

@pytest.fixture(autouse=True)
def environment(monkeypatch, case): monkeypatch.setenv("CASE", case.id)
""",
    )
    done = project.pytest().exits(0, "4 passed")
    assert "afresh" not in done.out and done.out.count("test session starts") == 1


def test_a_mock_does_not_hide_a_regression_in_another_test(project):
    project.policy("concurrency: 16")
    project.dataset(numbered(16))
    project.write("bot.py", "import os\ndef look_up(q): return os.environ.get('BROKEN', q)")
    project.evals(
        """
        import bot
        from unittest.mock import patch
        pytestmark = pytest.mark.llmeval("cases")

        def test_mocked(case, score):
            with patch("bot.look_up", side_effect=str):
                time.sleep(0.02 * int(case.id[1:]))
                score(bot.look_up(case.input), Equals())

        def test_real(case, score):
            score(bot.look_up(case.input), Equals())
        """
    )
    project.update("--llmeval-trials=1")
    project.pytest(BROKEN="no").exits(1, "test_real::equals fell 100 points")


HOOKS = """
import pytest

def note(text):
    with open("seen.txt", "a") as file:
        print(text, file=file)

def pytest_runtest_setup(item):
    if item.name.endswith("[c1]"):
        pytest.skip("not this one")

@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    note(f"protocol {item.name}")
    return (yield)

def pytest_runtest_logstart(nodeid): note(f"start {nodeid}")
def pytest_runtest_logreport(report): note(f"{report.when} {report.outcome} {report.nodeid}")
def pytest_sessionfinish(): note("finish")
"""


def test_hooks_marks_and_reports_are_as_in_one_process(project, endpoint):
    project.dataset(numbered(6))
    project.write("conftest.py", HOOKS)
    project.eval_of(
        """
        record_property("case", case.id)
        time.sleep(0.05 * (6 - int(case.id[1:])))
        print("printed by", case.id)
        log.warning("logged by %s", case.id)
        __import__("warnings").warn(f"warned by {case.id}")
        reply = llm.chat(case.input)
        if case.id == "c3": request.applymarker(pytest.mark.xfail)
        assert case.id not in ("c2", "c3")
        score(reply, Equals())
        """,
        "case, llm, score, request, record_property",
        before="import logging\nlog = logging.getLogger('app')\nlog.addHandler(logging.StreamHandler())",
    )
    seen = {}
    for policy in ("isolation: thread", "concurrency: 6"):
        project.policy(policy)
        (project.root / "seen.txt").unlink(missing_ok=True)
        done = project.pytest("--junitxml=junit.xml", "-ojunit_family=legacy")
        done.exits(1, "1 failed, 3 passed, 1 skipped, 1 xfailed, 5 warnings", "warned by c4")
        assert done.out.count("printed by c") == 1 and done.out.count("logged by c2") == 2
        junit = ElementTree.parse(project.root / "junit.xml")
        assert [p.get("value") for p in junit.iter("property")] == ["c0", "c2", "c3", "c4", "c5"]
        reported = [line for line in lines(project) if not line.startswith("protocol")]
        seen[policy] = reported, sorted(lines(project))
    assert seen["isolation: thread"] == seen["concurrency: 6"]
    assert "q1" not in map(last_message, endpoint.requests)


def test_fixtures_are_set_up_once_in_each_worker_and_always_torn_down(project, any_start):
    project.policy("concurrency: 2")
    project.dataset(numbered(4))
    project.write(
        "conftest.py",
        """
        import os, pytest

        def tracked(scope):
            def fixture():
                print(os.getpid(), scope, "up", file=open("seen.txt", "a"), flush=True)
                yield
                print(os.getpid(), scope, "down", file=open("seen.txt", "a"), flush=True)
            return pytest.fixture(scope=scope, autouse=True, name=f"{scope}_wide")(fixture)

        session_wide, module_wide = tracked("session"), tracked("module")
        """,
    )
    test = f'@pytest.mark.llmeval("cases")\ndef test_it(case, score): time.sleep(0.1); {PASS}\n'
    project.evals(test + "def test_plain(): pass", "test_a.py")
    project.evals("def test_plain(): pass\n" + test, "test_b.py")
    project.pytest().exits(0, "10 passed")
    by_process = {}
    for pid, event in (line.split(" ", 1) for line in lines(project)):
        by_process.setdefault(pid, []).append(event)
    assert len(by_process) in (2, 3)
    for events in by_process.values():
        modules = ["module up", "module down"] * (len(events) // 2 - 1)
        assert events == ["session up", *modules, "session down"] and len(events) <= 6


def test_no_case_runs_beside_a_plain_test(project):
    project.policy("concurrency: 4")
    project.dataset(numbered(4))
    project.evals(
        f"""
        @pytest.mark.llmeval("cases")
        def test_before(case, score): assert not os.path.exists("made"); {PASS}

        def test_plain(): time.sleep(0.3); open("made", "w").close()

        @pytest.mark.llmeval("cases")
        def test_after(case, score): assert os.path.exists("made"); {PASS}
        """
    )
    project.pytest().exits(0, "9 passed")


@pytest.mark.parametrize(("concurrency", "most"), [(1, 3), (4, 6)])
def test_exitfirst_starts_few_more_cases_and_last_failed_reruns_it(project, concurrency, most):
    project.policy(f"concurrency: {concurrency}")
    project.dataset(numbered(40))
    project.eval_of(f"assert case.id != 'c2'\n{PASS}")
    project.pytest("-x").exits(1, "1 failed, 2 passed")
    assert 3 <= len(project.report()["results"]) <= most
    project.pytest("--lf").exits(1, "1 failed")
    assert [result["case"] for result in project.report()["results"]] == ["c2"]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("os._exit(0)", "its worker process exited with code 0"),
        ("__import__('ctypes').string_at(0)", "was ended by SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "may have run out of memory"),
        (BACKTRACK, "timed out after 1 s"),
        ("while True:\n        try: time.sleep(600)\n        except: pass", "timed out after 1 s"),
        (
            f"__import__('threading').Thread(target=lambda: {BACKTRACK}).start(); time.sleep(9)",
            "timed out",
        ),
    ],
    ids=["exit", "segfault", "killed", "regex", "swallowed", "regex in a thread"],
)
def test_a_crash_or_hang_ends_one_worker_and_the_run_goes_on(project, fault, said):
    project.policy("timeout: 1")
    project.dataset(numbered(4))
    project.eval_of(f'if case.id == os.environ.get("BAD"):\n    {fault}\n{PASS}')
    project.pytest("-p", "no:faulthandler", BAD="c1").exits(1, "1 failed, 3 passed", said)
    project.llmeval("gate").exits(3, "1 case could not be measured (c1)")
    project.pytest("--llmeval-resume=.llmeval/report.json").exits(0, "4 passed")


def test_a_crash_in_teardown_is_no_pass_and_loses_no_other_case(project, any_start):
    project.dataset(numbered(3))
    fixture = "@pytest.fixture\ndef store(case):\n    yield\n    if case.id == 'c0': os._exit(3)"
    project.eval_of(PASS, "case, score, store", before=fixture)
    project.pytest().exits(1, "3 passed, 1 error", "exited with code 3", "could not be judged")


def test_a_case_that_timed_out_is_torn_down_and_its_worker_replaced(project):
    project.policy("timeout: 1")
    project.dataset(numbered(2))
    project.eval_of(
        f'time.sleep(600 * (case.id == "c0"))\n{PASS}',
        "case, score, store",
        before="@pytest.fixture(scope='session')\ndef store():\n    yield\n    print(os.getpid(), file=open('seen.txt', 'a'), flush=True)",
    )
    project.pytest().exits(1, "1 failed, 1 passed")
    assert len(set(lines(project))) == 2


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_no_worker_outlives_its_run(project, any_start, stop):
    project.policy("concurrency: 3")
    project.dataset(numbered(3))
    project.eval_of(
        f'__import__("subprocess").Popen(["sleep", "600"])\nmeet(case, 1)\n{BACKTRACK}',
        "case, score, store",
        before=MEET
        + "@pytest.fixture\ndef store(case):\n    yield\n    open(case.id + '.down', 'w').close()",
    )
    process = project.start(sys.executable, "-m", "pytest")
    wait_until(lambda: len([*project.root.glob("*.here")]) == 3)
    family = psutil.Process(process.pid).children(recursive=True)
    assert len(family) == 7
    process.send_signal(stop)
    assert finish(process).code != 0
    wait_until(lambda: not any(map(is_alive, family)))
    assert len([*project.root.glob("*.down")]) == (3 if stop == signal.SIGINT else 0)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_terminating_a_baseline_update_ends_its_pytest(project):
    project.dataset(numbered(1))
    project.eval_of(f"meet(case, 1)\ntime.sleep(2)\n{PASS}", before=MEET)
    process = project.start(sys.executable, "-m", "pytest_llmeval.cli", "baseline", "update")
    wait_until(lambda: [*project.root.glob("*.here")])
    process.terminate()
    assert finish(process).code != 0
    assert not (project.root / "baselines").exists()


@pytest.mark.parametrize("options", [[], ["-n2"]])
def test_the_limiter_and_the_cap_are_the_runs(project, endpoint, any_start, options):
    endpoint.latency = 0.05
    busy = Http(429, "", {"retry-after-ms": 50})
    endpoint.app = lambda request: busy if endpoint.open > 2 else last_message(request)
    project.policy("concurrency: 4\nmax_spend: 0.00162")  # 60 calls
    project.dataset(numbered(100))
    project.eval_of(CHAT)
    project.pytest(*options).exits(1, "max_spend of $0.00162 was reached")
    assert 60 <= len(project.report()["results"]) <= 63
    assert len(endpoint.requests) < 100


@pytest.mark.parametrize("options", [[], ["-n2"]])
def test_a_stage_runs_once_per_trial_for_all_workers(project, endpoint, any_start, options):
    endpoint.app = lambda request: str(len(endpoint.requests))
    project.policy("concurrency: 2")
    project.dataset(numbered(2))
    project.eval_of(
        "meet(case, 2)\nscore(stage(), Matches('.'))",
        before=MEET + "@per_trial\ndef stage(): return LLM().chat('x')",
    )
    done = project.pytest("--llmeval-trials=2", *options).exits(0, "Application: 2 calls")
    assert "afresh" not in done.out
    outputs = {(r["trial"], r["output"]) for r in project.report()["results"] if r["scores"]}
    assert outputs == {(0, "1"), (1, "2")}


def test_a_stage_that_cannot_reach_another_worker_names_the_remedy(project):
    project.policy("concurrency: 2")
    project.dataset(numbered(2))
    stage = "@per_trial\ndef stage(): return lambda: 'x'"
    project.eval_of("meet(case, 2)\nscore(stage()(), Matches('.'))", before=MEET + stage)
    project.pytest().exits(1, "1 failed, 1 passed", "cannot be pickled", "isolation: thread")


@pytest.mark.parametrize("policy", ["", "concurrency: 2", "isolation: thread"])
def test_what_the_application_writes_late_is_not_lost(project, policy):
    project.policy(policy)
    project.dataset(numbered(2))
    project.eval_of(
        f"""
        def later(): time.sleep(0.5); pathlib.Path(case.id + ".thread").write_text("x")
        await asyncio.sleep(0)
        threading.Thread(target=later).start()
        kept.append(open(case.id + ".kept", "w")); kept[-1].write("x")
        shared.write(case.id + "\\n")
        __import__("atexit").register(pathlib.Path(case.id + ".exit").write_text, "x")
        {PASS}
        """,
        before="import pathlib, threading\nkept, shared = [], open('seen.txt', 'a')\nshared.write('top\\n')",
    )
    project.pytest().exits(0, "2 passed")
    assert [path.read_text() for path in project.root.glob("c?.*")] == ["x"] * 6
    assert sorted(lines(project)) == ["c0", "c1", "top"]


@pytest.mark.parametrize("policy", ["concurrency: 2", "isolation: thread"])
def test_calls_from_a_forked_pool_work_and_are_counted(project, policy):
    project.policy(policy)
    project.dataset(numbered(2))
    project.eval_of(
        """
        llm.chat("first")
        with __import__("multiprocessing").get_context("fork").Pool(2) as pool:
            score(pool.map(ask, [case.input] * 2), Equals([case.input] * 2))
        """,
        before="def ask(text): return str(LLM().chat(text))",
    )
    project.pytest().exits(0, "Application: 6 calls")


@pytest.mark.parametrize(
    ("source", "because"),
    [
        (
            "import threading\nthreading.Thread(target=time.sleep, args=[99], daemon=True, name='sync').start()",
            "the thread 'sync' was running",
        ),
        (
            "import sqlite3\ndb = sqlite3.connect('app.db')\ndb.execute('PRAGMA user_version = 1')",
            "app.db was open",
        ),
        ("import socket\npair = socket.socketpair()", "a connection was open"),
        (
            "NAME = os.environ.get('PYTEST_XDIST_WORKER')",
            "test_evals.py uses PYTEST_XDIST_WORKER outside its tests",
        ),
        ("import random\ndice = random.Random()", "test_evals.py uses Random outside its tests"),
    ],
    ids=["thread", "file", "socket", "name", "dice"],
)
def test_workers_start_afresh_where_a_fork_would_share_something(project, source, because):
    project.dataset(numbered(1))
    project.eval_of(
        f"assert IMPORTED_BY == os.getpid()\n{PASS}", before=f"{source}\nIMPORTED_BY = os.getpid()"
    )
    project.pytest().exits(
        0, f"Workers started afresh, which is slower than forking, because {because}"
    )


def test_a_port_that_another_worker_holds_names_the_way_back(project):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    project.dataset(numbered(4))
    project.eval_of(
        f"time.sleep(0.5)\n{PASS}",
        "case, score, server",
        before=f"@pytest.fixture(scope='session')\ndef server():\n    with __import__('socket').create_server(('127.0.0.1', {port})): yield",
    )
    project.policy("concurrency: 4")
    project.pytest().exits(1, "Address already in use", "set `isolation: thread`")
    project.llmeval("gate").exits(3, "set `isolation: thread`")
    project.policy("concurrency: 4\nisolation: thread")
    project.pytest().exits(0, "4 passed")
    project.policy()
    project.pytest("--llmeval-trials=2", "-k", "c0").exits(0, "1 passed")


def test_workers_are_added_only_while_memory_allows(project, endpoint):
    endpoint.latency = 0.3
    project.policy("concurrency: 8")
    project.dataset(numbered(8))
    project.eval_of(
        CHAT,
        "case, llm, score, model",
        before="""
        import psutil, types
        psutil.virtual_memory = lambda: types.SimpleNamespace(available=200 << 20)

        @pytest.fixture(scope="session")
        def model(): return os.urandom(100 << 20)
        """,
    )
    project.pytest().exits(0, "8 passed", "Memory allowed 2 of 8 workers")
    assert endpoint.peak <= 2


def test_a_yaml_eval_of_built_in_metrics_needs_no_worker(project):
    project.dataset(numbered(2, output="q0 q1"))
    project.write("a.eval.yaml", "dataset: cases\nmetrics: [contains]")
    project.write("conftest.py", "import os\nos.fork = None")
    project.pytest().exits(0, "2 passed")


def test_a_module_that_a_worker_imports_late_makes_the_report_stale(project):
    project.dataset(numbered(1))
    project.write("app.py", "answer = str\n")
    project.eval_of("import app\nscore(app.answer(case.input), Equals())")
    project.pytest().exits(0)
    project.write("app.py", "answer = repr\n")
    project.llmeval("gate").exits(3, "app.py changed")


def test_pytest_exit_and_a_broken_hook_end_the_session(project):
    project.dataset(numbered(2))
    project.eval_of("pytest.exit('enough', 7)")
    project.pytest().exits(7, "enough")
    project.write("conftest.py", "def pytest_runtest_makereport(): raise ValueError('broken hook')")
    done = project.pytest()
    assert done.code == 3 and done.says("INTERNALERROR", "broken hook")


@pytest.mark.parametrize("policy", ["concurrency: 2", "concurrency: 2\nisolation: thread"])
def test_an_eval_leaves_the_process_as_a_plain_test_does(project, policy):
    project.policy(policy)
    project.dataset(numbered(2))
    project.eval_of(CHAT)
    project.write(
        "run.py",
        """
        import concurrent.futures, gc, json, os, random, signal, sys, threading
        import psutil, pytest

        def state():
            return [gc.get_threshold(), gc.get_freeze_count(), gc.isenabled(), os.putenv, random.seed,
                    threading.Thread.start, concurrent.futures.ThreadPoolExecutor.submit,
                    signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL),
                    psutil.Process().children(), os.environ.get("PYTEST_XDIST_WORKER")]

        before = state()
        print(json.dumps([pytest.main(["-q"]), state() == before]))
        """,
    )
    assert json.loads(project.run(sys.executable, "run.py").out.splitlines()[-1]) == [0, True]


@pytest.mark.parametrize("plain_first", [True, False])
def test_a_lock_that_plain_tests_and_workers_both_want_stops_the_run(project, plain_first):
    project.policy("timeout: 1")
    project.dataset(numbered(2))
    plain, scored = (
        "def test_{}(db): pass\n",
        f'@pytest.mark.llmeval("cases")\ndef test_{{}}(case, score, db): {PASS}\n',
    )
    outer, inner = (plain, scored) if plain_first else (scored, plain)
    lock = "@pytest.fixture(scope='session')\ndef db():\n    with __import__('filelock').FileLock('db.lock'): yield\n"
    project.evals(lock + outer.format("a") + inner.format("b") + outer.format("c"))
    project.pytest().exits(
        1, "the fixture 'db' did not finish its setup", "set `isolation: thread`"
    )
    project.policy("isolation: thread")
    project.pytest().exits(0)


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
@pytest.mark.parametrize("trial", [0, 1])
def test_a_failed_subtest_fails_its_case_in_any_trial(project, trial):
    project.dataset(numbered(1))
    project.eval_of(
        f"with subtests.test(): assert case.trial != {trial}\n{PASS}", "case, score, subtests"
    )
    project.pytest("--llmeval-trials=2").exits(1)
    project.llmeval("gate").exits(1, "a subtest failed")


def test_workers_that_die_together_give_their_next_cases_back_in_order(project):
    project.policy("concurrency: 2")
    project.dataset(numbered(3))
    project.evals(
        MEET
        + f"""
@pytest.fixture
def dies(case):
    yield
    if case.id != "c2": time.sleep(0.3 + int(case.id[1]) / 100); os._exit(3)

@pytest.mark.llmeval("cases")
def test_a(case, score, dies): meet(case, 2); time.sleep(int(case.id[1]) / 20); {PASS}

def test_plain(): pass

@pytest.mark.llmeval("cases")
def test_b(case, score): {PASS}
"""
    )
    project.pytest().exits(1, "7 passed, 2 errors")


def test_a_worker_leaves_no_program_or_temporary_folder_behind(project):
    project.dataset(numbered(2))
    project.eval_of(
        f"""
        if case.id == "c0":
            pathlib.Path("pid").write_text(str(subprocess.Popen(["sleep", "60"]).pid))
            os._exit(1)
        kept.append(tempfile.TemporaryDirectory(dir=".", prefix="scratch"))
        {PASS}
        """,
        before="import pathlib, subprocess, tempfile\nkept = [tempfile.TemporaryDirectory()]",
    )
    project.pytest().exits(1, "1 failed, 1 passed")
    pid = int((project.root / "pid").read_text())
    wait_until(lambda: not (psutil.pid_exists(pid) and is_alive(psutil.Process(pid))), 10)
    assert not list(project.root.glob("scratch*"))


def test_a_low_limit_on_open_files_does_not_limit_the_workers(project):
    project.policy("concurrency: 16")
    project.dataset(numbered(16))
    project.eval_of(f"llm.chat('x')\nmeet(case, 16)\n{PASS}", before=MEET)
    project.run("sh", "-c", f"ulimit -Sn 40 && {sys.executable} -m pytest").exits(0, "16 passed")


def test_ctrl_c_spares_the_teardown_of_a_worker_that_is_already_ending(project):
    project.dataset(numbered(1))
    project.eval_of(
        "raise Stop('enough')",
        "case, store",
        before="""
        import signal

        class Stop(pytest.exit.Exception):
            # The worker reads this while it reports why it ends.
            returncode = property(lambda _: signal.raise_signal(signal.SIGINT), lambda *_: None)

        @pytest.fixture(scope="session")
        def store():
            yield
            open("torn_down", "w").close()
        """,
    )
    done = project.pytest()
    assert "enough" in done.out and "Traceback" not in done.out, done.out
    assert (project.root / "torn_down").exists()
