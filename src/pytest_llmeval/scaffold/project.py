"""What `llmeval init` writes, and what it leaves for the user to do."""

import os
import re
import shlex
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from string import Template

from msgspec import UNSET

from pytest_llmeval.ci.changed_files import git_text
from pytest_llmeval.config.models import ModelSettings
from pytest_llmeval.config.policy import Policy, load_policy
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_bytes, read_text, unwritable, write_atomic
from pytest_llmeval.models.prices import Model, PriceTable
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.request import Tokens
from pytest_llmeval.project import (
    BASELINES,
    DATASETS,
    POLICY,
    PROMPTS,
    RECORDINGS,
    STATE,
    find_root,
    relative,
)
from pytest_llmeval.runs.calibrations import CALIBRATIONS
from pytest_llmeval.runs.labels import LABELS
from pytest_llmeval.runs.wording import some
from pytest_llmeval.scaffold.install_source import DISTRIBUTION, find_source
from pytest_llmeval.scaffold.starters import STARTERS
from pytest_llmeval.scaffold.workflows import Setup, render

_EXAMPLE = {
    "evals/test_example.py": "eval.py",
    f"{DATASETS}/example/v1.jsonl": "dataset.jsonl",
    f"{PROMPTS}/example.md": "prompt.md",
}


def scaffold(root: Path, model: ModelSettings, source: str | None) -> Iterator[str]:
    """Write what is not there yet, and yield the lines to print. Bad input writes nothing."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    policy = load_policy(root).policy
    setup = _setup(root, top, policy, model)
    found = find_source(source, root, top, top / setup.action)
    setup.source = found.location
    files = _project_files(root, policy, model)
    files |= {top / name: content for name, content in setup.files().items()}
    if found.wheel and not (top / setup.action / "action.yml").exists():
        files[(root / found.location).resolve()] = found.wheel
    for path, content in files.items():
        if not (kept := os.path.lexists(path)):
            write_atomic(path, content)
        yield f"{'kept ' if kept else 'wrote'} {relative(path, root)}"
    if added := _ignore(root / ".gitignore"):
        yield f"added {' and '.join(added)} to .gitignore"
    names = [relative(path, root) for path in files]
    hidden = git_text(root, "check-ignore", "--", *names).splitlines()
    yield "\nNext:"
    for number, step in enumerate(_steps(root, top, setup, policy, hidden), 1):
        yield f"{number}. " + step.replace("\n", "\n     ")


def _setup(root: Path, top: Path, policy: Policy, default: ModelSettings) -> Setup:
    directory = relative(root, top)
    slug = re.sub(r"[^\w.]+", "-", directory).strip("-.")
    name = f"llmeval-{slug}" if slug else "llmeval"
    setup = Setup(f"./.github/actions/{name}", name, f" ({slug})" if slug else "", directory)
    setup.python = "{}.{}".format(*sys.version_info)
    setup.install = _install_command(root)
    keys: set[str] = set()
    models = [*filter(None, (policy.model("app", name) for name in policy.models))] or [default]
    starters = [STARTERS[name] for name in sorted({model.provider for model in models})]
    for model in models:
        named_key = model.api_key_env
        keys.update(
            STARTERS[model.provider].secrets if named_key is UNSET else filter(None, [named_key])
        )
        keys.update(*(Template(value).get_identifiers() for value in model.headers.values()))
    setup.keys = sorted(keys)
    setup.variables = {
        name: hint for starter in starters for name, hint in starter.variables.items()
    }
    setup.extras += [starter.extra for starter in starters if starter.extra]
    if named := {name for url in policy.alerts.to for name in Template(url).get_identifiers()}:
        setup.alert_keys = sorted(named)
    return setup


def _install_command(root: Path) -> str:
    """How a runner gets the application's own dependencies."""
    if (root / "uv.lock").is_file():
        # A lock can name llmeval by a path that only this machine has.
        return f"uv sync --frozen --inexact --active --no-install-package {DISTRIBUTION}"
    if (root / "requirements.txt").is_file():
        return "uv pip install -r requirements.txt"
    project = root / "pyproject.toml"
    try:
        tables = tomllib.loads(read_text(project)) if project.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"is not valid TOML: {error}. Correct it.", project) from None
    if "build-system" in tables or (root / "setup.py").is_file():
        return "uv pip install -e ."
    return "uv pip install -r pyproject.toml" if "project" in tables else ""


def _project_files(root: Path, policy: Policy, model: ModelSettings) -> dict[Path, bytes]:
    """A project that already has a gate gets no example: it would change the verdict."""
    gated = (root / BASELINES).exists() or (
        (root / POLICY).exists() and any((root / path).exists() for path in policy.ci.evals)
    )
    example = not gated and not any((root / DATASETS).glob("example.*"))
    files = {root / name: render(template) for name, template in _EXAMPLE.items() if example}
    priced, provider = (
        Model(model.name, seller=PROVIDERS[model.provider].price_list),
        STARTERS[model.provider],
    )
    known = (
        not (root / POLICY).exists() and PriceTable({}).dollars(priced, Tokens(1, 1)) is not None
    )
    names = ", ".join([*provider.variables, *provider.secrets])
    files[root / POLICY] = render(
        "policy.yaml", model=model, names=names, priced=known, example=example
    )
    if find_root(root) != root:  # or pytest would take a folder above for the project
        files[root / "pytest.ini"] = b"[pytest]\n"
    return files


def _ignore(path: Path) -> list[str]:
    old = read_bytes(path) if path.exists() else b""
    present = {line.strip(b"/ ") for line in old.splitlines()}
    wanted = [f"{name}/" for name in (STATE, "__pycache__") if name.encode() not in present]
    if wanted:
        lines = ([""] if old and not old.endswith(b"\n") else []) + wanted
        try:
            with path.open("ab") as file:
                file.write("".join(f"{line}\n" for line in lines).encode())
        except OSError as error:
            raise unwritable(path, error) from None
    return wanted


def _steps(root: Path, top: Path, setup: Setup, policy: Policy, hidden: list[str]) -> Iterator[str]:
    evals = " ".join(policy.ci.evals)
    needed = [name for name, hint in setup.variables.items() if not hint]
    exports = "".join(f"export {key}=...\n" for key in (*needed, *setup.keys))
    yield (
        f"Choose the models in {POLICY}, then run the evals and record their baseline:\n"
        f"{exports}pytest {evals}\nllmeval baseline update {evals}"
    )
    dependabot = any((top / ".github").glob("dependabot.y*ml"))
    yield "\n".join(
        [
            "Add the secrets:",
            *(f"gh secret set {key}" for key in setup.keys),
            *(f"gh secret set {key} --app dependabot" for key in setup.keys if dependabot),
            *(f"gh secret set {key}    # if you want nightly alerts" for key in setup.alert_keys),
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
    forced = f" Git ignores {some(hidden)}: use `git add -f`." if hidden else ""
    yield (
        f'Commit and push.{forced} Then make the label and require the check "{setup.check}":\n'
        f"gh label create {shlex.quote(policy.ci.accept_label)}\n"
        "gh api --method POST 'repos/{owner}/{repo}/rulesets' "
        f"--input {relative(top / setup.ruleset, root)}"
    )
