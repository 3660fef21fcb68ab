"""Writes action.yml and this folder's llmeval files from the templates that `llmeval init` uses."""

from pathlib import Path

from pytest_llmeval.files import write_atomic
from pytest_llmeval.scaffold.workflows import Setup

SETUP = Setup(
    action="./",
    keys=[],  # the example replays its recordings
    inputs={"install": "uv pip install -r requirements.lock", "python-version": '"3.11"'},
    other_checks=["Tests"],
)

if __name__ == "__main__":
    for name, content in SETUP.files().items():
        write_atomic(Path(__file__).parents[1] / name, content)
