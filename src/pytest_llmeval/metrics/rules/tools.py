"""Checks on the tools that an application called."""

import re
from collections.abc import Iterator
from typing import Literal, NotRequired, TypedDict

from msgspec import UNSET

from pytest_llmeval.errors import suggestion
from pytest_llmeval.files import plain
from pytest_llmeval.metrics.base import CannotScore, Sample, Score
from pytest_llmeval.metrics.rules.common import listed, miss, nothing_in, quoted, wanted
from pytest_llmeval.metrics.rules.itemized import PASSED, Share
from pytest_llmeval.metrics.rules.json_schemas import own_validators, validator, violation
from pytest_llmeval.metrics.rules.json_values import canonical, lacking, paired, structure
from pytest_llmeval.metrics.rules.time_limits import limited
from pytest_llmeval.outputs.calls import CALL_KEYS, ToolCall, call_fields, listed_calls
from pytest_llmeval.outputs.messages import messages_in
from pytest_llmeval.outputs.objects import fields_of
from pytest_llmeval.outputs.parts import ARGUMENTS, first

# As OpenAI, Anthropic, Bedrock, MCP and Gemini spell it.
_SCHEMAS = ("parameters", "input_schema", "parameters_json_schema", "params_json_schema")
_ABOUT_A_TOOL = {
    *("name", "type", "description", "title", "strict", "annotations", "cache_control"),
    *("output_schema", "response", "response_json_schema", "_meta", "meta", "icons"),
}


class Call(TypedDict):
    name: str
    arguments: NotRequired[object]


def calls_made(sample: Sample) -> list[Call]:
    return list(map(_call, sample.calls_made()))


def _call(call: ToolCall) -> Call:
    named = Call(name=call.name)
    return named if call.arguments is None else named | {"arguments": plain(call.arguments or {})}


class ToolCalls(Share, frozen=True):
    """The share of expected tool calls that were made, with each call beyond them as a miss.

    They are `value`, or else the case's `expected_tools` or `expected`: names, or objects with
    `name` and `arguments`. An empty list expects no call. `arguments` is "subset" (the call may
    have more), "exact" or "ignore". `ordered` demands their order, and `extra` allows other calls.

    The calls made are the field `tool_calls`, or else those in the output, or else those in the
    case's trace. Where none of these shows them, it is an error.
    """

    value: object = UNSET
    arguments: Literal["subset", "exact", "ignore"] = "subset"
    ordered: bool = False
    extra: bool = False
    requires = ("expected_tools",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.arguments not in ("subset", "exact", "ignore"):
            raise ValueError(f"arguments={self.arguments!r} must be subset, exact or ignore.")

    def measure(self, sample: Sample) -> Score:
        expected, made = self._expected(sample), calls_made(sample)
        if not expected and self.extra:
            raise CannotScore("with no call expected and extra=True, anything passes. Drop one.")
        if not expected and not made:
            return nothing_in(sample) or Score(1.0, reason="no tool was called, as expected")
        return limited(lambda: self._compared(expected, made))

    def _compared(self, expected: list[Call], made: list[Call]) -> Score:
        anywhere = paired(expected, made, self._fits)
        pairs = self._in_order(expected, made) if self.ordered else anywhere
        used = set(pairs.values())
        spare = {at: call for at, call in enumerate(made) if at not in used}
        results = []
        for index, call in enumerate(expected):
            if index in pairs:
                results.append((call, PASSED))
                continue
            # One wrong call is one miss, not a missing call and an extra one.
            namesakes = [at for at in spare if spare[at]["name"] == call["name"]]
            namesakes.sort(key=lambda at: not self._fits(call, spare[at]))
            problem = (
                self._problem(call, spare.pop(namesakes[0])) if namesakes else "was not called"
            )
            results.append((call, miss(problem or "is out of order")))
        unexpected = [] if self.extra else [(c, miss("was not expected")) for c in spare.values()]
        return self._share(results + unexpected, "calls")

    def _expected(self, sample: Sample) -> list[Call]:
        given = self.value
        if given is UNSET:  # an empty list is a value here
            options = (sample.get("expected_tools"), sample.get("expected"))
            given = next((found for found in options if found is not None), UNSET)
        given = wanted(given, sample, "expected_tools")
        entries = listed(structure(given))
        if (calls := listed_calls(entries, stated=True)) is None:
            raise CannotScore(f"{quoted(given)} must list names, or objects with a 'name'.")
        for entry in entries if messages_in(entries) is None else ():
            held = call_fields(entry)
            for key in held.keys() - CALL_KEYS:
                hint = suggestion(key, ("name", "arguments"))
                raise CannotScore(f"an expected call has the unknown key {key!r}. {hint}")
            if len(stated := [key for key in ARGUMENTS if held.get(key)]) > 1:
                raise CannotScore(f"an expected call has both {' and '.join(stated)}. Keep one.")
        return list(map(_call, calls))

    def _problem(self, expected: Call, made: Call) -> str | None:
        if self.arguments == "ignore" or "arguments" not in expected:
            return None
        asked, given = expected["arguments"], made.get("arguments", {})
        if self.arguments == "subset" and isinstance(asked, dict) and isinstance(given, dict):
            # More arguments may come, but each value is whole: a list with more items is another.
            given = {key: given[key] for key in asked if key in given}
        if canonical(asked) == canonical(given):
            return None
        return lacking(asked, given, "arguments") or f"was called with {quoted(given)}"

    def _fits(self, expected: Call, made: Call) -> bool:
        return expected["name"] == made["name"] and not self._problem(expected, made)

    def _in_order(self, expected: list[Call], made: list[Call]) -> dict[int, int]:
        """The pairs of a longest common subsequence."""
        best: list[dict[int, int]] = [{}] * (len(expected) + 1)  # by expected calls considered
        for at, call in enumerate(made):
            for index in reversed(range(len(expected))):
                if len(best[index]) == len(best[index + 1]) and self._fits(expected[index], call):
                    best[index + 1] = best[index] | {index: at}
            for index in range(len(expected)):
                best[index + 1] = max(best[index + 1], best[index], key=len)
        return best[-1]


class ValidToolCalls(Share, frozen=True):
    """The share of tool calls that name one of `tools` and fit its schema. With none, it misses.

    `tools`, or else the field `tools`, is the list sent to the model, or a mapping of name to
    JSON Schema or pydantic model. It finds the calls as `ToolCalls` does.
    """

    tools: object = None
    requires = ("tools",)

    def identity(self) -> object:
        return own_validators(*self.tools.values()) if isinstance(self.tools, dict) else (None)

    def measure(self, sample: Sample) -> Score:
        schemas = _schemas(sample.require("tools") if self.tools is None else self.tools)

        def result(call: Call) -> Score:
            if call["name"] not in schemas:
                return miss(f"is no tool. {suggestion(call['name'][:100], schemas)}")
            if not isinstance(arguments := call.get("arguments", {}), dict):
                return miss("its arguments are not a JSON object")
            problem = violation(schemas[call["name"]], arguments)
            return miss(problem) if problem else PASSED

        return limited(lambda: self._share(((c, result(c)) for c in calls_made(sample)), "calls"))


def _schemas(tools: object) -> dict[str, object]:
    """By name. A mapping that has `tools` is Bedrock's toolConfig or MCP's listing."""
    if not isinstance(tools, dict) or isinstance(tools.get("tools"), list):
        tools = dict(_described(structure(tools) if isinstance(tools, str) else tools))
    for schema in tools.values():
        validator(schema)
    return dict(tools)


def _described(given: object) -> Iterator[tuple[str, object]]:
    for tool in listed(given):
        held = fields_of(tool) or fields_of(plain(tool))
        if several := first(held, ("tools", "function_declarations")):
            yield from _described(several)
            continue
        held = fields_of(first(held, ("function", "tool_spec"))) or held
        if not isinstance(held.get("name"), str):
            raise CannotScore(f"each tool in {quoted(given)} needs a 'name' and its schema.")
        schema = first(held, _SCHEMAS)
        if schema is None and (unknown := sorted(held.keys() - _ABOUT_A_TOOL)):
            raise CannotScore(
                f"the tool {held['name']} has no schema, and the unknown key {unknown[0]!r}. "
                "Give its schema as 'parameters'."
            )
        if str(fields_of(schema).get("type")).endswith("OBJECT"):
            schema = _from_gemini(schema)
        if isinstance(schema, dict) and schema.keys() == {"json"}:  # Bedrock's
            schema = schema["json"]
        yield held["name"], schema or {}


def _from_gemini(schema: object) -> dict[str, object]:
    """Its own dialect has types in capitals, `nullable`, and in Python snake_case keywords."""
    held, made = fields_of(schema), {}
    for name, value in held.items():
        if name == "properties":
            value = {key: _from_gemini(part) for key, part in value.items()}
        elif name in ("items", "any_of"):
            value = _from_gemini(value) if name == "items" else list(map(_from_gemini, value))
        elif name == "type":
            value = [value.lower(), "null"] if held.get("nullable") else value.lower()
        made[re.sub(r"_(\w)", lambda found: found[1].upper(), name)] = value
    return made
