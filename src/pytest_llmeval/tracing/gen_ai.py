"""Our spans and scores under the names of OpenTelemetry's `gen_ai` conventions."""

from typing import Any

from pytest_llmeval.files import as_text
from pytest_llmeval.runs.labels import is_labelled
from pytest_llmeval.runs.records import MetricScore, Span

Attributes = dict[str, Any]  # one that is None is left out
EVALUATION = "gen_ai.evaluation.result"
_OPERATIONS = {"agent": "invoke_agent", "tool": "execute_tool", "retrieval": "retrieval"}
_PROVIDERS = {"azure": "azure.ai.openai", "google": "gcp.gen_ai", "bedrock": "aws.bedrock"}
_PARAMETERS = ("temperature", "top_p", "max_tokens", "seed")


def describe(span: Span, content: bool) -> tuple[str, Attributes]:
    """A span's name and attributes. The conventions make prompts and replies opt-in."""
    if span.kind == "model":
        return _model(span, content)
    operation = _OPERATIONS.get(span.kind)
    attributes: Attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": span.name if span.kind == "agent" else None,
        "gen_ai.tool.name": span.name if span.kind == "tool" else None,
        "llmeval.kind": span.kind,
        "llmeval.confidence": span.attributes.get("confidence"),
    }
    if content:
        tool = ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")
        names = tool if span.kind == "tool" else ("llmeval.input", "llmeval.output")
        attributes |= dict(zip(names, map(text, (span.input, span.output)), strict=True))
    return f"{operation} {span.name}" if operation else span.name, attributes


def text(value: Any) -> str | None:
    return None if value is None else as_text(value)


def _model(span: Span, content: bool) -> tuple[str, Attributes]:
    request, reply = (part if isinstance(part, dict) else {} for part in (span.input, span.output))
    usage, choices = span.attributes.get("usage") or {}, _objects(reply.get("choices"))
    operation = "embeddings" if "data" in reply and "messages" not in request else "chat"
    provider = span.attributes.get("provider", "openai")
    metered = usage.get("calls") and not usage.get("unmetered")
    attributes: Attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": span.name,
        **{f"gen_ai.request.{name}": request.get(name) for name in _PARAMETERS},
        "gen_ai.response.id": reply.get("id"),
        "gen_ai.response.model": reply.get("model"),
        "gen_ai.response.finish_reasons": [str(c.get("finish_reason")) for c in choices] or None,
        "gen_ai.usage.input_tokens": usage.get("input_tokens", 0) if metered else None,
        "gen_ai.usage.output_tokens": usage.get("output_tokens", 0) if metered else None,
        "llmeval.cached": bool(usage.get("cached")),
        "llmeval.cost": usage.get("cost", 0.0) if metered else None,
    }
    if content:
        sent = [_message(message) for message in _objects(request.get("messages"))]
        answers = [
            _message(choice.get("message") or {}) | {"finish_reason": choice.get("finish_reason")}
            for choice in choices
        ]
        attributes["gen_ai.input.messages"] = text(sent or None)
        attributes["gen_ai.output.messages"] = text(answers or None)
    return f"{operation} {span.name}", attributes


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _message(message: dict[str, Any]) -> dict[str, Any]:
    role, said = message.get("role"), message.get("content")
    parts: list[Any] = [{"type": "text", "content": as_text(said)}] if said else []
    if role == "tool":
        parts = [
            {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": said}
        ]
    for call in _objects(message.get("tool_calls")):
        parts.append({"type": "tool_call", "id": call.get("id"), **(call.get("function") or {})})
    return {"role": role, "parts": parts}


def evaluation(score: MetricScore, content: bool) -> Attributes:
    """A reason is content too: it quotes the output."""
    return {
        "gen_ai.evaluation.name": score.metric,
        "gen_ai.evaluation.score.value": score.value,
        "gen_ai.evaluation.score.label": score.outcome,
        "gen_ai.evaluation.explanation": score.reason if content and score.reason else None,
        "error.type": "_OTHER" if score.outcome == "error" else None,
        "llmeval.confidence": score.confidence,
        "llmeval.labelled": is_labelled(score) or None,
    }
