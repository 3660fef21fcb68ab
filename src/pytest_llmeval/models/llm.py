"""What the `llm` fixture gives a test."""

from collections.abc import Coroutine, Sequence
from typing import Any

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import as_text
from pytest_llmeval.models.gateway import active
from pytest_llmeval.models.reply import BadReply, Reply, parse_reply
from pytest_llmeval.outputs.attachments import as_parts, attachments_in, file_in, with_parts
from pytest_llmeval.runtime.context import current, is_judging
from pytest_llmeval.runtime.loops import model_loop

Messages = str | Sequence[dict[str, Any] | str]


class LLM:
    """Calls the policy's `app` model. `model=` names another; other parameters are passed on."""

    def chat(self, messages: Messages, /, **params: Any) -> Reply:
        __tracebackhide__ = True
        return model_loop.wait(_chat(messages, params))

    async def achat(self, messages: Messages, /, **params: Any) -> Reply:
        __tracebackhide__ = True
        return await model_loop.run(_chat(messages, params))

    def prompt(self, name: str, /, **variables: Any) -> Reply:
        """Fill in prompts/NAME.md and send it."""
        __tracebackhide__ = True
        messages, params = _render(name, variables)
        return self.chat(messages, **params)

    async def aprompt(self, name: str, /, **variables: Any) -> Reply:
        __tracebackhide__ = True
        messages, params = _render(name, variables)
        return await self.achat(messages, **params)


def _render(name: str, variables: dict[str, Any]) -> tuple[Messages, dict[str, Any]]:
    gateway, trial = active(), current()
    try:
        prompt = gateway.prompts.get(name)
        messages = prompt.messages(variables)
    except InputError as error:
        gateway.stop(str(error))
    if trial:
        trial.prompts[name] = prompt.fingerprint
    # A test's `models=` compares models on one prompt, whichever the prompt names.
    return messages, prompt.params | ({"model": trial.model} if trial and trial.model else {})


def _listed(given: Any) -> Sequence[dict[str, Any]]:
    if isinstance(given, str) or file_in(given):
        return [{"role": "user", "content": given}]
    if isinstance(given, dict) and "role" not in given and attachments_in(given):
        given = [part if attachments_in(part) else as_text(part) for part in given.values()]
        given = [item for part in given for item in (part if isinstance(part, list) else [part])]
    if not isinstance(given, Sequence):
        raise TypeError(f"chat() takes text or a list of messages, not {type(given).__name__}.")
    if attachments_in(given) and not any(isinstance(m, dict) and "role" in m for m in given):
        return [{"role": "user", "content": given}]
    return given


def _with_files(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") if isinstance(message, dict) else None
    if isinstance(content, list | tuple):
        return message | {"content": as_parts(with_parts(content))}
    return message | {"content": as_parts([content])} if file_in(content) else message


def _chat(messages: Messages, params: dict[str, Any]) -> Coroutine[Any, Any, Reply]:
    from pytest_llmeval.models.own_calls import Request, call

    messages = list(map(_with_files, _listed(messages)))
    if params.get("stream"):
        raise TypeError("chat() returns whole replies. To stream, use the provider's own SDK.")
    gateway, trial = active(), current()
    role = "judge" if is_judging() else "app"
    chosen = params.pop("model", None) or (trial.model if trial and role == "app" else None)
    model = gateway.model(role, chosen)
    params |= params.pop("extra_body", {})
    body = {"model": model.name, "messages": messages, **model.params, **params}
    limited = "max_tokens" in body or "max_completion_tokens" in body

    def read(response: Any, last_chance: bool) -> Reply:
        reply = parse_reply(response)
        # A model that keeps running out of room is the application's behaviour: score it.
        if reply.finish_reason == "length" and not limited and not last_chance:
            raise BadReply("the reply was truncated")
        return reply

    async def send() -> Reply:
        __tracebackhide__ = True
        reply, usage = await call(gateway, Request(model, body, read))
        reply.usage = usage
        return reply

    return send()
