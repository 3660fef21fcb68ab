from support.project import numbered

METRICS = """
import threading

both = threading.Barrier(2)

@metric
async def awaited(sample):
    return both.wait(60) >= 0

@metric
def plain(sample):
    return both.wait(60) >= 0
"""


def test_metrics_that_overlap_do_not_nest_in_the_trace(project):
    project.dataset(numbered(1))
    project.eval_of("score(case.input, awaited, plain)", before=METRICS)
    project.pytest().exits(0)
    (result,) = project.report()["results"]
    assert {span["name"]: span["parent"] for span in result["trace"]} == {
        "awaited": None,
        "plain": None,
    }
