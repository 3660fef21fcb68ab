"""`isolation: thread`: cases overlap in pytest's own process."""

import pytest
from support.project import numbered
from support.workers import BACKTRACK

PASS = "score(case.input, Equals())"
MEET = "import threading\nall_four = threading.Barrier(4, timeout=30)"
THREADS = "concurrency: 4\nisolation: thread"


def test_tests_in_different_files_and_classes_overlap(project):
    project.policy("concurrency: 4\nisolation: thread")
    project.dataset(numbered(2))
    project.write("meeting.py", MEET)
    body = "(case, score): __import__('meeting').all_four.wait(); score(case.input, Equals())"
    project.evals(f'@pytest.mark.llmeval("cases")\ndef test_a{body}', "test_a.py")
    project.evals(
        f'@pytest.mark.llmeval("cases")\nclass TestB:\n  def test_b(self, {body[1:]}', "test_b.py"
    )
    project.pytest().exits(0, "4 passed")


def test_async_cases_get_as_many_threads_as_they_ask_for(project):
    project.policy("concurrency: 40\nisolation: thread")
    project.dataset(numbered(40))
    project.eval_of(
        "await asyncio.to_thread(everyone.wait)\nscore(case.input, Equals())",
        before="import threading\neveryone = threading.Barrier(40, timeout=30)",
    )
    project.pytest().exits(0, "40 passed")


def test_a_function_scoped_fixture_keeps_its_test_serial(project, endpoint):
    endpoint.latency = 0.05
    project.policy("concurrency: 8\nisolation: thread")
    project.dataset(numbered(4))
    project.eval_of(
        "basket.append(llm.chat(case.input))\nscore(basket, Equals([case.trial, case.input]))",
        "case, llm, score, basket",
        before="@pytest.fixture\ndef basket(case): return [case.trial]",
    )
    done = project.pytest("--llmeval-trials=2")
    done.exits(0, "one case at a time, because it uses the function-scoped fixture 'basket'")
    assert endpoint.peak == 1


def test_what_a_case_prints_and_logs_stays_with_it(project):
    project.policy("concurrency: 4\nisolation: thread")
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


def test_cases_that_return_just_after_their_timeout_disturb_nothing(project):
    """Each is given up on at about the moment that it ends by itself."""
    project.policy("timeout: 0.2\nconcurrency: 32\nisolation: thread")
    project.dataset(numbered(160))
    project.eval_of("time.sleep(0.25 + int(case.id[1:]) % 40 / 100)\nscore(case.input, Equals())")
    done = project.pytest("-Werror").exits(1, "160 failed in")
    assert {result["status"] for result in project.report()["results"]} == {"error"}, done.out


def test_a_session_fixture_is_set_up_once_and_its_context_variables_reach_every_case(project):
    project.policy("concurrency: 4")
    project.dataset(numbered(4))
    project.eval_of(
        "await asyncio.to_thread(all_four.wait)\nscore([tenant.get(), len(made)], Equals(['a', 1]))",
        "case, score, signed_in",
        '"cases", isolation="thread"',
        before=f"""{MEET}
tenant, made = __import__("contextvars").ContextVar("tenant"), []

@pytest.fixture(scope="session")
def signed_in(): made.append(tenant.set("a"))
""",
    )
    project.pytest().exits(0, "4 passed")


@pytest.mark.parametrize(
    "change",
    [
        'with mock.patch("os.sep", "|"): pass',
        'with mock.patch.dict(os.environ, A="b"): pass',
        'with pytest.MonkeyPatch.context() as patch: patch.setenv("A", "b")',
        '__import__("random").seed(1)',
        'try: mock.patch.object(os, "sep", "|").start()\nexcept BaseException: pass',
    ],
)
def test_a_body_that_patches_stops_the_run_with_one_message(project, change):
    project.policy(THREADS)
    project.dataset(numbered(8))
    project.eval_of(f"{change}\n{PASS}", before="from unittest import mock")
    done = project.pytest().exits(1, "test_it patches or seeds something", 'isolation="process"')
    assert done.out.count("patches or seeds") == 1 and project.report()["results"] == []
    project.llmeval("gate").exits(3)


def test_a_setup_hook_or_a_plugins_fixture_keeps_a_test_serial(project, endpoint):
    project.policy(THREADS)
    project.dataset(numbered(4))
    project.eval_of("score(llm.chat(os.environ.get('CASE', case.input)), Equals())")
    project.write(
        "site-packages/tenants.py",
        "import pytest\n@pytest.fixture(autouse=True)\ndef tenant(monkeypatch, case): monkeypatch.setenv('CASE', case.input)",
    )
    project.pytest("-ptenants", PYTHONPATH="site-packages").exits(0, "4 passed", "fixture 'tenant'")
    project.write(
        "conftest.py",
        "import pytest\ndef pytest_runtest_setup(item):\n    if 'c2' in item.name: pytest.skip()",
    )
    endpoint.requests.clear()
    project.pytest().exits(0, "3 passed, 1 skipped", "has a pytest_runtest_setup hook")
    assert len(endpoint.requests) == 3


def test_a_blocked_event_loop_is_left_behind_and_later_cases_run(project):
    project.policy("timeout: 1\nisolation: thread")
    project.dataset(numbered(3))
    project.eval_of(f"await asyncio.sleep(0)\ntime.sleep(600 * (case.id == 'c0'))\n{PASS}")
    project.pytest().exits(1, "1 failed, 2 passed", "timed out after 1 s")


@pytest.mark.parametrize(
    ("concurrency", "hang"),
    [(2, BACKTRACK), (1, "while True:\n        try: time.sleep(600)\n        except: pass")],
    ids=["holds the interpreter", "swallows its timeout"],
)
def test_a_frozen_run_ends_unjudged_and_can_be_resumed(project, concurrency, hang):
    project.policy(f"timeout: 1\nconcurrency: {concurrency}\nisolation: thread")
    project.dataset(numbered(4))
    project.eval_of(f"if case.id == os.environ.get('BAD'):\n    {hang}\n{PASS}")
    project.pytest(BAD="c3").exits(1, "in test_it")
    project.llmeval("gate").exits(3, "--llmeval-resume")
    project.pytest("--llmeval-resume=.llmeval/report.json").exits(0, "4 passed")


def test_an_unknown_isolation_is_refused(project):
    project.dataset(numbered(1))
    project.eval_of(PASS, marker='"cases", isolation="fork"')
    project.pytest().exits(4, "test_evals.py:", 'must be "process" or "thread"')


def test_a_case_that_a_hook_marks_as_skipped_is_not_started_ahead(project, endpoint):
    project.policy(THREADS)
    project.dataset(numbered(5))
    project.eval_of("score(llm.chat(case.input), Equals())")
    project.write(
        "conftest.py", "def pytest_collection_modifyitems(items): items[2].add_marker('skip')"
    )
    project.pytest().exits(0, "4 passed, 1 skipped")
    assert len(endpoint.requests) == 4
