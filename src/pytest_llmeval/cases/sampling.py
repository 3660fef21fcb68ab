"""Seeded subsets that stay the same as a dataset grows."""

import hashlib
from collections.abc import Container

from pytest_llmeval.cases.case import Case
from pytest_llmeval.errors import InputError


def position(key: str) -> float:
    """A place from 0 to 1 that depends on nothing but `key`."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:6]) / 2**48


def sample(cases: list[Case], size: float, keep: Container[str] = ()) -> list[Case]:
    """A count of cases, or a share of them, in dataset order.

    A count takes the ids in `keep` (the baseline's) first, so no added case pushes one out.
    """
    if type(size) is int and size >= 1:
        ranked = sorted(cases, key=lambda case: (case.id not in keep, position(case.id)))
        chosen = {case.id for case in ranked[:size]}
    elif type(size) is float and 0 < size <= 1:
        chosen = {case.id for case in cases if position(case.id) < size}
    else:
        raise InputError(f"sample={size!r} must be a count, such as 50, or a share, such as 0.2.")
    if not chosen:
        raise InputError(f"sample={size!r} leaves none of {len(cases)} cases. Raise it.")
    return [case for case in cases if case.id in chosen]
