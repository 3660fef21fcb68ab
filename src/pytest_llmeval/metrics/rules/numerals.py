"""The numbers in a text, each read whole or not at all."""

import decimal
import re
import unicodedata
from decimal import Decimal
from typing import Any, NamedTuple

from pytest_llmeval.metrics.rules.common import compiled
from pytest_llmeval.metrics.rules.wording import SIGN, plain_typography

WIDE = decimal.Context(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[])
_SEARCHED = 20_000  # characters before the last digit: room for a list of sources after the answer
_AROUND = 100  # characters that can bear on a number

_POWERS = {
    2: "hundred 百",
    3: "thousand k tausend mille тыс тысяча тысячи тысяч 千 천 ألف آلاف हज़ार हजार ribu nghìn",
    4: "万 萬 만",
    5: "lakh lakhs लाख",
    6: "million millions m mm mn mln millionen mio millón millones milhão milhões milione milioni "
    "млн миллион миллиона миллионов مليون ملايين juta triệu",
    7: "crore crores करोड़",
    8: "亿 億 억",
    9: "billion billions b bn milliard milliards milliarde milliarden mrd miliardo miliardi bilhão "
    "bilhões млрд миллиард миллиарда миллиардов مليار",
    12: "trillion trillions tn billionen billón billones трлн 兆",
    15: "quadrillion",
}
_SCALES = {"dozen": 12} | {
    word: 10**power for power, words in _POWERS.items() for word in words.split()
}
_WORDS = "|".join(word for word in _SCALES if len(word) > 2 or word in ("mn", "bn"))
# "25m" is a length and "300 K" a temperature, but "$25m" and "$300 K" are sums of money.
_SCALE = rf"""(?: [\x20-]?(?P<scale>(?i:{_WORDS}))\b
    | \x20?(?P<scale>[百千万萬亿億兆천만억])(?![克米瓦卡焦帕分字赫])
    | (?P<scale>[kKMB])\b
    | (?<=\p{{Sc}}\x20?[\d.,]{{1,20}}) \x20?(?P<scale>(?i:k|mm?|b|tn))\b )"""
_GAPS = r"\x20'_"
# It takes in all that belongs to it, so that no part of "1,234" or "12:30" is read alone.
_DIGITS = rf"""(?: \d{{1,3}} (?:[{_GAPS}]\d{{3}}(?!/?\d))++ | \d++ | (?<![\w.)]) \.\d++ )
    (?: [.,:]\d++ | \x20?/\x20?\d++ | \^\{{?-?\d++ | [eE][-+]?\d++ )*+"""
_NUMBER = rf"""(?V1x)
    (?: (?P<sign> {SIGN} | (?<!\d\x20)\b(?i:minus|negative)\x20 | [负負] ) (?:\p{{Sc}}\x20?)? )?
    (?P<digits> {_DIGITS} )
    (?: \x20(?:and\x20)? (?P<fraction> \d++/\d++(?![.,/]\d) | (?<=and\x20)a\x20half ) )?
    (?: {_SCALE}++ (?: \x20?(?P<digits>{_DIGITS}) {_SCALE}++ )*+
        (?: (?<=[\p{{Han}}\p{{Hangul}}]) (?P<digits>{_DIGITS}) )? )?"""

_MARKS = r"\d{1,3}(?:\x20?[,;-]\x20?(?:pp?\.\x20?)?\d{1,3}){0,20}"
# In this order, they leave numbers written in one way, and nothing that only looks like one.
_REWRITES = (
    (r"\\[nt](?=[-\d])", "\n"),  # as JSON writes them
    (r"(?:https?://|www\.)[^\s)\]]++", "link"),
    (r"(?m)(?<=\S\s{1,9})^\[\^?\d{1,3}\]:?\x20\p{L}.*+", ""),  # an entry in a list of sources
    (
        r"(?<!^\s{0,9}|\[|(?i:\bis|=|answer\W{0,2}:|result:|total:)[\x20*]{0,4})"
        rf"\^?\[\^?{_MARKS}\]|【[^【】]{{0,80}}†[^【】]{{0,80}}】|(?<=.)【\d{{1,3}}】",
        " ",
    ),
    (r"(?i)[(\[](?:see\x20)?(?:source|ref|doc|page|pp?\.)[^()\[\]]{0,80}[)\]]", " "),
    (r"\[[^\[\]]{1,80}\.(?:pdf|md|txt|html?|docx?)\b[^\[\]]{0,40}\]", " "),
    (r"[(\[]\p{Lu}[\p{L}\x20&.,]{1,40}\x20(?:19|20)\d\d[a-z]?(?:\]|(?<=[.,]\x20\w+)\))", " "),
    (r"<sup>(-?\d{1,9})</sup>|(?<=10)\*\*(-?\d)", r"^\1\2"),
    (r"\{([,.])\}", r"\1"),
    (r"(?<=-)\\[,;]|\\!|\\left|\\right|\\displaystyle|\^\{?\\circ\}?|\\(?=[$%])", ""),
    (r"(?:\\[,;:\x20]|\\q?quad|(?<=\d)~(?!\x20?\d))\x20?", " "),
    (r"\\(?:text|math|mbox)[a-z]{0,4}\{([^{}]*+)\}", r"\1"),
    (r"\\times|\\cdot|(?<=\d\x20?)[x·](?=\x20?\d)", "×"),
    (r"\\[dtc]?frac\x20?(\d)\x20?(\d)", r"\\frac{\1}{\2}"),
    (r"-\x20?(\\[dtc]?frac\{)-|(\\[dtc]?frac\{)-(?=[\d.,]++\}\{-)([^-]++)-", r"\1\2\3"),
    (r"(\\[dtc]?frac\{)([\d.,]++\}\{)-", r"\1-\2"),
    (r"(?<=\d)(?=\\[dtc]?frac)", " "),
    (r"\\[dtc]?frac\{\x20?(-?[\d.,]++)\x20?\}\{\x20?([\d.,]++)\x20?\}", r"\1/\2"),
    (r"(?<=\d)\x20{0,2}[×*]\x20{0,2}10\^(?:[{(]([-+]?\d++)[})]|([-+]?\d++))", r"e\1\2"),
    (  # H2O, m^2, x_1, GPT-4
        r"(?<![\dA-Za-z\\])(?!(?:USD|EUR|GBP|JPY|CNY|INR|CHF|Rs)-?\d)([A-Za-z]++)"
        r"(?:(?<=[A-Za-z]{2})-|[_^]\{?-?)?\d++(?:\.?[\dA-Za-z])*+",
        r"\1",
    ),
    (r"(?<=[^\d)}\s])\^\d++", ""),  # a footnote
    (r"(?<=\S)\x20{2,}+", " "),
)

_OPERAND = r"(?:\d[a-z%]?|[)}π]|\\pi|(?<![\w'])[b-z])"
_OPERATOR = r"(?:[-+*×÷/^±]|\*\*|\\div|\\pm|\+/-)"
_FUNCTION = r"(?:[√∛]|\\(?:[dtc]?frac|binom|overline|bar|dot)|\b(?:sqrt|log|ln|sin|cos|tan|exp))"
_UNIT = r"(?:\x20?(?:%|°[CF]?|\p{Sc}|[a-z]{1,3}\b))?"
_MEASURES = r"percent|(?:second|minute|hour|day|week|month|year|dollar|euro|degree)s?"
# What, before or after a number, makes it a part of a range, a choice, a sum or a formula.
_PART_AFTER = rf"""(?x) (?:
    (?: {_OPERAND} (?: {_OPERATOR} | \x20{_OPERATOR}\x20 ) \(? | [±×÷^]\x20?[({{]? | \}}\{{
      | {_FUNCTION} (?:_\{{?\w\}}?|\[\d\])? \x20?[({{\[]?
      | (?<!\b(?:rose|fell|grew|went|\w+creased|dropped|changed|up|down)\x20from\x20\S{{0,20}})
        \d (?:{_UNIT}|\x20(?:{_WORDS}|{_MEASURES})) (?: \x20?[-~〜到至或]\x20?
          | ,?\x20(?:to|through|or|bis|oder|à|ou|до|или)\x20 )
      | \d\x20(?:out\x20of|plus|minus|times|divided\x20by|over|in(?=\x20\d{{1,3}}\b))\x20
      | \b(?i:between|zwischen|entre)\x20\S{{0,3}}\d[^\n]{{0,30}}\x20(?:and|und|et|y)\x20
      | \d\x20?(?:h|hours?|hrs?|min|minutes?|ft|feet|foot|'|lbs?|dollars?),?\x20?(?:and\x20)?
      | [(\[{{] (?:-?[\d./]+,\x20?)+ (?=[^,\x20]*[)\]}}]) )
    \p{{Sc}}? )"""
_PART_BEFORE = rf"""(?x) \}}\{{ | \.?\\(?:overline|bar|dot) | \x20?(?:π|\\?pi\b|{_FUNCTION}|\\pm|±)
    | [\x20-](?:hal(?:f|ves)|(?:third|quarter|fifth|tenth|hundredth|thousandth)s?|mil)\b
    | \)?\^ | i\b | [xy]\^ | \p{{Sc}}?/[a-z](?<![smhlgd])\b
    | [a-z]? \x20?[+×÷]\x20? (?:[a-z]\b|[\\(π√]) | [xy]\x20?-\x20?[a-z]\b"""


class Numeral(NamedTuple):
    written: str
    value: Decimal | None  # None where it is not one number


def last_number(text: str, point: str) -> Numeral | None:
    if not (last := compiled(r"(?r)\p{N}").search(text)):
        return None
    start = max(last.start() - _SEARCHED, 0)
    text = simplified(text[start : last.end() + _AROUND])
    found = list(compiled(_NUMBER).finditer(text))
    if not found:
        return None
    if start and found[-1].start() < _AROUND:  # it may begin before the cut
        return Numeral(found[-1][0], None)
    return _numeral(found[-1], point)


def only_number(text: str, point: str) -> Numeral | None:
    """The text's number, if it has one and no more."""
    found = list(compiled(_NUMBER).finditer(simplified(text))) if len(text) < _SEARCHED else []
    return _numeral(found[0], point) if len(found) == 1 else None


def simplified(text: str) -> str:
    if not text.isascii():
        text = re.sub(r"，(?!\d{3}(?!\d))", ", ", text).replace("—", " - ")
        text = re.sub(r"[⁻⁰¹²³⁴-⁹]+", lambda power: "^" + _compatible(power[0]), text)
        text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
        text = re.sub(r"[¼-¾⅐-⅞]", lambda fraction: _compatible(fraction[0]), text)
        text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
        text = plain_typography(text).translate(str.maketrans("٫٬⁄", ".,/"))
    for pattern, replacement in _REWRITES:
        text = compiled(pattern).sub(replacement, text)
    return text


def _compatible(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _numeral(match: Any, point: str) -> Numeral:
    text, (start, end) = match.string, match.span()
    joined = compiled(f"(?<={_PART_AFTER})").match(text, start)
    trail = compiled(_PART_BEFORE).match(text, end)
    # In brackets a comma parts two numbers, unless it can only be for thousands.
    pair = re.fullmatch(r"\[.*,.*\]|\(.*,(?!\d{3}\b).*\)", text[max(start - 1, 0) : end + 1])
    if joined or trail or (pair and point == "."):
        shown = text[max(start - 12, 0) if joined else start : trail.end() if trail else end]
        return Numeral(shown.strip(), None)
    with decimal.localcontext(WIDE):
        value = _value(match, point)
    return Numeral(match[0], value.copy_negate() if value and match["sign"] else value)


def _value(match: Any, point: str) -> Decimal | None:
    parts = [_quotient(digits, point) for digits in match.captures("digits")]
    if None in parts:
        return None
    values = [part for part in parts if part is not None]
    if fraction := match["fraction"]:
        part = _quotient(fraction.replace("a half", "1/2"), point)
        if part is None or part >= 1 or not match.captures("digits")[0].replace(",", "").isdigit():
            return None
        values[0] += part
    scales = [_SCALES[word.casefold()] for word in match.captures("scale")]
    if not scales:
        return values[0]
    if match.end("digits") == match.end() and values[-1] < 10 and scales[-1] > 10:
        return None  # 3万5 is 35,000 in speech
    # A scale multiplies the smaller terms before it: 3千5百万, "2 million 300 thousand".
    steps = sorted(
        [
            *zip(match.starts("digits"), values, strict=True),
            *zip(match.starts("scale"), scales, strict=True),
        ]
    )
    terms: list[tuple[Decimal, int]] = []
    for _, step in steps:
        if isinstance(step, Decimal):
            terms.append((step, 1))
            continue
        smaller = Decimal(0)
        while terms and terms[-1][1] < step:
            smaller += terms.pop()[0]
        if not smaller and terms:
            return None
        terms.append((smaller * step, step))
    return sum((term for term, _ in terms), Decimal(0))


def _quotient(token: str, point: str) -> Decimal | None:
    top, *rest = (_read(part.strip(), point) for part in token.split("/", 2))
    if not rest or top is None:
        return top
    return top / rest[0] if len(rest) == 1 and rest[0] else None


def _read(token: str, point: str) -> Decimal | None:
    """By the given decimal mark, or by the other where only that makes it a number."""
    for mark, group in (".,", ",.") if point == "." else (",.", ".,"):
        whole = rf"\d*+|(?!0)\d{{1,3}}(?:[{group}{_GAPS}]\d{{2,3}})*(?<=\d{{3}})"
        if re.fullmatch(rf"(?:{whole})(?:[{mark}]\d++)?(?:[eE][-+]?\d{{1,4}})?", token):
            return Decimal(re.sub(f"[{group}{_GAPS}]", "", token).replace(mark, "."))
    return None
