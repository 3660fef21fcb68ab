"""Checks on an output's JSON."""

import json
import re
from collections.abc import Iterator

from msgspec import UNSET

from pytest_llmeval.files import plain
from pytest_llmeval.metrics.base import CannotScore, RuleCheck, Sample, Score
from pytest_llmeval.metrics.rules.common import miss, quoted, wanted
from pytest_llmeval.metrics.rules.json_paths import at_path, json_path
from pytest_llmeval.metrics.rules.json_schemas import own_validators, validator, violation
from pytest_llmeval.metrics.rules.json_values import (
    canonical,
    lacking,
    parsed,
    strict,
    structure,
)
from pytest_llmeval.metrics.rules.time_limits import limited

MAX_FALSE_STARTS = 1000  # each costs a pass over the text
_OPENING = r"""\{\s*+["}]|\[\s*+(?:[-\d"\[{\]]|true|false|null)"""
# In prose these are a citation, an interval or a check box.
_MARKS = re.compile(r"\[\s*+(?:\d++(?:\s*+,\s*+\d{1,3})*+\s*+)?\]")
_INTRODUCED = re.compile(r"(?i)(?<!source)(?<!sources)(?<!references)(?<!citations)(?<!see)[:=] ?$")


class IsJson(RuleCheck, frozen=True):
    """The whole output is valid JSON, with no code fence or prose around it."""

    def measure(self, sample: Sample) -> bool | Score:
        value = parsed(sample)
        return value if isinstance(value, Score) else True


class JsonSchema(RuleCheck, frozen=True):
    """The whole output is JSON that fits `schema`: a JSON Schema or a pydantic model.

    A model's own validators must accept it too.
    """

    schema: object
    revision = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        validator(self.schema)

    def identity(self) -> object:
        return own_validators(self.schema)

    def measure(self, sample: Sample) -> bool | Score:
        if isinstance(value := parsed(sample), Score):
            return value
        problem = violation(self.schema, value)
        return problem is None or miss(problem)


class ContainsJson(RuleCheck, frozen=True):
    """A JSON object or array stands somewhere in the output, and fits `schema` if one is given.

    A citation such as "[1]" or "[1, 2]" in a sentence does not count, nor does an index, the text
    of a link, or a part of a broken object.
    """

    schema: object = None
    revision = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.schema is not None:
            validator(self.schema)

    def identity(self) -> object:
        return own_validators(self.schema)

    def measure(self, sample: Sample) -> bool | Score:
        return limited(lambda: self._first(sample.text))

    def _first(self, text: str) -> bool | Score:
        problem = None
        for value in _embedded(text):
            if self.schema is None or not (problem := violation(self.schema, plain(value))):
                return True
        return miss(problem or "holds no JSON object or array")


def _embedded(text: str) -> Iterator[object]:
    opening, at, failures = re.compile(_OPENING), 0, 0
    while start := opening.search(text, at):
        try:
            value, at = strict.raw_decode(text, start.start())
        except RecursionError:
            return
        except ValueError as error:
            reached = error.pos if isinstance(error, json.JSONDecodeError) else 0
            at, failures = max(reached, start.start() + 1), failures + 1
            if failures > MAX_FALSE_STARTS:
                raise CannotScore(
                    f"over {MAX_FALSE_STARTS:,} places in the output start like JSON and are not. "
                    "Score a part of it."
                ) from None
        else:
            if isinstance(value, dict) or not _is_prose(text, start.start(), at):
                yield value


def _is_prose(text: str, start: int, end: int) -> bool:
    """Whether what reads as an array is something else in a sentence."""
    before, after = text[max(start - 40, 0) : start], text[end : end + 40]
    if after.startswith("(") or re.fullmatch(r"[\w\])]", before[-1:], re.ASCII):
        return True
    if not _MARKS.fullmatch(text, start, end):
        return False
    set_apart = re.search(r"(?:^|[\n`>])\s*$", before) and re.match(r"\s*(?:$|[\n`<])", after)
    return not (set_apart or ("," in text[start:end] and _INTRODUCED.search(before)))


class JsonSubset(RuleCheck, frozen=True):
    """The output's JSON holds all of `value`, or else of the case's `expected`.

    Objects may have more keys, and arrays more items, in any order.
    """

    value: object = UNSET
    requires = ("expected",)

    def measure(self, sample: Sample) -> bool | Score:
        part = structure(wanted(self.value, sample))
        if not part or not isinstance(part, dict | list):
            raise CannotScore(
                f"{quoted(part)} is no object or array with content. Give what to look for."
            )
        if isinstance(whole := parsed(sample, fenced=True), Score):
            return whole
        problem = limited(lambda: lacking(part, whole))
        return problem is None or miss(problem)


class JsonPath(RuleCheck, frozen=True):
    """The output's JSON has `value`, or else the case's `expected`, at the JSONPath `path`.

    A path that can find several values, such as `$.items[*].id`, gives their list. To run another
    check on the value, use `At`. A `value` of None is null, and a missing key is not.
    """

    path: str
    value: object = UNSET
    requires = ("expected",)

    def __post_init__(self) -> None:
        super().__post_init__()
        json_path(self.path)

    def measure(self, sample: Sample) -> bool | Score:
        value = None if self.value is None else wanted(self.value, sample)
        if isinstance(found := at_path(self.path, sample), Score):
            return found
        if isinstance(value, str) and not isinstance(found, str) and self.value is UNSET:
            # A CSV cell is always text, whatever it stands for.
            read = parsed(Sample(value, sample.case))
            value = value if isinstance(read, Score) else read
        return canonical(found) == canonical(plain(value)) or miss(
            f"{self.path} is {found!r:.60}, not {value!r:.60}"
        )
