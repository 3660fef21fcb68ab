"""What users may hand over as a metric: one of ours, a function, or one of deepeval's."""

from pytest_llmeval.metrics.base import Metric, metric


def as_metric(given: object) -> Metric:
    """What `score()` was handed, as a metric."""
    if isinstance(given, Metric):
        return given
    if isinstance(given, type) and issubclass(given, Metric):
        raise TypeError(f"score() takes metric values: write {given.__name__}() with brackets.")
    if any(kind.__module__.startswith("deepeval.metrics") for kind in type(given).__mro__):
        from pytest_llmeval.metrics.deepeval_metric import DeepEval

        return DeepEval(given)
    if callable(given):
        return metric(given)
    raise TypeError(f"score() takes the output and then metrics, and {given!r:.60} is no metric.")
