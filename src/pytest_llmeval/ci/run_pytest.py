"""Running pytest in a job."""

import os
import subprocess
import sys
from pathlib import Path

from pytest_llmeval.ci.changed_files import git_text
from pytest_llmeval.ci.event import Event
from pytest_llmeval.ci.plan import KEPT, Plan, make_plan
from pytest_llmeval.ci.workflow_commands import commands_stopped, log
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import digest, write_atomic
from pytest_llmeval.runs.resume import read_resumed

NOTHING_CHANGED = "The evals did not run: this change touches no file that calls for a run."
_PROVIDERS = ("OPENAI_", "AZURE_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_")


def run_shard(root: Path, event: Event, folder: Path, shard: int, shards: int) -> int:
    """Leave the shard's report in `folder`, and return pytest's exit code."""
    report = folder / f"shard-{shard}.json"
    report.unlink(missing_ok=True)
    plan = make_plan(root, event)
    if not plan.relevant or plan.refusal:
        log((plan.relevant and plan.refusal) or NOTHING_CHANGED)
        return 0
    return run_pytest(root, event, plan, report, f"--llmeval-shard={shard}/{shards}")


def run_pytest(
    root: Path, event: Event, plan: Plan, report: Path, *more: str, resume: tuple[Path, ...] = ()
) -> int:
    arguments = [*plan.arguments, *more]
    # A label, a new title or an event that comes twice neither pays again nor draws anew.
    head = event.pull.head.sha if event.pull else None
    files = digest([head, git_text(root, "rev-parse", "HEAD^{tree}"), arguments])
    kept = root / KEPT / f"{report.stem}-{files}.json"
    if head and event.first_attempt and _can_resume(kept, root):
        log("These files have been run before. Those results stand.")
        resume += (kept,)
    arguments += [f"--llmeval-resume={path}" for path in resume]
    arguments += [f"--llmeval-base={plan.base}"] if plan.base else []
    command = [sys.executable, "-m", "pytest", *arguments, f"--llmeval-report={report}"]
    with commands_stopped():  # failures quote the model
        done = subprocess.run(command, cwd=root, env=_environment(), stderr=subprocess.STDOUT)
    if event.pull and report.is_file():
        for old in kept.parent.glob(f"{report.stem}-*.json"):
            old.unlink()
        write_atomic(kept, report.read_bytes())
    return done.returncode


def _can_resume(path: Path, root: Path) -> bool:
    try:
        read_resumed([path], root)
    except InputError:
        return False
    return True


def _environment() -> dict[str, str]:
    """The application gets no token. And a secret or variable that is not set arrives empty,
    which a provider's SDK would take for an address."""
    return {
        name: value
        for name, value in os.environ.items()
        if name != "LLMEVAL_GITHUB_TOKEN" and (value or not name.startswith(_PROVIDERS))
    }
