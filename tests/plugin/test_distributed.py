"""xdist and shards."""

import pytest
from support.endpoint import last_message
from support.project import numbered

XDIST = ("-n", "2")
# Every third case is flaky in a fixed pattern, and BROKEN names those that now always miss.
NOISY = """
n = int(case.id[1:])
wrong = (n % 3 == 0 and (n + case.trial) % 4 == 0) or case.id in os.environ.get("BROKEN", "").split()
score("no" if wrong else case.input, Equals())
"""


def essence(report):
    rows = [(r["test"], r["case"], r["trial"], r["output"], r["scores"]) for r in report["results"]]
    gate = report["gate"]
    return (
        sorted(rows, key=lambda row: row[:3]),
        gate["verdict"],
        gate["reasons"],
        gate["comparisons"],
    )


def run_shards(project, **env):
    for n in (1, 2, 3):
        project.pytest(f"--llmeval-shard={n}/3", f"--llmeval-report=s{n}.json", **env).exits(0)
    return ["s1.json", "s2.json", "s3.json"]


@pytest.mark.parametrize(
    ("broken", "code", "trials"), [("c1 c2 c4 c5 c7 c8 c10 c11", 1, 1), ("c1 c2", 1, 5)]
)
def test_serial_xdist_and_shards_agree(project, broken, code, trials):
    project.policy("concurrency: 2")
    project.dataset(numbered(30))
    project.eval_of(NOISY)
    project.update(*XDIST)
    project.pytest("--llmeval-concurrency=1", BROKEN=broken).exits(code)
    serial = essence(project.report())
    assert project.trials() == trials

    project.pytest(*XDIST, BROKEN=broken).exits(code, "1 failed")
    assert essence(project.report()) == serial

    shards = run_shards(project, BROKEN=broken)
    if trials == 1:
        project.llmeval("gate", *reversed(shards), "--output=merged.json").exits(code)
        assert essence(project.report("merged.json")) == serial
    else:
        project.llmeval("gate", *shards).exits(3, "More trials are needed", "--llmeval-resume")
    project.pytest(*(f"--llmeval-resume={shard}" for shard in shards), BROKEN=broken).exits(code)
    assert essence(project.report()) == serial


def test_a_missing_or_stale_shard_never_passes(project):
    project.dataset(numbered(2))  # so that one shard is empty
    project.eval_of("score(case.input, Equals())")
    shards = run_shards(project)
    project.llmeval("gate", *shards).exits(0)
    for left_out in shards:
        given = [shard for shard in shards if shard != left_out]
        project.llmeval("gate", *given, given[0]).exits(3, f"Shards are missing: {left_out[1]}/3")
    project.eval_of("score(case.input + '', Equals())")
    project.pytest("--llmeval-shard=1/3", "--llmeval-report=s1.json").exits(0)
    project.llmeval("gate", *shards).exits(3)


@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_cases_overlap_inside_each_worker_and_share_the_cache(project, endpoint, isolation):
    import threading

    all_eight = threading.Barrier(8, timeout=60)
    endpoint.app = lambda request: (all_eight.wait(), last_message(request))[1]
    project.policy(f"concurrency: 4\nisolation: {isolation}")
    project.dataset(numbered(16))
    project.eval_of(
        'score(llm.chat(case.input), Equals(), Rubric("ok"), input="same", expected=case.input)'
    )
    project.write(
        "test_plain.py",
        "import pytest\n@pytest.mark.parametrize('n', range(9))\ndef test_n(n): pass",
    )
    project.pytest(*XDIST).exits(0, "25 passed")
    assert (len(endpoint.app_requests), endpoint.peak >= 8) == (16, True)
    project.pytest(*XDIST).exits(0, "Judges: 16 calls (16 cached")


@pytest.mark.parametrize(
    ("isolation", "said"),
    [("thread", "lacks results for 1 of 6 cases"), ("process", "could not be measured (c3)")],
)
def test_a_killed_worker_never_passes(project, isolation, said):
    project.policy(f"isolation: {isolation}")
    project.dataset(numbered(6))
    project.eval_of('if case.id == os.environ.get("DIE"): os._exit(0)\nscore(case.input, Equals())')
    project.pytest(*XDIST, DIE="c3").exits(1, said)
    project.llmeval("gate").exits(3)
    project.pytest(*XDIST, "--llmeval-resume=.llmeval/report.json").exits(0, "6 passed")


def test_bad_input_and_a_missing_key_are_one_message_under_xdist(project):
    project.dataset(numbered(6))
    project.eval_of("score(llm.chat(case.input), Equals())")
    done = project.pytest(*XDIST, OPENAI_API_KEY=None).exits(1)
    assert done.out.count("OPENAI_API_KEY is not set") == 1
    project.write("datasets/cases.jsonl", "{")
    assert project.pytest(*XDIST).exits(4).out.count("cases.jsonl:1") == 1


def test_other_ways_of_distributing_stay_right(project):
    project.policy("concurrency: 4")
    project.dataset(numbered(6))
    project.eval_of("score(case.input, Equals())")
    project.pytest(*XDIST, "--dist=worksteal").exits(0, "6 passed", "only xdist's default --dist")


def test_a_suite_with_no_evals_gets_no_files_under_xdist(project):
    project.write("test_plain.py", "def test_a(): pass\ndef test_b(): pass")
    project.pytest(*XDIST).exits(0, "2 passed")
    assert not (project.root / ".llmeval").exists()
