"""Each recipe, followed as it is written. The replies come from a simulated endpoint."""

from support.docs import follow_page
from support.endpoint import verdict
from support.providers import reply


def answering(text):
    """In any provider's protocol: this text for the application, and a pass from a judge."""
    return lambda path, request: reply(
        path, verdict() if "data to assess" in str(request) else text
    )


def means(project):
    return {c["metric"]: c["now"] for c in project.report()["gate"]["comparisons"]}


def test_claude(project, endpoint):
    endpoint.any = answering("You have 30 days.")
    (update,) = follow_page(project, "docs/recipes/claude.md", "sdks")
    update.says("Wrote baselines/", "Application: 5 calls")
    assert means(project) == {"contains": 1, "rubric": 1}
