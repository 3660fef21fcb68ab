"""Overlapping cases, and runs that end badly."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from support.project import finish, numbered, wait_until

CHAT = "score(llm.chat(case.input), Equals())"
MEET = "import threading\nall_four = threading.Barrier(4, timeout=30)"


@pytest.mark.parametrize("body", [CHAT, "score(await llm.achat(case.input), Equals())"])
@pytest.mark.usefixtures("any_isolation")
def test_cases_overlap_up_to_concurrency(project, endpoint, body):
    endpoint.latency = 0.3
    project.policy("concurrency: 6")
    project.dataset(numbered(18))
    project.eval_of(body)
    project.pytest().exits(0, "18 passed")
    assert endpoint.peak == 6


def test_without_concurrency_bodies_run_alone_and_waiting_is_pointed_out(project, endpoint):
    endpoint.latency = 0.4
    project.dataset(numbered(6))
    project.eval_of(
        f"assert threading.current_thread() is threading.main_thread()\n{CHAT}", before=MEET
    )
    project.pytest().exits(0, "set `concurrency: 32`")
    assert endpoint.peak == 1


@pytest.mark.parametrize("options", [[], ["-x"], ["--json-report"]])
@pytest.mark.usefixtures("any_isolation")
def test_a_shared_fixture_outlives_every_case_that_uses_it(project, options):
    project.policy("concurrency: 4")
    project.dataset(numbered(8))
    project.eval_of(
        """
        assert case.id != "c0"
        time.sleep(0.2)
        score([store["name"], store["open"], tone], Equals([store["name"], True, tone]))
        """,
        "case, score, store, tone",
        before="""
        pytestmark = pytest.mark.parametrize("tone", ["dry", "warm"])

        @pytest.fixture(scope="module", params=["a", "b"])
        def store(request):
            state = {"name": request.param, "open": True}
            yield state
            state["open"] = False
        """,
    )
    project.pytest(*options).exits(1, "1 failed" if "-x" in options else "4 failed, 28 passed")
    results = project.report()["results"]
    assert len(results) <= 5 if "-x" in options else len(results) == 32
    for result in (result for result in results if result["scores"]):
        name, is_open, tone = result["output"]
        assert is_open and result["test"].endswith(f"[{name}-{tone}]")


@pytest.mark.usefixtures("any_isolation")
def test_skipped_tests_are_not_started_ahead(project, endpoint):
    project.policy("concurrency: 8")
    project.dataset(numbered(3))
    test = '@pytest.mark.llmeval("cases")\ndef test_{}(case, llm, score): ' + CHAT + "\n"
    project.evals(test.format("a") + "@pytest.mark.skip\n" + test.format("b") + test.format("c"))
    project.pytest().exits(0, "6 passed, 3 skipped")
    assert len(endpoint.requests) == 6


def test_a_broken_fixture_is_never_a_pass(project):
    project.dataset(numbered(2))
    fixture = "@pytest.fixture\ndef store():\n    yield\n    raise OSError('disk')"
    project.eval_of("score(case.input, Equals())", "case, score, store", before=fixture)
    project.pytest().exits(1)
    project.llmeval("gate").exits(3, "in teardown: OSError: disk")


@pytest.mark.parametrize("concurrency", ["1", "2"])
@pytest.mark.parametrize(
    "hang", ["time.sleep(600)", "await asyncio.sleep(600)", "while True: pass"]
)
@pytest.mark.usefixtures("any_isolation")
def test_a_hung_case_times_out_and_the_rest_is_reported(project, hang, concurrency):
    project.policy("timeout: 1")
    project.dataset(numbered(5))
    project.eval_of(f'if case.id in ("c0", "c2"):\n    {hang}\nscore(case.input, Equals())')
    done = project.pytest("--llmeval-concurrency", concurrency)
    done.exits(1, "timed out after 1 s", "2 failed, 3 passed", "could not be judged")


@pytest.mark.parametrize("concurrency", ["1", "2"])
@pytest.mark.usefixtures("any_isolation")
def test_a_task_that_exits_or_is_cancelled_fails_its_own_case(project, concurrency):
    project.dataset(numbered(4))
    project.eval_of(
        "await asyncio.gather(work(case))\nscore(case.input, Equals())",
        before="""
        async def work(case):
            if case.id == "c1": raise SystemExit(3)
            if case.id == "c2": raise asyncio.CancelledError
        """,
    )
    done = project.pytest("--llmeval-concurrency", concurrency)
    done.exits(1, "2 failed, 2 passed", "[c1] - SystemExit: 3", "CancelledError")


@pytest.mark.parametrize("plugin", ["asyncio", "anyio"])
@pytest.mark.parametrize("concurrency", ["1", "4"])
@pytest.mark.usefixtures("any_isolation")
def test_sync_calls_work_inside_another_plugins_event_loop(project, plugin, concurrency):
    project.dataset(numbered(4))
    project.eval_of(
        'text = llm.chat(llm.chat(await llm.achat(case.input)))\nscore(text, Equals(), Rubric("ok"))',
        before=f"""
        pytestmark = pytest.mark.{plugin}

        @pytest.fixture(scope="session")
        def anyio_backend(): return "asyncio"
        """,
    )
    project.pytest("-p", plugin, "--llmeval-concurrency", concurrency).exits(0, "4 passed")


def test_a_terminal_shows_live_progress(project, endpoint):
    endpoint.latency = 0.3
    project.policy("concurrency: 2\ngate: {metrics: {equals: {floor: 0}}}")
    project.dataset(numbered(8))
    project.eval_of('score(llm.chat(case.input), Equals("q1"))')
    ours, theirs = pty.openpty()
    command, env = [sys.executable, "-m", "pytest"], project.env | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=project.root, env=env, stdout=theirs) as process:
        seen = b""
        while b"Report:" not in seen:
            seen += os.read(ours, 65536)
    os.close(ours), os.close(theirs)
    assert process.returncode == 0
    assert b"llmeval: 4/8 done, 3 missed, 0 errors, spend $0.000108, 0:0" in seen


@pytest.fixture
def stalled(project, endpoint):
    """Starts a run in which c0 to c2 finish and every other case stalls after its one call."""
    project.dataset(numbered(10))
    project.eval_of(
        """
        reply = llm.chat(case.input)
        while os.environ.get("STALL") and case.id not in ("c0", "c1", "c2"):
            open(case.id + ".stalled", "w").close()
            time.sleep(600)
        score(reply, Equals())
        """
    )

    def start(concurrency):
        project.policy(f"concurrency: {concurrency}")
        process = project.start(sys.executable, "-m", "pytest", STALL=1)
        wait_until(
            lambda: project.logged() == 3 and len([*project.root.glob("*.stalled")]) == concurrency
        )
        return process

    return start


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.usefixtures("any_isolation")
def test_a_stopped_run_never_passes_and_resumes_without_paying_twice(
    project, endpoint, stalled, stop, concurrency
):
    process = stalled(concurrency)
    process.send_signal(stop)
    assert finish(process).code != 0
    report = project.report()
    assert (report["complete"], report["gate"]["verdict"]) == (False, "unjudged")
    assert len(report["results"]) == (3 if stop == signal.SIGINT else 0)
    project.llmeval("gate").exits(3, "--llmeval-resume")
    project.pytest("--llmeval-resume", ".llmeval/report.json").exits(0, "10 passed")
    assert len(endpoint.requests) == 10
    project.llmeval("gate").exits(0)


@pytest.mark.parametrize(
    "ask",
    [
        "(reply,) = await asyncio.gather(llm.achat(case.input), return_exceptions=True)",
        "async with asyncio.TaskGroup() as group: task = group.create_task(llm.achat(case.input))\n"
        "reply = await task",
    ],
    ids=["swallowed", "wrapped"],
)
def test_a_case_that_a_stop_cut_short_is_run_again(project, ask):
    project.policy("max_spend: 0.00005")
    project.dataset(numbered(4))
    project.eval_of(f"{ask}\nscore(str(reply), Equals())")
    project.pytest().exits(1, "max_spend")
    project.pytest("--llmeval-resume", ".llmeval/report.json").exits(0, "4 passed")


def test_a_changed_project_cannot_be_resumed(project):
    project.dataset(numbered(2))
    project.eval_of(CHAT)
    project.pytest().exits(0)
    project.eval_of("score('other', Equals())")
    project.pytest("--llmeval-resume", ".llmeval/report.json").exits(4, "test_evals.py changed")


@pytest.mark.parametrize("where", ["body", "import", "conftest"])
def test_an_earlier_report_is_never_taken_for_this_runs(project, where):
    project.dataset(numbered(2))
    project.write("conftest.py", "import os\nassert os.environ.get('DIE') != 'conftest'")
    project.eval_of(
        'if os.environ.get("DIE") == "body": os._exit(0)\nscore(case.input, Equals())',
        before="assert os.environ.get('DIE') != 'import'",
    )
    project.pytest().exits(0)
    project.llmeval("gate").exits(0)
    project.pytest(DIE=where)
    project.llmeval("gate").exits(3)


@pytest.mark.parametrize("file", ["app.py", "prompts/a.md", "datasets/cases.jsonl"])
def test_a_report_is_stale_once_what_it_tested_changes(project, file):
    project.dataset(numbered(2))
    project.write("app.py", "answer = str\n")
    project.write("prompts/a.md", "Hello\n")
    project.eval_of("score(app.answer(case.input), Equals())", before="import app")
    project.pytest().exits(0)
    project.write(file, (project.root / file).read_text() + "\n")
    project.llmeval("gate").exits(3, f"The report is stale: {file} changed")


def test_a_line_says_when_testpaths_leaves_the_gate_out(project):
    project.write("pytest.ini", "[pytest]\ntestpaths = tests")
    project.write("tests/test_unit.py", "def test_unit(): pass")
    project.llmeval("init", "--source", "git+https://example.invalid/llmeval").exits(0)
    project.pytest().exits(0, "the quality gate did not run", "`pytest evals`")
    assert "did not run" not in project.pytest("tests").exits(0).out


def test_the_nearest_policy_is_the_root_under_a_repositorys_pytest_settings(project):
    top = project.root
    (top / "quality_gate.yaml").unlink()
    project.write("pyproject.toml", "[tool.pytest.ini_options]\naddopts = '-ra'")
    project.commit()
    project.root = top / "apps" / "a"
    project.root.mkdir(parents=True)
    project.llmeval("init", "--source", "git+https://example.invalid/llmeval").exits(0)
    example = project.root / "evals/test_example.py"
    example.write_text(example.read_text().replace("Contains(),", "Contains(' '),"))
    project.update("evals").says("Wrote baselines/evals.test_example.test_example.json")
    project.pytest("evals", "-n2").exits(0, "Quality gate passed")
    project.llmeval("gate").exits(0)
    project.root = top
    project.pytest("apps/a/evals").exits(0, "Report: apps/a/.llmeval/report.json")
    project.pytest().exits(4, "Run it by itself: `pytest apps/a`")


def test_a_verdict_prints_on_a_console_that_lacks_its_characters(project):
    project.dataset(numbered(4))
    project.eval_of("score(os.environ.get('SAY', case.input), Equals())")
    project.update()
    project.pytest(SAY="\u7b54").exits(1)
    command = (sys.executable, "-m", "pytest_llmeval.cli", "gate")
    done = subprocess.run(
        command,
        cwd=project.root,
        env=project.env | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (1, b"") and b"Quality gate blocked" in done.stdout


def test_a_run_killed_after_its_last_case_resumes_to_the_same_baseline(project):
    project.policy("gate: {trials: 1}")
    project.dataset(numbered(2))
    project.write("prompts/a.md", "{{ q }}")
    project.eval_of("score(llm.prompt('a', q=case.input), Equals())")
    project.write(
        "conftest.py",
        "import os\ndef pytest_runtest_logfinish(nodeid):\n    if os.environ.get('DIE', '-') in nodeid: os._exit(9)",
    )
    project.update()
    assert project.pytest("--llmeval-update", DIE="c1").code == 9
    project.update("--llmeval-resume=.llmeval/report.json").says("Unchanged")
