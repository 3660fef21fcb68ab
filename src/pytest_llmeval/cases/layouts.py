"""Other tools' rows that need more than a change of names. Each becomes a flat row."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pytest_llmeval.cases.columns import LAST_TURN, is_input, spelling
from pytest_llmeval.cases.tables import is_chat

Row = dict[str, Any]
_PYDANTIC_EVALS = {"name", "inputs", "metadata", "expected_output", "evaluators"}
_COUNTS = ("tokens", "token_count", "ids", "cost")  # input_tokens is not an input named "tokens"
_SHAREGPT = {"human": "user", "gpt": "assistant"}
EVALUATORS = "pydantic-evals' 'evaluators' are not read. Pass metrics to score(), and remove them."


def flattened(row: Row, named: set[str]) -> Row:
    """`named` holds the columns that the user has mapped, which stay as they are.

    Raises ValueError for what would be lost.
    """
    if "input" in row:
        return row
    if not any(map(is_input, row)):
        for layout in (_openai_item, _langsmith_csv, _deepeval_turns, _sharegpt):
            row = layout(row, named)
    if "inputs" in row and row.keys() <= _PYDANTIC_EVALS:
        if row.get("evaluators"):
            raise ValueError(EVALUATORS)
        if row.get("name") is not None:
            row = {"id": row["name"]} | row
    return _conversation(row, named)


def _openai_item(row: Row, named: set[str]) -> Row:
    """OpenAI's evals keep a case under `item`, and any output made beforehand under `sample`."""
    if "item" in named or not isinstance(item := row.get("item"), Mapping):
        return row
    row = {name: value for name, value in row.items() if name != "item"} | dict(item)
    if "sample" not in named and isinstance(sample := row.get("sample"), Mapping):
        del row["sample"]
        row.setdefault("output", sample.get("output_text", sample))
    return row


def _langsmith_csv(row: Row, named: set[str]) -> Row:
    """It has a column for each key of an example's `inputs` and `outputs`."""
    groups: dict[str, Row] = {"inputs": {}, "outputs": {}}
    rest = {}
    for name, value in row.items():
        prefix, _, key = str(name).partition("_")
        if key and key not in _COUNTS and (group := groups.get(f"{prefix.lower()}s")) is not None:
            if name in named:
                return row
            group[key] = value
        else:
            rest[name] = value
    return (
        rest | {name: group for name, group in groups.items() if group} if groups["inputs"] else row
    )


def _deepeval_turns(row: Row, named: set[str]) -> Row:
    """The assistant's turns are what an application said. `turns` keeps all of them."""
    if named & {"turns", "scenario", "expected_outcome"}:
        return row
    turns: Any = row.get("turns")
    if is_chat(turns):
        asked, answer = _split(
            [{key: turn.get(key) for key in ("role", "content")} for turn in turns]
        )
        given = {"input": asked} | ({"output": answer["content"]} if answer else {})
    elif "scenario" in row and row.keys() & {"turns", "expected_outcome"}:
        given = {"input": row["scenario"]}
    else:
        return row
    if "expected_outcome" in row:
        given["expected"] = (row := dict(row)).pop("expected_outcome")
    return given | row


def _sharegpt(row: Row, named: set[str]) -> Row:
    name = next((n for n in ("conversations", "conversation") if n in row.keys() - named), None)
    if name is None or not isinstance(turns := row[name], list):
        return row
    if all(isinstance(turn, dict) and turn.keys() >= {"from", "value"} for turn in turns):
        turns = [
            {"role": _SHAREGPT.get(str(turn["from"]), turn["from"]), "content": turn["value"]}
            for turn in turns
        ]
    if not is_chat(turns):
        return row
    return {"messages": turns} | {key: value for key, value in row.items() if key != name}


def _conversation(row: Row, named: set[str]) -> Row:
    """A conversation's last answer must not be sent to the model that is to give it."""
    name = next((n for n in row if isinstance(n, str) and spelling(n) == "messages"), None)
    if name is None or name in named or not is_chat(row[name]):
        return row
    asked, answer = _split(row[name])
    if answer is None:
        return row
    row = row | {name: asked, LAST_TURN: _text(answer.get("content"))}
    if calls := answer.get("tool_calls"):
        row.setdefault("expected_tools", [_call(call) for call in calls])
    return row


def _split(messages: list[Row]) -> tuple[list[Row], Row | None]:
    if len(messages) > 1 and messages[-1]["role"] == "assistant":
        return messages[:-1], messages[-1]
    return messages, None


def _text(content: object) -> object:
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        return "".join(part["text"] for part in content)
    return content


def _call(call: Any) -> object:
    if not isinstance(call, dict) or not isinstance(function := call.get("function"), dict):
        return call
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return {"name": function.get("name"), "arguments": arguments or {}}
