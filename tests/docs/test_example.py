"""The root example, as the README runs it."""

import re
import shutil

from support.project import REPOSITORY


def test_it_passes_on_its_recordings_and_blocks_the_worse_prompt_as_the_readme_shows(project):
    for name in ("datasets", "prompts", "baselines", "recordings", "evals"):
        shutil.copytree(REPOSITORY / name, project.root / name)
    shutil.copy(REPOSITORY / "quality_gate.yaml", project.root)
    project.env |= {"OPENAI_API_KEY": None, "COLUMNS": 100}
    project.pytest("evals", "--llmeval-replay").exits(0, "Quality gate passed")
    done = project.pytest("evals", "--llmeval-replay", PROMPT="triage_short").exits(1)
    shown = re.search(r"```text\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.S)[1]
    done.says(*shown.split("[…]"))
    done.says("22 of 22 broken cases send a changed prompt", "+ You triage support tickets")
    assert project.endpoint.requests == []
