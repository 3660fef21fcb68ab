"""Equal outputs compare as equal, whatever else differs between two runs."""

import msgspec
import pytest
from support.runs import TEST, report_of

from pytest_llmeval.compare.comparison import compare
from pytest_llmeval.compare.names import report_side
from pytest_llmeval.config.models import Price
from pytest_llmeval.config.policy import Policy
from pytest_llmeval.runs.labels import FORMAT, Label, with_labels
from pytest_llmeval.runs.records import Usage
from pytest_llmeval.summary.score_columns import ScoreColumns


def compared(before, after, **policy):
    before.created, after.created = "2026-01-01T07:00:00+00:00", "2026-01-02T14:00:00+00:00"
    before.run, after.run = "first", "second"
    return compare([report_side("A", before), report_side("B", after)], Policy(**policy))


def qualities(found):
    return [side.totals.quality for side in found.sides]


def billed(report, cost, tokens, model="mine"):
    for result, given in zip(report.results, tokens, strict=True):
        result.usage, result.latency = Usage(1, input_tokens=given, cost=cost), given / 100
        result.billed = {f"{model}||": [(0, 1, given, 0)]}
    return report


def labelled(report, value, *cases):
    labels = [Label(FORMAT, case, "m", f"output of {case}", value) for case in cases]
    report.results = [with_labels(r, {each.key: each for each in labels}) for r in report.results]
    return report


def test_a_run_of_some_cases_is_held_against_those_cases():
    before = billed(report_of({"m": [[0], [1], [1], [1]]}), 1, [100, 300, 900, 900])
    after = billed(report_of({"m": [[0], [1]]}), 1, [100, 300])
    found = compared(before, after, prices={"mine": Price(1, 1)})
    first, second = (side.totals for side in found.sides)
    assert first == second and (first.quality, first.tokens, first.latency) == (0.5, 200, 2)
    assert [(c.score, c.scored, c.cases) for c in found.rows[0].cells] == [(0.5, 2, 4), (0.5, 2, 2)]
    assert found.notes == [
        "test_it: B did not run 2 of the cases of A. They are compared on the 2 cases that they "
        "share."
    ]


def test_a_later_label_counts_for_the_same_output_in_the_earlier_run():
    before, after = (report_of({"m": [[1], [1], [1], [1]]}) for _ in range(2))
    before.results[1].output = "another, which the label is not about"
    found = compared(labelled(before, 1, "c0"), labelled(after, 0, "c0", "c1"))
    cell = found.rows[0].cells[1]
    assert qualities(found) == [0.75, 0.5] and [move.case for move in cell.moves] == ["c1"]
    assert "another side's labels" in found.notes[0] and "in A, on 1 case (c0)" in found.notes[0]


def test_scores_that_only_one_side_has_are_left_out_of_both():
    before = report_of({"m": [[1], [None], [None]], "rating": [[None]] * 3})
    after = report_of({"m": [[1], [0], [None]], "rating": [[None]] * 3})
    for report in (before, after):
        report.results[2].status, report.results[2].scores = "failed", []
    found = compared(before, after)
    assert qualities(found) == [0.5, 0.5]
    said = " ".join(found.notes)
    assert "no case has a score on every side: test_it::rating" in said
    assert "for them: 1 case (c1)" in said and "another metric" not in said


@pytest.mark.parametrize(
    ("model", "prices", "cost"),
    [
        ("mine", {"mine": Price(2, 0)}, 150_500 * 2e-6),
        ("gemini-2.5-pro", {}, (1000 * 1.25e-6 + 300_000 * 2.5e-6) / 2),  # a long call is dearer
        ("mine", {}, None),
    ],
)
def test_both_sides_are_priced_by_one_table(model, prices, cost):
    before, after = (
        billed(report_of({"m": [[1], [1]]}), stored, [1000, 300_000], model) for stored in (1, 2)
    )
    found = compared(before, after, prices=prices)
    assert [side.totals.cost for side in found.sides] == [pytest.approx(cost)] * 2
    assert [totals.cost for totals in found.usage[TEST]] == [pytest.approx(cost)] * 2


def test_a_history_of_the_first_release_keeps_its_costs_and_says_so():
    reports = [billed(report_of({"m": [[1], [0]]}), 3, [10, 10]) for _ in range(2)]
    reports[0].run = "old"
    old, new = (report_side(name, report) for name, report in zip("AB", reports, strict=True))
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(old.tests[TEST]))
    first = ("test", "model", "shared", "trials", "ids", "keys", "cells", "marks", "usage")
    old.tests[TEST] = msgspec.convert({name: stored[name] for name in first}, ScoreColumns)
    found = compare([old, new], Policy(prices={"mine": Price(1, 0)}))
    assert [side.totals.cost for side in found.sides] == [3, pytest.approx(1e-5)]
    assert "Stored by llmeval 0.1.0" in found.notes[0]
