"""What `llmeval init` leaves for the user to do."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from pytest_llmeval.config.policy import Policy
from pytest_llmeval.files import read_bytes
from pytest_llmeval.project import BASELINES, DATASETS, DECLARED, POLICY, RECORDINGS, relative
from pytest_llmeval.runs.calibrations import CALIBRATIONS
from pytest_llmeval.runs.labels import LABELS
from pytest_llmeval.runs.wording import some
from pytest_llmeval.scaffold.workflows import Setup


def for_another_ci(root: Path, setup: Setup, policy: Policy, ignored: list[str]) -> Iterator[str]:
    yield from _first_run(root, setup, policy)
    yield (
        f"Commit and push.{_forced(ignored)} Then have your CI run this in a full clone, with the "
        "same variables:\n"
        f'pytest {shlex.join(policy.ci.evals)} --llmeval-base "$(git merge-base origin/main HEAD)"'
    )


def for_secrets(top: Path, names: list[str]) -> str:
    return "\n".join(["Add the secrets, and commit the workflows:", *_set_secrets(top, names)])


def for_github(
    root: Path, top: Path, setup: Setup, policy: Policy, ignored: list[str]
) -> Iterator[str]:
    yield from _first_run(root, setup, policy)
    if not setup.install:
        yield (
            "If your evals import an application, list its packages in requirements.txt or "
            f"pyproject.toml. Then delete {setup.action} and run `llmeval init` again, so that CI "
            "installs them."
        )
    if services := [relative(path, root) for path in _service_evals(root, policy)]:
        yield (
            f"Start the service that {some(services)} calls in a step before llmeval's, and put "
            "the variables that it names in the `env` of llmeval's step, in each job."
        )
    alerts = setup.alert_keys if setup.nightly else []
    yield "\n".join(
        [
            "Add the secrets:",
            *_set_secrets(top, setup.keys),
            *(f"gh secret set {key}    # if you want nightly alerts" for key in alerts),
            *(
                f"gh variable set {name}{hint and f'     # {hint}'}"
                for name, hint in setup.variables.items()
            ),
        ]
    )
    guarded = (POLICY, BASELINES, CALIBRATIONS, LABELS, DATASETS, RECORDINGS, *policy.ci.evals)
    owned = [".github", *(relative(root / name, top) for name in guarded)]
    lines = [f"/{name}".replace(" ", "\\ ") for name in owned]
    yield "\n".join(
        ["Add these lines to .github/CODEOWNERS, with your team's name:"]
        + [f"{line:<{max(map(len, lines))}} @OWNER/TEAM" for line in lines]
    )
    yield (
        f"Commit and push.{_forced(ignored)} Then make the label and require the check "
        f'"{setup.check}":\n'
        f"gh label create {shlex.quote(policy.ci.accept_label)} --force\n"
        "gh api --method POST 'repos/{owner}/{repo}/rulesets' "
        f"--input {relative(top / setup.ruleset, root)}"
    )


def _service_evals(root: Path, policy: Policy) -> Iterator[Path]:
    for folder in (root / name for name in policy.ci.evals):
        for path in sorted([folder, *folder.rglob("*")]):
            if path.name.endswith(DECLARED) and re.search(rb"(?m)^http:", read_bytes(path)):
                yield path


def _first_run(root: Path, setup: Setup, policy: Policy) -> Iterator[str]:
    if (root / BASELINES).exists():
        return
    evals = shlex.join(policy.ci.evals)
    needed = [name for name, hint in setup.variables.items() if not hint]
    exports = "".join(f"export {key}=...\n" for key in (*needed, *setup.keys))
    yield (
        f"Choose the models in {POLICY}, then run the evals and record their baseline:\n"
        f"{exports}pytest {evals}\nllmeval baseline update {evals}"
    )


def _set_secrets(top: Path, names: list[str]) -> list[str]:
    dependabot = any((top / ".github").glob("dependabot.y*ml"))
    stores = ["", " --app dependabot"] if dependabot else [""]
    return [f"gh secret set {name}{store}" for store in stores for name in names]


def _forced(ignored: list[str]) -> str:
    return f" Git ignores {some(ignored)}: use `git add -f`." if ignored else ""
