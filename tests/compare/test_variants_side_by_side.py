"""Variants as sides: which belong together, whether the best is ahead, and the grid."""

import numpy as np
import pytest
from msgspec.structs import replace
from support.runs import report_of

from pytest_llmeval.compare.comparison import compare
from pytest_llmeval.compare.names import find_sides, report_side
from pytest_llmeval.compare.sides import column_groups
from pytest_llmeval.config.policy import Policy, PolicyFile
from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.runs.records import MetricScore
from pytest_llmeval.views.breakdowns import breakdowns
from pytest_llmeval.views.comparison import comparison_lines, comparison_markdown
from pytest_llmeval.views.html.plot import layout


def run_of(*tests):
    """Each test is its id, its variant, its model and its tables of scores."""
    run = replace(report_of({"m": [[1]]}), tests={}, results=[])
    for test, variant, model, metrics in tests:
        part = report_of(metrics)
        run.tests[test] = replace(*part.tests.values(), variant=variant, model=model)
        run.results += [replace(result, test=test) for result in part.results]
    return run


def variants(**tables):
    metrics = {name: t if isinstance(t, dict) else {"m": t} for name, t in tables.items()}
    return run_of(*((f"t.py::it[{name}]", name, None, metrics[name]) for name in tables))


def compared(run, *names, find=lambda name: None):
    return compare(find_sides([*names], find, lambda: report_side("run", run), False), Policy())


def passing(right, cases=20, trials=1):
    return [[n < right] * trials for n in range(cases)]


def standings(found):
    rivals = {found.sides[rival.side].name: rival.standing for rival in found.best.rivals}
    return found.sides[found.best.side].name, found.best.ahead, rivals


def test_the_best_is_held_against_each_other_side_and_not_only_the_first():
    found = compared(variants(a=passing(2), b=passing(18), c=passing(20)))
    assert [cell.standing for cell in found.rows[0].cells] == ["", "better", "better"]
    assert standings(found) == ("c", False, {"b": "undecided", "a": "behind"})
    assert found.best.why == "has the highest quality, but is not clearly ahead of b."
    found = compared(variants(a=passing(2), b=passing(20), c=passing(8)))
    assert standings(found) == ("b", True, {"c": "behind", "a": "behind"})
    found = compared(variants(a=passing(9), b=passing(9)))
    assert standings(found) == ("a", False, {"b": "level"}) and "shares" in found.best.why
    for side in found.sides:
        side.totals.cost = 1
    assert [point.covers for point in layout(found).plot.points] == [0, 1]


def test_a_lead_that_would_do_between_two_is_not_enough_for_the_best_of_six():
    assert compared(variants(a=passing(12), b=passing(20))).best.ahead
    found = compared(variants(**dict.fromkeys("abcde", passing(12)), f=passing(20)))
    assert not found.best.ahead
    assert found.best.rivals[0].why == "trails on m. That could be chance, as in 1 run in 256."
    assert "Among 6 sides" in found.best.advice and "1 run in 1,500" in found.best.advice
    of_two = compared(variants(a=passing(18), b=passing(20))).best.advice
    assert "stricter" in found.best.advice and of_two and "stricter" not in of_two
    once = compared(replace(variants(a=passing(18), b=passing(20)), trials=1))
    assert once.rows[0].cells[1].standing == "better" and "stricter" in once.best.advice


@pytest.mark.parametrize(("trials", "fixed"), [(1, None), (1, 1), (3, 3)])
def test_equal_variants_rarely_have_a_leader_over_any_rival(trials, fixed):
    random, leads = np.random.default_rng(trials), 0
    for _ in range(60):
        run = variants(**{name: random.random((24, trials)) < 0.5 for name in "abcd"})
        run.trials = fixed
        leads += any(rival.standing == "behind" for rival in compared(run).best.rivals)
    assert leads <= 2


def test_lower_is_better_and_a_trade_between_metrics_is_no_lead():
    run = variants(a={"m": passing(20), "n": passing(20)}, b={"m": passing(8), "n": passing(0)})
    for score in (result.scores[1] for result in run.results):
        score.higher_is_better = False
    found = compared(run)
    assert standings(found) == ("b", False, {"a": "mixed"})
    assert found.best.rivals[0].why == "is better on m, and is worse on n."
    cells = found.grids[0].rows[-1].cells
    assert [(cell.scores, cell.quality) for cell in cells] == [([1, 1], 0.5), ([1, 0], 1)]


@pytest.mark.parametrize(("status", "standing"), [("error", "level"), ("failed", "behind")])
def test_an_outage_is_no_merit_of_the_other_side_but_a_crash_is(status, standing):
    run = variants(a=passing(20), b=passing(20))
    for result in run.results[:12]:
        result.status, result.scores = status, []
    found = compared(run)
    assert standings(found)[2] == {"a": standing}
    assert ("a failed," if status == "failed" else "a met an error,") in found.notes[0]
    assert [cell.error for cell in found.grids[0].rows[0].cells] == [True, False]


def test_a_variant_that_crashed_on_every_case_leaves_the_others_comparable():
    run = variants(a=passing(20), b=passing(20), c=passing(10))
    for result in run.results[:20]:
        result.status, result.scores = "failed", []
    found = compared(run)
    assert [side.totals.quality for side in found.sides] == [0, 1, 0.5] and found.best.ahead


def test_the_grid_starts_with_the_cases_that_differ_and_fits_the_terminal():
    long = "b" * 70
    run = variants(a=[[1, 1], [0, 0], [1, 0], [1, 1]], **{long: [[1, 1], [0, 0], [1, 1], [0, 0]]})
    run.results[0].scores = run.results[1].scores = [MetricScore("m", None, "skip", "")]
    found = compared(run)
    (grid,) = found.grids
    assert (grid.cases, grid.differing, grid.ids[0]) == (4, 2, "t.py::it[a]")
    assert [(row.case, [cell.quality for cell in row.cells]) for row in grid.rows] == [
        ("c3", [1, 0]),
        ("c2", [0.5, 1]),
        ("c1", [0, 0]),
        ("c0", [None, 1]),
    ]
    assert grid.rows[0].cells[1].output == "output of c3"
    lines = [" ".join(text.split()) for text, _ in comparison_lines(found, 80)]
    start = lines.index("case metric A B")
    assert lines[start + 1 : start + 4] == ["c3 m 100% 0%", "c2 m 50% 100%", "A: a"]
    assert "| c2 | m | 50% | 100% |" in comparison_markdown(found)


def test_names_choose_variants_models_or_both():
    scores = {"m": passing(1, 2)}
    ids = {"x": "x", "é": "\\xe9"}  # as pytest writes them
    run = run_of(
        *((f"t.py::it[own-{ids[v]}-{m}]", v, m, scores) for v in ids for m in ("m-1", "n")),
        *((f"t.py::other[{v}]", v, None, scores) for v in ("baseline", "x")),
    )

    def rows(*names, **settings):
        found = compared(run, *names, **settings)
        assert all(all(row.cells) for row in found.rows)
        return [side.name for side in found.sides], [row.test[6:] for row in found.rows]

    both = ["x@m-1", "x@n", "é@m-1", "é@n"]
    assert column_groups(report_side("run", run)) == [both, ["baseline", "x"]]
    assert rows() == (both, ["it[own]"])
    assert rows("é", "x") == (["é", "x"], ["it[own-m-1]", "it[own-n]"])
    assert rows("m-1", "n")[1] == ["it[own-x]", "it[own-é]"]

    def no_such_run(name):
        raise InputError("the run that wrote the baseline is not in this history.")

    assert rows("baseline", "x", find=no_such_run)[1] == ["other"]
    with pytest.raises(InputError, match="Did you mean 'x@m-1'"):
        rows("x@m1", "x@n")
    with pytest.raises(InputError, match="Name only variants, only models"):
        rows("x", "n")
    run.gate = decide(run, Reference(PolicyFile(Policy())))
    (_, table), _ = breakdowns(run)
    assert [row[0] for row in table[1:]] == [f"{side} [own]" for side in both]
