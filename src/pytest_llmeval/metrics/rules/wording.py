"""How the checks read prose: its typography, where a word ends, and what is negated."""

import re
from functools import lru_cache

from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.metrics.rules.common import LETTER

_PLAIN = {
    "'": "‘’‚‛ʼ′",
    '"': "“”„‟«»″",
    "-": "‐‑‒–—―−",
    " ": "\u00a0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u3000",
    "...": "…",
    "": "\u00ad\u200b\u2060\ufeff",  # a soft hyphen, and spaces of no width
}
_TYPOGRAPHY = (
    {ord(mark): plain for plain, marks in _PLAIN.items() for mark in marks}
    | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full-width ASCII
    | dict(enumerate(("ff", "fi", "fl", "ffi", "ffl"), 0xFB00))
)
_TYPESET = re.compile(f"[{''.join(map(chr, _TYPOGRAPHY))}]+")

SIGN = rf"(?<!{LETTER}|[)\]%-])-"  # a hyphen that joins nothing is a minus
_PART = rf"[{LETTER}\p{{M}}]"
# Between two characters of one word or number. Like LETTER, it needs (?V1).
_INSIDE = rf"""(?x:
    (?<={_PART}) (?={LETTER}) | (?<=\p{{L}}\p{{M}}?) (?=[\p{{M}}--\p{{Variation_Selector}}])
  | (?<=\d) (?=[.,:/]\d) | (?<=\d[.,:/]|(?<![\w.])\.) (?=\d)
  | (?<=(?<!\d)\d{{1,3}}) (?=\x20\d{{3}}(?!\d)) | (?<=(?<!\d)\d{{1,3}}\x20) (?=\d{{3}}(?!\d))
  | (?<={SIGN}\p{{Sc}}?) (?=\p{{Sc}}?\d)
  | (?<=[nN]) (?=['’][tT]\b) )"""

_CLAUSE_END = re.compile(r"[.;:!?\n。]|,(?! ?n?or\b)|\b(?:and|(?<!anything )but|because|so)\b| - ")
_NEGATION = re.compile(
    r"""(?x) \b(?: not(?!\ (?:only|just)\b) | cannot | never | neither | nor | hardly | scarcely
                 | nothing | far\ from | anything\ but | rather\ than | instead\ of | other\ than
                 | less\ than | rul(?:e|es|ed|ing)\ out | eliminat\w+ | (?<!no\ )(?<!a\ )doubt
                 | no\ (?:way|means|longer) | не | nicht | kein\w* | pas | não )\b | n't\b
    | (?: \b(?:no|non|without) | [不非][是太算]? ) [\s-]*
      (?:(?:an?|es|very|\w+ly)\s+)? [*_"'(]* $"""
)
# What, after a label or a letter, says that it is not the answer.
REJECTED = r"""(?xi: [)\]*_"']{0,3} (?: \?\ no\b | で[はも]?(?:な|あり) | じゃな | 是?错 | 不[对正]
    | \ (?: is | was | seems | looks | would\ be | must\ be | can\ be ) \ (?:also\ |\w+ly\ )?
        (?: wrong | incorrect | false | invalid | ruled\ out | eliminated | a\ distractor
          | unlikely | impossible | misleading | an?\ (?:\w+\ )?(?:mistake|trap|error)
          | not\ (?:correct|right|true|it|the) )\b
    | \ (?: isn't | can't\ be | cannot\ be | wouldn't\ be ) \ (?:correct|right|true|it|the)\b
    | \ does(?:n't|\ not)\ (?:fit|apply|work|make|match) | \ fails\b ) )"""


def plain_typography(text: str) -> str:
    """With the quotes, dashes, spaces and letters of a keyboard."""
    return text if text.isascii() else _TYPESET.sub(lambda run: run[0].translate(_TYPOGRAPHY), text)


def whole(*parts: str) -> str:
    """A pattern for any of `parts`, the longest first, where it is no piece of a word or number."""
    names = "|".join(map(library("regex").escape, sorted(parts, key=len, reverse=True)))
    return f"(?={names})(?!{_INSIDE})(?:{names})(?!{_INSIDE})"


def is_negated(text: str, start: int) -> bool:
    """Whether the clause that leads up to `start` denies what stands there."""
    return _denies(text[max(start - 60, 0) : start].lower())


@lru_cache(maxsize=256)
def _denies(lead: str) -> bool:
    return bool(_NEGATION.search(_CLAUSE_END.split(lead)[-1]))
