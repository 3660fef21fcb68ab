"""A recording holds no key, so a masked reply may score otherwise than the real one did.

The scores that the real reply got are therefore recorded beside it, and a replay gives those.
"""

import msgspec

from pytest_llmeval.files import digest, plain
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.models.recordings import SCORES
from pytest_llmeval.models.request import Slot
from pytest_llmeval.runs.records import MetricScore
from pytest_llmeval.runtime.context import Trial

_UNKNOWN = (
    "a recorded reply was masked, so it cannot be scored anew. Record again with --llmeval-record."
)


def as_recorded(gateway: Gateway, trial: Trial, scores: list[MetricScore]) -> list[MetricScore]:
    """They hold for the same case and metrics, and outputs that are the same once masked."""
    outputs = gateway.masker.value(plain([output for output, *_ in trial.to_score]))
    metrics = [(score.metric, score.fingerprint) for score in scores]
    key = f"{SCORES}{digest([trial.case.fingerprint(), outputs, metrics], 32)}-{trial.case.trial}"
    slot = Slot(trial.test, trial.case.id, trial.case.trial, key, None)
    if gateway.record:
        if entry := gateway.entry(slot, {"scores": msgspec.to_builtins(scores)}, True):
            gateway.dispatcher.keep(entry)
        return scores
    if (recorded := gateway.find(slot)) is not None:
        return msgspec.convert(recorded["scores"], list[MetricScore])
    return [
        MetricScore(score.metric, None, "error", _UNKNOWN, fingerprint=score.fingerprint)
        for score in scores
    ]
