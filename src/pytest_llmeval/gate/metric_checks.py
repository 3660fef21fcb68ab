"""One test's metrics against their floors and baseline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pytest_llmeval.config.policy import MACRO_F1, applies
from pytest_llmeval.gate import skips
from pytest_llmeval.gate.alignment import ERROR, SHARED, SLACK, Table, average, case_change, mean
from pytest_llmeval.gate.alpha_spending import Look
from pytest_llmeval.gate.macro_f1 import figure
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.skips import Lost
from pytest_llmeval.runs.records import oriented
from pytest_llmeval.runs.verdict import CaseChange, Comparison, Rerun
from pytest_llmeval.runs.wording import count, label, limit_name, percent, points, some

# By slice, or None for the whole: the rows to run again, and the trials that each is to have.
Suspects = dict[str | None, dict[int, int]]


@dataclass
class Quality:
    comparisons: list[Comparison] = field(default_factory=list)
    broke: list[CaseChange] = field(default_factory=list)
    fixed: list[CaseChange] = field(default_factory=list)
    hard_misses: list[str] = field(default_factory=list)  # reasons that no statistics can excuse
    notes: list[str] = field(default_factory=list)
    unguarded: bool = False
    rerun: Rerun = field(default_factory=Rerun)

    def ask(self, metric: str, trials: int, cases: dict[str, int]) -> None:
        """For more trials of these cases or, with none named, of all."""
        rerun = self.rerun
        rerun.metrics = sorted({*rerun.metrics, metric.removesuffix(MACRO_F1)})
        rerun.cases |= {case: max(n, rerun.cases.get(case, 0)) for case, n in cases.items()}
        rerun.whole = rerun.whole if cases else max(rerun.whole, trials)


def compared_metrics(table: Table) -> list[str]:
    return [name for name in table.columns if table.baseline and name in table.baseline.metrics]


def quality(
    table: Table,
    reference: Reference,
    looks: Callable[[int], Look],
    shares: Sequence[float],
    unrun: set[str],
    skipped: dict[str, Lost],
) -> Quality:
    """`looks` has the look after so many trials, and `shares` a metric's and a slice's part.

    `unrun` holds the cases that a partial run left out.
    """
    found = Quality()
    groups = [group for key in reference.gate.slices for group in table.slices(key).items()]
    compared = compared_metrics(table)
    for metric, column in table.columns.items():
        limits = reference.limits(table.test, metric, column.higher_is_better)
        look, slice_look = (looks(column.trials).share(s) for s in shares[:2])
        if metric in compared:
            whole, parts, suspects = _compare(
                found, table, metric, reference, limits.tolerance, (look, slice_look), groups
            )
        else:
            whole, parts, suspects = unpaired(table, metric), [], {}
        lost = look.next and skipped.get(metric)
        if lost and not lost.certain and whole.standing in ("pass", "new"):
            named = some(table.ids[row] for row in lost.rows)
            whole.standing, whole.why = "open", f"was skipped on {named}, maybe by chance."
            suspects[None] = dict.fromkeys(lost.rows, min(skips.TRIALS, look.most))
        _add_pass_rates(whole, table)
        if under_floor := _hold_to_floor(whole, limits.floor, table, unrun, look):
            suspects[None] = {}  # a floor is about the mean, and so about all the cases
        found.comparisons += [whole, *(part for part in parts if part.paired)]
        for made in (whole, *parts):
            if made.standing == "open":
                cases = {table.ids[row]: n for row, n in suspects.get(made.slice, {}).items()}
                found.ask(metric, look.next or look.further, cases)
        whole.awaiting = len(table.awaiting.get(metric, ()))
        guarded = reference.guards(table.test, metric) or bool(whole.awaiting)
        _add_misses(found, table, whole, guarded=guarded, under_floor=under_floor)
    for metric in sorted(table.labelling):
        look = looks(table.columns[metric].trials).share(shares[0])
        _add_macro_f1(found, table, metric, reference, look, unrun)
    return found


def _compare(
    found: Quality,
    table: Table,
    metric: str,
    reference: Reference,
    tolerance: float,
    looks: tuple[Look, Look],
    groups: list[tuple[str, list[int]]],
) -> tuple[Comparison, list[Comparison], Suspects]:
    """The whole dataset and each slice against the baseline, with a look for either."""
    # numpy is slow to import, and a run with no baseline does without it.
    from pytest_llmeval.gate.paired import Paired

    paired, evidence = Paired.of(table, metric), reference.gate.evidence
    base = reference.base_baselines.get(table.test)
    # Amid noise, a narrower tolerance would cost every run more trials.
    if slipped := base.slipped.get(metric, 0) if base and paired.is_steady else 0:
        found.notes.append(
            f"{label(table.test, metric)} is {points(slipped)} worse than its last "
            "accepted level already, which counts against its tolerance."
        )
    look, slice_look = looks
    whole = paired.comparison(max(tolerance - slipped, 0), look, evidence)
    parts = [paired.comparison(tolerance, slice_look, evidence, group) for group in groups]
    for changes, rows in zip((found.broke, found.fixed), paired.moved(), strict=True):
        changes += [case_change(table, metric, *moved) for moved in paired.means(rows)]
    return whole, parts, paired.suspects


def _add_misses(
    found: Quality, table: Table, whole: Comparison, *, guarded: bool, under_floor: bool
) -> None:
    """The cases whose miss counts whatever the baseline has, and the cause of all that broke."""
    metric = whole.metric
    found.unguarded |= not guarded
    rows = [
        row
        for row, results in enumerate(table.rows)
        if (not guarded or under_floor or results[0].must_pass) and _missed(table, metric, row)
    ]
    listed = {change.case for change in found.broke if change.metric == metric}
    found.broke += [
        case_change(table, metric, row, None, mean(table.cells(metric, row)) or 0.0)
        for row in rows
        if table.ids[row] not in listed
    ]
    causes = {change.cause for change in found.broke if change.metric == metric}
    whole.cause = causes.pop() if len(causes) == 1 else None
    if hard := [table.ids[r] for r in rows if not guarded or table.rows[r][0].must_pass]:
        what = count(len(hard), "must_pass case" if guarded else "case")
        cause = "" if guarded else ", and has neither baseline nor floor"
        found.hard_misses.append(
            f"{label(table.test, metric)} missed on {what}{cause}: {some(hard)}."
        )


def _add_macro_f1(
    found: Quality, table: Table, metric: str, reference: Reference, look: Look, unrun: set[str]
) -> None:
    limits = reference.limits(table.test, metric + MACRO_F1)
    gated = metric in gated_figures(table, reference)
    made = figure(table, metric, limits.tolerance if gated else None, look)
    if not unrun:
        _hold_to_floor(made, limits.floor, table, unrun, look)
    found.comparisons.append(made)
    if made.standing == "open":
        found.ask(metric, look.next or 0, {})


def gated_figures(table: Table, reference: Reference) -> list[str]:
    """The metrics whose macro F1 the policy names."""
    keys = reference.gate.metrics
    return [m for m in table.labelling if any(applies(k, table.test, m + MACRO_F1) for k in keys)]


def _missed(table: Table, metric: str, row: int) -> bool:
    column, start = table.columns[metric], row * table.trials
    scored = (
        i for i, cell in enumerate(table.cells(metric, row), start) if cell >= 0 or cell == SHARED
    )
    later = (s for r in table.every[row][column.trials :] for s in r.scores if s.metric == metric)
    return not all(column.passed[i] for i in scored) or any(s.outcome == "miss" for s in later)


def _case_means(table: Table, metric: str) -> list[float]:
    if table.trials == 1:
        return [max(cell, 0.0) for cell in table.columns[metric].cells if cell >= ERROR]
    means = (mean(table.cells(metric, row)) for row in range(len(table.rows)))
    return [value for value in means if value is not None]


def unpaired(table: Table, metric: str) -> Comparison:
    """What `Paired.comparison` gives where no case is paired, without numpy."""
    means, cells = _case_means(table, metric), table.columns[metric].cells
    errors = len({cell // table.trials for cell, value in enumerate(cells) if value == ERROR})
    rising = table.columns[metric].higher_is_better
    now = oriented(average(means), rising) if means else None
    return Comparison(
        table.test,
        metric,
        "new",
        now,
        len(means) - errors,
        len(table.rows),
        table.columns[metric].trials,
        higher_is_better=rising,
    )


def _add_pass_rates(made: Comparison, table: Table) -> None:
    if (trials := made.trials) > 1 and made.scored == made.cases and not table.shared_draws:
        passed = table.columns[made.metric].passed
        passes = list(
            map(sum, zip(*(passed[trial :: table.trials] for trial in range(trials)), strict=True))
        )
        made.pass_any = 1 - passes.count(0) / made.cases
        made.pass_all = passes.count(trials) / made.cases


def _hold_to_floor(
    made: Comparison, floor: float | None, table: Table, unrun: set[str], look: Look
) -> bool:
    """Returns whether the metric is under its floor, on a scale where 1 is the best."""
    if floor is None:
        return False
    rising, name = made.higher_is_better, limit_name(made.higher_is_better)
    made.floor = oriented(floor, rising)
    if made.now is None and made.metric in table.awaiting:
        return False
    if made.now is None:
        made.standing, made.why = "blocked", f"has a {name}, but was skipped on every case."
        return False
    level = oriented(made.now, rising)
    if unrun:
        # A floor is for the whole dataset. What did not run counts as in the baseline, or as 1.
        before = (
            table.qualities(table.known[c], made.metric) if c in table.known else [1] for c in unrun
        )
        values = ([value for value in scores if value is not None] for scores in before)
        level = average([*_case_means(table, made.metric), *map(average, filter(None, values))])
    if level >= floor - SLACK:
        made.standing = "pass" if made.standing == "new" else made.standing
        return False
    side = "under" if rising else "over"
    under = f"is {percent(oriented(level, rising))}, {side} its {name} of {percent(made.floor)}."
    noisy = any(
        len(set(case.scores.get(made.metric.removesuffix(MACRO_F1), ())) - {None}) > 1
        for case in table.known.values()
    )
    # Where the baseline is noisy, one unlucky trial gets the chance to be outweighed.
    reachable = look.next and (level * made.trials + look.most - made.trials) / look.most >= floor
    if made.standing == "blocked":
        made.why += f" It {under}"
    else:
        made.standing = "open" if noisy and reachable else "blocked"
        made.why = under
    return True
