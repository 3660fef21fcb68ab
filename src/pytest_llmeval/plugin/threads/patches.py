"""What llmeval changes in the process while bodies overlap in threads, and only then."""

import os
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

import pytest

from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.runs.report import short_name
from pytest_llmeval.runtime.context import current, judging, open_span, own_trial
from pytest_llmeval.runtime.deadlines import running

_MONKEYPATCH = ("setattr", "delattr", "setitem", "delitem", "syspath_prepend")


@contextmanager
def _replacing(places: list[tuple[Any, str]], wrap: Callable[[Any], Any]) -> Iterator[None]:
    originals = [(owner, name, getattr(owner, name)) for owner, name in places]
    for owner, name, original in originals:
        setattr(owner, name, wrap(original))
    try:
        yield
    finally:
        for owner, name, original in originals:
            setattr(owner, name, original)


@contextmanager
def refusing_patches(gateway: Gateway) -> Iterator[None]:
    """A mock would cross into the other cases, and give them wrong scores with no error."""
    from unittest import mock

    def guard(change: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if trial := current():
                gateway.stop(
                    f"{short_name(trial.test)} patches or seeds something while its cases "
                    "overlap in threads, which all of them would see. Give it "
                    '`isolation="process"` or `concurrency=1`.'
                )
            return change(*args, **kwargs)

        return guarded

    places: list[tuple[Any, str]] = [
        (mock._patch, "__enter__"),
        (mock._patch_dict, "_patch_dict"),
        *((pytest.MonkeyPatch, name) for name in _MONKEYPATCH),
        (random, "seed"),
        (os, "chdir"),
    ]
    with _replacing(places, guard):
        yield


@contextmanager
def following_threads() -> Iterator[None]:
    """Work that a case hands to a thread stays with that case."""

    def submitting(submit: Callable[..., Any]) -> Callable[..., Any]:
        return lambda pool, work, /, *args, **kwargs: submit(pool, _in_trial(work), *args, **kwargs)

    def starting(start: Callable[..., None]) -> Callable[..., None]:
        def start_in_trial(thread: Any) -> None:
            if current():
                thread.run = _in_trial(thread.run)
            start(thread)

        return start_in_trial

    with (
        _replacing([(ThreadPoolExecutor, "submit")], submitting),
        _replacing([(threading.Thread, "start")], starting),
    ):
        yield


def _in_trial(work: Callable[..., Any]) -> Callable[..., Any]:
    """Only our own variables cross: the application's behave as they do outside an eval."""
    if current() is None:
        return work
    ours: list[ContextVar[Any]] = [own_trial, judging, open_span, running]
    values = [variable.get() for variable in ours]

    def enter(*args: Any, **kwargs: Any) -> Any:
        for variable, value in zip(ours, values, strict=True):
            variable.set(value)
        return work(*args, **kwargs)

    return lambda *args, **kwargs: copy_context().run(enter, *args, **kwargs)
