"""How many cases of a test run at once, and whether in workers or in pytest's own process."""

import pytest

from pytest_llmeval.config.policy import Policy
from pytest_llmeval.plugin.collect import EvalTest
from pytest_llmeval.plugin.fixtures import uses_only_ours


class Isolation:
    def __init__(self, config: pytest.Config, policy: Policy) -> None:
        self._asked: int | None = config.option.llmeval_concurrency
        self._policy = policy
        self.debugging = config.getoption("usepdb", False) or config.getoption("trace", False)
        self._workers: dict[str, int] = {}

    def concurrency(self, test: EvalTest) -> int | None:
        return self._asked or test.concurrency or self._policy.concurrency

    def width(self, test: EvalTest) -> int:
        return self.concurrency(test) or 1

    def workers(self, item: pytest.Item, test: EvalTest) -> int:
        """0 for a test that runs in pytest's own process."""
        if test.id not in self._workers:
            here = self.debugging or (test.isolation or self._policy.isolation) == "thread"
            # A YAML eval of built-in metrics has no state to keep apart.
            ours = getattr(item.function, "runs_no_user_code", False)  # type: ignore[attr-defined]
            here |= ours and not test.isolation and uses_only_ours(item)
            self._workers[test.id] = 0 if here else self.width(test)
        return self._workers[test.id]
