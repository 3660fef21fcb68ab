"""Changes that weaken the comparison. Each is named, and blocks until it is accepted."""

from collections.abc import Iterator
from pathlib import Path

from pytest_llmeval.config.policy import BUDGETS, MACRO_F1, Gate, Policy, Rule, applies
from pytest_llmeval.gate import budgets, erosion
from pytest_llmeval.gate.alignment import SLACK, Table
from pytest_llmeval.gate.alpha_spending import Look
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.reference import Reference, stricter
from pytest_llmeval.gate.skips import Lost
from pytest_llmeval.models.prices import Model, PriceTable
from pytest_llmeval.models.request import Tokens
from pytest_llmeval.runs.records import oriented
from pytest_llmeval.runs.report import Eval, Report, short_name
from pytest_llmeval.runs.verdict import Budget, Verdict
from pytest_llmeval.runs.wording import count, label, points, some


def removed_tests(report: Report, baselines: dict[str, Baseline], root: Path | None) -> list[str]:
    """Tests with a baseline that are gone, as opposed to not asked for in this run."""
    return [
        test
        for test in sorted(baselines.keys() - report.tests.keys())
        if (file := test.partition("::")[0]) in report.collected
        or (root is not None and not (root / file).exists())
    ]


def in_test(table: Table, info: Eval, skipped: dict[str, Lost]) -> Iterator[str]:
    if table.baseline is None:
        return
    name, known = short_name(table.test), table.known
    rows = list(zip(table.ids, table.rows, table.pairs, strict=True))
    for what, ids in {
        "removed": sorted(known.keys() - set(info.cases)),
        "skipped": [case for case in table.skipped if case in known],
        "edited": [case for case, _, pair in rows if pair is None and case in known],
        "no longer must_pass": [
            case for case, now, pair in rows if pair and pair.must_pass and not now[0].must_pass
        ],
    }.items():
        if ids:
            yield f"{name}: {count(len(ids), 'case')} {what}: {some(ids)}."
    for metric in table.baseline.metrics:
        column = table.columns.get(metric)
        if lost := skipped.get(metric):
            if column is None:
                yield f"{label(table.test, metric)} was removed."
            elif lost.certain:
                named = some(table.ids[row] for row in lost.rows)
                yield f"{label(table.test, metric)} was skipped on {named}."
        if column and column.changed:
            ids = [table.ids[row] for row in sorted(column.changed)]
            where = "" if len(ids) == len(rows) else f" on {some(ids)}"
            what = _what_differs(table, info, metric)
            yield f"{label(table.test, metric)} was changed{where}: {what}."


def upgrade(tables: list[Table], verdict: Verdict) -> None:
    """Names the checks that llmeval has revised. They block only where a score has moved."""
    revised = [(t, name) for t in tables for name, column in t.columns.items() if column.revised]
    if moved := [label(t.test, name) for t, name in revised if name in t.rescored]:
        verdict.weakened.append(
            f"llmeval's upgrade changed the check {some(moved)}, so its scores cannot be compared "
            "with the baseline's: run `llmeval baseline update`, with the application unchanged."
        )
    if same := [label(t.test, name) for t, name in revised if name not in t.rescored]:
        verdict.notes.append(
            f"llmeval's upgrade changed the check {some(same)}, though no score has moved: run "
            "`llmeval baseline update`, so that it can be compared when one does."
        )


def _what_differs(table: Table, info: Eval, metric: str) -> str:
    before = table.baseline.models.keys() if table.baseline else set()
    gone, new = sorted(before - info.models.keys()), sorted(info.models.keys() - before)
    judged = any(
        r.judge_usage and s.metric == metric and s.confidence is not None
        for rs in table.rows
        for r in rs
        for s in r.scores
    )
    if gone and new and judged:
        return f"its judge is no longer the baseline's ({some(gone)} → {some(new)})"
    return "its code, settings, rubric or judge differ from the baseline's"


def stopped_calling(table: Table) -> list[str]:
    called = any(result.usage for results in table.rows for result in results)
    if called or table.unfinished or not any(case and case.calls for case in table.pairs):
        return []
    return [f"{short_name(table.test)}: no model call was seen, though the baseline has some."]


def in_budgets(table: Table, used: list[Budget]) -> Iterator[str]:
    """A budget that the baseline could measure and this run cannot."""
    if table.unfinished:
        return
    for budget in used:
        if budget.baseline is None or not budget.is_limited:
            continue
        what, stage = label(table.test, budget.name), budget.name.partition(":")[2]
        if budget.name == "cost" and budget.standing == "new":
            yield f"{what} is no longer known: a model has no entry in `prices`, or gives no usage."
        elif stage and not any(stage in (r.stages or ()) for rows in table.rows for r in rows):
            # A stage that the baseline's cases reach only at times may be absent by chance.
            timings = (case.pace.stages.get(stage) for case in table.pairs if case and case.pace)
            if any(timed and None not in timed for timed in timings):
                yield f"{what} has a limit, but {stage} is no longer traced."


def in_policy(reference: Reference, tables: list[Table]) -> Iterator[str]:
    if (base := reference.base_policy) is None:
        return
    names: dict[str, set[str]] = {test: set(b.metrics) for test, b in reference.baselines.items()}
    for table in tables:
        names.setdefault(table.test, set()).update(table.metric_names())
    lower = {(t, metric) for t, b in reference.baselines.items() for metric in b.lower_is_better}
    lower |= {(t.test, m) for t in tables for m, c in t.columns.items() if not c.higher_is_better}
    own = reference.own.policy
    for change in (
        *_looser_settings(base, own),
        *_lower_prices(base, own, reference.base_baselines),
        *_looser_rules(base.gate, own.gate, names, reference.base_baselines, lower),
        *_dropped_rules(base.gate, own.gate, names),
    ):
        yield f"The policy is looser: {change}."


def _budget_names(gate: Gate) -> set[str]:
    names = (key.rpartition("::")[2] for key in gate.metrics)
    return {*BUDGETS, *(name for name in names if name.partition(":")[0] in BUDGETS)}


def _looser_rules(
    base: Gate,
    own: Gate,
    names: dict[str, set[str]],
    baselines: dict[str, Baseline],
    lower: set[tuple[str, str]],
) -> Iterator[str]:
    """`lower` holds each test and metric for which lower is better."""
    limited = _budget_names(base)
    changes: dict[str, list[str]] = {}
    for test, metrics in sorted(names.items()):
        known = baselines[test].metrics if test in baselines else {}
        for name in sorted(metrics | limited):
            rising = (test, name) not in lower
            was, now = base.limits(test, name, rising), own.limits(test, name, rising)
            keys = ["ceiling", "max_rise"] * (name in limited)
            keys += ["floor", "min_kappa"] * (name in metrics)
            inherited = (was.tolerance, now.tolerance) == (base.tolerance, own.tolerance)
            keys += ["tolerance"] * (name.removesuffix(MACRO_F1) in known and not inherited)
            for key in keys:
                if (value := getattr(now, key)) != getattr(stricter(was, now), key):
                    as_is = rising or key != "floor"
                    after = "none" if value is None else oriented(value, as_is)
                    change = f"{key} {oriented(getattr(was, key), as_is):g} → {after}"
                    changes.setdefault(change, []).append(label(test, name))
    return (f"{change} for {some(labels)}" for change, labels in changes.items())


def _dropped_rules(base: Gate, own: Gate, names: dict[str, set[str]]) -> Iterator[str]:
    """Rules whose removal lowers no limit of this run: what they held is gone, or goes ungated."""
    limited = _budget_names(base)
    for key, rule in base.metrics.items():
        if key in own.metrics:
            continue
        held = [(t, n) for t in names for n in names[t] | limited if applies(key, t, n)]
        if not held and rule != Rule(tolerance=rule.tolerance):
            yield f"the rule for {key} was removed, along with what it held"
        elif key.endswith(MACRO_F1) and not all(
            any(applies(other, *place) for other in own.metrics) for place in held
        ):
            yield f"{key} is no longer gated"


def _looser_settings(base: Policy, own: Policy) -> Iterator[str]:
    was, now = base.gate, own.gate
    looser = {
        "tolerance": now.tolerance > was.tolerance,
        "false_alarms": now.false_alarms < was.false_alarms,
        "trials": now.trials < was.trials,
        "max_errors": now.max_errors > was.max_errors,
        "undecided": (was.undecided, now.undecided) == ("block", "pass"),
        "evidence": (was.evidence, now.evidence) == ("trials", "cases"),
        "slices": not set(was.slices) <= set(now.slices),
    }
    yield from (f"{key} {getattr(was, key)} → {getattr(now, key)}" for key in looser if looser[key])
    if added := [pattern for pattern in own.replay_ignore if pattern not in base.replay_ignore]:
        yield f"a replay now ignores {some(map(repr, added))}"
    if own.cache == "all" != base.cache:
        yield f"cache {base.cache} → all, so the application may not be called"


def _lower_prices(base: Policy, own: Policy, baselines: dict[str, Baseline]) -> Iterator[str]:
    """A lower price hides a rise in cost. A price for a model that the base never used cannot."""

    def named(policy: Policy) -> set[str]:
        return {model if isinstance(model, str) else model.name for model in policy.models.values()}

    served = {asked: name for b in baselines.values() for asked, name in b.models.items()}
    used = named(base).union(served, served.values())
    for model in sorted(base.prices.keys() | own.prices.keys()):
        old, new = base.prices.get(model), own.prices.get(model)
        if old == new or not ((old and new) or model in (named(own) if old else used)):
            continue
        # Where a policy gives no price the published one counts, and an unknown one holds nothing.
        for tokens in ((1000, 0), (0, 1000)):
            priced = Model(model, served.get(model, ""), "openai")
            was, now = (PriceTable(p.prices).dollars(priced, Tokens(*tokens)) for p in (base, own))
            if was is not None and (now is None or now < was * (1 - SLACK)):
                yield f"the price of {model} was {'removed' if now is None else 'lowered'}"
                break


def in_baselines(reference: Reference, tables: list[Table]) -> Iterator[str]:
    """A branch that passes must not lower the bar for the branches after it."""
    unrated = {
        (table.test, metric, table.ids[row])
        for table in tables
        for metric, rows in (*table.awaiting.items(), *table.rescored.items())
        for row in rows
    }
    for test, base in sorted(reference.base_baselines.items()):
        if (own := reference.own_baselines.get(test)) is None:
            yield f"The baseline of {short_name(test)} was deleted."
        elif own != base:
            yield from _lowered(base, own, reference, unrated)


def _lowered(
    base: Baseline, own: Baseline, reference: Reference, unrated: set[tuple[str, str, str]]
) -> Iterator[str]:
    """`unrated` holds scores that await a person, or that an upgrade moved: they are not lost."""
    from pytest_llmeval.gate import sequential
    from pytest_llmeval.gate.paired import grid

    cases = {case.id: case for case in own.cases}
    if lost := [
        case.id
        for case in base.cases
        if case.id not in cases or cases[case.id].unsampled > case.unsampled
    ]:
        yield f"The baseline of {short_name(base.test)} lost cases: {some(lost)}."
    kept = [(case, cases[case.id]) for case in base.cases if case.id in cases]
    # This comparison is made on few pull requests, so it takes a small part of the false alarms.
    look = Look(reference.gate.false_alarms / 10 / (len(base.metrics) + 1), None)
    for name in sorted(_budget_names(reference.gate)):
        if (allowed := reference.limits(base.test, name).max_rise) is not None:
            made = budgets.between(base, own, name, allowed, look)
            if made.standing == "blocked":
                yield f"The baseline of {label(base.test, name)} {made.why}"
    for metric in base.metrics:
        rated = [(a, b) for a, b in kept if (base.test, metric, a.id) not in unrated]
        pairs = [(a.scores.get(metric, []), b.scores.get(metric, [])) for a, b in rated]
        pairs = [(old, new) for old, new in pairs if set(old) - {None}]
        if any(None not in old and not set(new) - {None} for old, new in pairs):
            yield f"The baseline of {label(base.test, metric)} lost scores."
            continue
        rising = metric not in base.lower_is_better
        drawn = (
            (a.draws(a.qualities(metric, rising)), b.draws(b.qualities(metric, rising)))
            for a, b in rated
        )
        if pairs := [(old, new) for old, new in drawn if set(old) - {None} and set(new) - {None}]:
            old, new = (
                grid([p[0] for p in pairs], base.trials),
                grid([p[1] for p in pairs], own.trials),
            )
            tolerance = reference.limits(base.test, metric).tolerance
            found = sequential.assess(old, new, tolerance, look)
            what = f"The baseline of {label(base.test, metric)}"
            level = erosion.slipped(base, own, metric)
            if found.standing == "blocked":
                yield f"{what} was {'lowered' if rising else 'raised'} by {points(-found.change)}."
            elif level > own.slipped.get(metric, 0) + tolerance / 2 + SLACK:
                yield f"{what} is {points(level)} worse than its last accepted level."
