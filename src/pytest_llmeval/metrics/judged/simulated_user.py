"""A model that plays the user, for tests of several turns."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pytest_llmeval.files import plain
from pytest_llmeval.metrics.judging.asking import Juror, ask_judge
from pytest_llmeval.metrics.judging.material import output_messages, spoken, transcript
from pytest_llmeval.metrics.judging.replies import TEXT, fields, one_of, read_answer
from pytest_llmeval.metrics.traced import SIMULATED_USER
from pytest_llmeval.models.reply import BadReply, Reply
from pytest_llmeval.outputs.messages import transcript_of
from pytest_llmeval.outputs.parts import Message
from pytest_llmeval.outputs.reading import read as read_output
from pytest_llmeval.runtime.context import judging, off_the_clock
from pytest_llmeval.runtime.loops import model_loop
from pytest_llmeval.tracing.spans import span

_PROMPT = """\
You play a user who talks to an assistant. Write the user's next message, as briefly as a person \
would, and give details only as they come up. Never act as the assistant. The status is done once \
the goal is met or plainly cannot be, and continue until then.

Your goal: {goal}
Who you are: {persona}"""
_OPENING = fields(message=TEXT)
_REPLY = fields(status=one_of("continue", "done"), message=TEXT)


@dataclass(frozen=True)
class SimulatedUser:
    """Pursues `goal` for at most `max_turns`. `opening` is its first message, if given.

    The policy's judge plays it, or else `model`. Its calls count as a judge's, so they are cached
    and are no part of the application's cost or latency.
    """

    goal: str
    persona: str = "an ordinary user"
    max_turns: int = 6
    opening: str | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        if not str(self.goal or "").strip() or self.max_turns < 1:
            raise ValueError("SimulatedUser() needs a goal, and max_turns of 1 or more.")

    def talk(self, app: Callable[[list[Message]], object]) -> list[Message]:
        """The conversation with `app`, which turns the messages so far into a reply or messages."""
        messages: list[Message] = []
        for _ in range(self.max_turns):
            if not model_loop.submit(self._speak(messages)).result():
                break
            if inspect.iscoroutine(reply := app(list(messages))):
                reply.close()
                raise TypeError("the application is async. Write `await user.atalk(app)`.")
            _add(messages, reply)
        return messages

    async def atalk(self, app: Callable[[list[Message]], Awaitable[object]]) -> list[Message]:
        messages: list[Message] = []
        for _ in range(self.max_turns):
            if not await model_loop.run(self._speak(messages)):
                break
            _add(messages, await app(list(messages)))
        return messages

    async def _speak(self, messages: list[Message]) -> bool:
        """Add the user's next message, unless the talk is over."""
        said = self.opening if self.opening and not messages else await self._next(messages)
        if said:
            messages.append({"role": "user", "content": said})
        return bool(said)

    async def _next(self, messages: list[Message]) -> str | None:
        schema = _REPLY if messages else _OPENING

        def read(response: object) -> str | None:
            answer = read_answer(response, schema)
            if messages and answer["status"] == "done":
                return None
            if not answer["message"].strip():
                raise BadReply("the simulated user said nothing")
            return str(answer["message"])

        # A user sees neither the system prompt nor the tools.
        heard = [
            {"role": role, "content": text}
            for message in transcript_of(messages)
            for role in ("user", "assistant")
            for text in spoken([message], role)
        ]
        instructions = _PROMPT.format(goal=self.goal, persona=self.persona)
        token = judging.set(True)
        try:
            with span(SIMULATED_USER), off_the_clock():
                material = {"conversation": transcript(heard)}
                return await ask_judge(Juror(self.model), instructions, material, schema, read)
        finally:
            judging.reset(token)


def _add(messages: list[Message], reply: object) -> None:
    """Agents often return the history with their reply, whole or only its end."""
    said = _as_messages(reply)
    asked = [place for place, message in enumerate(messages) if message["role"] == "user"]
    if repeated := len(spoken(transcript_of(said), "user")):
        del messages[asked[-repeated] if repeated < len(asked) else 0 :]
    messages += said


def _as_messages(reply: object) -> list[Message]:
    """The application gets its own messages back in the form in which it gave them."""
    if isinstance(reply, Reply) and reply.tool_calls:
        reply = {"role": "assistant"} | reply.message
    given = plain(reply)
    given = given if isinstance(given, list) else [given]
    if given and all(isinstance(message, dict) and "role" in message for message in given):
        return [{k: v for k, v in message.items() if v not in (None, [])} for message in given]
    return output_messages(read_output(reply))
