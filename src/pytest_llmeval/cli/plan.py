import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pytest_llmeval.cli.output import print_lines, project_root
from pytest_llmeval.cli.selecting import last_report
from pytest_llmeval.errors import InputError
from pytest_llmeval.project import relative

if TYPE_CHECKING:
    from pytest_llmeval.cases.case import Case

CONCURRENCY = 8  # for an eval in which none of the project's own code runs
MAX_REQUEST = 4000


def plan(
    request: Annotated[str, typer.Argument(help="What to check, in your own words.")],
    dataset: Annotated[str, typer.Option(metavar="NAME", help="A dataset's name or path.")],
    prompt: Annotated[
        str | None, typer.Option(metavar="NAME", help="The prompt that makes the outputs.")
    ] = None,
    call: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="The code that makes them.")
    ] = None,
    knowledge: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A folder of documents to check facts in."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Save as NAME.eval.yaml. [default: the dataset's]")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Who plans. [default: models.planner, or else the judge]")
    ] = None,
    run: Annotated[bool, typer.Option("--run", help="Run the eval once it is saved.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a file of that name.")] = False,
) -> None:
    """Have a model choose metrics for a request, and save them as a YAML eval to review."""
    from pytest_llmeval.cases.datasets import load
    from pytest_llmeval.config.policy import load_policy
    from pytest_llmeval.files import write_atomic
    from pytest_llmeval.models.gateway import Gateway
    from pytest_llmeval.planner.plan import Brief
    from pytest_llmeval.planner.planning import make_plan

    root, request = project_root(), " ".join(request.split())
    if not 0 < len(request) <= MAX_REQUEST:
        raise InputError(f"say what to check, in at most {MAX_REQUEST:,} characters.")
    if name is not None and not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f"--name {name} is no plain name. Use letters, digits, - and _.")
    policy, data = load_policy(root).policy, load(dataset, root, Path.cwd())
    _check_source(root, prompt, call, data.cases)
    name = name or re.sub(r"[^\w-]+", "_", Path(data.name.partition("@")[0]).stem)
    # Anywhere else, CI would not run it.
    folder = next((given for given in policy.ci.evals if not (root / given).is_file()), "evals")
    if (path := root / folder / f"{name}.eval.yaml").exists() and not force:
        raise InputError("exists already. Choose another --name, or replace it with --force.", path)
    brief = Brief(
        request,
        dataset if dataset == data.name.partition("@")[0] else data.name,
        data.cases,
        prompt,
        call,
        relative(knowledge, root) if knowledge else None,
        None if call or policy.concurrency else CONCURRENCY,
    )
    with Gateway(root, policy) as gateway:
        made = make_plan(
            brief, gateway, model or ("planner" if "planner" in policy.models else None)
        )
    write_atomic(path, (text := made.yaml()).encode())
    typer.echo(f"{text}\nWrote {relative(path, Path.cwd())}.")
    if run:
        _run(root, path, [step.dimension for step in made.steps])


def _check_source(root: Path, prompt: str | None, call: str | None, cases: list["Case"]) -> None:
    """Before a model is paid to plan an eval that could not run."""
    from pytest_llmeval.metrics.yaml_evals import imported
    from pytest_llmeval.planner.offers import prompted

    if prompt and call:
        raise InputError("outputs come from --prompt or from --call, not both. Choose one.")
    if prompt:
        prompted(root, prompt, cases)
    if call:
        sys.path.insert(0, str(root))
        try:
            if not callable(imported(call)):
                raise ValueError(f"{call} is no function. Name one that takes the input.")
        except ValueError as error:
            raise InputError(f"--call: {error}") from None


def _run(root: Path, path: Path, dimensions: list[str]) -> None:
    from pytest_llmeval.views.plan_scores import dimension_lines

    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rN", relative(path, root)]
    began = datetime.now(UTC)
    if (code := subprocess.run(command, cwd=root).returncode) not in (0, 1):
        raise typer.Exit(2)
    report = last_report(root)
    if datetime.fromisoformat(report.created) >= began:  # and so is no earlier run's
        print_lines(dimension_lines(report, dimensions))
    raise typer.Exit(code)


def register(app: typer.Typer) -> None:
    app.command()(plan)
