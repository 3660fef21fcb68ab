"""What the machine and other plugins can do to a run."""

import re
import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.endpoint import Http, in_turn, last_message, verdict
from support.project import finish, numbered, wait_until
from support.runs import baseline_of, report_of
from support.workers import BACKTRACK

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import to_json
from pytest_llmeval.gate.baseline import baseline_path, encode_baseline
from pytest_llmeval.gate.report_files import judge_files

CHAT = "score(llm.chat(case.input), Equals())"


def test_a_backtracking_regex_is_timed_out_in_a_body_and_in_a_metric(project):
    project.policy("timeout: 1")
    project.dataset(numbered(4))
    project.eval_of(
        f'if case.id == "c0": {BACKTRACK}\nscore("x", lambda s: s.case.id != "c1" or bool({BACKTRACK}))'
    )
    project.pytest().exits(1, "1 failed, 2 passed, 1 unscored")


# The other cases are under way when it hangs, and have less time left than the hang lasts.
HANGS = {
    "regex in a body": f"time.sleep(0.2); hang and {BACKTRACK}; time.sleep(0.3)",
    "regex in a pool": f"time.sleep(0.2); hang and POOL.submit(lambda: {BACKTRACK}).result()",
    "regex in a coroutine": f"await asyncio.sleep(0.2); hang and {BACKTRACK}; await nap()",
    "blocked loop": "await asyncio.sleep(0.2); hang and time.sleep(600); await nap()",
    "busy loop": "await asyncio.sleep(0.2)\nwhile hang: pass\nawait nap()",
    "blocked child task": "await asyncio.gather(block(hang), nap())",
}
HANG_TOOLS = """
from concurrent.futures import ThreadPoolExecutor
POOL = ThreadPoolExecutor(8)

async def nap():
    await asyncio.sleep(0.3)

async def block(hang):
    await asyncio.sleep(0.2)
    time.sleep(600 * hang)
"""


@pytest.mark.parametrize(
    ("hang", "concurrency"),
    [*((hang, 4) for hang in HANGS), ("regex in a coroutine", 1), ("blocked loop", 1)],
)
def test_a_case_that_stalls_all_others_is_the_only_one_to_time_out(project, hang, concurrency):
    project.policy(f"timeout: 2\nconcurrency: {concurrency}")
    project.dataset(numbered(concurrency + 2))
    body = f'hang = case.id == "c1"\n{HANGS[hang]}\nscore(case.input, Equals())'
    project.eval_of(body, before=HANG_TOOLS)
    project.pytest().exits(1, f"1 failed, {concurrency + 1} passed", "timed out after 2 s")
    results = project.report()["results"]
    assert [r["case"] for r in results if len(r["scores"]) != 1] == ["c1"]


@pytest.mark.parametrize(
    "metric",
    [
        f"def slow(s): return s.case.id != 'c1' or {BACKTRACK}",
        "async def slow(s): return not time.sleep(600 * (s.case.id == 'c1'))",
    ],
    ids=["regex", "blocked loop"],
)
def test_a_metric_that_stalls_all_others_is_the_only_error(project, endpoint, metric):
    endpoint.latency = 0.3
    project.policy("timeout: 4\nconcurrency: 4")
    project.dataset(numbered(6))
    project.eval_of('score(case.input, Rubric("ok"), slow)', before=metric)
    project.pytest().exits(1, "5 passed, 1 unscored")
    assert set(project.scores("rubric", "outcome").values()) == {"pass"}
    assert "timed out" in project.scores("slow", "reason")["c1"]


@pytest.mark.parametrize("concurrency", ["1", "2"])
@pytest.mark.parametrize("pool", ["ThreadPoolExecutor", "ProcessPoolExecutor"])
@pytest.mark.usefixtures("any_isolation")
def test_a_hung_pool_does_not_keep_the_process_alive(project, pool, concurrency):
    project.policy("timeout: 1\ngate: {max_errors: 1}")
    project.dataset(numbered(1))
    project.eval_of(
        f"with {pool}(1) as pool:\n    pool.submit(time.sleep, 200).result()",
        before=f"from concurrent.futures import {pool}",
    )
    project.pytest("--llmeval-concurrency", concurrency).exits(1, "timed out after 1 s")


def test_a_hung_thread_does_not_keep_pytest_asyncio_from_closing_its_loop(project):
    project.policy("timeout: 1")
    project.dataset(numbered(2))
    project.eval_of(
        'await asyncio.to_thread(time.sleep, 600 * (case.id == "c0"))\nscore(case.input, Equals())',
        before="pytestmark = pytest.mark.asyncio",
    )
    project.pytest("-pasyncio").exits(1, "1 failed, 1 passed", "timed out after 1 s")


def test_many_short_blocks_of_the_loop_count_against_their_own_cases(project):
    project.policy("timeout: 2\nconcurrency: 32")
    project.dataset(numbered(32))
    project.eval_of(
        "for _ in range(2): await asyncio.sleep(0); time.sleep(0.05)\nscore(case.input, Equals())"
    )
    project.pytest().exits(0, "32 passed")


@pytest.mark.parametrize(
    "hang",
    [
        "asyncio.get_running_loop().call_soon(time.sleep, 600); await asyncio.sleep(600)",
        "while True: __import__('ctypes').PyDLL(None).usleep(700_000)",
    ],
    ids=["callback", "waits that hold the interpreter"],
)
def test_a_stall_that_cannot_be_pinned_on_a_case_still_ends(project, hang):
    project.policy("timeout: 1")
    project.dataset(numbered(1))
    project.eval_of(hang)
    project.pytest().exits(1, "timed out after 1 s")


@pytest.mark.parametrize("concurrency", ["1", "2"])
@pytest.mark.usefixtures("any_isolation")
def test_time_at_a_breakpoint_does_not_count(project, concurrency):
    project.policy("timeout: 1")
    project.dataset(numbered(1))
    project.eval_of("breakpoint()\nscore(case.input, Equals())")
    project.write("typed", "time.sleep(1.5)\ncontinue\n")
    command = f"{sys.executable} -m pytest --llmeval-concurrency {concurrency} < typed"
    project.run("sh", "-c", command).exits(0, "1 passed")


@pytest.mark.usefixtures("any_isolation")
def test_waiting_for_a_limited_endpoint_times_nothing_out(project, endpoint):
    endpoint.latency = 0.2
    busy = Http(429, "", {"retry-after-ms": 50})
    endpoint.app = lambda request: busy if endpoint.open > 1 else last_message(request)
    project.policy("timeout: 3\nconcurrency: 20")
    project.dataset(numbered(20))
    project.eval_of(CHAT, before="import openai, genai_prices")
    project.pytest().exits(0, "20 passed")


@pytest.mark.parametrize("status", [200, 500])
def test_a_reply_that_stalls_midway_is_asked_for_again(project, endpoint, status):
    endpoint.app = in_turn(Http(status, '{"choices": [', {"content-length": 999}), "q0")
    project.policy("timeout: 8")
    project.dataset(numbered(1))
    project.eval_of(CHAT, before="import openai")
    project.pytest().exits(0)
    assert "stalled" in project.report()["results"][0]["trace"][0]["attributes"]["retried"][0]


@pytest.mark.parametrize("status", [200, 500])
def test_a_reply_past_the_limit_is_refused(project, endpoint, status):
    endpoint.app = lambda request: Http(status, "x" * (33 << 20))
    project.dataset(numbered(1))
    project.eval_of(CHAT)
    project.pytest().exits(1, "over the limit of 32 MiB")


def in_mount(project, mount, options=""):
    """Run pytest where `mount` has changed the project's folder, for that process alone."""
    prefix = ("unshare", "-rm", "sh", "-c")
    if not shutil.which("unshare") or project.run(*prefix, mount).code:
        pytest.skip("this machine cannot make a mount namespace")
    return project.run(
        *prefix, f'{mount} && cd "$PWD" && {sys.executable} -m pytest -p no:cacheprovider {options}'
    )


@pytest.mark.parametrize("options", ["", "-n2"])
def test_a_full_disk_is_said_plainly_and_is_no_pass(project, options):
    project.policy("concurrency: 4")
    project.dataset(numbered(200))
    project.eval_of('score("x" * 2000, Contains("x"))')
    (project.root / ".llmeval").mkdir()
    done = in_mount(project, "mount -t tmpfs -o size=100k none .llmeval", options)
    done.exits(1, "No space left on device")


def test_a_read_only_folder_stops_the_run_before_any_call(project, endpoint):
    project.dataset(numbered(2))
    project.eval_of(CHAT)
    in_mount(project, 'mount -o bind,ro "$PWD" "$PWD"').exits(
        4, "cannot be written (Read-only file system)"
    )
    assert endpoint.requests == []


@pytest.mark.parametrize("death", ["os._exit(9)", "raise KeyboardInterrupt"])
def test_a_run_that_dies_as_it_collects_leaves_no_report_that_passes(project, death):
    project.dataset(numbered(1))
    project.eval_of("score(case.input, Equals())", before=f"if 'DIE' in os.environ: {death}")
    project.write("test_unit.py", "def test_unit(): pass")
    project.pytest().exits(0)
    project.pytest("-m", "not llmeval").exits(0)
    project.llmeval("gate").exits(0)
    assert project.pytest(DIE=1).code in (2, 9)
    project.pytest("test_unit.py").exits(0)
    project.llmeval("gate").exits(3, "died as it collected")
    project.pytest().exits(0)
    project.llmeval("gate").exits(0)
    assert not list(project.root.glob(".llmeval/*.overtaken"))


def test_a_metric_keeps_the_time_that_the_one_it_needs_spent_in_a_queue(project, endpoint):
    endpoint.judge = in_turn(Http(429, "", {"retry-after": 4}), verdict())
    project.policy("timeout: 4")
    project.dataset(numbered(1))
    project.eval_of(
        "score('a', Rubric('Is kind.'), slow)",
        before="import openai, genai_prices\n@metric(needs=('rubric',))\ndef slow(sample): return not time.sleep(1.5)",
    )
    project.pytest().exits(0, "1 passed")


def test_an_earlier_run_that_ends_last_does_not_hide_a_later_one(project):
    project.dataset(numbered(1))
    project.eval_of(
        """
        while "FIRST" in os.environ and not os.path.exists("go"):
            open("waiting", "w").close()
            time.sleep(0.05)
        score(os.environ.get("FIRST"), Equals())
        """
    )
    first = project.start(sys.executable, "-m", "pytest", FIRST="q0")
    wait_until((project.root / "waiting").exists)
    project.pytest().exits(1)
    project.write("go", "")
    finish(first).exits(0, "A later run has taken over report.json", "Report: .llmeval/runs/")
    project.llmeval("gate").exits(1)


@pytest.mark.parametrize("concurrency", ["1", "4"])
def test_beside_other_plugins_a_rerun_never_turns_a_miss_into_a_pass(project, concurrency):
    project.dataset(numbered(6))
    project.eval_of(
        'tries.append(case.id)\nscore(await llm.achat(str(case.id != "c3" or tries.count("c3") > 1)), Equals("True"))',
        before="tries = []\npytestmark = [pytest.mark.flaky(reruns=3), pytest.mark.asyncio]",
    )
    plugins = ["asyncio", "anyio", "pytest_cov", "timeout", "rerunfailures", "randomly", "xdist"]
    options = [f"-p{name}" for name in plugins] + ["--reruns=3", "--timeout=120", "--cov=."]
    project.pytest(*options, "--llmeval-concurrency", concurrency).exits(
        1, "1 failed, 5 passed", "TOTAL"
    )


@pytest.mark.parametrize("hung", ["c0", "c2"])
@pytest.mark.usefixtures("any_isolation")
def test_pytest_timeout_ends_an_overlapping_case_and_no_more(project, hung):
    project.policy("concurrency: 2")
    project.dataset(numbered(4))
    project.eval_of(f'time.sleep(600 * (case.id == "{hung}"))\nscore(case.input, Equals())')
    project.pytest("-ptimeout", "--timeout=2").exits(1, "1 failed, 3 passed", "pytest-timeout")


REPORT = to_json(report_of({"m": [[1], [0]]}, [{"group": 1}] * 2))
BASELINE = encode_baseline(baseline_of({"m": [[1, 1], [1, 0]]}, [{"group": 1}] * 2))
PIECES = [
    b"",
    b"null",
    b"-1",
    b"7",
    b"1e9",
    b"99999999999",
    b"[]",
    b"{}",
    b'""',
    b'"c1"',
    b"true",
    b"\xff",
]


def mutations(data):
    """The file with one of its values replaced, or cut short."""
    values = [m.span() for m in re.finditer(rb'"[^"]*"|[\d.]+|\[[^\[\]]*\]|true', data)]
    replaced = st.builds(
        lambda at, new: data[: at[0]] + new + data[at[1] :],
        st.sampled_from(values),
        st.sampled_from(PIECES),
    )
    return replaced | st.integers(0, len(data)).map(lambda end: data[:end])


@settings(max_examples=500)
@given(
    st.tuples(mutations(REPORT), st.just(BASELINE))
    | st.tuples(st.just(REPORT), mutations(BASELINE))
)
def test_a_damaged_report_or_baseline_gives_a_verdict_or_a_placed_error(tmp_path_factory, files):
    root = tmp_path_factory.mktemp("damaged")
    (root / "test_evals.py").touch()
    (root / "report.json").write_bytes(files[0])
    (path := baseline_path(root, "test_evals.py::test_it")).parent.mkdir()
    path.write_bytes(files[1])
    try:
        assert judge_files(root, [root / "report.json"]).gate.verdict in (
            "pass",
            "blocked",
            "unjudged",
        )
    except InputError as error:
        assert f"{path.name}:" in str(error)
