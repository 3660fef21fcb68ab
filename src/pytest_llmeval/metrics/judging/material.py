"""A sample's fields, in the form in which judges are shown them."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.files import as_text
from pytest_llmeval.metrics import traced
from pytest_llmeval.metrics.base import CannotScore, Sample
from pytest_llmeval.models.gateway import active
from pytest_llmeval.outputs.attachments import attachments_in
from pytest_llmeval.outputs.calls import ToolCall
from pytest_llmeval.outputs.messages import messages_in
from pytest_llmeval.outputs.parts import Message
from pytest_llmeval.outputs.reading import Reading, text_of, without_reasoning
from pytest_llmeval.project import find_root


class Numbered(list[object]):
    """Material that is shown as one numbered line for each item, with its attachments."""


def asked(sample: Sample) -> dict[str, object]:
    """The input, with the images and PDFs of the case's other columns."""
    columns = (sample.case.columns | sample.fields).items()
    apart = ("input", "output", "expected", "context", "whole")
    files = {k: v for k, v in columns if k not in apart and attachments_in(v)}
    return {"input": sample.input, "input_files": files or None}


def answered(sample: Sample) -> dict[str, object]:
    """All that the output says and does, but not its reasoning."""
    calls = sample.stated_calls() if "tool_calls" in sample.fields else None
    return {
        "output": shown(sample.reading),
        "tool_calls": (calls and list(map(_call, calls))) or None,
    }


def shown(reading: Reading) -> object:
    """The answer where that is all, or else the messages."""
    said = reading.messages
    if len(said) > 1 or (said and reading.tool_calls):
        return Numbered(output_messages(reading))
    return _answer(reading)


def _answer(reading: Reading) -> object:
    text = reading.text
    if not isinstance(reading.answer, str | None):
        return reading.answer
    return [*[text] * bool(text), *reading.attachments] if reading.attachments else text


def is_blank(sample: Sample) -> bool:
    reading = sample.reading
    acts = reading.attachments or (reading.messages and reading.tool_calls)
    return not (reading.text.strip() or acts or sample.fields.get("tool_calls"))


def whole_case(sample: Sample) -> dict[str, object]:
    known = {"context": sample.context, "expected": sample.expected}
    return asked(sample) | known | answered(sample)


def texts(value: object) -> list[str]:
    """One text or a list of them, as a list with no blanks."""
    parts = value if isinstance(value, list | tuple) else [value]
    return [text for part in parts if part is not None and (text := as_text(part)).strip()]


def passage_text(passage: object) -> str:
    """Retrievers return text, records or document objects."""
    if isinstance(passage, Mapping) and "node" in passage:  # LlamaIndex's, as a span holds it
        return passage_text(passage["node"])
    for name in ("page_content", "text", "content"):
        found = passage.get(name) if isinstance(passage, Mapping) else getattr(passage, name, None)
        if isinstance(found, str):
            return found
    return "" if passage is None else as_text(passage)


def passage_texts(value: object) -> list[str]:
    return texts([passage_text(p) for p in (value if isinstance(value, list | tuple) else [value])])


def context_of(sample: Sample) -> object:
    """The field or column `context`, or else what the trace shows was retrieved."""
    given = sample.get("context")
    return traced.retrieved(sample.app_spans) if given is None else given


def passages(sample: Sample) -> list[str]:
    if not (found := passage_texts(context := context_of(sample))):
        raise CannotScore(
            "the context is empty. Add 'context' to the case, pass context= to score(), or mark "
            'the retriever with @traceable(kind="retrieval").'
        )
    return quotable(found, context)


def quotable(found: list[str], source: object) -> list[str]:
    if attachments_in(source):
        raise CannotScore(
            "this metric checks the judge's quotes, so its source cannot be an image or a PDF. "
            "Give the text, or use Rubric()."
        )
    return found


def numbered(items: Iterable[str]) -> str:
    return "\n".join(f"[{number}] {item}" for number, item in enumerate(items, 1))


def input_messages(sample: Sample) -> list[Message]:
    given = sample.input
    said = messages_in(given) if _has_roles(given) else None
    content = given if attachments_in(given) else as_text(given)
    return without_reasoning(said or [{"role": "user", "content": content}])


def _has_roles(value: object) -> bool:
    """Parts of a message that stand alone are the user's here, and not the assistant's."""
    items = value if isinstance(value, list | tuple) else [value]
    return any(not isinstance(item, dict) or item.keys() & {"role", "messages"} for item in items)


def output_messages(reading: Reading) -> list[Message]:
    if isinstance(reading.answer, str) and reading.messages:
        return without_reasoning(reading.messages)
    if not reading.messages and (prompt := messages_in(reading.answer)):  # with no reply in it
        return without_reasoning(prompt)
    content = _answer(reading) if reading.attachments else reading.text
    return [*without_reasoning(reading.messages), {"role": "assistant", "content": content}]


def conversation(sample: Sample) -> list[Message]:
    """The output if it is a whole conversation; or else the input, followed by the output."""
    said = output_messages(sample.reading)
    if any(message["role"] == "user" for message in said):
        return said
    return input_messages(sample) + said


def transcript(messages: list[Message]) -> Numbered:
    # As JSON, no message can pose as another speaker's.
    return Numbered(messages)


def spoken(messages: list[Message], role: str) -> list[str]:
    """The text of one speaker's messages."""
    return texts([text_of(message) for message in messages if message["role"] == role])


def traced_steps(steps: list[traced.Step]) -> list[dict[str, object]]:
    return [_call(call) | ({} if result is None else {"result": result}) for call, result in steps]


def _call(call: ToolCall) -> dict[str, object]:
    """With no id, which would be new each time and so defeat the cache."""
    return {"name": call.name} | ({} if call.arguments is None else {"arguments": call.arguments})


def in_project(path: str | Path) -> Path:
    """A path that is relative to the project's top, wherever pytest was started."""
    try:
        return active().root / path
    except LlmevalError:
        return find_root(Path.cwd()) / path
