"""The evidence for one case's change."""

from pytest_llmeval.files import excerpt
from pytest_llmeval.gate.table import Table
from pytest_llmeval.runs.verdict import CaseChange


def case_change(
    table: Table, metric: str, row: int, before: float | None, after: float
) -> CaseChange:
    """It shows the worst trial of a case that fell, and the best of one that rose."""
    sign = -1 if before is not None and after > before else 1
    _, _, result, score = min(
        (sign * score.value, result.trial, result, score)
        for result in table.rows[row]
        for score in result.scores
        if score.metric == metric and score.value is not None
    )
    old, cause = table.pairs[row], (score.details or {}).get("cause")
    return CaseChange(
        table.test,
        result.case,
        metric,
        before,
        after,
        excerpt(score.reason, 400),
        excerpt(result.input, 200),
        old.excerpt if old else "",
        excerpt(result.output, 200),
        result.line,
        cause if isinstance(cause, str) else None,  # a user's details may hold anything
    )
