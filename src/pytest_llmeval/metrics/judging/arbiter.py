"""Doubtful verdicts go to a stronger judge, and what stays doubtful to a person.

A score's `details["review"]` says why it is in doubt. A metric or jury may set it, and whatever
carries it on leaving here is in the review queue.
"""

import msgspec

from pytest_llmeval.files import digest
from pytest_llmeval.metrics.base import Score, with_details
from pytest_llmeval.metrics.judging.asking import Juror
from pytest_llmeval.metrics.judging.jury import Ask, ask_juror, record
from pytest_llmeval.models.gateway import active

_NOTE = (
    "You are the arbiter: other judges were unsure or disagreed, and `findings` holds what they "
    "said. Any of them may be wrong. Check their evidence against the material, and decide."
)


def _chosen(model: str | None) -> str | None:
    return model or ("arbiter" if "arbiter" in active().settings.models else None)


def identity(model: str | None) -> object:
    if (chosen := _chosen(model)) is None:
        return None
    return [Juror(chosen).identity(), active().settings.judging.arbiter_below, digest(_NOTE)]


async def settle(verdict: Score, ask: Ask, model: str | None) -> Score:
    """The final score. `model` names another than the policy's arbiter."""
    limits = active().settings.judging
    if (chosen := _chosen(model)) and (why := _doubt(verdict, limits.arbiter_below)):
        earlier = {k: v for k, v in (verdict.details or {}).items() if k != "review"}
        findings = record("", verdict) | earlier
        juror = Juror(chosen, _NOTE, findings=_anonymous(findings))
        ruling = await ask_juror(juror, ask, "arbiter")
        before = {k: findings[k] for k in ("value", "outcome", "reason", "confidence")}
        verdict = with_details(
            ruling,
            **{key: earlier[key] for key in ("votes", "specialists") if key in earlier},
            arbiter=record(juror.name, ruling) | {"why": why, "before": before},
        )
    if verdict.outcome == "error":  # it is to be mended or run again, not labelled
        details = {k: v for k, v in (verdict.details or {}).items() if k != "review"}
        return msgspec.structs.replace(verdict, details=details)
    why = _doubt(verdict, limits.review_below)
    return with_details(verdict, review=why) if why else verdict


def _doubt(verdict: Score, below: float) -> str | None:
    if flagged := (verdict.details or {}).get("review"):
        return str(flagged)
    if verdict.confidence is None:
        return "the judge stated no confidence" if below else None
    if verdict.confidence < below:
        return f"confidence {verdict.confidence:g} is below {below:g}"
    return None


def _anonymous(value: object) -> object:
    """An arbiter should weigh the evidence, not the names of the models that gave it."""
    if isinstance(value, list):
        return [_anonymous(item) for item in value]
    if isinstance(value, dict):
        return {key: _anonymous(item) for key, item in value.items() if key != "model"}
    return value
