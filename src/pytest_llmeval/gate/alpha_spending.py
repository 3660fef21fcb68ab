"""When the gate looks at the results, and how much of `false_alarms` each look may spend."""

from dataclasses import dataclass, replace

# Trials per case at the early looks, and the share of false alarms that each takes. The last
# look, at the policy's `trials`, takes what is left.
EARLY_LOOKS = {1: 0.2, 3: 0.3}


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
