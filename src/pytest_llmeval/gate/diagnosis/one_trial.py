"""Which departures are more than noise, where a baseline of one trial cannot show what varies.

The cases stand in for trials: chance takes as many of them one way as the other.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from pytest_llmeval.gate.diagnosis.differences import Departure
from pytest_llmeval.gate.diagnosis.facts import Topic
from pytest_llmeval.gate.diagnosis.noise import CHANCE, at_least, ways
from pytest_llmeval.gate.diagnosis.templates import FEW
from pytest_llmeval.runs.verdict import SELDOM_RANDOM

Departed = Mapping[str, list[Departure]]  # by case
_WRITTEN_BY_A_MODEL = ("arguments", "sequence")


def evident(departed: Departed, broken: set[str]) -> set[Topic]:
    having: dict[Topic, dict[str, int]] = defaultdict(dict)  # how many values, in each case
    for case, found in departed.items():
        for topic, _, values in found:
            having[topic][case] = len(values)
    if not having:
        return set()
    broken, chance = broken.intersection(departed), CHANCE / len(having)
    real = set(_same_in_many(departed, chance))
    others = len(departed) - len(broken)
    real.update(t for t, sizes in having.items() if _in_the_broken(sizes, broken, others) <= chance)
    if not real or others >= FEW:  # with no others to show that it is steady, only as a last resort
        real |= _only_leads(having, broken or set(departed if len(departed) < FEW else ()))
    # What is lost and what takes its place are one difference.
    return real | {_opposite(topic) for topic in real if topic.aspect != "step"}


def _same_in_many(departed: Departed, chance: float) -> Iterator[Topic]:
    """Where a value is lost, or gained, by all cases or by more than a sign test allows."""
    moves = Counter(
        (topic, value)
        for found in departed.values()
        for topic, _, values in found
        for value in set(values)
    )
    for (topic, value), cases in moves.items():
        back = moves[_opposite(topic), value]
        enough = (min if topic.aspect in SELDOM_RANDOM else max)(FEW, len(departed))
        if (cases >= enough and not back) or _heads(cases, cases + back) <= chance:
            yield topic


def _in_the_broken(sizes: dict[str, int], broken: set[str], others: int) -> float:
    """The chance that broken cases stand out so. Where all lose a passage, they may lose two."""
    chances = []
    for least in set(sizes.values()):
        among = Counter(case in broken for case, size in sizes.items() if size >= least)
        chances.append(at_least(among[True], len(broken), among[False], others))
    return min(chances) * len(chances)


def _only_leads(having: Mapping[Topic, dict[str, int]], suspects: set[str]) -> set[Topic]:
    """What all these cases have, if no other case differs at all, as in a steady application."""
    if not all(cases.keys() <= suspects for cases in having.values()):
        return set()
    return {
        topic
        for topic, cases in having.items()
        if cases.keys() == suspects
        and (len(cases) >= FEW or topic.aspect not in _WRITTEN_BY_A_MODEL)
    }


def _opposite(topic: Topic) -> Topic:
    return topic._replace(gained=not topic.gained)


def _heads(least: int, tosses: int) -> float:
    return math.fsum(
        math.exp(ways(tosses, n) - tosses * math.log(2)) for n in range(least, tosses + 1)
    )
