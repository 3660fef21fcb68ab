"""What `llmeval calibrate --metric NAME` finds in a project's test files."""

import pytest
from support.in_process import inside

from pytest_llmeval import Correctness, Jury, Rubric
from pytest_llmeval.calibration.metric_lookup import find_metric
from pytest_llmeval.errors import InputError

BEFORE = """
    import pytest_llmeval as m

    TEXT = "Is kind."
    ALL = [Rubric(f"{TEXT} Very.", name="very")]

    def application():
        open("called", "w")
"""
BODY = """
    score(application(), Rubric(case.input), m.Rubric(TEXT, {1: "No", 2: "Yes"}), *ALL)
    score("a", Correctness(jury=Jury(["a", "b"])), Rubric(application(), name="made"))
"""


def test_a_metric_is_found_by_its_scores_name_and_the_application_is_never_called(project):
    project.eval_of(BODY, before=BEFORE)
    with inside(project):
        for name, metric in {
            "test_it::rubric_2": Rubric("Is kind.", {1: "No", 2: "Yes"}),
            "very": Rubric("Is kind. Very.", name="very"),
            "correctness": Correctness(jury=Jury(["a", "b"])),
        }.items():
            assert find_metric(name, project.root) == (metric, {"test_it"})
        for name in ("rubric", "made"):
            with pytest.raises(InputError, match="built outside its test"):
                find_metric(name, project.root)
    assert not (project.root / "called").exists()
