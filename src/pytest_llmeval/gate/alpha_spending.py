"""When the gate looks at the results, and how much of `false_alarms` each look may spend."""

from dataclasses import dataclass, replace

# Trials per case at the early looks, and the share of false alarms that each takes. The last
# look, at the policy's `trials`, takes what is left.
EARLY_LOOKS = {1: 0.2, 3: 0.3}
SLICE_SHARE = 0.25  # of a look, where there are slices
BUDGET_SHARE = 0.1  # likewise, where the application's usage is compared


@dataclass(frozen=True)
class Look:
    alpha: float  # the chance of a false alarm that it may spend
    next: int | None  # trials at the next look
    most: int = 0  # trials at the last look
    can_rerun: bool = True

    @property
    def last(self) -> bool:
        return self.next is None

    def share(self, part: float) -> "Look":
        return replace(self, alpha=self.alpha * part)


def look_at(done: int, most: int, false_alarms: float, *, fixed: bool = False) -> Look:
    """The look after `done` trials. With the number `fixed` beforehand there is only one."""
    early = {trials: share for trials, share in EARLY_LOOKS.items() if trials < most}
    if fixed:
        return Look(false_alarms, None)
    if done >= most:
        return Look(false_alarms * (1 - sum(early.values())), None)
    return Look(false_alarms * early.get(done, 0), min(t for t in (*early, most) if t > done), most)


def share_out(metrics: int, slices: int, budgets: int) -> tuple[float, float, float]:
    """The share of a look that each of so many metrics, slices and budgets may spend."""
    return (
        (1 - SLICE_SHARE * bool(slices) - BUDGET_SHARE * bool(budgets)) / max(metrics, 1),
        SLICE_SHARE / max(slices, 1),
        BUDGET_SHARE / max(budgets, 1),
    )
