"""The one mechanism behind judged metrics: a question, put to a judge or jury, then an arbiter."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import ClassVar

import msgspec

from pytest_llmeval.files import digest
from pytest_llmeval.metrics.base import (
    REGISTRY,
    Metric,
    Sample,
    Score,
    either_direction,
    loop_for,
    never_blocks,
    settled,
)
from pytest_llmeval.metrics.judging import arbiter
from pytest_llmeval.metrics.judging.asking import RULES, Juror, Material, Question
from pytest_llmeval.metrics.judging.jury import Jury, ask_jury
from pytest_llmeval.metrics.judging.replies import TEXT, Answer, one_of
from pytest_llmeval.runs.records import oriented
from pytest_llmeval.runtime.context import open_span
from pytest_llmeval.runtime.loops import model_loop

Asked = Coroutine[None, None, Question | Score]
EMPTY = Score(0.0, "miss", "the output is empty", 1.0)


class Judged(Metric, frozen=True, kw_only=True):
    """A metric that asks a judge one `question`.

    `model` names another than the policy's judge, `jury` several, and `arbiter` another than
    the policy's arbiter.
    """

    model: str | None = None
    jury: Jury | tuple[str, ...] | None = None
    arbiter: str | None = None

    prompt: ClassVar[str] = ""  # all of the metric's own wording, for its fingerprint
    requests: ClassVar[int] = 1  # for each case, with one judge
    revision = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.jury, list | tuple):
            msgspec.structs.force_setattr(self, "jury", Jury(tuple(self.jury)))
        elif not isinstance(self.jury, Jury | None):
            raise ValueError('jury takes a Jury or a list of models, as in jury=["a", "b", "c"].')

    def question(self, sample: Sample) -> Question | Score | Asked:
        """Plain or async. A Score settles the matter without a call."""
        raise NotImplementedError

    def is_async(self) -> bool:
        return True

    @never_blocks
    @either_direction
    def measure(self, sample: Sample) -> Awaitable[Score]:
        return self._answer(self.question(sample))  # a plain `question` may block, so it runs here

    async def _answer(self, question: Question | Score | Asked) -> Score:
        if isinstance(question, Coroutine):
            question = await loop_for(self.question).run(question)
        if isinstance(question, Score):
            if question.outcome == "miss" and question.value == 0:  # as an empty output gets
                return msgspec.structs.replace(question, value=oriented(0.0, self.higher_is_better))
            return question
        if (step := open_span.get()) and step.kind == "metric":
            step.attributes["question"] = question.instructions  # for a person who labels it
        return await model_loop.run(self._decide(question))

    async def _decide(self, question: Question) -> Score:
        async def ask(juror: Juror) -> Score:
            return settled(await question.put_to(juror), self)

        if isinstance(self.jury, Jury):
            verdict = await ask_jury(self.jury, self.model, ask)
        else:
            verdict = await ask(Juror(self.model))
        return await arbiter.settle(verdict, ask, self.arbiter)

    def jurors(self) -> list[Juror]:
        return self.jury.jurors(self.model) if isinstance(self.jury, Jury) else [Juror(self.model)]

    def identity(self) -> object:
        return [
            [juror.identity() for juror in self.jurors()],
            arbiter.identity(self.arbiter),
            digest(f"{self.prompt}{RULES}".encode()),
        ]


del REGISTRY["judged"]


def pass_or_fail(instructions: str, material: Material) -> Question:
    return Question(
        instructions,
        material,
        {"reason": TEXT, "verdict": one_of("pass", "fail")},
        lambda answer: Score(float(answer["verdict"] == "pass"), reason=answer["reason"]),
    )


def on_scale(
    instructions: str,
    material: Material,
    points: tuple[int, ...] = (1, 2, 3, 4, 5),
    describe: Callable[[int], dict[str, object]] = lambda point: {},
) -> Question:
    """The lowest point scores 0 and the highest 1."""
    low, high = min(points), max(points)

    def grade(answer: Answer) -> Score:
        point = answer["score"]
        details = {"point": point, "scale": [low, high], **describe(point)}
        return Score((point - low) / (high - low), reason=answer["reason"], details=details)

    return Question(instructions, material, {"reason": TEXT, "score": one_of(*points)}, grade)
