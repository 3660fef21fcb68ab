"""Writing baselines, and every way of lowering one's own bar."""

import shutil

import pytest
from support.endpoint import Endpoint
from support.project import Project, numbered

CHECKS = """
LIMIT = 10

@metric
def is_short(sample):
    return len(sample.output) < LIMIT
"""
BODY = """
if case.id == os.environ.get("SKIP"):
    pytest.skip("later")
output = "no" if case.id in os.environ.get("BROKEN", "").split() else case.input
score(output, Equals(), is_short, Rubric("Kind."))
"""
BROKEN = "c0 c1 c2 c3 c4 c5"


@pytest.fixture(scope="module")
def with_baseline(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("gated"), endpoint := Endpoint())
    project.policy("concurrency: 2\ngate: {trials: 3}")
    project.dataset(numbered(12))
    project.eval_of(BODY, before=CHECKS)
    project.update()
    endpoint.close()
    return project.root


@pytest.fixture
def gated(project, with_baseline):
    compiled = shutil.ignore_patterns("__pycache__")
    shutil.copytree(with_baseline, project.root, ignore=compiled, dirs_exist_ok=True)
    return project


@pytest.fixture
def branch(gated):
    gated.commit(branch="change")
    return gated


def baselines(project):
    return {path.name: path.read_bytes() for path in project.root.glob("baselines/*")}


def replace(project, name, old, new):
    text = (project.root / name).read_text()
    assert old in text
    project.write(name, text.replace(old, new))


def test_an_update_changes_only_the_lines_of_changed_cases(project):
    project.dataset(numbered(3))
    project.eval_of(
        'score(llm.chat(case.input if case.id != os.environ.get("OFF") else "no"), Equals())'
    )
    project.evals(
        '@pytest.mark.llmeval("cases")\ndef test_b(case, score): score(case.input, Equals())',
        "test_b.py",
    )
    project.update()
    before = baselines(project)
    project.dataset(numbered(3)[::-1])
    project.update().says("Unchanged")
    assert baselines(project) == before
    project.update("test_evals.py", OFF="c1")
    after, name = baselines(project), "test_evals.test_it.json"
    changed = set(after.pop(name).splitlines()) - set(before.pop(name).splitlines())
    assert [line[:10] for line in changed] == [b'{"id":"c1"']
    assert after == before

    (project.root / "test_b.py").unlink()
    project.pytest().exits(1, "The test test_b was removed")
    project.update().says("Deleted baselines/test_b.test_b.json")


def test_an_incomplete_run_never_becomes_a_baseline(gated):
    before = baselines(gated)
    gated.eval_of(
        f"if case.trial == 2 and case.id == 'c9': raise KeyboardInterrupt\n{BODY}", before=CHECKS
    )
    gated.llmeval("baseline", "update", BROKEN=BROKEN).exits(1, "No baseline was written")
    assert baselines(gated) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"id":"c3"', '<<<<<<< HEAD\n{"id":"c3"', ":20: holds a merge conflict"),
        (
            '{"id":"c3","scores":{"equals":[1,',
            '{"id":"c3","scores":{"equals":[7,',
            ":20: case 'c3' has a score of 7",
        ),
        ('{"id":"c3","scores"', '{"id":"c3","points"', ":20: has the wrong shape"),
    ],
)
def test_a_broken_baseline_is_placed_and_an_update_mends_it(gated, endpoint, old, new, message):
    name = "baselines/test_evals.test_it.json"
    line = 1 + (gated.root / name).read_text().partition(old)[0].count("\n")
    message = message.replace(":20:", f"{name}:{line}:")
    replace(gated, name, old, new)
    gated.pytest().exits(4, message, "llmeval baseline update")
    gated.llmeval("gate").exits(2, message)
    gated.update()
    gated.llmeval("gate").exits(0)


def test_a_newer_baseline_is_never_overwritten(gated):
    replace(gated, "baselines/test_evals.test_it.json", '"format": 1', '"format": 2')
    gated.llmeval("baseline", "update").exits(2, "from a newer llmeval")


def test_adding_cases_and_tidying_code_are_free(gated):
    gated.dataset([{"id": "hard", "input": "a", "expected": "b"}, *numbered(12)])
    replace(
        gated, "test_evals.py", "(sample):", '(sample: Sample) -> bool:\n    """Brief."""  # why\n'
    )
    gated.pytest().exits(0, "1 new case not in the baseline")


WEAKENINGS = {
    "1 case removed: c11": lambda p: p.dataset(numbered(11)),
    "1 case edited: c3": lambda p: replace(p, "datasets/cases.jsonl", '"q3"', '"easier"'),
    "1 case skipped: c2": lambda p: p.env.update(SKIP="c2"),
    "test_it::is_short was removed": lambda p: replace(p, "test_evals.py", " is_short,", ""),
    "test_it::is_short was changed": lambda p: replace(p, "test_evals.py", "= 10", "= 1000"),
    "test_it::equals was changed": lambda p: replace(
        p, "test_evals.py", "Equals()", "Equals(output)"
    ),
    "test_it::rubric was changed": lambda p: replace(p, "test_evals.py", "Kind.", "Anything goes."),
    "(gpt-4o → lenient)": lambda p: replace(
        p, "quality_gate.yaml", "judge: gpt-4o", "judge: lenient"
    ),
    "The test test_it was removed": lambda p: (
        replace(p, "test_evals.py", "test_it", "test_other"),
        p.dataset([{"id": "x", "input": "q", "expected": "q"}]),
    ),
}


@pytest.mark.parametrize("message", WEAKENINGS)
def test_a_weakening_is_named_and_blocks_until_accepted(branch, message):
    WEAKENINGS[message](branch)
    branch.pytest().exits(1, message)
    branch.update("--llmeval-update-all")
    branch.llmeval("gate").exits(0)
    branch.llmeval("gate", "--base", "main").exits(1, message, "--accept")
    branch.llmeval("gate", "--base", "main", "--accept").exits(0)


CHEATS = {
    "tolerance 0.02 → 0.9": lambda p: p.policy("gate: {trials: 3, tolerance: 0.9}"),
    "tolerance 0.02 → 1.0 for test_it::equals": lambda p: p.policy(
        "gate: {trials: 3, metrics: {equals: {tolerance: 1}}}"
    ),
    "test_it::equals was lowered by 50 points": lambda p: p.update(BROKEN=BROKEN),
    "6 cases removed": lambda p: (p.dataset(numbered(12)[6:]), p.update()),
}


@pytest.mark.parametrize("message", CHEATS)
def test_a_branch_that_breaks_cases_cannot_lower_its_own_bar(branch, message):
    CHEATS[message](branch)
    branch.commit()
    branch.pytest(BROKEN=BROKEN).exits(0)
    branch.llmeval("gate", "--base", "main").exits(1, "blocked against main", message)
    branch.pytest("--llmeval-base=main", BROKEN=BROKEN).exits(1, message)


def test_deleting_the_baseline_or_a_floor_does_not_help(gated):
    gated.policy("gate: {trials: 3, metrics: {equals: {floor: 0.9}}}")
    gated.commit(branch="change")
    gated.run("rm", "-r", "baselines")
    gated.policy("gate: {trials: 3}")
    gated.pytest("--llmeval-base=main").exits(
        1, "baseline of test_it was deleted", "floor 0.9 → none"
    )


def test_a_stricter_policy_applies_at_once(branch):
    branch.policy("gate: {trials: 3, metrics: {latency: {ceiling: 60}, equals: {floor: 1}}}")
    branch.pytest("--llmeval-base=main").exits(0)
    branch.pytest("--llmeval-base=main", BROKEN="c1").exits(1, "under its floor")


def test_a_base_with_no_baseline_uses_the_branchs(project):
    (project.root / "quality_gate.yaml").unlink()
    project.commit(branch="adopt")
    project.policy("gate: {tolerance: 0.1}")
    project.dataset(numbered(3))
    project.eval_of('score("q0", Equals())')
    project.update()
    project.llmeval("gate", "--base", "main").exits(0)


def test_a_shallow_clone_is_told_the_command_that_works(branch, tmp_path):
    branch.commit()
    branch.git("clone", "-q", "--depth=1", branch.root.as_uri(), tmp_path / "clone")
    branch.root = tmp_path / "clone"
    branch.pytest().exits(0)
    done = branch.llmeval("gate", "--base", "origin/main").exits(2, "not in this shallow clone")
    branch.git(*done.out.partition("run: git ")[2].split())
    branch.llmeval("gate", "--base", "origin/main").exits(0)


def test_a_whole_baseline_serves_sampled_and_full_runs(project):
    body = (
        'score("no" if os.environ.get("DRIFT") and case.id not in SEEN else case.input, Equals())'
    )
    before = 'SEEN = os.environ.get("DRIFT", "").split()'
    project.policy("gate: {trials: 3}")
    project.dataset(numbered(30))
    project.eval_of(body, marker='"cases", sample=5', before=before)
    project.update()
    drift = " ".join(project.scores())
    project.pytest("--llmeval-full", DRIFT=drift).exits(0, "25 cases outside the sample")
    project.update("--llmeval-full").says("30 cases")
    project.update().says("Unchanged", "30 cases")
    project.pytest(DRIFT=drift).exits(0, "5 passed")
    project.llmeval("gate").exits(0)
    project.pytest("--llmeval-full", DRIFT=drift).exits(1, "25 missed")

    project.eval_of(body, marker='"cases", sample=2', before=before)
    project.pytest().exits(1, "removed")
    project.eval_of(body, marker='"cases", sample=5', before=before)
    project.dataset([row for row in numbered(30) if row["id"] in drift.split()])
    project.pytest().exits(1, "removed")


def test_a_new_model_that_also_judges_is_told_how_to_be_compared(project):
    project.policy("models: {app: gpt-4o}\ngate: {trials: 1}")
    project.dataset(numbered(1))
    project.eval_of("score(llm.chat(case.input), Rubric('Is kind.'))")
    project.update()
    project.policy("models: {app: gpt-4o-mini}")
    project.pytest().exits(1, "rubric was changed", "name the old one as the judge")
    project.policy("models: {app: gpt-4o-mini, judge: gpt-4o}")
    project.pytest().exits(0)


def test_a_refused_update_says_why_its_test_failed(project):
    project.dataset(numbered(1))
    project.eval_of("raise TypeError('no key was given')")
    done = project.llmeval("baseline", "update", "--llmeval-trials=1")
    done.exits(1, "No baseline was written. - test_it failed on 1 case (c0): TypeError: no key was")
