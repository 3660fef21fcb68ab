"""The gate's decision, as a report stores it and the views show it."""

from typing import Literal

from pytest_llmeval.runs.records import Record, Usage, oriented

# `open` means that more trials could still decide it, `undecided` that none are left.
Standing = Literal["pass", "blocked", "open", "undecided", "new"]
DriftKind = Literal["model", "calibration"]
# What is compared of a step, in the order in which one may bring about the next.
Aspect = Literal[
    "step",  # that it ran
    "model",
    "served",  # the model that the provider says it used
    "tool",  # one that is offered
    "prompt",  # the template's lines
    "parameter",
    "text",  # the whole prompt, less the case's input and what earlier steps gave
    "sequence",  # of tool calls
    "arguments",
    "result",  # of a tool
    "passages",
    "ranking",
    "output",  # of a function
]
SELDOM_RANDOM = ("model", "served", "tool", "prompt", "parameter")
Change = Literal["removed", "added", "changed"]


class Drift(Record):
    """Something that has moved with no change to the project."""

    kind: DriftKind
    subject: str  # the same on each run until something else moves, as the note is not
    note: str


class Comparison(Record):
    """One metric of one test, over all its cases or one slice of them."""

    test: str
    metric: str
    standing: Standing
    now: float | None  # the mean over all cases; errors count as the worst value
    scored: int  # cases with a real score in every trial
    cases: int
    trials: int
    slice: str | None = None  # such as "language=fr"
    paired: int = 0  # cases that the baseline has too
    baseline: float | None = None  # the mean over the paired cases
    change: float | None = None  # over the paired cases
    interval: tuple[float, float] | None = None  # for the change, over cases
    p_value: float | None = None
    tolerance: float | None = None
    floor: float | None = None  # the worst mean that is accepted
    pass_any: float | None = None  # pass@k, where k is `trials`
    pass_all: float | None = None  # pass^k
    confusion: dict[str, dict[str, int]] | None = None  # by expected, then predicted label
    awaiting: int = 0  # cases that wait for a person's rating
    cause: str | None = None  # the needed check whose misses explain all of its own
    origin: str | None = None  # the test in which that check missed
    why: str = ""
    higher_is_better: bool = True

    @property
    def quality(self) -> float | None:
        return None if self.now is None else oriented(self.now, self.higher_is_better)

    @property
    def gain(self) -> float | None:
        """The change, with a plus for the better."""
        return self.change if self.higher_is_better or not self.change else -self.change


class Budget(Record):
    """What the application uses per case: tokens, cost, latency or retries."""

    test: str
    name: str
    standing: Standing
    now: float | None
    baseline: float | None = None
    rise: float | None = None  # as a share of the baseline, over the paired cases
    ceiling: float | None = None
    max_rise: float | None = None
    why: str = ""

    @property
    def is_limited(self) -> bool:
        return self.ceiling is not None or self.max_rise is not None


class CaseChange(Record):
    """A case whose score moved or whose test now fails, or one that missed with no baseline."""

    test: str
    case: str
    metric: str  # empty where the test failed, which counts as going from 1 to 0
    before: float | None
    after: float
    reason: str = ""
    input: str = ""  # this and the outputs are excerpts
    output_before: str = ""
    output_after: str = ""
    line: int | None = None
    cause: str | None = None  # the needed check that missed, so that this metric did not run
    higher_is_better: bool = True
    origin: str | None = None  # the test in which that check missed

    @property
    def gain(self) -> float:
        """The change in quality: from the best, where there is nothing before."""
        before = 1 if self.before is None else oriented(self.before, self.higher_is_better)
        return oriented(self.after, self.higher_is_better) - before


class Difference(Record):
    """One way in which cases are not answered as they were in the baseline."""

    step: str  # a traced step's name; empty for a model call outside any
    aspect: Aspect
    name: str  # of the parameter, the tool offered or the model asked for; or a step's kind
    change: Change
    broken: int = 0  # the cases that differ so, among those that broke
    others: int = 0  # and among the rest
    first: int = 0  # the broken cases in which nothing differs earlier
    cases: list[str] = []  # some of those
    removed: list[str] = []  # values, lines or passages
    added: list[str] = []
    unlisted: int = 0  # how many more there are of those two
    example: str | None = None  # the case that has them, where cases do not agree


class Diagnosis(Record):
    """How one test's steps differ from the baseline's, beyond the noise between its trials."""

    test: str
    stage: bool = False  # it is a @per_trial function
    broken: int = 0  # cases whose steps were compared
    others: int = 0
    differences: list[Difference] = []  # by how many broken cases have them first
    unlisted: int = 0  # further differences
    unexplained: int = 0  # broken cases with no difference
    unrecorded: int = 0  # broken cases, or runs of a stage, of which the baseline has no steps
    trials: int = 0  # of the baseline
    doubtful: bool = (
        False  # broken cases differ in further ways, which one trial cannot tell from noise
    )


class Rerun(Record):
    """The further trials that one test needs."""

    metrics: list[str] = []  # those in doubt
    whole: int = 1  # trials that every case is to have
    cases: dict[str, int] = {}  # and those of the cases that need more


class Verdict(Record):
    verdict: Literal["pass", "blocked", "unjudged"]
    reasons: list[str]
    notes: list[str] = []
    next_steps: list[str] = []
    comparisons: list[Comparison] = []
    budgets: list[Budget] = []
    broke: list[CaseChange] = []
    fixed: list[CaseChange] = []
    diagnoses: list[Diagnosis] = []  # what changed, where it is blocked
    weakened: list[str] = []  # the reasons that accepting would lift
    wanted: dict[str, int] = {}  # trials that each test needs before the gate can decide
    reruns: dict[str, Rerun] = {}  # which of its cases and metrics do
    base: str | None = None  # the git ref that the baseline and policy came from, or a name for it
    base_ref: str | None = None  # the ref itself, where `base` is only a name for it
    baselines: dict[str, str] = {}  # by test, the mark of the baseline that it was held against
    partial: bool | None = None  # whether it allowed for evals that were not asked to run
    drift: list[Drift] = []
    usage: Usage | None = None
    judge_usage: Usage | None = None

    def note_drift(self, kind: DriftKind, subject: str, note: str) -> None:
        self.notes.append(note)
        self.drift.append(Drift(kind, subject, note))
