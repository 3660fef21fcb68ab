"""What the benchmarks share: a scratch project, and a timed command."""

import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PYTEST = [sys.executable, "-m", "pytest"]
LLMEVAL = [str(Path(sys.executable).with_name("llmeval"))]
WORDS = ["tent", "kayak", "stove", "rope", "boots", "map", "lantern", "paddle", "refund", "late"]


class Timed(NamedTuple):
    seconds: float
    megabytes: int
    code: int


@contextlib.contextmanager
def scratch(**files: str) -> Iterator[Path]:
    """A folder with these files. In a name, __ stands for a full stop."""
    with tempfile.TemporaryDirectory(prefix="llmeval-") as folder:
        for name, text in files.items():
            Path(folder, name.replace("__", ".")).write_text(text)
        yield Path(folder)


def start(root: Path, command: list[str], **env: str) -> subprocess.Popen:
    plain = {"PATH": os.environ["PATH"], "HOME": str(root), "LANG": "C.UTF-8"}
    with (root / "output.txt").open("w") as out:
        return subprocess.Popen(command, cwd=root, env=plain | env, stdout=out, stderr=out)


def timed(root: Path, command: list[str], expect: int | None = 0, **env: str) -> Timed:
    began, process = time.perf_counter(), start(root, command, **env)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = code = os.waitstatus_to_exitcode(status)
    if expect not in (None, code):
        sys.exit(f"{command} exited {code}:\n{(root / 'output.txt').read_text()[-3000:]}")
    return Timed(time.perf_counter() - began, usage.ru_maxrss >> 10, code)


def rows(count: int) -> list[dict]:
    """Cases whose given output contains what they expect, nine times in ten."""
    rng = random.Random(count)
    made = []
    for number in range(count):
        text = " ".join(rng.choices(WORDS, k=rng.randint(5, 40)))
        expected = text.split()[0] if number % 10 else "canoe"
        made.append(
            {
                "id": f"k{number}",
                "input": f"{number}: {text}?",
                "expected": expected,
                "output": text,
            }
        )
    return made


def jsonl(cases: list[dict]) -> str:
    return "".join(json.dumps(case) + "\n" for case in cases)


def table(*titles: str) -> None:
    print("\n| " + " | ".join(titles) + " |\n" + "| --- " * len(titles) + "|", flush=True)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
