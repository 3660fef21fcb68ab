"""Whether a departure from the baseline is more than its own trials show among themselves."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection

from pytest_llmeval.gate.diagnosis.facts import Topic

CHANCE = 0.005  # that noise is named, for one test


class Noise:
    def __init__(self) -> None:
        self._before: dict[Topic, float] = defaultdict(float)
        self._now: Counter[Topic] = Counter()
        self._trials_before = self._trials_now = 0
        self._varying: Counter[Topic] = Counter()  # cases
        self._outright: dict[Topic, float] = {}  # the least chance of one case's trials

    def add(
        self, varied: dict[Topic, float], before: int, now: list[Collection[Topic]], whole: int
    ) -> None:
        """One case. Trials after the `whole` ones ran because it fell, and are no fair sample."""
        self._trials_before += before
        self._trials_now += len(now[:whole])
        self._now.update(topic for trial in now[:whole] for topic in trial)
        self._varying.update(varied.keys())
        for topic, number in varied.items():
            self._before[topic] += number
        for topic in now[0]:
            if topic not in varied and all(topic in trial for trial in now):
                chance = 1 / math.comb(before + len(now), before)
                self._outright[topic] = min(chance, self._outright.get(topic, 1))

    def explains(self, topic: Topic) -> bool:
        if topic not in self._before:
            return False
        in_all = at_least(
            self._now[topic], self._trials_now, math.ceil(self._before[topic]), self._trials_before
        )
        in_one = self._outright.get(topic, 1) * self._varying[topic]
        return min(in_all, in_one) * len(self._before) > CHANCE


def at_least(found: int, trials: int, found_before: int, trials_before: int) -> float:
    """Fisher's exact test: the chance that so many of all that were found fall in `trials`."""
    total, every = found + min(found_before, trials_before), trials + trials_before
    return math.fsum(
        math.exp(ways(trials, n) + ways(trials_before, total - n) - ways(every, total))
        for n in range(found, min(total, trials) + 1)
    )


def ways(size: int, chosen: int) -> float:
    return math.lgamma(size + 1) - math.lgamma(chosen + 1) - math.lgamma(size - chosen + 1)
