"""An alert's text, at the length that a service takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pytest_llmeval.runs.wording import count
from pytest_llmeval.views.markdown import quiet


@dataclass(frozen=True)
class Message:
    title: str
    lines: list[str]  # the most important first
    link: str | None = None
    good: bool = False

    def body(self, fits: Callable[[str], bool]) -> str:
        """With as many whole lines as fit. The link stays, since the rest is to be read there."""
        bodies = list(self._bodies())
        return next(filter(fits, bodies), self.link or bodies[-1])

    def _bodies(self) -> Iterator[str]:
        lines = [quiet(line) for line in self.lines]
        for left_out in range(len(lines) + 1):
            note = f"({count(left_out, 'more line')} left out)" if left_out else None
            yield "\n".join(filter(None, [*lines[: len(lines) - left_out], note, self.link]))
