"""Unearned passes and false blocks, on files as `llmeval gate` reads them."""

import shutil

import pytest
from msgspec.structs import replace
from support.project import numbered
from support.runs import TEST, report_of

from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import baseline_path, build_baseline, encode_baseline
from pytest_llmeval.gate.report_files import judge_files
from pytest_llmeval.runs.records import Usage
from pytest_llmeval.runs.report import read_report, write_report

OTHER = "test_evals.py::test_other"


def run_of(trials=1, metrics=None, **fields):
    """Twenty cases, of which each metric passes so many. `fields` are every result's."""
    passing = metrics or {"right": 20}
    report = report_of({m: [[n < k] * trials for n in range(20)] for m, k in passing.items()})
    report.results = [replace(result, **fields) for result in report.results]
    return report


def with_other(report, **fields):
    report.tests[OTHER] = report.tests[TEST]
    report.results += [replace(result, test=OTHER, **fields) for result in report.results]
    return report


def labelling(report):
    """Every label but one is the same, and is always the one predicted."""
    for result in report.results:
        expected = "rare" if result.case == "c19" else "usual"
        result.scores[0].details = {"expected": expected, "predicted": "usual"}
    return report


def costing(dollars):
    return Usage(calls=1, input_tokens=10, cost=dollars)


def keep(project, report):
    baseline = build_baseline(TEST, report.tests[TEST], by_test_and_case(report)[TEST])
    project.write(baseline_path(project.root, TEST), encode_baseline(baseline))


def rules(project, text):
    project.policy(f"gate: {{metrics: {{{text}}}}}")


def gate(project, *reports, base=None):
    """The verdict and its reasons, in a line."""
    project.write("test_evals.py", "")
    paths = [project.root / f"{n}.json" for n in range(len(reports))]
    for report, path in zip(reports, paths, strict=True):
        write_report(report, path)
    verdict = judge_files(project.root, paths, base).gate
    return " ".join([verdict.verdict, *verdict.reasons])


def test_a_floor_cannot_be_dropped_along_with_its_metric(project):
    rules(project, "valid: {floor: 1}, right: {floor: 0.5}")
    project.commit(branch="change")
    rules(project, "right: {floor: 0.5}")
    assert "the rule for valid was removed" in gate(project, run_of(), base="main")


def test_macro_f1_is_gated_only_where_named_and_stays_gated(project):
    rules(project, '"*": {floor: 0.9}')
    report = labelling(run_of(metrics={"right": 19}))
    assert gate(project, report) == "pass"
    rules(project, '"right:macro_f1": {tolerance: 0.02}')
    keep(project, report)
    project.commit(branch="change")
    rules(project, '"right:macro_f1": {tolerance: 0.5}')
    assert "tolerance 0.02 → 0.5" in gate(project, report, base="main")
    rules(project, "")
    assert "right:macro_f1 is no longer gated" in gate(project, report, base="main")


def test_a_new_metric_is_free_and_is_held_to_the_branchs_baseline(project):
    keep(project, run_of(5))
    project.commit(branch="change")
    keep(project, run_of(3, {"right": 20, "new": 15}))
    assert gate(project, run_of(1, {"right": 20, "new": 15}), base="main") == "pass"
    worse = run_of(5, {"right": 20, "new": 5})
    assert gate(project, worse, base="main").startswith("blocked test_it::new fell 50 points")


def test_a_branch_cannot_raise_the_baselines_cost_for_later_ones(project):
    keep(project, run_of(5, usage=costing(0.01)))
    project.commit(branch="change")
    keep(project, run_of(5, usage=costing(0.0105)))
    assert gate(project, run_of(usage=costing(0.01)), base="main") == "pass"
    keep(project, run_of(5, usage=costing(0.03)))
    verdict = gate(project, run_of(usage=costing(0.01)), base="main")
    assert verdict.startswith("blocked The baseline of test_it::cost rose 200%")


def test_a_price_cannot_hide_what_the_applications_own_model_costs(project):
    report = run_of(usage=costing(0.01))
    report.tests[TEST].models = {"gpt-5": "gpt-5-2025"}
    keep(project, report)
    project.commit(branch="change")
    project.policy("prices: {unused: {input: 0, output: 0}}")
    assert gate(project, report, base="main") == "pass"
    project.policy("prices: {gpt-5: {input: 0, output: 0}}")
    assert "the price of gpt-5 was lowered" in gate(project, report, base="main")
    project.policy("prices: {gpt-5: {input: 500, output: 500}}")
    assert gate(project, report, base="main") == "pass"


@pytest.mark.parametrize(("served", "verdict"), [("homemade", "pass"), ("gpt-5", "blocked")])
def test_a_first_price_for_a_model_that_had_none_is_free(project, served, verdict):
    report = run_of(usage=costing(0.01))
    report.tests[TEST].models = {"homemade": served}
    keep(project, report)
    project.commit(branch="change")
    project.policy("prices: {homemade: {input: 0, output: 0}}")
    assert gate(project, report, base="main").startswith(verdict)


def test_a_branch_that_is_behind_its_base_is_told_to_merge_before_it_accepts(project):
    keep(project, run_of(5, {"right": 10}))
    project.commit(branch="change")
    project.git("checkout", "-q", "main")
    keep(project, run_of(5))
    project.commit()
    project.git("checkout", "-q", "change")
    write_report(run_of(5, {"right": 10}), project.root / ".llmeval/report.json")
    project.llmeval("gate", "--base", "main").exits(1, "Next: Merge or rebase on main first")
    project.git("merge", "-q", "main")
    assert "rebase" not in project.llmeval("gate", "--base", "main").exits(1).out


def test_a_budget_cannot_slip_out_of_sight(project):
    rules(project, '"latency:fetch": {ceiling: 1}')
    keep(project, run_of(5, usage=costing(0.01), stages={"fetch": 0.1}))
    replayed = run_of(usage=costing(0.01), stages={"fetch": None})
    assert gate(project, replayed) == "pass"
    verdict = gate(project, run_of(usage=costing(None)))
    assert verdict.startswith("blocked test_it::cost is no longer known")
    assert "fetch is no longer traced" in verdict


@pytest.mark.parametrize("how", ["moved", "linked"])
def test_the_base_is_found_wherever_the_project_lies(project, how):
    root = project.root
    keep(project, run_of(5))
    if how == "linked":
        (root / "baselines").rename(root / "kept here")
        (root / "baselines").symlink_to("kept here")
    project.commit(branch="change")
    if how == "moved":
        project.root = root / "the app"
        project.root.mkdir()
        for name in ("baselines", "quality_gate.yaml"):
            shutil.move(root / name, project.root)
    assert gate(project, run_of(), base="main") == "pass"
    keep(project, worse := run_of(5, {"right": 5}))
    assert "was lowered by 75 points" in gate(project, worse, base="main")


def test_a_users_details_cannot_spoil_the_report(project):
    report = run_of(metrics={"right": 19})
    report.results[-1].scores[0].details = {"cause": 3}
    write_report(report, path := project.root / "report.json")
    write_report(judge_files(project.root, [path]), path)
    assert read_report(path).gate.verdict == "blocked"


def test_an_empty_base_is_not_taken_for_none(project):
    with pytest.raises(InputError, match="the base is empty"):
        gate(project, run_of(), base="")


def test_fixing_the_trials_cannot_keep_a_drop_from_being_settled(project):
    flaky = [[n > 9 or trial != n % 5 for trial in range(5)] for n in range(20)]
    keep(project, report_of({"right": flaky}))
    project.commit(branch="change")
    report = report_of({"right": [[n > 3] for n in range(20)]})
    report.trials = 1
    assert gate(project, report) == "pass"
    assert gate(project, report, base="main").startswith("unjudged The policy allows 5 trials")


def test_a_skipped_test_does_not_switch_off_the_check_of_names(project):
    rules(project, "rihgt: {floor: 1}")
    verdict = gate(project, with_other(run_of(), status="skipped", scores=[]))
    assert verdict.startswith("unjudged") and "Did you mean 'right'?" in verdict


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('"test_ti::right": {floor: 1}', "Did you mean 'test_it'?"),
        ("cost: {floor: 0.1}", "cost is a budget"),
        ('"latency:fecth": {ceiling: 1}', "Did you mean 'latency:fetch'?"),
        ('"test_other::*": {floor: 1}', r"no metric is named '\*'"),
    ],
)
def test_a_rule_that_holds_nothing_is_refused(project, rule, message):
    rules(project, rule)
    with pytest.raises(InputError, match=message):
        gate(project, with_other(run_of(stages={"fetch": 0.1}), scores=[]))


def test_a_ceiling_needs_calls_in_the_tests_that_it_names(project):
    report = with_other(run_of(usage=costing(0.1)), usage=None)
    rules(project, "cost: {ceiling: 0.1}")
    assert gate(project, report) == "pass"
    rules(project, '"test_other::cost": {ceiling: 0.1}')
    assert "no model call was seen" in gate(project, report)


def test_no_report_among_several_can_stand_in_for_another(project):
    good, bad = run_of(), run_of(metrics={"right": 5})
    again = replace(good, created="9999")
    assert "the reports disagree" in gate(project, good, bad, again)
    failed, skipped = (run_of(status=status, scores=[]) for status in ("failed", "skipped"))
    assert "the reports disagree" in gate(project, failed, skipped)
    assert gate(project, good, again) == "pass"


def test_an_unreadable_report_is_not_replaced_by_the_output(project):
    newer = project.write("report.json", '{"format": 99}')
    project.llmeval("gate", "report.json", "--output=report.json").exits(3, "newer llmeval")
    assert newer.read_text() == '{"format": 99}'


def test_a_selection_is_held_to_no_ceiling_of_the_whole_and_passes_against_no_base(project):
    rules(project, "tokens: {ceiling: 50}")
    project.dataset(numbered(10))
    project.eval_of(
        'record_usage("gpt-4o", input_tokens=100 if case.id == "c1" else 1, output_tokens=0)\n'
        "score(case.input, Equals())"
    )
    project.commit(branch="change")
    project.pytest("-k", "c1").exits(0, "partial run")
    project.pytest("-k", "c1", "--llmeval-base=main").exits(0, "partial run")
    project.write("pytest.ini", "[pytest]\naddopts = -k c1")
    project.pytest("--llmeval-base=main").exits(1, "The report is partial")
    project.llmeval("baseline", "update", "-k", "nothing").exits(1, "No eval was selected")


def test_a_report_is_stale_after_a_new_version_a_new_price_or_an_edit_after_resuming(project):
    project.dataset(numbered(2), "cases/v1")
    project.write("app.py", "answer = str")
    project.eval_of("import app\nscore(app.answer(case.input), Equals())")
    project.pytest().exits(0)
    project.pytest("--llmeval-resume=.llmeval/report.json").exits(0)
    project.llmeval("gate").exits(0)
    project.write("app.py", "answer = repr")
    project.dataset(numbered(3), "cases/v2")
    project.policy("prices: {gpt-4o-mini: {input: 9, output: 9}}")
    project.llmeval("gate").exits(3, "stale", "app.py", "datasets/cases", "quality_gate.yaml")


def test_a_report_of_the_first_release_gains_the_facts_that_it_had_only_as_sentences(tmp_path):
    report = run_of()
    model = "test_it: the served model has changed: m-1 → m-2."
    old = "The calibration of test_it::rubric is 91 days old (calibration_days: 90)."
    partial = "This was a partial run: test_b did not run. `llmeval gate` needs a whole one."
    report.gate.notes, report.gate.base = [model, old, partial], "main (4f2a)"
    report.stopped = "quality_gate.yaml:2: no metric is named 'rihgt'. Did you mean 'right'?"
    for _ in range(2):
        write_report(report, tmp_path / "report.json")
        report = read_report(tmp_path / "report.json")
        assert (report.gate.partial, report.gate.base_ref) == (True, "4f2a")
        assert [(d.kind, d.subject, d.note) for d in report.gate.drift] == [
            ("model", "test_it m-1 → m-2", model),
            ("calibration", "test_it::rubric", old),
        ]
        assert report.refused == {"rihgt": report.stopped}
