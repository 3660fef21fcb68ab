"""`llmeval search`. test_evidence.py has it on a real run."""

from support.runs import report_of

from pytest_llmeval.runs.report import write_report


def test_an_error_is_found_though_its_case_has_scores(project):
    report = report_of({"dates": [[1], [1]]})
    result = report.results[0]
    result.status, result.error = "error", "every metric was skipped"
    result.scores[0].value, result.scores[0].outcome = None, "skip"
    write_report(report, project.root / ".llmeval/report.json")
    project.llmeval("search", "--outcome", "error").exits(0, "c0 test_it error every metric")
