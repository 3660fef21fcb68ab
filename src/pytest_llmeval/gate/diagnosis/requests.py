"""A model call's settings, messages and reply, in whichever provider's form its span has them."""

from collections.abc import Iterator
from typing import Any

from pytest_llmeval.gate.diagnosis.facts import Fact
from pytest_llmeval.gate.diagnosis.text import shortened
from pytest_llmeval.models.bodies import events
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.outputs.messages import transcript_of
from pytest_llmeval.outputs.objects import Unreadable
from pytest_llmeval.outputs.reading import text_of
from pytest_llmeval.runs.records import Span

_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction", "preamble")
_TURNS = ("messages", "contents", "input", "prompt", "message")
_TOOLS = ("tools", "functions", "functionDeclarations", "function_declarations")
_GROUPS = ("generationConfig", "generation_config", "inferenceConfig", "options", "toolConfig")
# Content, and what has no bearing on the answer.
_NO_PARAMETERS = {
    *(*_SYSTEM, *_TURNS, *_TOOLS, *_GROUPS, "model", "chat_history", "content", "documents"),
    *("inputText", "instances", "query", "requests", "texts", "conversation", "metadata"),
    *("previous_interaction_id", "previous_response_id", "prompt_cache_key", "requestMetadata"),
    *("prediction", "safety_identifier", "store", "stream", "stream_options", "user"),
}
_VECTORS = {"data", "embedding", "embeddings", "predictions", "results"}
_WRITTEN = ("content", "text", "delta", "response")
_VALUE = 1000  # characters: enough for most schemas and tools


def settings(span: Span, step: str) -> Iterator[Fact]:
    yield Fact(step, "model", "", span.name)
    if not ("usage" in span.attributes or span.error) or not isinstance(span.input, dict):
        return  # only a framework tells of it
    provider = PROVIDERS.get(span.attributes.get("provider", "openai"))
    if provider and (served := provider.usage(events(span.output))[0]):
        yield Fact(step, "served", span.name, served)
    given = span.attributes.get("given", span.input)
    if isinstance(stored := given.get("prompt"), dict):  # one that the provider keeps
        yield Fact(
            step, "parameter", "prompt", f"{stored.get('id')} {stored.get('version', '')}".strip()
        )
    for group in (given, *(given[name] for name in _GROUPS if isinstance(given.get(name), dict))):
        for name, value in sorted(group.items()):
            if name not in _NO_PARAMETERS and value is not None:
                yield Fact(step, "parameter", name, shortened(value, _VALUE))
        yield from (
            Fact(step, "tool", name, shortened(tool, _VALUE)) for name, tool in _tools(group)
        )


def _tools(holder: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    listed = (holder[key] for key in _TOOLS if isinstance(holder.get(key), list))
    for tool in (tool for tools in listed for tool in tools if tool and isinstance(tool, dict)):
        match tool:
            case _ if tool.keys() & _TOOLS:
                yield from _tools(tool)
            case {"name": name} | {"function": {"name": name}} | {"custom": {"name": name}}:
                yield str(name), tool
            case {"toolSpec": {"name": name}} | {"type": name}:
                yield str(name), tool
            case _:  # one of Gemini's own
                yield next(iter(tool)), tool


def turns(span: Span) -> list[Any]:
    """Its messages as they were sent, the system's first. Texts to embed or rank are none."""
    request = span.input if isinstance(span.input, dict) else {"prompt": span.input}
    if "messages" not in request and any(e.keys() & _VECTORS for e in events(span.output)):
        return []
    found = []
    for key in (*_SYSTEM, *_TURNS):
        role, given = "system" if key in _SYSTEM else "user", request.get(key)
        if isinstance(given, list) and role == "user":
            found += [t if isinstance(t, dict) else {"role": role, "content": t} for t in given]
        elif isinstance(given, dict) and "parts" in given:
            found.append(given | {"role": role})
        elif given and isinstance(given, str | list):
            found.append({"role": role, "content": given})
    return [{"role": "user"} | turn if "parts" in turn else turn for turn in found]


def texts(sent: list[Any]) -> Iterator[tuple[str, str]]:
    """The role and text of each of these turns that we can read."""
    for turn in sent:
        match turn:
            case {"role": str(role), "content": str(text)}:
                yield role, text
            case _:
                try:
                    messages = transcript_of([turn])
                except Unreadable:
                    continue
                yield from ((message["role"], text_of(message)) for message in messages)


def written(span: Span) -> list[str]:
    """The texts in its reply, and all of them as one, since a stream has them in pieces."""
    pieces = list(_pieces(events(span.output) or span.output))
    return ["".join(pieces), *pieces]


def _pieces(value: Any, key: str = "text") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _pieces(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _pieces(item, key)
    elif isinstance(value, str) and key in _WRITTEN:
        yield value
