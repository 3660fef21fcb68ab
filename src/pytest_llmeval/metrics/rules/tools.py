"""Checks on the tools that an application called."""

from typing import Literal, NotRequired, TypedDict

from pytest_llmeval.errors import suggestion
from pytest_llmeval.files import plain
from pytest_llmeval.metrics.base import CannotScore, Sample, Score
from pytest_llmeval.metrics.rules.common import listed, miss, nothing_in, quoted
from pytest_llmeval.metrics.rules.itemized import PASSED, Share
from pytest_llmeval.metrics.rules.json_schemas import validator, violation
from pytest_llmeval.metrics.rules.json_values import canonical, lacking, paired, structure
from pytest_llmeval.metrics.rules.time_limits import limited

# As OpenAI, LangChain, Anthropic and deepeval spell them.
_ARGUMENTS = ("arguments", "args", "input", "input_parameters", "parameters")
_NOT_CALLS = ("text", "thinking", "tool_result", "tool", "function_call_output", "reasoning")


class Call(TypedDict):
    name: str
    arguments: NotRequired[object]


def calls_made(sample: Sample) -> list[Call]:
    """From the field `tool_calls`, a reply, a list of calls or messages, or a dataset's column."""
    if "tool_calls" in sample.fields:
        return _calls(plain(sample["tool_calls"]), names=True)
    if hasattr(sample.output, "tool_calls"):
        return _calls(plain(sample.output.tool_calls))
    if sample.get("tools_called") is not None and sample.output == sample.case.get("output"):
        return _calls(structure(sample["tools_called"]), names=True)
    output = structure(sample.output)
    return _calls(output, names=isinstance(output, list))


def _calls(value: object, *, names: bool = False) -> list[Call]:
    if isinstance(value, list):
        return [call for item in value for call in _calls(item, names=names)]
    if not isinstance(value, dict):
        return [{"name": value}] if names and isinstance(value, str) else []
    if value.get("role", "assistant") != "assistant" or value.get("type") in _NOT_CALLS:
        return []
    if holders := [k for k in ("choices", "message", "messages", "tool_calls") if value.get(k)]:
        return _calls(value[holders[0]])
    if "role" in value:
        return _calls(value.get("content"))
    if isinstance(value.get("function"), dict):
        return _calls(value["function"])
    if not isinstance(value.get("name"), str):
        return _calls(value.get("output"))
    stated = [value[key] for key in _ARGUMENTS if value.get(key) is not None]
    call = Call(name=value["name"])
    return [call | {"arguments": structure(stated[0] or {})} if stated else call]


def _no_call(sample: Sample) -> Score:
    output = sample.output
    stated = "tool_calls" in sample.fields or sample.get("tools_called") is not None
    if not (stated or hasattr(output, "tool_calls") or not isinstance(structure(output), str)):
        raise CannotScore(
            "plain text does not show which tools were called. Pass tool_calls=[...] to score()."
        )
    return Score(1.0, reason="no tool was called, as expected")


class ToolCalls(Share, frozen=True):
    """The share of expected tool calls that were made, with each call beyond them as a miss.

    They are `value`, or else the case's `expected_tools` or `expected`: names, or objects with
    `name` and `arguments`. An empty list expects no call. `arguments` is "subset" (the call may
    have more), "exact" or "ignore". `ordered` demands their order, and `extra` allows other calls.

    The calls made are those of the reply, of a list of calls or messages given as the output, or
    of the field `tool_calls`.
    """

    value: object = None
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
            return nothing_in(sample) or _no_call(sample)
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
        options = (self.value, sample.get("expected_tools"), sample.get("expected"))
        if (given := next((found for found in options if found is not None), None)) is None:
            sample.require("expected_tools")
        entries = listed(structure(given))
        if len(calls := _calls(entries, names=True)) < len(entries):
            raise CannotScore(f"{quoted(given)} must list names, or objects with a 'name'.")
        return calls

    def _problem(self, expected: Call, made: Call) -> str | None:
        if self.arguments == "ignore" or "arguments" not in expected:
            return None
        wanted, given = expected["arguments"], made.get("arguments", {})
        if self.arguments == "subset" and isinstance(wanted, dict) and isinstance(given, dict):
            # More arguments may come, but each value is whole: a list with more items is another.
            given = {key: given[key] for key in wanted if key in given}
        if canonical(wanted) == canonical(given):
            return None
        return lacking(wanted, given, "arguments") or f"was called with {quoted(given)}"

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
    if not isinstance(tools, dict):
        described = listed(structure(tools))
        described = [t.get("function", t) if isinstance(t, dict) else {} for t in described]
        if not all("name" in tool for tool in described):
            raise CannotScore(f"each tool in {quoted(tools)} needs a 'name' and its schema.")
        tools = {t["name"]: t.get("parameters") or t.get("input_schema") or {} for t in described}
    for schema in tools.values():
        validator(schema)
    return dict(tools)
