from dataclasses import dataclass, replace

from pytest_llmeval.files import as_text
from pytest_llmeval.metrics.base import Sample, Score
from pytest_llmeval.metrics.judging.asking import Juror, Question
from pytest_llmeval.metrics.judging.judge import EMPTY, Judged
from pytest_llmeval.metrics.judging.material import asked, is_blank, shown
from pytest_llmeval.metrics.judging.replies import TEXT, one_of
from pytest_llmeval.outputs.reading import read

_VALUES = {"a": 1.0, "tie": 0.5, "b": 0.0}


class Pairwise(Judged, frozen=True):
    """The output is no worse by `criteria` than another: the field or column named by `against`.

    The two are judged in both orders, in two requests. A win scores 1, a loss 0 and a tie 0.5.
    If the winner changes with the order, the two values are averaged and the verdict is in doubt.
    """

    criteria: str = "It does what the input asks, correctly and precisely."
    against: str = "expected"

    requires = ("expected",)
    requests = 2
    prompt = """\
Decide which of two outputs, a and b, meets the criteria better. Their order, length and style do \
not count unless the criteria say so. Give your reason in one or two sentences, then the winner.

Criteria: {criteria}"""

    def question(self, sample: Sample) -> Question | Score:
        own, other = shown(sample.reading), shown(read(sample.require(self.against)))
        if is_blank(sample):
            return EMPTY
        if as_text(own).strip() == as_text(other).strip():
            return Score(0.5, reason="the two outputs are the same", confidence=1.0)
        return _BothOrders(
            self.prompt.format(criteria=self.criteria),
            asked(sample) | {"context": sample.context, "a": own, "b": other},
            {"reason": TEXT, "winner": one_of(*_VALUES)},
            lambda answer: Score(_VALUES[answer["winner"]], reason=answer["reason"]),
        )


@dataclass(frozen=True)
class _BothOrders(Question):
    async def put_to(self, juror: Juror) -> Score:
        import asyncio

        swapped = {**self.material, "a": self.material["b"], "b": self.material["a"]}
        orders = (self, replace(self, material=swapped))
        jurors = [juror, juror]
        if juror.findings:  # reasons speak of a and b, so each order gets only those given for it
            earlier = juror.findings.get("items") or [{"reason": None}] * 2
            jurors = [replace(juror, findings=item["reason"]) for item in earlier]
        first, second = await asyncio.gather(*map(Question.put_to, orders, jurors))
        values = [first.value or 0.0, 1 - (second.value or 0.0)]
        items = [
            {
                "item": f"the output as {place}",
                "outcome": "pass" if value else "miss",
                "reason": vote.reason,
                "value": value,
            }
            for place, value, vote in zip("ab", values, (first, second), strict=True)
        ]
        details: dict[str, object] = {"items": items}
        value = sum(values) / 2
        result = "a tie" if value == 0.5 else "the output wins" if value > 0.5 else "the other wins"
        if values[0] != values[1]:
            details["review"] = "the winner changed with the order"
            result += ", as the winner changed with the order"
        stated = [vote.confidence for vote in (first, second) if vote.confidence is not None]
        confidence = min(stated) if len(stated) == 2 else None
        return Score(
            value, None, f"{result}. With the output as a: {first.reason}", confidence, details
        )
