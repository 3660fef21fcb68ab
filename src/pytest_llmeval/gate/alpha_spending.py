"""After how many trials the gate tests, and how much of `false_alarms` each test may spend.

As in group sequential designs, each of those tests is called a look.
"""

from dataclasses import dataclass, replace

from pytest_llmeval.config.policy import Gate

# Trials per case at the early looks, and the share of false alarms that each takes. The last
# look, at the policy's `trials`, takes what is left.
EARLY_LOOKS = {1: 0.1, 3: 0.05}
OUTRIGHT_SHARE = 0.15  # for the proof that single cases broke
# So few cases can fall far and stay undecided. They then get one more look, at a multiple of the
# policy's trials.
FEW_CASES, FURTHER_TRIALS, FURTHER_SHARE = 10, 4, 0.4
SLICE_SHARE = 0.25  # of a look, where there are slices
BUDGET_SHARE = 0.1  # likewise, where the application's usage is compared


@dataclass(frozen=True)
class Look:
    alpha: float  # the chance of a false alarm that it may spend
    next: int | None  # trials at the next look
    most: int = 0  # trials at the last look
    can_rerun: bool = True
    total: float = 0.0  # of all the looks; 0 where single cases are not followed up
    can_exceed: bool = False  # whether a case may get more trials than `most`
    further: int = 0  # trials at the look after the last, for a large drop

    @property
    def outright(self) -> float:
        return self.total * OUTRIGHT_SHARE

    @property
    def last(self) -> bool:
        return self.next is None

    def share(self, part: float) -> "Look":
        return replace(self, alpha=self.alpha * part, total=self.total * part)


def look_at(done: int, gate: Gate, *, fixed: bool = False, few: bool = False) -> Look:
    """The look after `done` trials. With the number `fixed` beforehand there is only one.

    `few` says that there are few cases, and that they can get more than the policy's trials.
    """
    most, false_alarms = gate.trials, gate.false_alarms
    if fixed or most == 1:
        return Look(false_alarms, None)
    early = {trials: share for trials, share in EARLY_LOOKS.items() if trials < most}
    # These two ask about the whole dataset, which only whole trials can answer.
    total = 0.0 if gate.undecided == "block" or gate.evidence == "cases" else false_alarms
    if done >= most:
        left = 1 - sum(early.values()) - OUTRIGHT_SHARE * bool(total)
        further = FURTHER_TRIALS * most if few and total else 0
        if done == further:
            return Look(false_alarms * FURTHER_SHARE, None, most, total=total)
        left -= FURTHER_SHARE * bool(further)
        return Look(
            false_alarms * left, None, most, total=total, further=further * (done < further)
        )
    following = min(trials for trials in (*early, most) if trials > done)
    return Look(false_alarms * early.get(done, 0), following, most, total=total)


def share_out(metrics: int, slices: int, budgets: int) -> tuple[float, float, float]:
    """The share of a look that each of so many metrics, slices and budgets may spend."""
    return (
        (1 - SLICE_SHARE * bool(slices) - BUDGET_SHARE * bool(budgets)) / max(metrics, 1),
        SLICE_SHARE / max(slices, 1),
        BUDGET_SHARE / max(budgets, 1),
    )
