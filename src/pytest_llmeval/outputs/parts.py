"""The parts of one message, in any provider's or framework's form."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from pytest_llmeval.files import as_text, plain
from pytest_llmeval.outputs.attachments import Attachment, file_in, part_in
from pytest_llmeval.outputs.objects import Fields, Unreadable, described, fields_of, replaced
from pytest_llmeval.outputs.thinking import split_thinking

# In OpenAI's chat form, with `reasoning_content`. A list as its content has texts and attachments.
Message = dict[str, Any]
NAMES = ("name", "tool_name")
ARGUMENTS = (
    "arguments",
    "args",
    "input",
    "input_parameters",
    "parameters",
    "kwargs",
    "tool_kwargs",
)
CALL_IDS = ("call_id", "tool_call_id", "tool_use_id", "tool_id", "id")
_KINDS = ("part_kind", "block_type", "type")
_TEXTS = ("text", "output_text", "input_text", "text-plain", "user-prompt")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content", "thought")
_CALL = re.compile(
    r"function|custom|program|mcp_approval_request|(\w+_)?tool_use|[\w-]+[_-]call(_chunk)?"
)
_RESULT = re.compile(r"[\w-]+_(result|call_output)|(program|tool_search)_output|[\w-]*tool-return")
# These say nothing and do nothing.
_BOOKKEEPING = (
    *("cache", "cache_point", "compaction", "container_upload", "mcp_list_tools", "item_reference"),
    *("mcp_approval_response", "additional_tools", "thought_signature", "citation"),
)
# Gemini and Bedrock name a part's kind in its key, and Gemini sends some calls with no name.
_KEYED = {
    **dict.fromkeys(("function_call", "tool_call", "tool_use"), "function_call"),
    **dict.fromkeys(("function_response", "tool_response", "tool_result"), "tool_result"),
    "executable_code": "code_execution_call",
    "code_execution_result": "tool_result",
    "reasoning_content": "reasoning",
    "cache_point": "cache",
}
_CONTENTS = ("text", "thinking", "reasoning", "reasoning_text", "reasoning_content", "summary")


def first(held: Fields, names: tuple[str, ...]) -> Any:
    return next((held[name] for name in names if name in held), None)


def kind_of(held: Fields) -> tuple[str | None, Fields]:
    """What a part is, if we know its kind, and the fields that say the rest."""
    if (kind := first(held, _KINDS)) is None:
        if key := next((key for key in _KEYED if fields_of(held.get(key))), None):
            kind, held = _KEYED[key], fields_of(held[key])
        elif "text" in held:
            kind = "thought" if held.get("thought") else "text"
        elif "citations_content" in held:
            kind, held = "text", fields_of(held["citations_content"])
        elif held.keys() == {"thought_signature"}:
            kind = "thought_signature"
    if not isinstance(kind, str):
        return None, held
    for known, family in ((_TEXTS, "text"), (_THOUGHTS, "thought"), (_BOOKKEEPING, "nothing")):
        if kind in known:
            return family, held
    if _CALL.fullmatch(kind):
        return "call", held | {"type": kind}
    return "result" if _RESULT.fullmatch(kind) else "refusal" if kind == "refusal" else None, held


def as_call(given: Any, held: Fields) -> Fields:
    """A tool call in OpenAI's form. A provider's own tool goes by its type, as in web_search."""
    inner = fields_of(held.get("function") or held.get("custom")) or held
    name, arguments = first(inner, NAMES), first(inner, ARGUMENTS)
    if name is None and "_" in (kind := str(held.get("type"))):
        name = held.get("tool_type") or re.sub(r"_call$", "", kind)
        arguments = arguments or {k: held[k] for k in ("action", "code", "queries") if k in held}
    if not isinstance(name, str) or name == "function":
        raise Unreadable(f"a tool call with no name ({described(given)})")
    if type(given) is dict and type(given.get("function")) is dict:
        return given
    text = arguments if isinstance(arguments, str) else as_text(arguments or {})
    call = {"id": first(held, CALL_IDS), "type": "function"}
    return {k: v for k, v in call.items() if v} | {"function": {"name": name, "arguments": text}}


def parsed_arguments(arguments: Any) -> Any:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except (ValueError, RecursionError):
        return arguments


@dataclass
class Turn:
    """One message as it is gathered. The results of tools that it holds become messages too."""

    role: str
    content: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Fields] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    refusal: str = ""

    def add(self, part: Any) -> None:
        if isinstance(part, list | tuple):
            for item in part:
                self.add(item)
        elif isinstance(part, str):
            self.content.append(file_in(part) or part)
        elif part is not None:
            self._add_part(part, fields_of(part))

    def _add_part(self, part: Any, given: Fields) -> None:
        kind, held = kind_of(given)
        if kind == "text":
            self.add(first(held, ("text", "content")))
        elif kind == "thought":
            self.thoughts += _texts(held)
        elif kind == "refusal":
            self.refusal = str(held.get("refusal", "refused"))
        elif kind == "call":
            self.add_call(part, held)
        elif kind == "result":
            self.add_result(held)
        elif fields_of(held.get("source")).get("type") == "text":  # Anthropic's plain document
            self.add(fields_of(held["source"]).get("data"))
        elif found := file_in(part) or part_in(held):
            self.content.append(found)
        elif held.get("part_kind") == "file" or held.get("kind") == "text-content":
            self.add(held.get("content"))
        elif kind is None:
            raise Unreadable(described(part))

    def add_call(self, part: Any, held: Fields) -> None:
        if held.get("tool_kind") == "output":  # how pydantic-ai gets a structured answer
            self.content = [as_text(held.get("args", {}))]
        else:
            self.calls.append(as_call(part, held))
        if held.get("type") == "image_generation_call":
            self.add(held.get("result"))
        elif "output" in held or "tool_output" in held:
            self.add_result(held)

    def add_result(self, held: Fields) -> None:
        found = first(held, ("content", "output", "response", "result", "tool_output"))
        result = Turn("tool")
        try:
            result.add(fields_of(found).get("blocks", found))
        except Unreadable:  # a tool may return any data
            result.content = [as_text(replaced(found, file_in))]
        named = {"tool_call_id": first(held, CALL_IDS), "name": first(held, NAMES)}
        self.results.append(result.message() | {k: v for k, v in named.items() if v})

    def message(self) -> Message:
        files = [part for part in self.content if isinstance(part, Attachment)]
        texts = (part for part in self.content if not isinstance(part, Attachment))
        # A model's text comes in pieces that may end within a sentence.
        text, thought = ("" if self.role == "assistant" else "\n").join(texts), ""
        if self.role == "assistant":
            text, thought = split_thinking(text)
        text = text or self.refusal
        more = {
            "tool_calls": self.calls,
            "reasoning_content": "\n\n".join(
                dict.fromkeys(filter(None, [*self.thoughts, thought]))
            ),
            "refusal": self.refusal,
        }
        content = [*[text] * bool(text), *files] if files else text
        said = {"role": self.role} | ({"content": content} if content or not self.calls else {})
        return said | {name: value for name, value in more.items() if value}

    def messages(self) -> list[Message]:
        if self.role == "assistant":
            return [self.message(), *self.results]
        return self.results + [self.message()] * bool(
            self.content or self.calls or not self.results
        )


def _texts(value: Any) -> list[str]:
    """Those of a reasoning part, however deep its form keeps them."""
    if isinstance(value, str):
        return [plain(value)]
    held = fields_of(value)
    inner = value if isinstance(value, list) else map(held.get, (*_CONTENTS, "content"))
    return [text for item in inner if item for text in _texts(item)]
