"""What an earlier release stored opens whole in this one."""

import json
import shutil

import jsonschema
from support.project import REPOSITORY

from pytest_llmeval.alerts import events
from pytest_llmeval.documents import read_stored
from pytest_llmeval.outputs.store import Store
from pytest_llmeval.runs.log import load_run
from pytest_llmeval.runs.report import read_report

FORMATS = REPOSITORY / "tests/formats"


def test_a_stored_project_opens_whole(project):
    root = project.root
    shutil.copytree(FORMATS / "1", root, dirs_exist_ok=True)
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


def test_a_compact_trace_and_a_backups_attachment_open_whole(project):
    root = project.root
    shutil.copytree(FORMATS / "2/state", root / ".llmeval")
    report = project.report()
    assert report["format"] == 2 and report["results"][0]["trace"].keys() == {"spans", "shared"}
    jsonschema.validate(report, json.loads((REPOSITORY / "schemas/report.json").read_text()))
    logged = load_run(root, report["run"])
    project.llmeval("gate").exits(0)
    shutil.rmtree(root / ".llmeval")
    project.llmeval("history", "restore", str(FORMATS / "2/backup.jsonl.gz")).exits(0)
    project.llmeval("history", "export", "latest", "restored.json").exits(0)

    lines = [f"{n} {'word ' * 60}\n" for n in range(30)]
    taken = [
        {"messages": lines[:n], "transcript": "".join(lines[:n]), "own": {"_shared": n}}
        for n in range(1, 31)
    ]
    stored = read_report(FORMATS / "2/state/report.json")
    for each in (stored, logged, read_report(root / "restored.json")):
        *steps, read = [span.input for span in each.results[0].spans() if span.kind == "function"]
        assert steps == taken
    assert Store(root).path(read["file"]).read_bytes().startswith(b"%PDF-")
