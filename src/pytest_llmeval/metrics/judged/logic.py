from pytest_llmeval.metrics.base import Sample, Score
from pytest_llmeval.metrics.judged.itemized import locate
from pytest_llmeval.metrics.judging.asking import Question
from pytest_llmeval.metrics.judging.judge import EMPTY, Judged
from pytest_llmeval.metrics.judging.material import conversation, spoken, transcript
from pytest_llmeval.metrics.judging.replies import TEXT, Answer, fields, list_of, one_of


class Logic(Judged, frozen=True):
    """The output does not contradict itself, nor what the assistant said in earlier turns.

    The judge quotes both sides of each contradiction. Quotes that are not in the text put the
    verdict in doubt, so it goes to the arbiter or to review.
    """

    prompt = """\
Find where the assistant contradicts itself, within one message or between them: two statements \
that cannot both hold, or a conclusion that its own premises rule out. An open correction is no \
contradiction, and whether a statement is true does not matter. Quote both sides of up to three, \
word for word. Then give your reason in one sentence, and the verdict: pass if there is none."""

    def question(self, sample: Sample) -> Question | Score:
        messages = conversation(sample)
        said = spoken(messages, "assistant")
        if not said or not sample.text.strip():
            return EMPTY

        def grade(answer: Answer) -> Score:
            items = [
                {"item": first, "outcome": "miss", "reason": pair["reason"], "evidence": second}
                for pair in answer["contradictions"]
                for first, second in [(pair["first"], pair["second"])]
                if None not in (locate(first, said), locate(second, said))
            ]
            details: dict[str, object] = {"items": items}
            passed = answer["verdict"] == "pass"
            if passed == bool(items):
                details["review"] = "the judge's quotes do not bear out its verdict"
            return Score(float(passed and not items), reason=answer["reason"], details=details)

        pair = fields(first=TEXT, second=TEXT, reason=TEXT)
        reply = {
            "contradictions": list_of(pair) | {"maxItems": 3},  # a weak judge would never stop
            "reason": TEXT,
            "verdict": one_of("pass", "fail"),
        }
        return Question(self.prompt, {"conversation": transcript(messages)}, reply, grade)
