"""A model's span as messages, whichever provider's form its request and reply have."""

from typing import NamedTuple

from pytest_llmeval.models.bodies import payload
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.request import Body
from pytest_llmeval.runs.records import Span


class ModelCall(NamedTuple):
    messages: list[Body]  # each with a role and its content
    settings: object  # the rest of the request
    choice: Body | None  # a reply's message and finish_reason, unless it is a stream or no chat


def model_call(span: Span) -> ModelCall:
    try:
        provider = PROVIDERS[span.attributes.get("provider", "openai")]
        choice = provider.decode("chat", payload(span.output))["choices"][0]
        choice = choice if isinstance(choice["message"], dict) else None
    except (LookupError, TypeError, AttributeError):
        choice = None
    match span.input:
        case {"messages": [*turns], **rest} | {"contents": [*turns], **rest}:
            if all(isinstance(turn, dict) for turn in turns):
                told = rest.pop("system", None) or rest.pop("systemInstruction", None)
                told = told if isinstance(told, dict) else {"content": told}
                system = [told | {"role": "system"}] * any(told.values())
                return ModelCall(list(map(_message, system + turns)), rest, choice)
    return ModelCall([], span.input, choice)


def _message(turn: Body) -> Body:
    content = turn.get("content", turn.get("parts"))
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        content = "\n".join(str(part["text"]) for part in content)
    return {key: value for key, value in turn.items() if key != "parts"} | {"content": content}
