"""What a trial's model calls come to, once its body has ended."""

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.models.gateway import active
from pytest_llmeval.models.prices import SHORT
from pytest_llmeval.runs.records import Billed, Usage
from pytest_llmeval.runtime.context import Trial
from pytest_llmeval.tracing.otel_import import join


def failed_call(trial: Trial) -> str | None:
    """Why a call of the application's failed. One that would fail for every case ends the run."""
    for why, lasting in trial.outages.values():
        if lasting:
            active().shut(why)
    return next((why for why, _ in trial.outages.values()), None)


def add_unseen_calls(trial: Trial) -> None:
    """A framework's span may tell of a call that went through no client that we see."""
    if not trial.imported:
        return
    free = {
        name
        for name, price in active().settings.prices.items()
        if not (price.input or price.output)
    }
    if unseen := [step for step in join(trial) if step.name not in free][trial.reported :]:
        number = len(unseen)
        trial.usage.append(Usage(unmetered=number, unseen=number, cost=None, spend=None))
        if active().replay:
            raise LlmevalError(
                f"a call to {unseen[0].name} went through a client that llmeval does not see, so "
                "it was not replayed. If that model runs in the process, give it `prices` of 0."
            )


def billed(trial: Trial) -> Billed:
    """Empty unless it covers every call. A long one stays apart: it may be in a higher tier."""
    found: Billed = {}
    if sum(u.calls - u.unmetered for _, u in trial.billed) == sum(
        u.calls + u.unseen for u in trial.usage
    ):
        for key, usage in trial.billed:
            rows, row = found.setdefault(key, []), (1, usage.input_tokens, usage.output_tokens)
            if rows and max(row[1], rows[-1][2] / rows[-1][1]) <= SHORT:
                _, calls, given, written = rows.pop()
                row = calls + 1, given + row[1], written + row[2]
            rows.append((trial.case.trial, *row))
    return found
