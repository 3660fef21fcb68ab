"""What `llmeval init` writes."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

from msgspec import UNSET

from pytest_llmeval.ci.changed_files import git_text
from pytest_llmeval.config.models import ModelSettings
from pytest_llmeval.config.policy import Policy, load_policy
from pytest_llmeval.files import read_bytes, unwritable, write_atomic
from pytest_llmeval.models.prices import Model, PriceTable
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.models.request import Tokens
from pytest_llmeval.project import BASELINES, DATASETS, POLICY, PROMPTS, STATE, find_root, relative
from pytest_llmeval.runs.wording import some
from pytest_llmeval.scaffold import next_steps, secrets
from pytest_llmeval.scaffold.dependencies import find_dependencies
from pytest_llmeval.scaffold.install_source import find_source
from pytest_llmeval.scaffold.names import named_setup
from pytest_llmeval.scaffold.starters import STARTERS
from pytest_llmeval.scaffold.workflows import Setup, render

_EXAMPLE = {
    "evals/test_example.py": "eval.py",
    f"{DATASETS}/example/v1.jsonl": "dataset.jsonl",
    f"{PROMPTS}/example.md": "prompt.md",
}


@dataclass(frozen=True)
class Wanted:
    """What CI is to get. None means yes at first, and no later, so what was left out stays out."""

    github: bool = True
    nightly: bool | None = None
    forks: bool | None = None
    secrets: Sequence[str] = ()


def scaffold(
    root: Path, model: ModelSettings, source: str | None, wanted: Wanted | None = None
) -> Iterator[str]:
    """Write what is not there yet, and yield the lines to print. Bad input writes nothing."""
    wanted = wanted or Wanted()
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    policy, named = load_policy(root).policy, secrets.checked(wanted.secrets)
    setup = _setup(root, top, policy, model)
    # Workflows that are there already, and run the evals. A new one gets the same secrets.
    present = [top / name for name in setup.running_evals if (top / name).is_file()]
    passed = (secrets.passed_by(path, setup.action) for path in present)
    setup.keys = sorted({*setup.keys, *named}.union(*passed))
    setup.nightly = not present if wanted.nightly is None else wanted.nightly
    setup.forks = not present if wanted.forks is None else wanted.forks
    dependencies = find_dependencies(root, top)
    setup.install = dependencies.command if dependencies else ""
    paths = ["src", *([relative(dependencies.file, root)] if dependencies else [])]
    files = _project_files(root, policy, model, wanted.github, paths)
    files |= _github_files(root, top, setup, source) if wanted.github else {}
    edits = {path: secrets.with_secrets(path, setup.action, named) for path in present if named}
    only_secrets = bool(edits) and all(map(os.path.lexists, files))
    yield from _write(root, files, edits, named)

    ignored = git_text(root, "check-ignore", "--", *(relative(p, root) for p in files)).splitlines()
    if only_secrets:
        steps = [next_steps.for_secrets(top, named)]
    elif wanted.github:
        steps = [*next_steps.for_github(root, top, setup, policy, ignored)]
    else:
        steps = [*next_steps.for_another_ci(root, setup, policy, ignored)]
    yield "\nNext:"
    for number, step in enumerate(steps, 1):
        yield f"{number}. " + step.replace("\n", "\n     ")
    if wanted.github and (others := sorted(secrets.mentioned(root).difference(setup.keys))):
        yield (
            f"\nYour code also names {some(others)}. To hand a key to the evals in CI:\n"
            f"     llmeval init --secret {others[0]}"
        )


def _write(
    root: Path, files: dict[Path, bytes], edits: dict[Path, bytes], named: list[str]
) -> Iterator[str]:
    for path, content in (files | edits).items():
        name = relative(path, root)
        if not os.path.lexists(path):
            write_atomic(path, content)
            yield f"wrote {name}"
        elif path in edits and content != read_bytes(path):
            write_atomic(path, content)
            yield f"added {' and '.join(named)} to {name}"
        else:
            yield f"kept  {name}"
    if added := _ignore(root / ".gitignore"):
        yield f"added {' and '.join(added)} to .gitignore"


def _github_files(root: Path, top: Path, setup: Setup, source: str | None) -> dict[Path, bytes]:
    found = find_source(source, root, top, top / setup.action)
    setup.source = found.location
    files = {top / name: content for name, content in setup.files().items()}
    if found.wheel and not (top / setup.action / "action.yml").exists():
        files[(root / found.location).resolve()] = found.wheel
    return files


def _setup(root: Path, top: Path, policy: Policy, default: ModelSettings) -> Setup:
    directory = relative(root, top)
    setup = named_setup(top, directory)
    setup.python = "{}.{}".format(*sys.version_info)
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


def _project_files(
    root: Path, policy: Policy, model: ModelSettings, github: bool, paths: list[str]
) -> dict[Path, bytes]:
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
        "policy.yaml",
        model=model,
        names=names,
        priced=known,
        example=example,
        github=github,
        paths=paths,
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
