"""Juries: several judges vote, until those not yet asked could no longer change the result."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Literal

import msgspec

from pytest_llmeval.config.models import Section
from pytest_llmeval.errors import ModelError
from pytest_llmeval.metrics.base import Score, with_details
from pytest_llmeval.metrics.judging.asking import Juror
from pytest_llmeval.runs.records import Outcome
from pytest_llmeval.tracing.spans import span

Ask = Callable[[Juror], Awaitable[Score]]
MAX_JURORS = 99
_REPEAT_TEMPERATURE = 0.7  # at 0, repeated calls would be one opinion counted several times
_UNSTATED_WEIGHT = 0.5
_ROUNDING = 1e-9


class Jury(Section, frozen=True):
    """Each of `models` is asked with each of `prompts`, `repeats` times.

    A prompt is added to the metric's instructions. With `vote="weighted"`, a vote counts as much
    as its confidence.
    """

    models: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()
    repeats: int = 1
    vote: Literal["majority", "weighted"] = "majority"

    def __post_init__(self) -> None:
        for name in ("models", "prompts"):
            given = getattr(self, name)
            if isinstance(given, str) or not all(isinstance(item, str) for item in given):
                raise ValueError(f'a jury\'s {name} are a list of text, as in ["a", "b", "c"].')
            msgspec.structs.force_setattr(self, name, tuple(given))
        if self.vote not in ("majority", "weighted"):
            raise ValueError(f'vote={self.vote!r} is neither "majority" nor "weighted".')
        size = (len(self.models) or 1) * (len(self.prompts) or 1) * self.repeats
        if not 2 <= size <= MAX_JURORS:
            raise ValueError(
                f"a jury has 2 to {MAX_JURORS} jurors, not {size}. Give it models, prompts or "
                "repeats."
            )

    def jurors(self, model: str | None) -> list[Juror]:
        """In the order in which they are asked: different models first."""
        temperature = _REPEAT_TEMPERATURE if self.repeats > 1 else 0
        return [
            Juror(name, note, temperature)
            for _ in range(self.repeats)
            for note in self.prompts or ("",)
            for name in self.models or (model,)
        ]


async def ask_jury(jury: Jury, model: str | None, ask: Ask) -> Score:
    import asyncio

    jurors = jury.jurors(model)
    votes: list[Score] = []
    while True:
        ranked = _tally(votes, jury.vote == "weighted")
        lead = ranked[0][1] - ranked[1][1]
        # A juror that failed might have voted either way.
        failed = sum(vote.outcome == "error" for vote in votes)
        unknown = len(jurors) - len(votes) + failed
        decided = lead > unknown + _ROUNDING
        if decided or len(votes) == len(jurors):
            break
        # The fewest who could settle it are asked together.
        called = jurors[len(votes) :][: int((unknown - lead + _ROUNDING) // 2) + 1]
        votes += await asyncio.gather(*(ask_juror(juror, ask, "juror") for juror in called))

    records = [record(juror.name, vote) for juror, vote in zip(jurors, votes, strict=False)]
    if failed and not decided:
        cause = next(vote.reason for vote in votes if vote.outcome == "error")
        reason = f"the jury has no verdict, as {failed} of {len(jurors)} jurors gave none: {cause}"
        return Score(None, "error", reason, details={"votes": records, "review": "no verdict"})
    cast = [vote for vote in votes if vote.outcome != "error"]
    outcomes = Counter(vote.outcome for vote in cast)
    # In a tie nothing has earned a pass.
    winner = ranked[0][0] if decided else next(o for o in ("miss", "skip", "pass") if outcomes[o])
    side = sorted((v for v in cast if v.outcome == winner), key=lambda vote: vote.value or 0)
    stated = [vote.confidence for vote in side if vote.confidence is not None]
    confidence = round(sum(stated) / len(stated) * len(side) / len(cast), 6) if stated else None
    verdict = msgspec.structs.replace(side[(len(side) - 1) // 2], confidence=confidence)
    verdict = with_details(verdict, votes=records)
    if len(side) < len(cast):
        return with_details(
            verdict, review=f"the jury split {len(side)} to {len(cast) - len(side)}"
        )
    return verdict


def _tally(votes: list[Score], weighted: bool) -> list[tuple[Outcome | None, float]]:
    """The weight behind each outcome, heaviest first."""
    weights: dict[Outcome | None, float] = {"miss": 0.0, "skip": 0.0, "pass": 0.0}
    for vote in votes:
        if vote.outcome != "error":
            sure = _UNSTATED_WEIGHT if vote.confidence is None else vote.confidence
            weights[vote.outcome] += sure if weighted else 1
    return sorted(weights.items(), key=lambda pair: -pair[1])


async def ask_juror(juror: Juror, ask: Ask, role: str) -> Score:
    """One judge's verdict, in a span of its own. Its failure is an `error` score."""
    with span(f"{role} {juror.name}", role) as step:
        try:
            verdict = await ask(juror)
        except ModelError as error:
            step.error = str(error)
            verdict = Score(None, "error", str(error))
        step.output = record(juror.name, verdict)
        step.attributes["confidence"] = verdict.confidence
        return verdict


def record(model: str, vote: Score) -> dict[str, object]:
    return {
        "model": model,
        "value": vote.value,
        "outcome": vote.outcome,
        "reason": vote.reason,
        "confidence": vote.confidence,
    }
