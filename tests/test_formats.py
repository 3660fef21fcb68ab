"""What an earlier release stored opens whole in this one."""

import json
import shutil

import pytest
from support.project import REPOSITORY

from pytest_llmeval.alerts import events
from pytest_llmeval.documents import read_stored
from pytest_llmeval.runs.log import load_run


@pytest.mark.parametrize(
    "stored", sorted(REPOSITORY.glob("tests/formats/*/")), ids=lambda path: path.name
)
def test_a_stored_project_opens_whole(project, stored):
    root = project.root
    shutil.copytree(stored, root, dirs_exist_ok=True)
    (root / "state").rename(root / ".llmeval")
    (root / "test_evals.py.txt").rename(root / "test_evals.py")
    report = project.report()
    assert len(load_run(root, report["run"]).results) == len(report["results"]) == 8
    state = (root / ".llmeval/alerts.json").read_bytes()
    assert read_stored(state, events.State, events.FORMAT, "alerts.json", "").failures == 2

    project.llmeval("history", "export", "first", "archived.json").exits(0)
    project.llmeval("history", "restore", "backup.jsonl.gz", "--history=sqlite:///new.db").exits(0)
    project.llmeval(
        "history", "export", "first", "restored.json", "--history=sqlite:///new.db"
    ).exits(0)
    for name in ("archived.json", "restored.json"):
        assert sorted(project.report(name)["results"], key=str) == sorted(
            report["results"], key=str
        )

    project.llmeval("gate").exits(0)
    assert json.loads(project.llmeval("calibrate", "--json").out)[0]["agreement"] == 0.75
    project.pytest("--llmeval-replay").exits(0, "rubric 75.0% 75.0%")
    project.policy("gate: {trials: 2, metrics: {rubric: {min_kappa: 0.1}}}")
    project.llmeval("gate").exits(1, "4 labels")
