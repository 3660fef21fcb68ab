"""Whether an output's quotes stand in their source."""

import re
from itertools import pairwise

from pytest_llmeval.files import plain
from pytest_llmeval.metrics.base import Sample, Score
from pytest_llmeval.metrics.rules.common import LETTER, compiled, folded, leaves, miss
from pytest_llmeval.metrics.rules.itemized import PASSED, Itemized, Picker
from pytest_llmeval.metrics.rules.json_values import parsed
from pytest_llmeval.metrics.rules.time_limits import limited
from pytest_llmeval.metrics.rules.wording import SIGN, plain_typography

_QUOTE = (
    r'(?<!\d)"([^"]++)"|„([^„“”]++)[“”]|“([^“”]++)”|«([^«»]++)»|「([^「」]++)」|『([^『』]++)』'
    r"|^ {0,3}> ?(.++)"
)
_GAP = r"\[?(?:\.{3,}+|…++)\]?"
# Punctuation is left out, except where it is a part of a number or changes the meaning.
_TOKEN = rf"""(?V1x) (?:{SIGN}(?=\p{{Sc}}?\.?\d)\p{{Sc}}?)? (?:(?<![\w.])\.)?
        \d++ (?:[.,:/]\d++)*+ [{LETTER}\p{{M}}]*+ %?
    | {LETTER} [{LETTER}\p{{M}}]*+ (?:'t\b)? | [\p{{L}}\p{{N}}]\p{{M}}*+
    | \p{{Sc}} | [<>≤≥≠±](?=\x20?-?\d)"""


class QuotesInSource(Itemized, frozen=True):
    """The share of the output's quotes that stand word for word in the case's `context`.

    Quotes are the items of a list, or those that `items` picks, or in prose what stands between
    quotation marks or after ">". `source` names another field to search. Case, spacing and
    punctuation are ignored, but not a number's sign, decimals or currency. "..." may skip words
    within a passage. With no quote, it misses.
    """

    source: str = "context"
    items: Picker = None
    requires = ("context",)
    revision = 1

    def measure(self, sample: Sample) -> Score:
        passages = list(leaves(plain(sample.require(self.source))))
        if self.items is None and not isinstance(parsed(sample, fenced=True), list | dict):
            marked = re.findall(_QUOTE, sample.text, re.MULTILINE)
            quotes: list[str] | Score = ["".join(groups) for groups in marked]
        else:
            quotes = self._items(sample)
        if isinstance(quotes, Score):
            return quotes
        source, absent = _Source(passages), miss(f"is not in the {self.source}")
        results = ((quote, PASSED if source.holds(quote) else absent) for quote in quotes)
        return limited(lambda: self._share(results, "quotes"))


def _padded(text: str) -> str:
    """Its words and numbers with a space around each, so that `in` finds only whole ones."""
    text = folded(plain_typography(text.replace("—", " ")))
    return f" {' '.join(compiled(_TOKEN).findall(text.replace(' %', '%')))} "


class _Source:
    def __init__(self, passages: list[str]) -> None:
        self._raw = "\n".join(passages)
        self._text = "\n".join(map(_padded, passages))
        tokens = self._text.split()
        # Most invented quotes fail on a word or a pair of words, which spares them a search.
        self._words, self._pairs = set(tokens), set(pairwise(tokens))
        self._known: dict[str, bool] = {}

    def holds(self, quote: object) -> bool:
        if not isinstance(quote, str):
            return False
        if quote not in self._known:
            self._known[quote] = self._search(quote)
        return self._known[quote]

    def _search(self, quote: str) -> bool:
        parts = [part for part in map(_padded, re.split(_GAP, quote)) if part.strip()]
        if not parts:  # emoji alone, say
            return bool(quote.strip(" .…\n")) and quote.strip() in self._raw
        for tokens in map(str.split, parts):
            if tokens[0] not in self._words or not self._pairs.issuperset(pairwise(tokens)):
                return False
        text, start = self._text, 0
        while (at := text.find(parts[0], start)) >= 0:
            start = text.find("\n", at) % (len(text) + 1)  # the end of this passage
            for part in parts:
                if (at := text.find(part, at, start)) < 0:
                    break
                at += len(part) - 1
            else:
                return True
        return False
