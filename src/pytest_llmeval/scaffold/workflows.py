"""The action, the workflows and the ruleset, from their templates."""

import json
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any

import jinja2

from pytest_llmeval.errors import InputError
from pytest_llmeval.scaffold.starters import STARTERS

_CACHE = "55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0"
PINS = {
    "checkout": "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1",
    "uv": "astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1",
    "restore": f"actions/cache/restore@{_CACHE}",
    "save": f"actions/cache/save@{_CACHE}",
    "upload": "actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1",
    "download": "actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1",
}


@dataclass
class Setup:
    """What differs from one repository to the next. Paths start at its top."""

    action: str  # the folder of action.yml, as `uses:` names it
    name: str = "llmeval"
    suffix: str = ""  # of the jobs' names, for a project in a subfolder
    directory: str = "."
    source: str = ""
    install: str = ""
    python: str = "3.12"
    keys: list[str] = field(default_factory=lambda: ["OPENAI_API_KEY"])
    variables: dict[str, str] = field(default_factory=lambda: STARTERS["openai"].variables)
    extras: list[str] = field(default_factory=lambda: ["alerts"])
    alert_keys: list[str] = field(default_factory=lambda: ["LLMEVAL_ALERT_URLS"])
    nightly: bool = True
    forks: bool = True
    inputs: dict[str, str] = field(default_factory=dict)  # more for the workflows to pass
    other_checks: list[str] = field(default_factory=list)  # more for the ruleset to require

    @property
    def check(self) -> str:
        return f"Quality gate{self.suffix}"

    @property
    def ruleset(self) -> str:
        return f".github/rulesets/{self.name}.json"

    @property
    def running_evals(self) -> tuple[str, str]:
        """The pull request's workflow and the nightly one."""
        return f".github/workflows/{self.name}.yml", f".github/workflows/{self.name}-nightly.yml"

    @property
    def workflows(self) -> tuple[str, str, str]:
        """Those two, and the one for a fork's comment."""
        return *self.running_evals, f".github/workflows/{self.name}-fork-comment.yml"

    def files(self) -> dict[str, bytes]:
        pull_request, nightly, fork_comment = self.workflows
        templates = {
            f"{self.action.rstrip('/')}/action.yml".removeprefix("./"): "action.yml",
            pull_request: "pull_request.yml",
        }
        if self.nightly:
            templates[nightly] = "nightly.yml"
        if self.forks:
            templates[fork_comment] = "fork.yml"
        templates[self.ruleset] = "ruleset.json"
        values = asdict(self) | {"check": self.check, "pins": PINS}
        return {path: render(template, **values) for path, template in templates.items()}


def render(template: str, **values: Any) -> bytes:
    return _templates().get_template(f"{template}.j2").render(values).rstrip().encode() + b"\n"


@cache
def _templates() -> jinja2.Environment:
    # Braces belong to GitHub's expressions and to prompts.
    environment = jinja2.Environment(
        *("<%", "%>", "<<", ">>", "<#", "#>"),
        loader=jinja2.PackageLoader("pytest_llmeval.scaffold"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["quoted"] = _quoted
    return environment


def _quoted(value: str) -> str:
    if "${{" in value:
        raise InputError(f"{value!r} would be read as an expression. Choose another name.")
    return json.dumps(value, ensure_ascii=False)
