"""Multiple choice and classification. Their details feed the dataset-level figures."""

import re
from collections import deque

from msgspec import UNSET, UnsetType

from pytest_llmeval.files import as_text, plain
from pytest_llmeval.metrics.base import CannotScore, RuleCheck, Sample, Score
from pytest_llmeval.metrics.rules.common import LETTER, compiled, folded, normalized, quoted, wanted
from pytest_llmeval.metrics.rules.wording import REJECTED, is_negated, plain_typography, whole

_MAX_LABEL = 60  # characters; a longer output is prose, and no class of its own
_NOUN = r"(?<!\b(?:wrong|incorrect|false|other|tempting|if\ the)\ )\b(?:answer|choice|ответ)"
_GAP = r"""[\s:*_`"'(\[{$-]{0,12}(?i:option\s|\\(?:text|math)[a-z]{0,2}\{)?\(?"""
_CUE = rf"""(?x: (?i: (?:{_NOUN} | \b(?:correct|right|best)\ option)
        (?: \s{{1,3}}(?:is|would\ be) | (?=[*_"'\x20]{{0,3}}[:=\n-]) =? ) | <(?:final_)?answer> )
    | 答案(?:是|为|為)? | 答えは | 正解は | \\boxed ){_GAP}"""
_AFFIRMED = r"(?i:[)\]*]{0,3} is (?:the )?(?:correct|right|best|answer)\b)"


def _compared(expected: str, predicted: str | None, sample: Sample, noun: str) -> Score:
    details = {"expected": expected, "predicted": predicted}
    if predicted == expected:
        return Score(1.0, "pass", details=details)
    got = quoted(predicted) if predicted else f"no single {noun} in {quoted(sample.text)}"
    return Score(0.0, "miss", f"expected {quoted(expected)}, got {got}", details=details)


class Choice(RuleCheck, frozen=True):
    """The letter that the output chooses is `value`, or else the case's `expected`.

    The choice follows the last "Answer:", "the answer is" or `<answer>`, or opens the output, as in
    "B" and "(B) Paris", or is called correct, or is the only option named. "A or B" and "A is
    wrong" choose nothing. `options` are the possible letters. An expected whole number counts from
    0, so 1 is B.
    """

    value: str | int | UnsetType | None = UNSET
    options: str = "ABCDEFGHIJ"
    requires = ("expected",)
    revision = 1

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
    text, one = plain_typography(normalized(text, "NFKC")).strip(), f"[{options}]"
    # "A" and "I" are words too, and a small letter counts only where nothing follows it.
    letter = (
        rf"(?:(?![AI] (?!(?:is|because|since|as|or|and)\b)\p{{Ll}})"
        rf"(?P<letter>{one})(?!{LETTER}|['-]\w|[+#])"
        rf"|(?P<letter>(?i:{one}))(?=[)\]}}<\"]|[.*]{{0,3}}(?:\n|$)))(?!{REJECTED})"
        rf"(?P<more>[)\]*]{{0,3}}\s?(?:,|/|&|,? ?or|,? ?and|或|和)\s?(?i:option )?[(\[*]{{0,3}}"
        rf"(?![AI] \p{{Ll}}){one}(?!{LETTER}|'\w|{REJECTED}))?"
    )
    found = deque(compiled(f"(?V1){_CUE}{letter}").finditer(text), 1)
    opening = rf"(?V1)[*_`\"'(\[]{{0,4}}{letter}(?=[)\]:*`\"'。]|\.(?!\w)|\s-|\s*(?:\n|$))"
    listing = compiled(rf"(?m)^[*(\[]{{0,3}}({one})[.):\]]")
    if not found and (first := compiled(opening).match(text)):
        found += [first] * (len(set(listing.findall(text))) < 2)
    if found:
        return None if found[0]["more"] else str(found[0]["letter"].upper())
    affirmed = rf"(?<!\b(?:or|nor|and|if|whether) (?:option |\()?)\b({one})(?={_AFFIRMED})"
    named = (
        rf"(?:\(|\*\*|(?i:\b(?:option|answer|choice)) )({one})\b"
        rf"(?<=\(.(?=\))|\*.(?=[.)*])| .)(?P<not>{REJECTED}|,? (?:or|and) {one}\b)?"
    )
    for pattern in (affirmed, named):
        if mentions := list(compiled(pattern).finditer(text)):
            only = mentions[0]
            doubted = any(m[1] != only[1] or m.groupdict().get("not") for m in mentions)
            return None if doubted or is_negated(text, only.start()) else str(only[1])
    return None


class Label(RuleCheck, frozen=True):
    """The output's class is `value`, or else the case's `expected`.

    Case, quotes, emphasis, a final full stop and a prefix such as "Label:" are ignored. Given
    the possible `labels`, it also reads a sentence that names exactly one and does not negate it.
    """

    labels: tuple[object, ...] = ()
    value: object = UNSET
    requires = ("expected",)
    revision = 1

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
    text = " ".join(plain_typography(folded(as_text(plain(label)))).split())
    if tagged := re.fullmatch(r"<(\w++)>([^<]*+)</\1>", text):
        text = tagged[2]
    return text.lstrip(" *_`\"'「").rstrip(" *_`\"'」.!。")


def _only_label(text: str, labels: list[str]) -> str | None:
    found = set()
    for match in compiled(f"(?V1)(?<!_){whole(*labels)}(?!_|{REJECTED})").finditer(text):
        if match[0] not in found and not is_negated(text, match.start()):
            found.add(match[0])
    return found.pop() if len(found) == 1 else None
