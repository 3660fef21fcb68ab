"""Brief cases get few workers, and cases that wait get all of them."""

import pytest
from support.project import numbered
from support.workers import MEET

from pytest_llmeval.plugin.processes import pace


@pytest.mark.quick
@pytest.mark.parametrize(
    ("seconds", "presumed", "since", "keeps_up"),
    [
        ([], False, 0, False),
        ([], True, 0, True),
        ([], True, 0.2, False),
        ([0.001] * 14 + [0.1], False, 0, True),
        ([0.001] * 15, False, 0.2, False),
        ([0.001, 0.001, 0.09] * 5, True, 0, False),
        ([1] * 15 + [0.001] * 15, False, 0, True),
    ],
)
def test_only_brief_cases_that_keep_coming_need_no_more_workers(
    monkeypatch, seconds, presumed, since, keeps_up
):
    monkeypatch.setattr(pace, "now", lambda: 0)
    seen = pace.Pace()
    for each in seconds:
        seen.note(each)
    monkeypatch.setattr(pace, "now", lambda: since)
    assert seen.keeps_up(presumed=presumed) is keeps_up


def test_cases_that_wait_overlap_fully_after_many_brief_ones(project):
    project.policy("concurrency: 6\ncache: all")
    project.dataset(numbered(56))
    body = "if int(case.id[1:]) >= 50: meet(case, 6)\nscore(case.input, Equals())"
    project.eval_of(body, "case, score", before=MEET)
    project.write(
        "conftest.py",
        """
        def pytest_collection_finish(session):
            for item in session.items:
                assert item.location == ("test_evals.py", *item.reportinfo()[1:])
        """,
    )
    project.pytest().exits(0, "56 passed")
