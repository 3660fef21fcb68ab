import msgspec

from pytest_llmeval.files import digest
from pytest_llmeval.metrics.base import Metric, Sample, Score, settled
from pytest_llmeval.metrics.coercion import as_metric
from pytest_llmeval.metrics.judging import arbiter
from pytest_llmeval.metrics.judging.asking import RULES, Juror
from pytest_llmeval.metrics.judging.judge import pass_or_fail
from pytest_llmeval.metrics.judging.material import whole_case
from pytest_llmeval.metrics.rules.combine import scores_of
from pytest_llmeval.runtime.loops import model_loop

_PROMPT = """\
Specialists have each checked an application's output. Decide whether it is acceptable. A real \
fault that one of them found fails it, even if the others found none. Give your reason in one or \
two sentences, then the verdict."""


class Panel(Metric, frozen=True):
    """Several specialist `metrics` check the output, and pass it if all of them do.

    Where they contradict each other, the arbiter sees their evidence and decides. With no
    arbiter, that is a miss and goes to review.
    """

    metrics: tuple[Metric, ...]
    arbiter: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.metrics, list | tuple) or len(self.metrics) < 2:
            raise ValueError("Panel() needs a list of two or more metrics.")
        msgspec.structs.force_setattr(self, "metrics", tuple(map(as_metric, self.metrics)))

    def is_async(self) -> bool:
        return True

    def measure(self, sample: Sample) -> Score:
        scores = scores_of([(metric, sample) for metric in self.metrics])
        named = [(metric.name, score) for metric, score in zip(self.metrics, scores, strict=True)]
        details: dict[str, object] = {
            "specialists": [{"metric": name, **msgspec.structs.asdict(s)} for name, s in named]
        }
        outcomes = {score.outcome for score in scores}
        outcome = next(o for o in ("error", "miss", "pass", "skip") if o in outcomes)
        reason = "; ".join(
            f"{n}: {s.reason or s.outcome}" for n, s in named if s.outcome == outcome
        )
        if outcome in ("error", "skip"):
            return Score(None, "error" if outcome == "error" else "skip", reason, details=details)
        stated = [score.confidence for score in scores if score.confidence is not None]
        confidence = min(stated, default=1.0)  # rule checks state none, and are sure
        if not outcomes >= {"pass", "miss"}:
            doubts = [f"{n}: {why}" for n, s in named if (why := (s.details or {}).get("review"))]
            details |= {"review": doubts[0]} if doubts else {}
            return Score(float(outcome == "pass"), None, reason, confidence, details)

        async def ask(juror: Juror) -> Score:
            ruling = await pass_or_fail(_PROMPT, whole_case(sample)).put_to(juror)
            return settled(ruling, self)

        details["review"] = "the specialists contradict each other"
        verdict = Score(0.0, "miss", reason, confidence, details)
        return model_loop.wait(arbiter.settle(verdict, ask, self.arbiter))

    def identity(self) -> object:
        chosen = arbiter.identity(self.arbiter)
        return chosen and [chosen, digest(f"{_PROMPT}{RULES}".encode())]
