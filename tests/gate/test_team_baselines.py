"""Baselines that several branches change."""

import numpy as np
import pytest
from support.project import numbered
from support.runs import baseline_of

from pytest_llmeval.gate.erosion import slipped

BODY = """
if case.id == "never":
    pytest.skip("not ready")
broken = int(case.id[1:]) < int(os.environ.get("BROKEN", 0))
score("wrong" if broken else llm.chat(case.input), Equals())
"""


def case(number, text=None):
    return {"id": f"c{number}", "input": text or f"q{number}", "expected": text or f"q{number}"}


def files(project):
    return {path.name: path.read_bytes() for path in (project.root / "baselines").iterdir()}


@pytest.fixture
def team(project, endpoint):
    project.dataset(numbered(6))
    project.eval_of(BODY)
    project.update()
    project.commit()
    endpoint.requests.clear()
    return project


@pytest.mark.parametrize("way", [(), ("-n", "2")], ids=["workers", "xdist"])
def test_two_branches_that_each_add_a_case_pay_for_that_and_merge(team, endpoint, way):
    first = files(team)
    for branch, rows in ("a", [case(70), *numbered(6)]), ("b", [*numbered(6), case(71)]):
        team.git("checkout", "-q", "-b", branch, "main")
        team.dataset(rows)
        team.update(*way).says("(1 case, 5 trials)", "Only added or edited cases ran")
        team.commit()
    assert len(endpoint.requests) == 2 * 5
    team.git("merge", "-q", "--no-edit", "a")
    assert first.items() < files(team).items()
    team.pytest("--llmeval-base=main").exits(0)
    team.pytest().exits(0)
    assert team.report()["gate"]["comparisons"][0]["paired"] == 8
    team.update().says("(8 cases, 5 trials)")
    assert files(team).keys() == first.keys()


def test_an_edit_or_a_removal_changes_only_its_own_line(team, endpoint):
    [before] = files(team).values()
    team.dataset([case(0, "edited"), *numbered(6)[1:]])
    team.update()
    team.dataset([case(0, "edited"), *numbered(6)[2:]])
    team.update()
    assert len(endpoint.requests) == 5
    [after] = files(team).values()
    assert len(set(before.splitlines()) - set(after.splitlines())) == 2
    team.pytest().exits(0)


def test_a_drop_beside_a_new_case_is_accepted_only_with_all(team):
    team.dataset(numbered(7))
    team.pytest(BROKEN=3).exits(1, "llmeval baseline update --all")
    team.llmeval("baseline", "update", "--all", BROKEN=3).exits(0, "100.0% → 57")
    team.pytest(BROKEN=3).exits(0)


def test_a_new_metric_beside_a_new_case_is_measured_on_every_case(team):
    team.dataset(numbered(7))
    team.eval_of(BODY.replace("Equals()", "Equals(), Contains()"))
    team.llmeval("baseline", "update").exits(0, "Every case has to run", "(7 cases, 5 trials)")
    assert len(files(team)) == 1


def test_the_first_recording_is_of_every_case(team):
    team.dataset(numbered(7))
    team.update("--llmeval-record").says("(7 cases, 5 trials)")
    team.dataset(numbered(8))
    team.update("--llmeval-record").says("(1 case, 5 trials)")
    team.pytest("--llmeval-replay").exits(0)


@pytest.mark.parametrize("which", [min, max], ids=["the addition", "the first file"])
def test_an_update_mends_either_file(team, which):
    [first] = files(team)
    team.dataset(numbered(7))
    team.update()
    team.write(f"baselines/{which(files(team))}", "<<<<<<< HEAD")
    team.update().says("(7 cases, 5 trials)")
    assert list(files(team)) == [first]


def test_cases_can_come_and_go_without_the_loss_of_others(team):
    for numbers in [0, 7], [7, 8], [7, 8], [7, 9], [7, 8, 9]:
        team.dataset([case(number) for number in numbers])
        team.update()
    team.pytest().exits(0)
    assert team.report()["gate"]["comparisons"][0]["paired"] == 3


@pytest.mark.parametrize("trials", [2, 3, 5])
def test_noise_between_two_baselines_is_seldom_a_slip(trials):
    draws = np.random.default_rng(0).random((200, 2, 40, trials)) < 0.8
    pairs = ([baseline_of({"m": side.tolist()}) for side in pair] for pair in draws)
    assert sum(slipped(old, new, "m") > 0 for old, new in pairs) <= 2


def test_a_case_that_always_skips_is_not_new_each_time(team):
    team.dataset([*numbered(6), {"id": "never", "input": "x"}])
    team.update().says("Only added or edited cases ran")
    team.update(BROKEN=3).says("100.0% → 50.0%")


def test_drops_within_the_tolerance_add_up_from_the_last_accepted_level(project):
    project.policy("gate: {tolerance: 0.1, trials: 2}")
    project.dataset(numbered(10))
    project.eval_of(BODY)
    project.update()
    project.commit()
    project.update(BROKEN=1)
    project.pytest("--llmeval-base=main", BROKEN=1).exits(0)
    project.commit()
    project.pytest("--llmeval-base=main", BROKEN=2).exits(1, "10 points worse than its last")
    project.update(BROKEN=2)
    project.pytest("--llmeval-base=main", BROKEN=1).exits(1, "is 20 points worse than its last")
    project.pytest("--llmeval-base=main", "--llmeval-accept", BROKEN=2).exits(0)
    project.commit()
    project.pytest("--llmeval-base=main", BROKEN=3).exits(0)


def test_a_report_is_stale_once_a_tracked_file_is_edited_or_an_eval_is_added(team):
    team.write("notes/refunds.txt", "30 days")
    team.write("README.md", "one")
    team.commit()
    team.pytest().exits(0)
    team.write("README.md", "two")
    team.commit()
    team.llmeval("gate").exits(0)
    team.write("notes/refunds.txt", "never")
    team.llmeval("gate").exits(3, "stale: notes/refunds.txt changed")
    team.pytest("--llmeval-resume=.llmeval/report.json").exits(4, "notes/refunds.txt changed")
    team.pytest().exits(0)
    team.commit()
    team.llmeval("gate").exits(0)
    team.write("test_more.py", (team.root / "test_evals.py").read_text())
    team.llmeval("gate").exits(3, "stale: test_more.py")


def test_a_tracked_file_that_the_evals_write_makes_no_report_stale(team):
    team.eval_of(f'open("last.txt", "w").write(case.id)\n{BODY}')
    team.write("last.txt", "")
    team.commit()
    team.pytest().exits(0)
    team.llmeval("gate").exits(0)
    team.git("checkout", "last.txt")
    team.llmeval("gate").exits(0)


def test_a_list_that_is_extended_above_a_metric_is_part_of_it(project):
    def write(words):
        clean = "def clean(sample): return not any(word in sample.output for word in BANNED)"
        before = f"BANNED = ['refund']\nBANNED += {words}\n{clean}"
        project.eval_of("score(case.input, clean)", before=before)

    project.dataset(numbered(2))
    write(["lawsuit"])
    project.update()
    write([])
    project.pytest().exits(1, "clean was changed")


@pytest.mark.parametrize("budget", ["latency", "latency:ask"])
def test_a_cached_reply_keeps_its_latency(project, endpoint, budget):
    project.policy("cache: all\ngate: {metrics: {'%s': {ceiling: 0.2}}}".replace("%s", budget))
    project.dataset(numbered(2))
    ask = "@traceable\ndef ask(llm, text): return llm.chat(text)"
    project.eval_of("score(ask(llm, case.input), Equals())", before=ask)
    endpoint.latency = 0.3
    for _ in range(2):
        project.pytest().exits(1, "over its ceiling")
    assert len(endpoint.requests) == 2


def test_an_application_that_stops_calling_models_must_be_accepted(team):
    team.eval_of("score(case.input, Equals())")
    team.pytest().exits(1, "no model call was seen")
