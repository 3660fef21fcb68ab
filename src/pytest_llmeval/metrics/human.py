"""A metric that only a person can score."""

from pytest_llmeval.metrics.base import Metric, Sample, Score


class HumanRating(Metric, frozen=True):
    """A person answers `question` with a rating on `scale`, in `llmeval review` or the dashboard.

    Until an output has a label it is skipped, and waits in the review queue, even if a metric that
    this one needs has missed.
    """

    question: str
    scale: tuple[int, int] = (1, 5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.question, str) or not self.question.strip():
            raise ValueError("HumanRating() needs the question that a person is to answer.")
        if len(self.scale) != 2 or not self.scale[0] < self.scale[1]:
            raise ValueError(f"scale={self.scale!r} must be (lowest, highest), as in (1, 5).")

    def measure(self, sample: Sample) -> Score:
        return self._waiting("only a person can rate it")

    def held_back(self, unmet: Score) -> Score:
        # A 0 that nobody gave would be the whole mean while the other outputs wait.
        if unmet.outcome == "miss" and unmet.details:
            return self._waiting(f"only a person can rate it; {unmet.details['cause']} missed")
        return unmet

    def _waiting(self, why: str) -> Score:
        details = {"review": why, "question": self.question, "scale": list(self.scale)}
        return Score(outcome="skip", reason="awaiting review", details=details)
