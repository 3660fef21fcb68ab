"""The parts of the policy that only CI reads."""

from pytest_llmeval.models.settings import Section


class CiSettings(Section, frozen=True):
    paths: list[str] = []  # more files whose change calls for a run


class AlertSettings(Section, frozen=True):
    urls_env: str = "LLMEVAL_ALERT_URLS"  # the variable that holds apprise URLs
