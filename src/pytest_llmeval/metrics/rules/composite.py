"""How a metric that is made of others runs them.

One made of rule checks alone runs on the spot, as they do. Any other runs on an event loop that
model calls share, so its rule checks go to threads.
"""

import functools
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from pytest_llmeval.metrics.base import Metric, Sample, Score
from pytest_llmeval.metrics.rules.time_limits import limited
from pytest_llmeval.metrics.scoring import evaluate
from pytest_llmeval.runtime.threads import helpers

T = TypeVar("T")
AT_ONCE = 64  # parts of one score; each plain function among them takes a thread


class Composite(Metric, frozen=True):
    """Its parts are its field `metric` or `metrics`. Its `measure` is marked `@composed`."""

    def is_async(self) -> bool:
        fields: Any = self
        return not all(map(_is_rule, getattr(self, "metrics", None) or [fields.metric]))

    async def _compute(self, work: Callable[[], T]) -> T:
        return await _in_thread(work) if self.is_async() else work()

    async def _scores(self, jobs: Sequence[tuple[Metric, Sample]]) -> list[Score]:
        if not self.is_async():
            return [await evaluate(*job) for job in jobs]
        import asyncio

        waiting = list(enumerate(jobs))[::-1]
        scores: dict[int, Score] = {}

        async def work() -> None:
            while waiting:
                index, job = waiting.pop()
                scores[index] = await from_loop(*job)

        await asyncio.gather(*(work() for _ in range(min(len(waiting), AT_ONCE))))
        return [scores[index] for index in range(len(scores))]

    async def _score(self, metric: Metric, sample: Sample) -> Score:
        return (await self._scores([(metric, sample)]))[0]


def composed(measure: Callable[[Any, Sample], Coroutine[Any, Any, Score]]) -> Any:
    @functools.wraps(measure)
    def run(self: Composite, sample: Sample) -> Any:
        work = measure(self, sample)
        if self.is_async():
            return work
        # A user's function that picks items has the case's time limit, as their metrics do.
        return limited(lambda: _finish(work)) if self.is_ours() else _finish(work)

    return run


async def from_loop(metric: Metric, sample: Sample) -> Score:
    """A metric's score, without holding up the running loop."""
    if _is_rule(metric):
        return await _in_thread(lambda: _finish(evaluate(metric, sample)))
    return await evaluate(metric, sample)


def _is_rule(metric: Metric) -> bool:
    return metric.is_ours() and not metric.is_async()


async def _in_thread(work: Callable[[], T]) -> T:
    import asyncio

    return await asyncio.wrap_future(helpers.submit(work))


def _finish(work: Coroutine[Any, Any, Score]) -> Score:
    """The result of a coroutine that waits for nothing."""
    try:
        work.send(None)
    except StopIteration as done:
        score: Score = done.value
        return score
    raise AssertionError("a rule check waited for something")
