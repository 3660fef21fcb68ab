from pytest_llmeval.metrics.base import Sample, Score
from pytest_llmeval.metrics.judge import TEXT, Judged, Question, one_of

_INSTRUCTIONS = """\
Decide whether an application's output meets a rubric. Judge by the rubric alone, not by length \
or style. Give your reason in one or two sentences, then the verdict.

Rubric: {rubric}"""


class Rubric(Judged, frozen=True):
    """A judge decides whether the output meets `text`.

    It sees the input and the output, and the expected answer and context where the case has them.
    """

    text: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.text, str) or not self.text.strip():
            raise ValueError("Rubric() needs text that says what a good output does.")

    def question(self, sample: Sample) -> Question:
        return Question(
            _INSTRUCTIONS.format(rubric=self.text),
            {
                "input": sample.input,
                "context": sample.context,
                "expected": sample.expected,
                "output": sample.text,
            },
            {"reason": TEXT, "verdict": one_of("pass", "fail")},
            lambda answer: Score(float(answer["verdict"] == "pass"), reason=answer["reason"]),
        )
