"""What the frameworks return that is no message: a run's result, a document, a generated image."""

from typing import Any, NamedTuple

from pytest_llmeval.outputs.attachments import Attachment, file_in, part_in
from pytest_llmeval.outputs.messages import messages_in, transcript_of
from pytest_llmeval.outputs.objects import Unreadable, described, fields_of, library_of
from pytest_llmeval.outputs.parts import Message, Turn


class Run(NamedTuple):
    answer: Any  # None where it is the last of the messages
    messages: list[Message]  # empty where it does not show its steps


def is_agent_state(value: Any) -> bool:
    """What a LangChain agent with a `response_format` returns."""
    return isinstance(value, dict) and value.keys() == {"messages", "structured_response"}


def run_in(value: Any) -> Run:
    """Of an SDK's or a framework's object. Raises Unreadable for one that we do not know."""
    held = fields_of(value)
    if is_agent_state(value):
        return Run(value["structured_response"], transcript_of(value["messages"]))
    match library_of(type(value)), type(value).__name__:  # type: ignore[arg-type]
        case "pydantic_ai", "AgentRunResult":
            return Run(value.output, transcript_of(value.new_messages()))
        case "agents", "RunResult" | "RunResultStreaming" if held.get("is_complete", True):
            return Run(value.final_output, transcript_of(value.new_items))
        case "llama_index", "AgentOutput":
            steps = _calls_of(value.tool_calls)
            return Run(value.structured_response, steps + transcript_of([value.response]))
        case "llama_index", "Response" | "PydanticResponse" | "AgentChatResponse":
            return Run(value.response or "", [])
        case ("llama_index", "CompletionResponse") | ("langchain_core", "Generation"):
            return Run(value.text, [])
        case "langchain_core", "LLMResult" | "ChatResult" if len(value.generations) == 1:
            (only,) = value.generations
            return run_in(only[0] if isinstance(only, list) else only)
        case _, "ImagesResponse" | "ImageResponse":
            files = [
                file_in(image.b64_json) or Attachment.of_url(image.url, "image/*")
                for image in value.data
            ]
            return Run(None, Turn("assistant", list(files)).messages())
    if (document := document_in(value)) is not None:
        return Run(document.get("page_content", document.get("text")), [])
    if (messages := messages_in(value)) is not None:
        return Run(None, messages)
    if found := part_in(held):
        return Run(found, [])
    raise Unreadable(described(value))


def _calls_of(calls: list[Any]) -> list[Message]:
    turn = Turn("assistant")
    for call in calls:
        turn.add_call(call, fields_of(call))
    return turn.messages() if calls else []


def document_in(value: Any) -> dict[str, Any] | None:
    """A retrieved document of LangChain or LlamaIndex, as plain data."""
    match fields_of(value):
        case {"page_content": text, **rest}:
            named = {"page_content": text, "id": rest.get("id")}
        case {"node": node}:
            return (found := document_in(node)) and found | {"score": value.score}
        case {"id_": name, **rest} if hasattr(value, "get_content"):
            named = {"text": value.get_content(), "id": name}
        case _:
            return None
    found = named | {"metadata": rest.get("metadata")}
    return {key: item for key, item in found.items() if item is not None}
