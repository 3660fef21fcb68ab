"""Old run logs go, with their attachments, and never one that something still needs."""

import gzip
import os
import shutil
import time
from functools import partial

import pytest
from support.project import numbered
from support.runs import report_of

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import to_json
from pytest_llmeval.gate.baseline_runs import behind_baselines
from pytest_llmeval.history import backup, location, versions
from pytest_llmeval.history.local import open_history
from pytest_llmeval.outputs.attachments import Attachment
from pytest_llmeval.outputs.store import Store
from pytest_llmeval.project import REPORT, RUNS
from pytest_llmeval.runs import pruning
from pytest_llmeval.runs.log import RunLog
from pytest_llmeval.runs.report import write_report

DAY = 24 * 3600
prune = partial(pruning.prune, needed=behind_baselines)


def attached(root, content):
    store = Store(root)
    reference = store.keep(Attachment.of_bytes(b"%PDF-" + content))
    os.utime(store.path(reference), (1, 1))
    return reference


def logged(root, number, output="x" * 100_000, age=0, **fields):
    report = report_of({"m": [[1]]})
    report.run, report.created = f"run-{number}", f"2020-01-01T00:00:0{number}+00:00"
    report.seconds, report.results[0].output = 1.0, output
    for name, value in fields.items():
        setattr(report, name, value)
    (log := RunLog(root, report.run)).open()
    log.append(to_json(report.results[0]))
    log.write_header(report)
    log.close()
    for path in (*log.folder.iterdir(), log.folder):
        os.utime(path, (time.time() - age,) * 2)
    return report


def left(root):
    return sorted(int(path.name[-1]) for path in (root / RUNS).iterdir())


@pytest.fixture
def history(tmp_path):
    opened = []

    def synced(root=tmp_path, url=None):
        history, local = open_history(root, url)
        opened.append(history)
        local.sync()
        return history

    yield synced
    for each in opened:
        each.database.close()


def test_the_oldest_go_until_the_rest_fit(tmp_path):
    for number in range(8):
        logged(tmp_path, number)
    assert prune(tmp_path, 1, "run-7") == []
    assert prune(tmp_path, 0.5, "run-7")[0].startswith("Deleted 4 old run logs, to keep to 0.5 MB")
    assert left(tmp_path) == [4, 5, 6, 7]


def test_what_is_needed_stays_whatever_the_limit(tmp_path):
    logged(tmp_path, 0, wrote_baseline=True)
    logged(tmp_path, 1, seconds=None)  # still running
    write_report(logged(tmp_path, 2, seconds=None, age=2 * DAY), tmp_path / REPORT)  # to resume
    logged(tmp_path, 3, seconds=None, age=2 * DAY)  # killed long ago
    logged(tmp_path, 4, format=99)
    for number in range(5, 9):
        logged(tmp_path, number)
    prune(tmp_path, 0, "run-5")
    assert left(tmp_path) == [0, 1, 2, 4, 5, 7, 8]


def test_a_linked_log_is_left_alone(tmp_path):
    for number in range(3):
        logged(tmp_path, number)
    (link := tmp_path / RUNS / "run-0").rename(saved := tmp_path / "saved")
    link.symlink_to(saved)
    assert prune(tmp_path, 0, "run-2") == [] and (saved / "run-main.json").exists()


def test_an_update_stays_while_any_branch_has_a_case_that_it_wrote(project):
    def update(say, *arguments):
        project.llmeval("baseline", "update", "--llmeval-trials=1", *arguments, SAY=say).exits(0)
        return project.report()["run"]

    def logs():
        return {path.name for path in (project.root / RUNS).iterdir()}

    project.dataset(numbered(1))
    project.eval_of("score(os.environ['SAY'], Equals())")
    project.write(".gitignore", ".llmeval\n__pycache__")
    replaced, on_main = update("replaced"), update("main", "--all")
    project.commit()
    project.commit("feature")
    whole = update("feature", "--all")
    project.dataset(numbered(2))
    addition = update("added")
    assert project.report()["amended"]
    project.commit()
    discarded, last = update("discarded", "--all"), update("last", "--all")
    project.git("checkout", ".")
    project.write("baselines/broken.json", "<<<<<<<")
    logged(project.root, 8, created="2999-01-01T00:00:00+00:00")
    logged(project.root, 9, created="2999-01-02T00:00:00+00:00")
    (project.root / REPORT).unlink()
    before = logs()
    prune(project.root, 0, "run-9")
    assert before - logs() == {replaced, discarded}
    assert logs() == {on_main, whole, addition, last, "run-8", "run-9"}
    shutil.rmtree(project.root / ".git")
    prune(project.root, 0, "run-9")
    assert logs() == {whole, addition, last, "run-8", "run-9"}


def test_a_history_gets_every_run_and_keeps_the_named_ones(tmp_path, history):
    logged(tmp_path, 0), logged(tmp_path, 1), logged(tmp_path, 2, seconds=None, age=2 * DAY)
    own = history()
    versions.add_version(own, "good", own.get("run-0"))
    for number in range(3, 7):
        logged(tmp_path, number)
    assert "the history has yet to import 2 runs" in prune(tmp_path, 0, "run-6")[1]
    assert left(tmp_path) == [0, 3, 4, 5, 6]
    versions.delete_version(history(), "good")
    prune(tmp_path, 0, "run-6")
    assert left(tmp_path) == [5, 6] and len(own.runs()) == 7


def test_a_version_that_no_user_named_keeps_no_log(tmp_path, history):
    for number in range(5):
        logged(tmp_path, number, wrote_baseline=number < 3)
        own = history()
    versions.edit_version(own, "baseline-run-1", "good")
    prune(tmp_path, 0, "run-4")
    assert left(tmp_path) == [1, 2, 3, 4] and own.get("baseline-run-0").run == "run-0"


def test_a_run_waits_for_the_history_that_it_was_made_for(tmp_path, history, monkeypatch):
    for number in range(4):
        logged(tmp_path, number)
    monkeypatch.setenv(location.URL_VARIABLE, url := f"sqlite:///{tmp_path}/team.db")
    location.mark(tmp_path / RUNS / "run-0")
    history()
    prune(tmp_path, 0, "run-3")
    assert left(tmp_path) == [0, 2, 3]
    history(url=url)
    prune(tmp_path, 0, "run-3")
    assert left(tmp_path) == [2, 3]


def test_attachments_count_and_go_with_their_last_user(tmp_path):
    names = ("old", "shared", "labelled", "in a case", "just stored")
    old, shared, labelled, in_case, fresh = (attached(tmp_path, n.encode() * 9999) for n in names)
    logged(tmp_path, 0, [old, shared, labelled, in_case, fresh])
    logged(tmp_path, 1, shared), logged(tmp_path, 2, "", seconds=None)
    (tmp_path / "labels.jsonl").write_bytes(to_json({"output": labelled}))
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets/cases.jsonl").write_bytes(to_json({"input": in_case}))
    store = Store(tmp_path)
    store.keep(Attachment.of_bytes(store.path(fresh).read_bytes()))  # by the run that goes on
    prune(tmp_path, 0.1, "run-1")
    assert left(tmp_path) == [1, 2]
    assert set(store.files()) == set(map(store.path, (shared, labelled, in_case, fresh)))


def test_the_history_and_its_backup_keep_a_pruned_runs_attachments(tmp_path, history):
    logged(tmp_path, 0, file := attached(tmp_path, b"invoice"))
    logged(tmp_path, 1), logged(tmp_path, 2)
    own = history()
    prune(tmp_path, 0, "run-2")
    assert left(tmp_path) == [1, 2] and Store(tmp_path).has(file)
    backup.back_up(own, saved := tmp_path / "all.jsonl.gz")
    versions.delete_run(own, own.get("run-0"))
    assert not Store(tmp_path).has(file)

    (elsewhere := tmp_path / "elsewhere").mkdir()
    other, cut = history(elsewhere), tmp_path / "cut.jsonl.gz"
    cut.write_bytes(
        gzip.compress(b"".join(gzip.decompress(saved.read_bytes()).splitlines(True)[:-1]))
    )
    with pytest.raises(InputError, match="cut short"):
        backup.restore(other, cut)
    assert other.runs() == []
    backup.restore(other, saved)
    shutil.copytree(tmp_path / RUNS, elsewhere / RUNS)
    prune(elsewhere, 0, "run-2")
    assert Store(elsewhere).path(file).read_bytes() == b"%PDF-invoice"


def test_a_run_prunes_to_the_policys_size(project):
    for number in range(3):
        logged(project.root, number)
    project.dataset(numbered(1))
    project.eval_of("score(case.input, Equals())")
    project.policy("max_logs_mb: 0.2")
    project.pytest().exits(0, "Deleted 2 old run logs, to keep to 0.2 MB")
    assert {path.name for path in (project.root / RUNS).iterdir()} == {
        "run-2",
        project.report()["run"],
    }
    assert project.report()["format"] == 1
