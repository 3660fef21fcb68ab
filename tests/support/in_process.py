"""A project's commands and metrics, run in the test's own process, which saves Python's start."""

import contextlib
import io
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from unittest import mock

import pytest

import pytest_llmeval
from pytest_llmeval.cases.case import to_case
from pytest_llmeval.cli import main
from pytest_llmeval.config.policy import load_policy
from pytest_llmeval.files import to_json
from pytest_llmeval.metrics.scoring import score_all
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.runtime.context import Trial, own_trial
from pytest_llmeval.runtime.deadlines import Deadline
from support.project import Done


@contextlib.contextmanager
def inside(project, **env):
    """With the project's folder and environment. What it imports of the project is forgotten."""
    variables = {k: str(v) for k, v in (project.env | env).items() if v is not None}
    with (
        contextlib.chdir(project.root),
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.object(sys, "path", list(sys.path)),
    ):
        before = set(sys.modules)
        try:
            yield
        finally:
            for name in sys.modules.keys() - before:
                if str(project.root) in str(vars(sys.modules[name]).get("__file__")):
                    del sys.modules[name]


def llmeval(project, *arguments, typed="", **env):
    """As `project.llmeval`, for a command that starts no pytest."""
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with (
        inside(project, **env),
        mock.patch.multiple(
            sys,
            argv=["llmeval", *map(str, arguments)],
            stdin=io.StringIO(typed),
            stdout=out,
            stderr=out,
        ),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Done(ended.value.code, out.buffer.getvalue().decode())


def score_each(project, rows, at_once=4, **names):
    """Score each row's `output` by its `metric`, which is source text that may use `names`.

    Returns the scores by id, as a report holds them, each with its trace.
    """
    names |= {name: getattr(pytest_llmeval, name) for name in pytest_llmeval.__all__}

    def score(name):
        case = to_case({"id": name, "input": name} | rows[name], "rows", 1)
        own_trial.set(trial := Trial("test_it", case))
        metric = eval(case["metric"], names | {"case": case})
        job = metric, pytest_llmeval.Sample(case["output"], case)
        (found,) = score_all([job], Deadline(120), threads=True)
        return json.loads(to_json(found)) | {"trace": json.loads(to_json(trial.spans))}

    with (
        inside(project),
        Gateway(project.root, load_policy(project.root).policy),
        ThreadPoolExecutor(at_once) as pool,
    ):
        scores = pool.map(lambda name: copy_context().run(score, name), rows)
        return dict(zip(rows, scores, strict=True))
