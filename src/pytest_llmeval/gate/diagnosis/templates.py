"""Which lines of a step's prompts are its template's: those that different cases share.

A line that has something else in it for each case is kept with a hole there.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import NamedTuple

from pytest_llmeval.gate.diagnosis.facts import in_most
from pytest_llmeval.gate.diagnosis.text import HOLE, words_of

Trigram = tuple[str, ...]
FEW = 3  # prompts: what so few share, or do not, says little
_NEARLY_ALL = 0.8
_PHRASE, _LONG_PHRASE = 3, 5  # words
_LABEL = re.compile(rf"\W*[^\W\d][^{{]*[:=>] ?\W?{re.escape(HOLE)}")


class Line(NamedTuple):
    sent: str
    blanked: str  # with holes for the case's input and for what earlier steps gave
    upstream: bool  # it has holes of the second kind
    framing: bool  # it is in a system message, or around the case's input


Prompt = list[Line]


@dataclass
class Template:
    lines: set[str] = field(default_factory=set)
    trigrams: set[Trigram] = field(default_factory=set)

    def pattern(self, line: Line) -> str:
        """What the template has of a line, which may be nothing."""
        for text in (line.sent, line.blanked):
            if text in self.lines:
                return text
        words = line.blanked.split()
        kept: set[int] = set()
        for last, trigram in enumerate(_trigrams(words) if self.trigrams else ()):
            if trigram in self.trigrams:
                kept.update(range(max(last - 2, 0), min(last + 1, len(words))))
        return _with_holes(words, kept) if kept else ""

    def lines_in(self, prompts: list[Prompt], before: Collection[str]) -> list[str]:
        """A line keeps the form that it has in `before`, unless the template has added to it."""
        holed = [old for old in before if HOLE in old]
        found: list[str] = []
        for line in dict.fromkeys(chain(*prompts)):
            if line.sent in before:
                found.append(line.sent)
                continue
            new = self.pattern(line)
            fitting = [old for old in holed if _fits(old, line.sent)]
            found += [old for old in fitting if _size(new) < _size(old) + _PHRASE] or [new]
        return [line for line in dict.fromkeys(found) if line]


def learn(cases: list[list[list[Prompt]]], share: float) -> Template:
    """From each trial's prompts in each case. A whole line counts from that `share` of them."""
    each: list[Collection[str | Trigram]]
    each = [in_most([_parts(chain(*prompts)) for prompts in trials]) for trials in cases]
    template = Template()
    if len(cases) == 1:  # such as a pipeline's run, whose calls stand in for cases
        steady, prompts = set(each[0]), set(map(tuple, cases[0][0]))
        each = [steady & _parts(prompt) for prompt in prompts]
        if len(prompts) <= FEW:
            framing = {line.blanked for line in chain(*prompts) if line.framing}
            template.lines = set(filter(_says_something, framing.intersection(steady)))
    enough = max(2, min(FEW, len(each) // 2), math.ceil(share * len(each)))
    for part, number in Counter(chain(*each)).items():
        if isinstance(part, tuple):
            if number >= max(enough, _NEARLY_ALL * len(each)):
                template.trigrams.add(part)
        elif number >= enough and _says_something(part):
            template.lines.add(part)
    return template


def _parts(lines: Iterable[Line]) -> set[str | Trigram]:
    parts: set[str | Trigram] = set()
    for line in lines:
        parts.update(_trigrams(line.blanked.split()), () if line.upstream else [line.blanked])
    return parts


def _trigrams(words: list[str]) -> Iterator[Trigram]:
    padded = ["", "", *words, "", ""]
    return zip(padded, padded[1:], padded[2:], strict=False)


def _with_holes(words: list[str], kept: set[int]) -> str:
    """Any two texts share a few words, so a template's must be many or stand at an end."""
    parts: list[str] = []
    for shared, group in groupby(range(len(words)), kept.__contains__):
        run = list(group)
        telling = run[0] == 0 or run[-1] == len(words) - 1 or len(run) >= _LONG_PHRASE
        if shared and (telling or 2 * len(kept) >= len(words)):
            parts += (words[place] for place in run)
        elif parts[-1:] != [HOLE]:
            parts.append(HOLE)
    line = " ".join(parts)
    one_word = len(kept) == len(words) - 1 and HOLE not in words
    return line if _size(line) >= (1 if one_word or _LABEL.match(line) else _PHRASE) else ""


def _says_something(line: str) -> bool:
    return HOLE not in line or _size(line) > 0


def _size(pattern: str) -> int:
    return sum(not word.isdigit() for word in words_of(pattern))


def _fits(pattern: str, line: str) -> bool:
    first, *middle, last = (piece.strip() for piece in pattern.split(HOLE))
    if not (line.startswith(first) and line.endswith(last)):
        return False
    rest = line[len(first) :]
    for piece in filter(None, [*middle, last]):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return True
