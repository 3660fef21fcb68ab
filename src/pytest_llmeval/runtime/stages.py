"""Work that several evals read, such as a pipeline's run. It is done once per trial."""

import functools
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar, overload

from pytest_llmeval.runtime.context import Trial, current, off_the_clock

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Stage:
    function: Callable[..., Any]
    group: str | None


class StageValue(NamedTuple):
    value: Any
    masked: bool  # it was made from a reply that is recorded with a mask
    repeated: bool  # it called no model, though it did in the first trial

    def read_by(self, reader: Trial) -> Any:
        reader.read_stage, reader.masked = True, reader.masked or self.masked
        reader.repeats_draw |= self.repeated
        return self.value


class Provider(Protocol):
    def __call__(self, stage: Stage, reader: Trial, args: Any, kwargs: Any) -> Future[StageValue]:
        """The stage's value in the reader's trial."""


stages: list[Stage] = []
providers: list[Provider] = []  # the run's, while there is one


@overload
def per_trial(function: F, /) -> F: ...
@overload
def per_trial(*, group: str | None = None) -> Callable[[F], F]: ...
def per_trial(function: Any = None, /, *, group: str | None = None) -> Any:
    """Run a function once per trial and arguments, however many cases and evals call it.

    Its usage, latency and trace are reported and gated under its own name, not its callers'.
    Outside an eval it is the plain function.
    """
    if function is None:
        return functools.partial(per_trial, group=group)
    stages.append(stage := Stage(function, group))

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        import asyncio

        if not providers or (reader := current()) is None:
            return await function(*args, **kwargs)
        with off_the_clock():
            pending = asyncio.wrap_future(providers[-1](stage, reader, args, kwargs))
            return (await asyncio.shield(pending)).read_by(reader)

    def called(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not providers or (reader := current()) is None:
            return function(*args, **kwargs)
        with off_the_clock():
            return providers[-1](stage, reader, args, kwargs).result().read_by(reader)

    return functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else called)
