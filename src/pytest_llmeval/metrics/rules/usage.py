"""Limits on what one case may cost and take."""

from pytest_llmeval.metrics.base import CannotScore, RuleCheck, Sample, Score


def _within(amount: float, limit: float, form: str) -> Score:
    said = f"{form.format(amount)}, against a limit of {form.format(limit)}"
    return Score(None, "pass" if round(amount, 12) <= limit else "miss", said)


def _check(limit: float, name: str) -> None:
    if not limit >= 0:
        raise ValueError(f"{name}={limit!r} must be a number from 0 up.")


class MaxCost(RuleCheck, frozen=True):
    """The application's model calls for this case cost at most `dollars`, at list price.

    Judges' calls do not count. An unknown price, or a case with no call seen, is an error.
    """

    dollars: float
    revision = -1  # it reads no output, so RuleCheck's first revision left it as it was

    def __post_init__(self) -> None:
        super().__post_init__()
        _check(self.dollars, "dollars")

    def measure(self, sample: Sample) -> Score:
        if sample.usage is None or not sample.usage.calls:
            raise CannotScore(
                "the cost is unknown: no model call was seen. Report calls that llmeval "
                "cannot see with record_usage()."
            )
        if sample.usage.cost is None:
            cause = "a call was not seen, or stated no tokens. Report them with record_usage()."
            if not sample.usage.unmetered:
                cause = "a model has no known price. Add it under `prices` in the policy."
            raise CannotScore(f"the cost is unknown: {cause}")
        return _within(sample.usage.cost, self.dollars, "${:.6g}")


class MaxLatency(RuleCheck, frozen=True):
    """The test's body took at most `seconds` for this case, not counting llmeval's own queues.

    It is skipped where a reply came from the cache or a recording.
    """

    seconds: float
    revision = -1  # it reads no output, so RuleCheck's first revision left it as it was

    def __post_init__(self) -> None:
        super().__post_init__()
        _check(self.seconds, "seconds")

    def measure(self, sample: Sample) -> Score:
        if sample.latency is None:
            return Score(None, "skip", "a reply was not live, so the latency is unknown")
        return _within(sample.latency, self.seconds, "{:.3f} s")
