"""`llmeval compare`, and the statistics behind it."""

import csv
import io
import json
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.endpoint import completion, last_message
from support.project import numbered, shared_rows
from support.runs import TEST, baseline_of, gated, reference_of, report_of

from pytest_llmeval.compare.comparison import compare
from pytest_llmeval.compare.names import report_side
from pytest_llmeval.config.policy import Gate, Policy
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import build_baseline
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.runs.records import MetricScore, Usage
from pytest_llmeval.runs.report import write_report
from pytest_llmeval.summary.run import summarise
from pytest_llmeval.views.comparison import comparison_csv


def compared(*reports, names="ABC", **gate):
    return compare(
        [report_side(n, r) for n, r in zip(names, reports, strict=False)], Policy(gate=Gate(**gate))
    )


def cell_of(before, after):
    return compared(report_of({"m": before}), report_of({"m": after})).rows[0].cells[1]


@given(
    st.integers(0, 10_000),
    st.integers(2, 30),
    st.lists(st.sampled_from([1, 3, 5]), min_size=2, max_size=2),
    st.sampled_from([{}, {"trials": 1}, {"evidence": "cases"}]),
    st.booleans(),
)
@settings(max_examples=200)
def test_the_figures_and_the_standing_are_the_gates_own(seed, cases, trials, policy, fixed):
    random = np.random.default_rng(seed)
    rates = random.choice([random.random(), 0, 1, 1], (cases, 1))
    old = random.random((cases, trials[0])) < rates
    new = random.random((cases, trials[1])) < rates * (random.random((cases, 1)) < random.random())
    before, after = report_of({"m": old}), report_of({"m": new})
    after.trials = trials[1] if fixed else None
    if seed % 2:
        after.results[0].scores = [MetricScore("m", None, "skip", "", fingerprint="m")]
    for result in (*before.results, *after.results) if seed % 3 else ():
        result.usage = Usage(calls=1, input_tokens=1)  # so that the budgets take their share
    baseline = build_baseline(TEST, before.tests[TEST], by_test_and_case(before)[TEST])
    verdict = decide(after, reference_of(baseline, **policy))
    gate, cell = verdict.comparisons[0], compared(before, after, **policy).rows[0].cells[1]
    assert (cell.score, cell.change, cell.interval) == (gate.now, gate.change, gate.interval)
    assert (cell.scored, cell.paired) == (gate.scored, gate.paired)
    assert (cell.standing == "worse") == (gate.standing == "blocked")
    if gate.change <= 0 and "skipped" not in gate.why:
        assert (cell.standing == "level") == (gate.standing == "pass")
    assert (cell.broke, cell.fixed) == (len(verdict.broke), len(verdict.fixed))
    back = compared(after, before, **policy).rows[0].cells[1]
    assert (back.standing == "better") == (cell.standing == "worse")


def test_a_case_that_recovered_on_a_rerun_is_not_fixed_against_the_same_run():
    reference = reference_of(baseline_of({"m": [[1] * 5] * 20}))
    run = gated(reference, {"m": [[1] * 5] * 19 + [[0, 1, 1, 1, 1]]})
    cell = compared(run, run).rows[0].cells[1]
    assert len(run.results) == 21 and (cell.broke, cell.fixed) == (0, 0)


def test_a_mean_counts_each_case_once_however_many_of_its_trials_were_skipped():
    report = report_of({"m": [[1, 1, 1], [0, 0, 0]]})
    for result in report.results[:2]:
        result.scores = [MetricScore("m", None, "skip", "", fingerprint="m")]
    assert summarise(report).summary.totals.quality == 0.5
    assert [cell.score for cell in compared(report, report).rows[0].cells] == [0.5, 0.5]


def test_two_single_runs_that_differ_by_chance_are_not_called_worse():
    assert cell_of([[1]] * 20, [[0]] * 2 + [[1]] * 18).standing == "undecided"
    assert cell_of([[1]] * 20, [[0]] * 9 + [[1]] * 11).standing == "worse"


def test_errors_lower_a_side_and_edited_cases_are_not_paired():
    before, after = (report_of({"m": [[1], [1], [0], [0], [1]]}) for _ in range(2))
    for result in after.results[2:4]:
        result.scores = [MetricScore("m", None, "error", "no reply", fingerprint="other")]
    after.results[4].fingerprint = "edited"
    found = compared(before, after)
    cell = found.rows[0].cells[1]
    assert (cell.score, cell.scored, cell.paired, cell.change) == (0.5, 2, 4, 0)
    assert found.rows[0].cells[0].score == 0.5 and "contents for 1 case" in found.notes[1]
    assert "another metric or judge" in found.notes[0] and "4 cases that they" in found.notes[1]


def test_real_models_rank_as_their_leaderboard_has_them():
    systems = defaultdict(list)
    for row in shared_rows("trials/cruxeval_output.jsonl"):
        systems[row["system"]].append(row["trials"])
    names = ["gpt-4-0613_temp0.2", "gpt-4-0613+cot_temp0.2", "gpt-3.5-turbo-0613_temp0.2"]
    cells = compared(*(report_of({"m": systems[name]}) for name in names)).rows[0].cells
    assert [round(cell.score * 100, 1) for cell in cells] == [68.7, 77.1, 49.4]
    assert [cell.standing for cell in cells] == ["", "better", "worse"]


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@x", " =x", "\tx", "1.10", "3/4", "TRUE"])
def test_text_stays_text_in_a_spreadsheet(name):
    reports = report_of({name: [[1], [1]]}), report_of({name: [[0], [1]]})
    text = comparison_csv(compared(*reports, names=['a,"b"\n', name])).decode()
    first, second, *_ = csv.DictReader(io.StringIO(text))
    assert first["side"] == 'a,"b"\n'
    assert (second["side"], second["metric"], second["change"]) == (f"'{name}", f"'{name}", "-0.5")


def test_models_runs_and_files_from_the_command_line(project, endpoint):
    def app(request):
        right = request["model"] == "gpt-4o" or last_message(request) in ("q0", "q1")
        return completion(last_message(request) if right else "no", model=request["model"])

    endpoint.app = app
    project.dataset(numbered(12))
    project.eval_of(
        "score(llm.chat(case.input), Equals())", marker='"cases", models=["gpt-4o", "gpt-4o-mini"]'
    )
    project.pytest()
    run = project.report()["run"]
    project.llmeval("compare", "--csv", "c.csv", "--html", "c.html").exits(
        0, "gpt-4o-mini 16.7% -83.3", "worse", "broke in gpt-4o-mini: c10, c11, c2", "(-94%)"
    )
    rows = list(csv.DictReader(io.StringIO((project.root / "c.csv").read_text("utf-8-sig"))))
    costs = [float(row["value"]) for row in rows if row["metric"] == "cost"]
    assert costs == pytest.approx([100 * 2.5e-6 + 20 * 10e-6, 100 * 0.15e-6 + 20 * 0.6e-6])
    assert "Quality against cost" in (project.root / "c.html").read_text()
    project.llmeval("compare", "gpt-4o-mini", "gpt-4o", "--format", "markdown").exits(
        0, "| gpt-4o | 100.0% | +83.3 |", "better"
    )
    out = project.llmeval("compare", run[-8:], "latest", ".llmeval/report.json", "--format", "json")
    assert [side["run"] for side in json.loads(out.exits(0).out)["sides"]] == [run] * 3
    assert json.loads(out.out)["best"]["rivals"][0]["standing"] == "level"
    project.llmeval("compare", "gpt-4o", "gpt4o-mini").exits(2, "Did you mean 'gpt-4o-mini'?")
    project.llmeval("compare", "--csv", ".llmeval/report.json").exits(2, "is one of the reports")
    write_report(report_of({"other": [[1]]}), project.root / "other.json")
    project.llmeval("compare", "latest", "other.json").exits(2, "shares no eval and metric")
