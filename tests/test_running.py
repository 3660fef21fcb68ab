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


def test_tests_in_different_files_and_classes_overlap(project):
    project.policy("concurrency: 4")
    project.dataset(numbered(2))
    project.write("meeting.py", MEET)
    body = "(case, score): __import__('meeting').all_four.wait(); score(case.input, Equals())"
    project.evals(f'@pytest.mark.llmeval("cases")\ndef test_a{body}', "test_a.py")
    project.evals(
        f'@pytest.mark.llmeval("cases")\nclass TestB:\n  def test_b(self, {body[1:]}', "test_b.py"
    )
    project.pytest().exits(0, "4 passed")


def test_async_cases_get_as_many_threads_as_they_ask_for(project):
    project.policy("concurrency: 40")
    project.dataset(numbered(40))
    project.eval_of(
        "await asyncio.to_thread(everyone.wait)\nscore(case.input, Equals())",
        before="import threading\neveryone = threading.Barrier(40, timeout=30)",
    )
    project.pytest().exits(0, "40 passed")


def test_a_function_scoped_fixture_keeps_its_test_serial(project, endpoint):
    endpoint.latency = 0.05
    project.policy("concurrency: 8")
    project.dataset(numbered(4))
    project.eval_of(
        "basket.append(llm.chat(case.input))\nscore(basket, Equals([case.trial, case.input]))",
        "case, llm, score, basket",
        before="@pytest.fixture\ndef basket(case): return [case.trial]",
    )
    done = project.pytest("--llmeval-trials=2")
    done.exits(0, "one case at a time, because it uses the function-scoped fixture 'basket'")
    assert endpoint.peak == 1


@pytest.mark.parametrize("options", [[], ["-x"], ["-p", "pytest_jsonreport", "--json-report"]])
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


def test_what_a_case_prints_and_logs_stays_with_it(project):
    project.policy("concurrency: 4")
    project.dataset(numbered(4))
    project.eval_of(
        """
        all_four.wait()
        print("printed by", case.id)
        __import__("logging").getLogger("app").warning("logged by %s", case.id)
        all_four.wait()
        assert case.id != "c2"
        score(case.input, Equals())
        """,
        before=MEET,
    )
    done = project.pytest().exits(1, "printed by c2", "logged by c2")
    assert done.out.count("printed by c") == done.out.count("logged by c") == 1


@pytest.mark.parametrize("concurrency", ["1", "2"])
@pytest.mark.parametrize(
    "hang", ["time.sleep(600)", "await asyncio.sleep(600)", "while True: pass"]
)
def test_a_hung_case_times_out_and_the_rest_is_reported(project, hang, concurrency):
    project.policy("timeout: 1")
    project.dataset(numbered(5))
    project.eval_of(f'if case.id in ("c0", "c2"):\n    {hang}\nscore(case.input, Equals())')
    done = project.pytest("--llmeval-concurrency", concurrency)
    done.exits(1, "timed out after 1 s", "2 failed, 3 passed", "could not be judged")


def test_cases_that_return_just_after_their_timeout_disturb_nothing(project):
    """Each is given up on at about the moment that it ends by itself."""
    project.policy("timeout: 0.2\nconcurrency: 32")
    project.dataset(numbered(160))
    project.eval_of("time.sleep(0.25 + int(case.id[1:]) % 40 / 100)\nscore(case.input, Equals())")
    done = project.pytest("-Werror").exits(1, "160 failed in")
    assert {result["status"] for result in project.report()["results"]} == {"error"}, done.out


@pytest.mark.parametrize("concurrency", ["1", "2"])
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


def test_cases_overlap_again_after_a_long_run_of_instant_ones(project):
    project.policy("concurrency: 8\ntimeout: 30")
    project.dataset(numbered(1500))
    project.eval_of(
        "if int(case.id[1:]) % 500 >= 492: together.wait()\nscore(case.input, Equals())",
        before="import threading\ntogether = threading.Barrier(8)",
    )
    project.pytest().exits(0, "1500 passed")
