"""Whether two mathematical answers are the same."""

import re
from decimal import Decimal

from msgspec import UNSET

from pytest_llmeval.files import as_text, plain
from pytest_llmeval.metrics.base import CannotScore, RuleCheck, Sample, Score
from pytest_llmeval.metrics.rules.common import compiled, miss, quoted, wanted
from pytest_llmeval.metrics.rules.math_process import compare
from pytest_llmeval.metrics.rules.number import is_near
from pytest_llmeval.metrics.rules.numerals import last_number, only_number, simplified
from pytest_llmeval.metrics.rules.units import unit_of

_SEARCHED = 20_000  # characters at the end of an output
_LONGEST = 1000  # characters of an answer
_BOX = r"\\(?:boxed|fbox)\s?(?P<braces>\{(?P<math>(?:[^{}\\]++|\\.|(?&braces))*+)\})"
_SPAN = (
    r"\$\$(?P<math>[^$]++)\$\$|(?<!\\)\$(?P<math>(?:[^$\\\n]|\\.)++)\$(?!\d)"
    r"|\\\((?P<math>.{1,1000}?)\\\)|\\\[(?P<math>(?s:.){1,1000}?)\\\]"
)
_JOINED = r"(?:[\s$,]|\\[()]|\\q?quad|\\text\{|\}|\band\b|\bor\b)*+"
_CUE = r"(?ri)(?:\banswers?(?: is| are|\**:)|^####|^A:|<answer>)[:*\s]{0,20}"
_WORD = r"(?<![\\A-Za-z])(?!(?:sqrt|sin|cos|tan|log|exp|abs|and)\b)[A-Za-z]{3,}|\b(?:is|so|it)\b"
_SYMBOLS = str.maketrans(
    {"−": "-", "×": r"\times ", "·": r"\cdot ", "÷": "/", "π": r"\pi ", "∞": r"\infty "}
    | {"≤": r"\le ", "≥": r"\ge ", "∪": r"\cup ", "±": r"\pm ", "²": "^2", "³": "^3"}
)


class MathEquals(RuleCheck, frozen=True):
    r"""The output's final answer is mathematically `value`, or else the case's `expected`.

    The answer is the last `\boxed{}`, or what follows "Answer:", or the last formula or number.
    Expressions, equations, sets, intervals and matrices are compared by math-verify, so
    `\sqrt{8}` equals `2\sqrt{2}`. Where both have a unit, it must be the same. It needs the
    `math` extra.
    """

    value: object = UNSET
    requires = ("expected",)

    def measure(self, sample: Sample) -> bool | Score:
        value = wanted(self.value, sample)
        text = as_text(plain(value))
        unreadable = CannotScore(f"the expected value {quoted(value)} is no formula. Use LaTeX.")
        if not (expected := _answer(text)):
            raise unreadable
        if not (found := _answer(sample.text)):
            return miss("holds no final answer")
        unit, given = unit_of(expected, text), unit_of(found, sample.text[-_SEARCHED:])
        if unit and given and unit[1].isdisjoint(given[1]):
            return miss(f"expected the unit {unit[0]}, got {given[0]}")
        one, other = _plain_number(expected), _plain_number(found)
        if one is not None and other is not None:
            same: bool | None = is_near(other, one, 5e-7, 0) and is_near(other, one, 0, 1e-5)
        else:
            same = compare(_latex(expected, one), _latex(found, other))
        if same is None:
            raise unreadable
        return same or miss(f"expected {quoted(expected)}, got {quoted(found)}")


def _answer(text: str) -> str | None:
    """math-verify's own search falls back on any number in a formula that it cannot read."""
    text = text[-_SEARCHED:]
    if (box := max(text.rfind(r"\boxed"), text.rfind(r"\fbox"))) >= 0:
        return _last(_BOX, text[max(box - _LONGEST, 0) :], box=True)
    if cue := compiled(f"(?m){_CUE}").search(text):
        rest = text[cue.end() :].partition("</answer>")[0]
        text = re.split(r"\n\n|\. (?=[A-Z])", rest)[0]
    return _last(_SPAN, text) or _bare(text)


def _last(pattern: str, text: str, *, box: bool = False) -> str | None:
    """The last formula, with those that stand in a list with it."""
    parts: list[str] = []
    end = len(text)
    for match in reversed(list(compiled(pattern).finditer(text))):
        gap = text[match.end() : end]
        if not parts and re.search(r"\\boxed|\\fbox" if box else r"\d", gap):
            return None  # it was cut off, or a plain number follows
        if parts and not (re.fullmatch(_JOINED, gap) and re.search(",|and|or", gap)):
            break
        parts.insert(0, match["math"].strip())
        end = match.start()
    return answer if len(answer := ", ".join(parts)) <= _LONGEST else None


def _bare(text: str) -> str | None:
    """An answer with no marks around it: all of the text, its last line, or its last number."""
    for part in (text, text.strip().rpartition("\n")[2]):
        part = part.strip("*` \n").removesuffix(".").rstrip("*")
        prose = re.search(_WORD, re.sub(r"\\(?:text|begin|end)\{\w{0,20}[^{}]{0,80}\}", "", part))
        if not prose and "\n" not in part and len(part) <= _LONGEST:
            return part
    if formula := re.search(r"(?:=|\b(?:is|get|equals)) ([^=]{1,200}+)$", part[-300:]):
        rest = formula[1]
        if rest != part and (answer := _bare(rest)):
            return answer
    number = last_number(text, ".")
    return number.written if number and number.value is not None else None


def _plain_number(answer: str) -> Decimal | None:
    if (number := only_number(answer, ".")) is None:
        return None
    rest = simplified(answer).replace(number.written, "")
    return number.value if re.fullmatch(r"(?:[\s$€£]|[A-Za-z]{3,}+)*+", rest) else None


def _latex(answer: str, number: Decimal | None) -> str:
    if number is not None and "frac" not in answer and "/" not in answer:
        return f"{number:f}"  # math-verify would drop "million" as a unit
    answer = re.sub(r"(?:√|(?<!\\)sqrt)(?:\(([^()]*+)\)|(\d++|\w))", r"\\sqrt{\1\2}", answer)
    answer = re.sub(r"(?<![\\A-Za-z])(?=(?:pi|sin|cos|tan|log|ln|exp)\b)", r"\\", answer)
    return answer.translate(_SYMBOLS).replace("**", "^")
