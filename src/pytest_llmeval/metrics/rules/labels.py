"""Multiple choice and classification. Their details feed the dataset-level figures."""

import re

from pytest_llmeval.files import as_text, plain
from pytest_llmeval.metrics.base import CannotScore, RuleCheck, Sample, Score
from pytest_llmeval.metrics.libraries import library
from pytest_llmeval.metrics.rules.common import LETTER, compiled, folded, normalized, quoted, wanted

_MAX_LABEL = 60  # characters; a longer output is prose, and no class of its own
_CUE = (
    r"(?:(?i:\b(?:answer|choice|ответ)(?:\s{1,3}(?:is|would be))?)|答案(?:是|为|為)?|答えは|正解は"
    r"|\\boxed)[\s:*_`\"'(\[{$—–-]{0,12}(?i:option\s|\\text\{)?\(?"
)
_NEGATED = r"(?:\b(?:not|no|non|never|neither|nor|не)|n['’]t|[不非])[\s-]*(?:(?:an?|very)\s+)?$"


def _compared(expected: str, predicted: str | None, sample: Sample, noun: str) -> Score:
    details = {"expected": expected, "predicted": predicted}
    if predicted == expected:
        return Score(1.0, "pass", details=details)
    got = quoted(predicted) if predicted else f"no single {noun} in {quoted(sample.text)}"
    return Score(0.0, "miss", f"expected {quoted(expected)}, got {got}", details=details)


class Choice(RuleCheck, frozen=True):
    """The letter that the output chooses is `value`, or else the case's `expected`.

    The choice follows the last "Answer:" or "the answer is", or opens the output, as in "B" and
    "(B) Paris", or is the only letter in brackets. "A or B" chooses nothing. `options` are the
    possible letters. An expected whole number counts from 0, so 1 is B.
    """

    value: str | int | None = None
    options: str = "ABCDEFGHIJ"
    requires = ("expected",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.options, str) and self.options.isalnum()):
            raise ValueError(f"options={self.options!r} must be letters, as in 'ABCD'.")

    def measure(self, sample: Sample) -> Score:
        value, options = wanted(self.value, sample), self.options.upper()
        text = as_text(value).strip()
        if options.isalpha() and text.isdecimal() and int(text) < len(options):
            text = options[int(text)]
        if (expected := _chosen(text, options)) is None:
            raise CannotScore(
                f"the expected value {quoted(value)} is none of {options}. Correct it or options=."
            )
        return _compared(expected, _chosen(sample.text, options), sample, "choice")


def _chosen(text: str, options: str) -> str | None:
    text, one = normalized(text, "NFKC").strip(), f"[{options}]"
    # "A" and "I" are words too, and a small letter counts only where nothing follows it.
    letter = (
        rf"(?:(?![AI] (?!is\b|because\b|since\b|as\b)\p{{Ll}})(?P<letter>{one})(?!{LETTER}|['’]\w)"
        rf"|(?P<letter>(?i:{one}))(?=[)\]]|[.*]{{0,3}}(?:\n|$)))"
        rf"(?P<more>[)\]*]{{0,3}}\s?(?:,|/|&|,? ?or|,? ?and|或|和)\s?[(\[*]{{0,3}}"
        rf"(?![AI] \p{{Ll}}){one}(?!{LETTER}|['’]\w))?"
    )
    cued = list(compiled(f"(?V1){_CUE}{letter}").finditer(text))
    opening = rf"(?V1)[*_`\"'(\[]{{0,4}}{letter}(?=[)\]:*`\"'。]|\.(?!\w)|\s[-–—]|\s*(?:\n|$))"
    found = cued[-1] if cued else compiled(opening).match(text)
    listing = compiled(rf"(?m)^[*(\[]{{0,3}}({one})[.):\]]")
    if found and (cued or len(set(listing.findall(text))) < 2):
        return None if found["more"] else str(found["letter"].upper())
    marked = compiled(rf"(?:\(|\*\*|(?i:\boption) )({one})\b(?<=\(.(?=\))|\*.(?=[.)*])| .)")
    mentions = list(marked.finditer(text))
    if len({match[1] for match in mentions}) == 1 and not _is_negated(text, mentions[0].start()):
        return str(mentions[0][1])
    return None


def _is_negated(text: str, start: int) -> bool:
    return bool(re.search(_NEGATED, text[max(start - 24, 0) : start].lower()))


class Label(RuleCheck, frozen=True):
    """The output's class is `value`, or else the case's `expected`.

    Case, quotes, emphasis, a final full stop and a prefix such as "Label:" are ignored. Given
    the possible `labels`, it also reads a sentence that names exactly one and does not negate it.
    """

    labels: tuple[object, ...] = ()
    value: object = None
    requires = ("expected",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.labels, str):
            raise ValueError(
                f"Label() takes the list of labels. For one, write value={self.labels!r}."
            )

    def measure(self, sample: Sample) -> Score:
        value = wanted(self.value, sample)
        known = {_bare(label): as_text(plain(label)) for label in self.labels}
        expected, said = _bare(value), _bare(sample.text)
        if not expected or (known and expected not in known):
            raise CannotScore(
                f"the expected value {quoted(value)} is none of the labels. Correct it or labels=."
            )
        if said != expected and said not in known:
            said = _bare(re.sub(r"^(?:label|class|category|answer|sentiment|intent)\W?:", "", said))
        if not known:
            is_class = said == expected or 0 < len(said) <= _MAX_LABEL
            return _compared(expected, said if is_class else None, sample, "label")
        named = said if said in known else _only_label(said, list(known))
        return _compared(known[expected], known.get(named or ""), sample, "label")


def _bare(label: object) -> str:
    text = " ".join(folded(as_text(plain(label))).split())
    return text.lstrip(" *_`\"'“«「").rstrip(" *_`\"'”»」.!。")


def _only_label(text: str, labels: list[str]) -> str | None:
    # The longest first, so that "not spam" is not also "spam".
    names = "|".join(map(library("regex").escape, sorted(labels, key=len, reverse=True)))
    edge = f"(?:(?<![{LETTER}_])|(?![{LETTER}_]))"
    found = set()
    for match in compiled(f"(?V1){edge}(?:{names}){edge}").finditer(text):
        if not _is_negated(text, match.start()):
            found.add(match[0])
    return found.pop() if len(found) == 1 else None
