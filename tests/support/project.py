"""A user's project in a scratch folder, driven through the real commands."""

import itertools
import json
import os
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from support.fork_server import ForkServer

REPOSITORY = Path(__file__).parents[2]
LLMEVAL = Path(sys.executable).with_name("llmeval")
_HEAD = "import asyncio, json, os, time\nimport pytest\nfrom pytest_llmeval import *\n\n"
_OUTSIDE = (
    "OPENAI_",
    "PYTEST_",
    "GITHUB_",
    "LLMEVAL_",
    "COV_",
    "CI",
    "FORCE_COLOR",
    "PYTHONDONTWRITE",
)
_ENVIRONMENT = {name: text for name, text in os.environ.items() if not name.startswith(_OUTSIDE)}
# Installed for a few tests, and not by llmeval. Those tests pass `**ALL_PLUGINS`.
_UNCOMMON = (
    "asyncio",
    "django",
    "hypothesispytest",
    "pytest_cov",
    "randomly",
    "rerunfailures",
    "timeout",
)
ALL_PLUGINS = {"PYTEST_ADDOPTS": None}
_TIMEOUT = 180
# Two servers take turns, so that a run does not have the hash seed of the run before it.
_turns = itertools.cycle(range(2))


@cache
def _fork_server(turn):
    return ForkServer(_ENVIRONMENT)


def shared_rows(name):
    """The rows of a public data set that lies beside the checkout, or a skip."""
    return [json.loads(line) for line in shared_path(name).read_bytes().splitlines()]


def shared_path(name):
    path = REPOSITORY.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not beside the checkout")
    return path


def numbered(count, **columns):
    """Cases c0, c1 and so on, whose input is what they expect."""
    return [{"id": f"c{n}", "input": f"q{n}", "expected": f"q{n}", **columns} for n in range(count)]


@dataclass
class Done:
    code: int
    out: str

    def says(self, *phrases):
        """Whether the output has every phrase, however its lines were wrapped."""
        flat = " ".join(self.out.split())
        for phrase in phrases:
            assert " ".join(phrase.split()) in flat, f"{phrase!r} is not in:\n{self.out}"
        return True

    def exits(self, code, *phrases):
        assert self.code == code, f"exit {self.code}, not {code}:\n{self.out}"
        assert "Traceback" not in self.out and "INTERNALERROR" not in self.out, self.out
        self.says(*phrases)
        return self


class Project:
    def __init__(self, root, endpoint):
        self.root, self.endpoint = root, endpoint
        self.env = _ENVIRONMENT | {
            "OPENAI_BASE_URL": endpoint.url,
            "OPENAI_API_KEY": "sk-test-0123456789",
            "COLUMNS": "120",
            "PYTEST_ADDOPTS": " ".join(f"-p no:{name}" for name in _UNCOMMON),
        }
        self.fresh = False  # start Python anew, as a test of start-up must
        self.settings = ""  # lines that every policy of this project has
        self.policy()

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        path.write_bytes(content)
        # Python takes cached bytecode for a file of the same size and second.
        for cached in path.parent.glob(f"__pycache__/{path.stem}.*"):
            cached.unlink()
        return path

    def policy(self, text=""):
        text = textwrap.dedent(text).lstrip("\n")
        models = "" if "models:" in text else "models: {app: gpt-4o-mini, judge: gpt-4o}\n"
        self.write("quality_gate.yaml", f"{text}\n{models}{self.settings}")

    def dataset(self, rows, name="cases"):
        return self.write(f"datasets/{name}.jsonl", "".join(json.dumps(r) + "\n" for r in rows))

    def evals(self, source, name="test_evals.py"):
        self.write(name, _HEAD + textwrap.dedent(source))

    def eval_of(self, body, arguments="case, llm, score", marker='"cases"', before=""):
        """One eval, `test_it`, with this body."""
        lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
        kind = "async def" if "await " in body else "def"
        test = f"@pytest.mark.llmeval({marker})\n{kind} test_it({arguments}):\n{lines}\n"
        self.evals(f"{textwrap.dedent(before)}\n\n{test}")

    def _environment(self, changes):
        return {k: str(v) for k, v in (self.env | changes).items() if v is not None}

    def start(self, *command, **env):
        return start(command, self.root, self._environment(env))

    def run(self, *command, **env):
        return finish(self.start(*command, **env))

    def python(self, *arguments, **env):
        if self.fresh:
            return self.run(sys.executable, *arguments, **env)
        return run_python(arguments, self.root, self._environment(env))

    def pytest(self, *arguments, **env):
        return self.python("-m", "pytest", *arguments, **env)

    def llmeval(self, *arguments, **env):
        return self.python(LLMEVAL, *arguments, **env)

    def update(self, *arguments, **env):
        """What `llmeval baseline update` runs."""
        return self.pytest("--llmeval-update", *arguments, **env).exits(0)

    def git(self, *arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        return self.run("git", *identity, *arguments).exits(0).out

    def commit(self, branch=None):
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
            self.write(".gitignore", "__pycache__\n")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        if branch:
            self.git("checkout", "-q", "-b", branch)

    def report(self, name=".llmeval/report.json"):
        return json.loads((self.root / name).read_bytes(), parse_constant=pytest.fail)

    def scores(self, metric=None, field="value", trial=0):
        """Each case's score, for the only metric or the one named."""
        return {
            result["case"]: score.get(field)
            for result in self.report()["results"]
            for score in result["scores"]
            if result["trial"] == trial and metric in (None, score["metric"])
        }

    def trials(self):
        return max(result["trial"] for result in self.report()["results"]) + 1

    def logged(self):
        files = self.root.glob(".llmeval/runs/*/results-*.jsonl")
        return sum(path.read_bytes().count(b"\n") for path in files)


def run_python(arguments, folder, env):
    """In a fork of a server where that will do, since it is several times as quick."""
    if sys.platform == "linux" and threading.current_thread() is threading.main_thread():
        server = _fork_server(next(_turns))
        if server.suits(env):
            return Done(*server.run(list(map(str, arguments)), folder, env, _TIMEOUT))
    return finish(start([sys.executable, *arguments], folder, env))


def start(command, folder, env):
    return subprocess.Popen(
        command,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def finish(process):
    try:
        out, _ = process.communicate(timeout=_TIMEOUT)
    finally:
        process.kill()
    return Done(process.returncode, out)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
