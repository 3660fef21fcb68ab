"""The parts of the policy that only CI reads."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from pytest_llmeval.config.models import Section

# From the project's root. A leading "!", ":" or "-" would mean something else to git or pytest.
ProjectPath = Annotated[str, Meta(pattern="^[^!:/-]")]
AlertEvent = Literal["blocked", "unjudged", "failures_in_a_row", "red_line", "drift", "recovered"]


class CiSettings(Section, frozen=True):
    """How the GitHub action runs the evals."""

    evals: Annotated[tuple[ProjectPath, ...], Meta(min_length=1)] = ("evals",)  # given to pytest
    paths: list[ProjectPath] = []  # the application's files; if empty, the whole repository
    ignore: list[ProjectPath] = []  # those of them whose change calls for no run
    accept_label: Annotated[str, Meta(min_length=1, max_length=50)] = "llmeval-accept"
    replay: Literal["never", "forks", "unchanged", "always"] = "never"  # when recordings are used


class AlertSettings(Section, frozen=True):
    """Whom `llmeval alert` tells, and of what."""

    to: list[str] = []  # apprise URLs, with ${VARIABLE} for secrets; else $LLMEVAL_ALERT_URLS
    events: tuple[AlertEvent, ...] = get_args(AlertEvent)
    failures_in_a_row: Annotated[int, Meta(ge=1)] = 3
    max_cost: Annotated[float, Meta(ge=0)] | None = None  # dollars per run, judges included
    max_latency: Annotated[float, Meta(gt=0)] | None = None  # a test's 95th percentile, in seconds
