"""The tool calls in a model's reply as it crossed the wire: whole, or as a stream's events."""

from typing import Any

from pytest_llmeval.outputs.calls import ToolCall, calls_in
from pytest_llmeval.outputs.messages import messages_in, transcript_of
from pytest_llmeval.outputs.objects import Fields, fields_of
from pytest_llmeval.outputs.parts import as_call, kind_of, parsed_arguments

_BEDROCK = ("contentBlockStart", "contentBlockDelta", "messageStop")  # InvokeModel wraps each


def calls_in_events(events: list[Fields]) -> list[ToolCall] | None:
    """None where no event has a form that we know."""
    calls = _Calls()
    known = [calls.take(event) for event in events]
    return calls.whole() if any(known) else None


class _Calls:
    def __init__(self) -> None:
        self._begun: list[tuple[ToolCall, list[str]]] = []  # each with its arguments' pieces
        self._pieces: dict[object, list[str]] = {}  # those of the latest call at each index

    def whole(self) -> list[ToolCall]:
        return [
            ToolCall(call.name, parsed_arguments(text) if text else call.arguments, call.id)
            for call, pieces in self._begun
            for text in ["".join(pieces)]
        ]

    def take(self, event: Fields) -> bool:
        match next((event[key] for key in _BEDROCK if key in event), event):
            case {"choices": [{"delta": dict(delta)} as choice, *_]}:
                if not choice.get("index"):
                    self._take_delta(delta)
            case {"type": "response.output_item.done", "item": item}:
                self._add(calls_in(transcript_of([item])))
            case (
                {"type": "content_block_start", "index": at, "content_block": dict(part)}
                | {"event_type": "step.start", "index": at, "step": dict(part)}
                | {"contentBlockIndex": at, "start": dict(part)}
            ):
                self._begin(at, part)
            case {
                "index": at,
                "delta": {"partial_json": str(piece)} | {"arguments": str(piece)},
            } | {"contentBlockIndex": at, "delta": {"toolUse": {"input": str(piece)}}}:
                self._pieces.get(at, []).append(piece)
            case {"type": "message_start" | "response.completed"} | {"contentBlockIndex": _}:
                pass
            case _:
                messages = messages_in(event)
                self._add(messages and calls_in(messages))
                return messages is not None
        return True

    def _add(self, calls: Any) -> None:
        self._begun += [(call, []) for call in calls or ()]

    def _begin(self, at: object, part: Fields) -> None:
        kind, held = kind_of(fields_of(part))
        if kind == "call":
            self._add(calls_in([{"role": "assistant", "tool_calls": [as_call(None, held)]}]))
            self._pieces[at] = self._begun[-1][1]

    def _take_delta(self, delta: Fields) -> None:
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for call in delta.get("tool_calls") or legacy:
            function, at = call.get("function") or call.get("custom") or {}, call.get("index")
            # Some servers give every call the index 0, and others repeat the name in each piece.
            is_new = at not in self._pieces or call.get("id") not in (None, "", *self._ids())
            if function.get("name") and (is_new or at is None):
                self._add([ToolCall(function["name"], {}, call.get("id"))])
                self._pieces[at] = self._begun[-1][1]
            self._pieces.get(at, []).append(
                function.get("arguments") or function.get("input") or ""
            )

    def _ids(self) -> list[str | None]:
        return [call.id for call, _ in self._begun]
