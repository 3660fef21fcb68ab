"""An update that measures only the cases that were added or edited, and keeps the others."""

from collections.abc import Iterable

from msgspec.structs import replace

from pytest_llmeval.cases.case import Case
from pytest_llmeval.gate.baseline import Baseline, joined
from pytest_llmeval.runs.report import Eval

NEEDS_ALL = 75  # how pytest exits to have `llmeval baseline update` start again with --all


def unmeasured(baseline: Baseline, cases: Iterable[Case]) -> set[str]:
    known = {(case.id, case.fingerprint, case.must_pass) for case in baseline.cases}
    return {
        case.id
        for case in cases
        if (case.id, mark := case.fingerprint(), case.must_pass) not in known
        and baseline.skipped.get(case.id) != mark
    }


def removed(baseline: Baseline, info: Eval) -> set[str]:
    return {case.id for case in baseline.cases}.difference(info.cases, info.unsampled)


def amended(part: Baseline, new: Baseline, gone: set[str]) -> Baseline:
    """One file of a baseline, less the cases that are `gone`, with its others as in `new`."""
    rest, again = only(part, part.ids - gone - new.ids), only(new, part.ids)
    return joined(rest, again) if again.ids else rest


def only(baseline: Baseline, ids: set[str]) -> Baseline:
    skipped = {case: mark for case, mark in baseline.skipped.items() if case in ids}
    return replace(baseline, cases=[c for c in baseline.cases if c.id in ids], skipped=skipped)
