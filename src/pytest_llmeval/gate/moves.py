"""A test that was moved or renamed keeps its baseline."""

from dataclasses import replace
from pathlib import Path

from msgspec import structs

from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.gate.weakening import removed_tests
from pytest_llmeval.runs.report import Eval, Report, short_name


def moved_tests(
    report: Report, baselines: dict[str, Baseline], root: Path | None
) -> dict[str, str]:
    """The new name of each test that is gone, where just one new test can be it."""
    gone = [baselines[test] for test in removed_tests(report, baselines, root)]
    new = {test: info for test, info in report.tests.items() if test not in baselines}
    moves: dict[str, str] = {}
    for alike in (_same_name, _same_cases):
        left = [(old, test) for old in gone for test in new if alike(old, test, new[test])]
        left = [
            (old, test)
            for old, test in left
            if old.test not in moves and test not in moves.values()
        ]
        olds, news = [old.test for old, _ in left], [test for _, test in left]
        moves |= {
            o: n for o, n in zip(olds, news, strict=True) if olds.count(o) == news.count(n) == 1
        }
    return moves


def _same_name(old: Baseline, test: str, info: Eval) -> bool:
    return short_name(old.test) == short_name(test) and (
        info.shared or _same_cases(old, test, info)
    )


def _same_cases(old: Baseline, test: str, info: Eval) -> bool:
    same_parameters = old.test.partition("[")[2] == test.partition("[")[2]
    return (
        same_parameters
        and old.dataset == info.dataset
        and not {case.id for case in old.cases}.isdisjoint(info.cases)
    )


def following_moves(reference: Reference, report: Report, root: Path | None) -> Reference:
    """Against a ref, the ref's baseline follows, though the branch has written another."""
    held = {test: reference.baselines[test] for test in reference.base_baselines}

    def renamed(baselines: dict[str, Baseline], moves: dict[str, str]) -> dict[str, Baseline]:
        kept = {test: baseline for test, baseline in baselines.items() if test not in moves}
        return kept | {
            moves[test]: structs.replace(baselines[test], test=moves[test]) for test in moves
        }

    of_base = moved_tests(report, held, root)
    own = reference.own_baselines if reference.ref else reference.baselines
    of_own = moved_tests(report, own, root)
    if not (of_base or of_own):
        return reference
    return replace(
        reference,
        baselines=renamed(own, of_own) | renamed(held, of_base),
        base_baselines=renamed(reference.base_baselines, of_base),
        own_baselines=renamed(own, of_own) if reference.ref else {},
    )
