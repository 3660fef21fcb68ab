"""A test that is moved or renamed is still held to its baseline."""

import pytest
from support.project import numbered

BODY = 'score(os.environ.get("OUTPUT", case.input), Equals())'


def move(project):
    (project.root / "test_evals.py").rename(project.root / "test_moved.py")


def rename(project):
    source = (project.root / "test_evals.py").read_text()
    project.write("test_evals.py", source.replace("test_it", "test_renamed"))


@pytest.fixture
def committed(project):
    project.dataset(numbered(4))
    project.eval_of(BODY)
    project.update()
    project.commit("change")
    return project


@pytest.mark.parametrize("change", [move, rename])
def test_the_baseline_follows(committed, change):
    change(committed)
    committed.pytest().exits(0)
    committed.pytest(OUTPUT="wrong").exits(1, "fell 100 points")
    committed.update().says("its test has moved")
    committed.pytest("--llmeval-base=main").exits(0)
    committed.llmeval("gate", "--base", "main").exits(0)


def test_a_move_does_not_hide_a_lowered_baseline(committed):
    move(committed)
    committed.update(OUTPUT="wrong").says("100.0% → 0.0%")
    committed.pytest("--llmeval-base=main", OUTPUT="wrong").exits(1, "fell 100 points")


def test_an_update_that_leaves_a_moved_test_out_keeps_its_baseline(committed):
    move(committed)
    source = (committed.root / "test_moved.py").read_text().replace("test_it", "test_other")
    committed.write("test_other.py", source)
    committed.update("-k", "other")
    committed.pytest("-k", "test_it", OUTPUT="wrong").exits(1, "fell 100 points")


def test_another_dataset_is_another_test(committed):
    committed.dataset(numbered(4), "others")
    committed.eval_of(BODY, marker='"others"')
    rename(committed)
    committed.pytest().exits(1, "test_it was removed")
