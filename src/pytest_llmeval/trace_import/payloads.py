"""The user's words and the answer in a step's input and output, whatever shape they have."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_llmeval.cases.tables import cell_value, is_chat
from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.outputs.attachments import as_parts
from pytest_llmeval.outputs.messages import messages_in, transcript_of
from pytest_llmeval.outputs.objects import Fields, Unreadable, fields_of
from pytest_llmeval.outputs.parts import Message
from pytest_llmeval.outputs.reading import text_of
from pytest_llmeval.outputs.thinking import split_thinking

_CONVERSATIONS = ("messages", "contents", "conversation", "chat_history", "history")
_QUESTIONS = (
    *("question", "query", "user_input", "user_message", "user_query", "user_prompt", "user_msg"),
    *("query_str", "input", "message", "new_message", "prompt", "prompts"),
)
_ARGUMENTS = ("inputs", "kwargs", "args", "request", "body", "payload", "state")
_ANSWERS = (
    *("answer", "output", "outputs", "final_output", "final_answer", "response", "reply", "result"),
    *("generation", "completion", "output_text", "message", "text", "content"),
    *("expected", "expected_output", "corrected_output", "correction"),
)
_ROLES = {"human": "user", "ai": "assistant"} | {
    role: role for role in ("user", "assistant", "system", "developer", "tool", "function")
}
_SPEAKER = re.compile(r"^(System|Human|AI|Assistant|Tool): ", re.M)
_CLASS = re.compile(r"(Human|AI|System|Tool|Function)Message(?:Chunk)?")
# What an instrumentation leaves of a value: an object's repr, JSON that was cut short, or a mark.
_NO_CONTENT = re.compile(
    r"<[\w.]+(?: object\b|\(|>$)|[A-Z]\w+\(\w+=|\[*\s*\{\s*[\"']\w|__REDACTED__$|<truncated due"
)
_NO_INPUT = re.compile(r"system|instructions|^(user|session|thread|conversation)_?id$", re.I)
_IDENTIFIER = re.compile(r"(?=.*[\d_@-])[\w.@:-]+", re.ASCII)


class MissingAttachment(Exception):
    """A message names a file that the export does not hold."""


def decoded(value: Any) -> Any:
    """Exports hold a structure as its JSON, and some as the JSON of that."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        try:
            return _inner(json.loads(value, parse_constant=lambda _: None, strict=False))
        except (ValueError, RecursionError):
            return cell_value("", value)  # which reads what Python prints
    return None if value == "null" else value


def _inner(value: Any) -> Any:
    """Within what was decoded, a text's quotes are its own."""
    return value if isinstance(read := decoded(value), str) else read


def returned(payload: Any) -> Any:
    """A step's output. LangSmith puts one that is no dict under `output`."""
    value = decoded(payload)
    return _inner(value["output"]) if isinstance(value, dict) and [*value] == ["output"] else value


def objects_in(value: Any) -> list[Fields]:
    listed = decoded(value)
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []


def dialogue_in(payload: Any) -> list[Message]:
    """What the user and the assistant said to each other."""
    try:
        messages = _messages(decoded(payload))
        return [m for m in messages if m["role"] in ("user", "assistant") and _says(m)]
    except Unreadable:
        return []


def as_turns(dialogue: list[Message]) -> list[Message]:
    """As a case holds them."""
    return [{"role": turn["role"], "content": _content(turn["content"])} for turn in dialogue]


def up_to_question(dialogue: list[Message]) -> list[Message]:
    last = max((n for n, turn in enumerate(dialogue) if turn["role"] == "user"), default=-1)
    return as_turns(dialogue[: last + 1])


def words_of(turn: Message) -> str:
    """The text of one of those turns."""
    content = turn["content"]
    return (
        content
        if isinstance(content, str)
        else "\n".join(p["text"] for p in content if "text" in p)
    )


def _says(message: Message) -> bool:
    content = message.get("content")
    return bool(
        content.strip() not in ("", "__REDACTED__") if isinstance(content, str) else content
    )


def _content(content: Any) -> Any:
    try:
        return content if isinstance(content, str) else as_parts(content)
    except LlmevalError:
        raise MissingAttachment from None


def _messages(payload: Any) -> list[Message]:
    match value := _inner(payload):
        case str():
            return _of_text(value)
        case [[*batch]] if not _is_pair(batch):  # LangChain sends a model a batch of one
            return _messages(batch)
        case [only] if not _is_message(only):
            return _messages(only)
        case [*items] if any(map(_is_message, items)):
            return _transcript(items)
        case [*items]:  # a function's arguments
            return next((_transcript(item) for item in items if is_chat(item)), [])
        case dict():
            return _transcript([value]) if _is_message(value) else _of_fields(fields_of(value))
    return []


def _of_text(text: str) -> list[Message]:
    if _NO_CONTENT.match(text):
        return []
    if not text.startswith(("System: ", "Human: ")):
        return [{"role": "user", "content": text}]
    _, *pieces = _SPEAKER.split(text)  # as LangChain prints a conversation
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return [{"role": _ROLES[role.lower()], "content": said.strip()} for role, said in pairs]


def _of_fields(held: Fields) -> list[Message]:
    def under(names: tuple[str, ...]) -> list[Message]:
        return next(filter(None, (_messages(held[name]) for name in names if name in held)), [])

    if len(longest_text(held.get("kwargs"))) > len(longest_text(held.get("args"))):
        held.pop("args", None)  # an id, more likely than the question
    held |= {name: _of_exchanges(held[name]) for name in _CONVERSATIONS if name in held}
    asked = under(_QUESTIONS)
    earlier = under(_CONVERSATIONS) or ([] if asked else under(_ARGUMENTS))
    if not (asked or earlier):
        return next((_transcript(item) for item in held.values() if is_chat(item)), [])
    if not asked or not earlier or earlier[-1]["role"] != "user":
        return earlier + asked
    # The conversation has the question already, unless it is only a history.
    return earlier if "messages" in held or earlier[-1] == asked[-1] else asked


def _of_exchanges(history: Any) -> Any:
    """Gradio and LangChain's older chains keep a question and its answer as a pair."""
    match history:
        case [[str(), str()], *_] if not any(map(_is_message, history)):
            return [
                {"role": role, "content": said}
                for pair in history
                if isinstance(pair, list)
                for role, said in zip(("user", "assistant"), pair, strict=False)
            ]
    return history


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and str(item[0]) in _ROLES


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return _is_pair(item)
    has_body = not item.keys().isdisjoint(("content", "parts", "blocks", "data", "tool_calls"))
    return "lc" in item or (has_body and ("role" in item or str(item.get("type")) in _ROLES))


def _transcript(items: list[Any]) -> list[Message]:
    # A system prompt is left out unread, so that its form cannot matter.
    usual = [m for m in map(_usual, items) if not isinstance(m, dict) or m.get("role") != "system"]
    plain = [message for message in map(_plain, usual) if message]
    return plain if plain and len(plain) == len(usual) else transcript_of(usual)


def _plain(item: Any) -> Message | None:
    """Most messages are only text, and are read several times as fast here."""
    match item:
        case {"role": "tool"}:
            return {"role": "tool"}
        case {"role": "user", "content": str(text)}:
            return {"role": "user", "content": text}
        case {"role": "assistant", "content": str(text)}:
            return {"role": "assistant", "content": split_thinking(text)[0]}
    return None


def _usual(item: Any) -> Any:
    """A message in a form that only traces have, in one that `outputs` reads."""
    if _is_pair(item):
        return {"role": item[0], "content": item[1]}
    match item:
        case {"lc": _, "id": [*_, str(name)], "kwargs": dict(fields)}:
            found = _CLASS.fullmatch(name)
            role = _ROLES[found[1].lower()] if found else fields.get("role")
            return {"role": role, "content": fields.get("content", "")}
        case {"role": role, "parts": [*parts]}:
            match parts := [part for part in map(_part, parts) if part]:
                case [] | [str()]:
                    return {"role": role, "content": "".join(parts)}
            return {"role": role, "parts": parts}
        case {"role": role, "content": str(content)} if content.startswith("[{"):
            parts = objects_in(content)  # an attribute holds a list of parts as its JSON
            if parts and all(map(_is_part, parts)):
                return {"role": role, "content": parts}
    return item


def _is_part(part: Fields) -> bool:
    kinds = r"(input_|output_)?(text|image)|image_url|tool_use|tool_result|thinking"
    keyed = part.keys() in ({"text"}, {"toolUse"}, {"toolResult"})  # Bedrock's
    return keyed or bool(re.fullmatch(kinds, str(part.get("type"))))


def _part(part: Any) -> Any:
    """GenAI's conventions have their own parts for tools and for files."""
    match part:
        case {"type": "text", "content": text}:
            return text
        case {"type": str(kind)} if "tool_call" in kind:
            return None
        case {"type": "blob" | "uri" | "file" | "binary"}:
            if not (source := part.get("content") or part.get("uri") or part.get("file_id")):
                raise MissingAttachment
            kind = "image" if part.get("modality") == "image" else "file"
            return {"type": kind, "data": source, "mime_type": part.get("mime_type")}
    return part


def answer_in(payload: Any) -> Any:
    """The text of the answer, or the application's own data. None if there is neither."""
    try:
        return _answer(decoded(payload))
    except (Unreadable, MissingAttachment):
        return None


def _answer(payload: Any) -> Any:
    match value := _inner(payload):
        case str():
            return value if value.strip() and not _NO_CONTENT.match(value) else None
        case {"generations": [[generation, *_], *_] | [generation, *_]}:
            return _answer(fields_of(generation).get("message")) or _answer(generation)
        case [*items] if any(map(_is_message, items)):
            return _last_words(_transcript(items))
        case {"messages": [*items]} if said := _last_words(_transcript(items)):
            return said
        case dict() if _is_message(value):
            return _last_words(_transcript([value]))
    if messages := messages_in(value):
        return _last_words(messages)
    held = fields_of(value)
    if name := next((name for name in _ANSWERS if name in held), None):
        return _answer(held[name])
    is_empty = all(leaf is None for leaf in leaves(value))
    return None if is_empty or "messages" in held or not _is_data(value) else value


def _last_words(messages: list[Message]) -> str | None:
    last = messages[-1]
    return text_of(last) or None if last["role"] == "assistant" and _says(last) else None


def data_in(payload: Any) -> Any:
    """An input that is the application's own data, such as a form's fields, or else None."""
    value = decoded(payload)
    if isinstance(value, dict) and not _is_message(value):
        if value.keys() == {"args", "kwargs"} and isinstance(value["kwargs"], dict):
            value = {"args": value["args"]} | value["kwargs"]
        value = {
            key: data
            for key, item in value.items()
            if not _NO_INPUT.search(key)
            and (data := data_in(item) if isinstance(item, dict) else item) not in (None, [])
        }
    return value if isinstance(value, dict | list) and value and _is_data(value) else None


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def longest_text(value: Any) -> str:
    """Words come before an id of any length."""
    texts = (leaf for leaf in leaves(value) if isinstance(leaf, str) and leaf)
    return max(texts, key=lambda text: (not _IDENTIFIER.fullmatch(text), len(text)), default="")


def words_beside(payload: Any) -> str:
    """The longest text of an input outside its messages, unless that is only an id."""

    def outside(value: Any) -> Any:
        if _is_message(value):
            return None
        if isinstance(value, dict):
            skipped = [key for key in value if _NO_INPUT.search(key) or key in _CONVERSATIONS]
            return [outside(item) for key, item in value.items() if key not in skipped]
        return list(map(outside, value)) if isinstance(value, list) else value

    longest = longest_text(outside(decoded(payload)))
    return "" if _IDENTIFIER.fullmatch(longest) else longest


def is_prompt_beside_words(payload: Any, said: str) -> bool:
    """Whether only an argument named `prompt` holds `said`, while another has words too."""

    def others(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: others(item) for key, item in value.items() if key != "prompt"}
        return list(map(others, value)) if isinstance(value, list) else value

    rest = others(whole := decoded(payload))
    is_prompt = said in leaves(whole) and said not in leaves(rest)
    return is_prompt and not re.fullmatch(r"[!-~]*", words_beside(rest))  # one word is a setting


def _is_data(value: Any) -> bool:
    """Whether it holds no message, which may be the old system prompt, and no object's repr."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return not _is_message(value) and all(map(_is_data, items))
    return not (isinstance(value, str) and _NO_CONTENT.match(value))
