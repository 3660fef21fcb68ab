"""Whether the side of the highest quality is really ahead of the others."""

from collections import defaultdict

from pytest_llmeval.compare.pairs import Pairs
from pytest_llmeval.compare.records import Best, Rival, SideSummary
from pytest_llmeval.gate.alignment import SLACK
from pytest_llmeval.runs.wording import chance, label, some


def best_of(
    sides: list[SideSummary], metrics: list[Pairs], share: float, false_alarms: float
) -> Best:
    """`share` is of the false alarms, for one metric and one of all the pairs of sides.

    Any side might have come out on top, so every pair counts, and not only those with the best.
    """
    qualities, alpha = [side.totals.quality or 0 for side in sides], false_alarms * share
    top, *tied = [n for n, quality in enumerate(qualities) if quality >= max(qualities) - SLACK]
    others = sorted((n for n in range(len(sides)) if n != top), key=lambda n: -qualities[n])
    rivals = [_rival(n, top, metrics, share, alpha) for n in others]
    if close := [sides[rival.side].name for rival in rivals if rival.standing != "behind"]:
        whom = " or ".join(close) if len(close) <= 2 else f"{len(close)} other sides"
        has = "shares" if tied else "has"
        why = f"{has} the highest quality, but is not clearly ahead of {whom}."
    else:
        whom = "every other side" if len(rivals) > 1 else sides[others[0]].name
        why = f"is ahead of {whom}, by more than chance explains."
    # Of two sides, it is so only where the table takes a single trial at its word.
    in_table = (pairs.cell(1, share, 0) for pairs in metrics)
    differs = len(sides) > 2 or any(c and c.standing in ("better", "worse") for c in in_table)
    stricter = ", which is stricter than the table" * differs
    advice = (
        f"Among {len(sides)} sides, a gap counts once chance gives it in {chance(alpha)} at most"
        f"{stricter}. More cases would tell, or more trials, as with `pytest --llmeval-trials 10`."
    )
    return Best(
        top, not close, why, rivals, advice * any(r.standing == "undecided" for r in rivals)
    )


def _rival(number: int, top: int, metrics: list[Pairs], share: float, alpha: float) -> Rival:
    found: dict[str, list[str]] = defaultdict(list)  # the metrics on which the rival does so
    one_test, p_values = len({pairs.scores.test for pairs in metrics}) == 1, []
    for pairs in metrics:
        scores = pairs.scores
        old, new = (scores.sides[n] for n in sorted((number, top)))
        assert old and new
        # An outage on one side is no merit of the other.
        pair = pairs.between(old, new, share, bool(old.errors.any() or new.errors.any()))
        gain = (pair.made.gain or 0) * (1 if number > top else -1)
        name = scores.metric if one_test else label(scores.test, scores.metric)
        # Where no trials differ, as when there is one, the gate blocks whatever its share.
        if pair.standing in ("better", "worse") and (pair.p_value or 0) <= alpha:
            found["is better" if gain > 0 else "is worse"].append(name)
        elif pair.standing != "level":
            moved = abs(gain) > (pair.made.tolerance or 0) + SLACK
            found["leads" if moved and gain > 0 else "trails" if moved else "may differ"].append(
                name
            )
            p_values += [pair.p_value] if moved and pair.p_value else []

    def said(*verbs: str) -> str:
        return ", and ".join(f"{verb} on {some(found[verb])}" for verb in verbs if found[verb])

    if found["is better"]:
        return Rival(number, "mixed", f"{said('is better', 'is worse', 'trails')}.")
    if found["is worse"]:
        rest = f" It {said('leads')}, which could be chance." if found["leads"] else ""
        return Rival(number, "behind", f"{said('is worse')}.{rest}")
    if gaps := said("trails", "leads"):
        odds = f", as in {chance(min(p_values))}" if min(p_values, default=1) <= 0.5 else ""
        return Rival(number, "undecided", f"{gaps}. That could be chance{odds}.")
    if found["may differ"]:
        return Rival(number, "undecided", f"{said('may differ')}, by more than shows in the noise.")
    return Rival(number, "level", "is within the tolerance on every metric.")
