"""What a metric is: an immutable value with one scoring method."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar, TypeVar, overload

import msgspec

from pytest_llmeval.cases.case import Case
from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.metrics import traced
from pytest_llmeval.outputs.calls import ToolCall, listed_calls
from pytest_llmeval.outputs.reading import Reading, read
from pytest_llmeval.runs.records import Outcome, Span, Usage, passes
from pytest_llmeval.runtime.loops import Loop, model_loop, user_loop

F = TypeVar("F")
_is_async = functools.cache(inspect.iscoroutinefunction)
REGISTRY: dict[str, type["Metric"]] = {}


class CannotScore(LlmevalError):
    """A metric lacks what it needs. The score is an error with this message."""


class Score(msgspec.Struct, frozen=True):
    """`value` runs from 0 to 1. Left out, `outcome` follows from it."""

    value: float | None = None
    outcome: Outcome | None = None
    reason: str = ""
    confidence: float | None = None
    details: dict[str, Any] | None = None


Measured = bool | float | Score


class Sample(msgspec.Struct, frozen=True, dict=True):
    """What a metric sees: the output, and the case's fields with those given to `score()`."""

    output: Any
    case: Case
    fields: dict[str, Any] = {}
    usage: Usage | None = None  # the application's, in this trial
    latency: float | None = None
    app_spans: Sequence[Span] = ()
    one_of_several: bool = False  # the test scores other outputs too, which share those spans

    def __getitem__(self, name: str) -> Any:
        return self.fields[name] if name in self.fields else self.case[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            if name in _UNLESS_A_COLUMN:
                return _UNLESS_A_COLUMN[name](self)
            raise AttributeError(*error.args) from None

    def get(self, name: str, default: object = None) -> Any:
        return self.fields[name] if name in self.fields else self.case.get(name, default)

    def require(self, name: str) -> Any:
        """A field that must be there and not blank."""
        value = self.get(name)
        parts = value if isinstance(value, list | tuple) else [value]
        if all(part is None or (isinstance(part, str) and not part.strip()) for part in parts):
            raise CannotScore(
                f"the {name} is empty. Add {name!r} to the case, or pass {name}= to score()."
            )
        return value

    @functools.cached_property
    def reading(self) -> Reading:
        """The output's answer, reasoning, tool calls and attachments."""
        return read(self.output)

    @property
    def text(self) -> str:
        """The answer, without any reasoning: JSON where it is a structure."""
        reading = self.reading
        if not reading.text and reading.attachments:
            raise CannotScore("the output is a file, with no text. Use a judge, such as Rubric().")
        return reading.text

    def stated_calls(self) -> list[ToolCall] | None:
        """Those that the test passed, or that a dataset has beside the output that it holds."""
        if "tool_calls" in self.fields:
            name = "tool_calls"
        elif self.get("tools_called") is not None and self.output == self.case.get("output"):
            name = "tools_called"
        else:
            return None
        if (calls := listed_calls(self[name], stated=True)) is None:
            raise CannotScore(f"{name} must list names, or objects with a 'name'. Correct it.")
        return calls

    def traced_steps(self) -> list[traced.Step] | None:
        """The tool calls that only the trace shows, as it does for an agent's last reply."""
        if self.stated_calls() is not None:
            return None
        own = self.reading.tool_calls
        if not own:
            return None if own == [] and self.one_of_several else traced.steps(self.app_spans)
        if any(call.arguments is not None for call in own):
            return None
        # A list of names may as well be the answer, as it is where other tools were called.
        steps, names = traced.steps(self.app_spans), {call.name for call in own}
        return steps if steps and names.isdisjoint(step.call.name for step in steps) else None

    def calls_made(self) -> list[ToolCall]:
        if (calls := self.stated_calls()) is None:
            steps = self.traced_steps()
            calls = self.reading.tool_calls if steps is None else [step.call for step in steps]
        if calls is None:
            raise CannotScore(
                "neither the output nor the trace shows which tools were called. Score the "
                'messages, pass tool_calls=[...] to score(), or use @traceable(kind="tool").'
            )
        return calls


# A dataset may have a column of any of these names.
_UNLESS_A_COLUMN: dict[str, Callable[[Sample], object]] = {
    "reasoning": lambda sample: sample.reading.reasoning,
    "attachments": lambda sample: sample.reading.attachments,
    "tool_calls": Sample.calls_made,
    "spans": lambda sample: list(sample.app_spans),
}


class Metric(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Subclass it, declare settings as fields, and write `measure`, plain or async.

    A number passes from `threshold` up, or from it down with `higher_is_better=False`. A metric
    runs only where those that it `needs`, by name, have passed.
    """

    name: str = ""
    threshold: float = 0.5
    needs: tuple[str, ...] | str = ()
    higher_is_better: bool = True

    requires: ClassVar[tuple[str, ...]] = ()  # the fields of a case that it reads
    # A built-in class raises it by 1 in a release that changes its results, and its subclasses'.
    revision: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A private base may hold the method for a family of metrics.
        family = [cls, *(base for base in cls.__bases__ if base.__name__.startswith("_"))]
        scores = any(vars(kind).keys() & {"measure", "question"} for kind in family)
        if scores and not cls.__name__.startswith("_"):
            REGISTRY.setdefault(default_name(cls), cls)

    def __post_init__(self) -> None:
        if not self.name:
            msgspec.structs.force_setattr(self, "name", default_name(type(self)))
        needs = (self.needs,) if isinstance(self.needs, str | Metric) else self.needs
        msgspec.structs.force_setattr(self, "needs", tuple(getattr(n, "name", n) for n in needs))
        if not 0 <= self.threshold <= 1:
            raise ValueError(f"threshold={self.threshold!r} must be from 0 to 1.")
        if not isinstance(self.higher_is_better, bool):
            raise ValueError(f"higher_is_better={self.higher_is_better!r} must be true or false.")
        if not self.higher_is_better and _has_own_direction(type(self).measure):
            raise ValueError(f"{self.name} decides itself what passes. Put it in Not() instead.")

    def measure(self, sample: Sample) -> Measured | Awaitable[Measured]:
        raise NotImplementedError(f"{type(self).__name__} needs a measure(self, sample) method.")

    def held_back(self, unmet: Score) -> Score:
        """Its score where a metric that it needs has not passed."""
        return unmet

    def is_async(self) -> bool:
        """Whether it awaits something, and so is started beside the other metrics."""
        return _is_async(type(self).measure)

    def only_computes(self) -> bool:
        """Whether it is sure to call no model, and to wait for nothing else."""
        return False

    def identity(self) -> object:
        """What, beside its fields, would make this another metric if it changed."""
        return None


class RuleCheck(Metric, frozen=True):
    """A metric that works its score out from the sample alone."""

    revision = 1

    def only_computes(self) -> bool:
        return True


def never_blocks(method: F) -> F:
    """Marks a method whose coroutine may run on the loop of model calls.

    Any other runs on the tests' loop, where it can use their async clients, and they can block it.
    """
    vars(method)["never_blocks"] = True
    return method


def either_direction(method: F) -> F:
    """Marks a built-in `measure` that honours `higher_is_better`."""
    vars(method)["either_direction"] = True
    return method


def _has_own_direction(method: object) -> bool:
    return method.__module__.startswith("pytest_llmeval.") and not hasattr(
        method, "either_direction"
    )


def loop_for(method: object) -> Loop:
    return model_loop if hasattr(method, "never_blocks") else user_loop


def settled(score: Score, metric: Metric) -> Score:
    """The score with its outcome filled in."""
    if score.outcome or score.value is None:
        return score
    passed = passes(score.value, metric.threshold, metric.higher_is_better)
    return msgspec.structs.replace(score, outcome="pass" if passed else "miss")


def with_details(score: Score, **details: object) -> Score:
    return msgspec.structs.replace(score, details=(score.details or {}) | details)


def default_name(kind: type) -> str:
    return _snake_case(kind.__name__)


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def defaults(kind: type[Metric]) -> dict[str, object]:
    """Each setting's default, or NODEFAULT."""
    return {
        f.name: f.default if f.default_factory is msgspec.NODEFAULT else f.default_factory()
        for f in msgspec.structs.fields(kind)
    }


MetricFunction = Callable[[Sample], Any]


class FunctionMetric(Metric, frozen=True):
    function: MetricFunction

    @either_direction
    def measure(self, sample: Sample) -> Any:
        return self.function(sample)

    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    def __call__(self, sample: Sample | None = None, /, **settings: Any) -> Any:
        """Call the function, or with no sample make a variant: `is_short(name="brief")`."""
        if sample is not None:
            return self.function(sample)
        return FunctionMetric(**msgspec.structs.asdict(self) | settings)


del REGISTRY["function_metric"]


@overload
def metric(function: MetricFunction, /) -> FunctionMetric: ...
@overload
def metric(
    *,
    name: str = "",
    threshold: float = 0.5,
    needs: tuple[str, ...] | str = (),
    higher_is_better: bool = True,
) -> Callable[[MetricFunction], FunctionMetric]: ...
def metric(function: Any = None, /, **settings: Any) -> Any:
    """Make a metric of a function that returns a bool, a number from 0 to 1, or a Score."""
    if function is None:
        return lambda function: metric(function, **settings)
    named = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    settings["name"] = settings.get("name") or named.strip("<>")
    return FunctionMetric(function, **settings)
