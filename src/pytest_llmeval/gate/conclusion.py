"""From all that was found to the verdict's word, its reasons and what to do next."""

from collections.abc import Iterator

from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.wording import sentences
from pytest_llmeval.project import POLICY
from pytest_llmeval.runs.verdict import Verdict

BASELINE_STEP = "To gate on changes, run `llmeval baseline update` and commit baselines/."
_BEHIND = "Merge or rebase on {} first: it has changed its baselines or policy since this branch."


def conclude(
    verdict: Verdict,
    reference: Reference,
    unjudged: list[str],
    blocked: list[str],
    wanted: dict[str, int],
    *,
    running: bool,
) -> None:
    fell = sentences(verdict, "blocked")
    undecided = [f"Undecided: {sentence}" for sentence in sentences(verdict, "undecided")]
    if reference.gate.undecided == "block":
        fell += undecided
    elif not unjudged:
        verdict.notes[:0] = undecided
    if unjudged:
        # Means over a broken run would mislead, but these stand whatever else is missing.
        verdict.verdict, verdict.reasons = "unjudged", unjudged + blocked
        verdict.next_steps = [step for step in verdict.next_steps if step != BASELINE_STEP]
    elif reasons := fell + blocked + verdict.weakened:
        verdict.verdict, verdict.reasons = "blocked", reasons
        steps = list(_steps_after_block(verdict, reference.ref, running=running))
        if any("baseline update" in step for step in steps):
            verdict.next_steps = [step for step in verdict.next_steps if step != BASELINE_STEP]
        if reference.behind:
            steps.insert(0, _BEHIND.format(reference.ref))
        verdict.next_steps[:0] = steps
    elif wanted:
        verdict.verdict, verdict.wanted = "unjudged", wanted
        verdict.reasons = [f"More trials are needed: {s}" for s in sentences(verdict, "open")]
        verdict.next_steps.append(
            "Run them with `pytest --llmeval-resume REPORT`, for each report."
        )


def _steps_after_block(verdict: Verdict, ref: str | None, *, running: bool) -> Iterator[str]:
    accept = "run `llmeval baseline update` and commit baselines/"
    if ref:
        option = "--llmeval-accept" if running else "--accept"
        accept += f", then have it accepted against {ref} ({option}; a label in CI)"
    metrics = [c for c in verdict.comparisons if c.standing == "blocked"]
    used = [b for b in verdict.budgets if b.standing == "blocked"]
    # No baseline lifts a floor or a ceiling.
    hard = sum(c.floor is not None and (c.now or 0) < c.floor for c in metrics)
    hard += sum(b.ceiling is not None and (b.now or 0) > b.ceiling for b in used)
    if hard:
        yield f"Bring it back within its floor or ceiling, or change that limit in {POLICY}."
    if len(metrics) + len(used) > hard:
        yield f"Fix what broke. If the change is intended, {accept}."
    elif verdict.weakened:
        yield f"If these changes are intended, {accept}."
