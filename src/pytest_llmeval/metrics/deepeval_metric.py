"""deepeval's metrics, run through our client, cache, limiter and trace."""

import contextlib
import copy
import enum
import inspect
import os
import re
from functools import cache
from importlib import import_module, metadata
from typing import Any

import msgspec

from pytest_llmeval.errors import suggestion
from pytest_llmeval.files import digest, plain
from pytest_llmeval.metrics.base import CannotScore, Metric, Sample, Score, default_name
from pytest_llmeval.metrics.deepeval_inputs import judge_class, test_case
from pytest_llmeval.metrics.judging.asking import Juror
from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.runtime.threads import helpers

_NOT_SETTINGS = ("model", "system_one_model", "async_mode", "verbose_mode")
_MAX_DEPTH = 30


class DeepEval(Metric, frozen=True):
    """A deepeval `metric`, or the name of its class with its `settings`. Needs the deepeval extra.

    A deepeval metric that is given straight to `score()` is wrapped in this. It is judged by the
    policy's judge, or else by `model`, whichever model it was made with.
    """

    metric: Any
    settings: dict[str, object] = {}
    model: str | None = None
    revision = 1

    def __post_init__(self) -> None:
        _quietly_import()
        if isinstance(self.metric, str):
            msgspec.structs.force_setattr(self, "metric", _built(self.metric, self.settings))
        if not hasattr(self.metric, "is_successful") or isinstance(self.metric, type):
            raise TypeError("DeepEval() takes a deepeval metric, or the name of its class.")
        if not self.name:
            own = getattr(self.metric, "name", None) or default_name(type(self.metric))
            name = re.sub(r"\W+", "_", own.lower()).strip("_").removesuffix("_metric")
            msgspec.structs.force_setattr(self, "name", name)
        super().__post_init__()

    async def measure(self, sample: Sample) -> Score:
        import asyncio

        # deepeval keeps a case's results on the metric, so each case needs its own.
        metric = copy.copy(self.metric)
        vars(metric).update(
            {k: copy.copy(v) for k, v in vars(metric).items() if isinstance(v, list | dict | set)}
        )
        case = test_case(metric, sample)
        metric.model = judge_class()(Juror(self.model), metric, case)
        metric.using_native_model = False
        metric.score = metric.error = None
        if self.threshold != Metric().threshold:
            metric.threshold = self.threshold
        try:
            await metric.a_measure(case, **_quiet(metric.a_measure))
        except NotImplementedError:  # a metric of the user's with only the plain form
            await asyncio.wrap_future(
                helpers.submit(lambda: metric.measure(case, **_quiet(metric.measure)))
            )
        if metric.error or metric.score is None:
            raise CannotScore(f"deepeval gave no score: {metric.error or 'it says no more'}")
        passed = metric.is_successful()
        verdicts = plain(getattr(metric, "verdicts", None))
        return Score(
            metric.score,
            None if passed is None else "pass" if passed else "miss",
            metric.reason or "",
            details={"verdicts": verdicts} if verdicts else None,
        )

    def identity(self) -> object:
        kind: object = type(self.metric)
        settings = {key: getattr(self.metric, key, None) for key in _parameters(kind)}
        judged = "model" in vars(self.metric) or "self.model" in _own_source(kind)
        return [_wording(kind), _described(settings, ()), judged and Juror(self.model).identity()]


@cache
def _quietly_import() -> None:
    os.environ["DEEPEVAL_TELEMETRY_OPT_OUT"] = "1"
    os.environ.setdefault("DEEPEVAL_DISABLE_DOTENV", "1")
    library("deepeval.metrics", "deepeval")
    version = metadata.version("deepeval")
    if [int(part) for part in re.findall(r"\d+", version)[:2]] < [4, 2]:
        raise CannotScore(f"deepeval {version} scores some metrics lower-is-better. Upgrade it.")
    # Its pytest plugin may have chosen a backend before the variable was set.
    client = import_module("deepeval.telemetry.client")
    client.set_backend(client.NoopBackend())


def _built(name: str, settings: dict[str, Any]) -> object:
    metrics = import_module("deepeval.metrics")
    kind = getattr(metrics, name, None) or getattr(metrics, f"{name}Metric", None)
    if not isinstance(kind, type):
        raise ValueError(f"deepeval has no metric {name!r}. {suggestion(name, metrics.__all__)}")
    given = dict(settings)
    if "evaluation_params" in given:
        cases = import_module("deepeval.test_case")
        talks = issubclass(kind, metrics.BaseConversationalMetric)
        params = cases.MultiTurnParams if talks else cases.SingleTurnParams
        given["evaluation_params"] = [params(param) for param in given["evaluation_params"]]
    if "model" in inspect.signature(kind).parameters:  # with none, it would ask for an OpenAI key
        given["model"] = judge_class()(Juror(), None, None)
    return kind(**given)


def _quiet(method: Any) -> dict[str, bool]:
    takes = "_show_indicator" in inspect.signature(method).parameters
    return {"_show_indicator": False} if takes else {}


@cache
def _parameters(kind: type) -> list[str]:
    return [name for name in inspect.signature(kind).parameters if name not in _NOT_SETTINGS]


@cache
def _wording(kind: type) -> object:
    """deepeval's prompts change with its version, and a user's metric with its source."""
    return [metadata.version("deepeval"), digest(_own_source(kind))]


@cache
def _own_source(kind: type) -> str:
    """Of the class and its parents, as far as they are not deepeval's."""
    sources = []
    for parent in kind.__mro__:
        if not parent.__module__.startswith(("deepeval.", "abc", "typing")):
            with contextlib.suppress(OSError, TypeError):
                sources.append(inspect.getsource(parent))
    return "".join(sources)


def _described(value: object, within: tuple[int, ...]) -> object:
    """Settings as plain data. They can be graphs of objects, as in a DAG metric."""
    if id(value) in within or len(within) > _MAX_DEPTH:
        return None
    inside = (*within, id(value))
    if isinstance(value, type):
        return value.model_json_schema() if hasattr(value, "model_json_schema") else _wording(value)
    if isinstance(value, list | tuple):
        return [_described(item, inside) for item in value]
    if isinstance(value, dict):
        return {
            key: _described(item, inside)
            for key, item in value.items()
            if isinstance(key, str) and key not in _NOT_SETTINGS and not key.startswith("_")
        }
    if hasattr(value, "__dict__") and not isinstance(value, enum.Enum):
        return _described(vars(value), inside)
    return plain(value)
