"""Which stored run a case is shown against."""

import pytest
from support.runs import TEST, baseline_of, reference_of, report_of

from pytest_llmeval.gate.baseline import build_baseline, joined
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.history import before
from pytest_llmeval.history.cases import get_case
from pytest_llmeval.history.importing import add_report
from pytest_llmeval.history.local import open_history


@pytest.fixture
def history(tmp_path):
    history, _ = open_history(tmp_path, None)
    yield history
    history.database.close()


def test_in_a_baseline_that_was_added_to_each_broken_case_finds_its_own_run(history):
    def add(name, report, wrote_baseline=True):
        report.run, report.wrote_baseline = name, wrote_baseline
        report.created = f"2026-01-0{len(history.runs()) + 1}T00:00:00Z"
        add_report(history, report)

    add("first", report_of({"m": [[1], [1]]}))
    more = report_of({"m": [[1]] * 3})
    more.results = more.results[2:]
    add("added", more)
    add("other-scores", report_of({"m": [[0.5]] * 3}))
    reworded = report_of({"m": [[1]] * 3})
    for result in reworded.results:
        result.output = "Discarded"
    add("other-words", reworded)

    addition = build_baseline(TEST, more.tests[TEST], {"c2": more.results})
    report = report_of({"m": [[0], [1], [0]]})
    report.gate = decide(report, reference_of(joined(baseline_of({"m": [[1], [1]]}), addition)))
    add("worse", report, wrote_baseline=False)
    run, mark = history.get("worse"), report.gate.baselines[TEST]
    cases = (get_case(history, run, TEST, f"c{n}") for n in range(3))
    found = [before.baseline_of(history, run, case, mark) for case in cases]
    assert [each and each[0].run for each in found] == ["first", None, "added"]
