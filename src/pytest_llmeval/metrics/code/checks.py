"""Checks on Python that a model wrote. Neither asks a judge."""

import json
import re
import textwrap
from typing import Any

from pytest_llmeval.files import excerpt
from pytest_llmeval.metrics.base import CannotScore, Metric, Sample, Score, never_blocks
from pytest_llmeval.metrics.code.steps import planned
from pytest_llmeval.metrics.judged.itemized import Item, share
from pytest_llmeval.metrics.judging.material import texts
from pytest_llmeval.metrics.libraries import library

_NO_CODE = Score(0.0, "miss", "the output holds no code")


def code_in(text: str) -> str:
    """The Python blocks of a Markdown reply, or else its unnamed blocks, or else all of it."""
    blocks = re.findall(
        r"(?ms)^[ \t]*+(`{3,}+)[ \t]*+(\w*+)[^\n`]*+\n(.*?)(?:^[ \t]*\1[ \t\r]*$|\Z)", text
    )
    for names in (("python", "python3", "py"), ("",)):
        if chosen := [code for _, name, code in blocks if name.lower() in names]:
            return "\n".join(map(textwrap.dedent, chosen))
    return text


class _Flawless(Metric, frozen=True, kw_only=True):
    threshold: float = 1.0
    revision = 1


class CodeTests(_Flawless, frozen=True):
    """The share of `tests`, or else of the case's `tests`, that the output's Python passes.

    Tests are source text, or a list of such: assertions, `test_` functions, test classes, or a
    `check(candidate)` with the case's `entry_point`. They run in a sandbox, which takes Linux and
    bubblewrap, with `seconds` of CPU time and `memory_mb`. By default all must pass.
    """

    tests: tuple[str, ...] | str = ()
    seconds: float = 5.0
    memory_mb: int = 512

    requires = ("tests",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.seconds > 0 or self.memory_mb < 64:
            raise ValueError("CodeTests() needs seconds above 0, and memory_mb of 64 or more.")

    @never_blocks
    async def measure(self, sample: Sample) -> Score:
        from pytest_llmeval.metrics.code import sandbox  # which imports asyncio

        sources = texts(self.tests) or texts(sample.require("tests"))
        steps, job = planned(sources, sample.get("entry_point"))
        if not (code := code_in(sample.text)).strip():
            return _NO_CODE
        problems = await sandbox.run(steps, job | {"code": code}, self.seconds, self.memory_mb)
        if isinstance(problems, str):
            return Score(0.0, "miss", problems)
        items = [
            {"item": step["name"] or "the tests", "outcome": outcome, "reason": problem}
            for step, problem in zip(steps, problems, strict=True)
            for outcome in ["miss" if problem else "pass"]
            if problem or step["name"]
        ]
        return share(items, "tests passed")


class CodeQuality(_Flawless, frozen=True):
    """ruff finds no fault of style, complexity or security in the output's Python.

    `select` and `ignore` take ruff's rule codes, and the project's own ruff settings and `noqa`
    comments are disregarded. The value is 1 / (1 + findings). Needs the code extra.
    """

    select: tuple[str, ...] | str = ("E4", "E7", "E9", "F", "B", "C90", "S")
    ignore: tuple[str, ...] | str = ("S101",)
    max_complexity: int = 10

    @never_blocks
    async def measure(self, sample: Sample) -> Score:
        import asyncio

        ruff = library("ruff.__main__", "code").find_ruff_bin()
        if not (code := code_in(sample.text)).strip():
            return _NO_CODE
        process = await asyncio.create_subprocess_exec(
            ruff,
            *("check", "--isolated", "--no-cache", "--ignore-noqa", "--exit-zero"),
            *("--output-format=json", "--target-version=py313", "--stdin-filename=solution.py"),
            *(f"--select={rule}" for rule in texts(self.select)),
            *(f"--ignore={rule}" for rule in texts(self.ignore)),
            f"--config=lint.mccabe.max-complexity={int(self.max_complexity)}",
            env={},  # RUFF_ variables would change what it does
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        report, errors = await process.communicate(code.encode(errors="replace"))
        if process.returncode:
            raise CannotScore(f"ruff failed: {excerpt(errors.decode(errors='replace'), 300)}")
        items = [_finding(found) for found in json.loads(report)]
        if not items:
            return Score(1.0, reason="no findings")
        reason = "; ".join(f"{item['item']}: {item['reason']}" for item in items[:3])
        broken = any(item["kind"] == "syntax" for item in items)
        return Score(
            0.0 if broken else 1 / (1 + len(items)), reason=reason, details={"items": items}
        )


def _finding(found: dict[str, Any]) -> Item:
    rule = found["code"] or "invalid-syntax"
    kinds = {"S": "security", "C90": "complexity", "invalid-syntax": "syntax"}
    family = "C90" if rule.startswith("C90") else rule.rstrip("0123456789")
    return {
        "item": f"{rule} on line {found['location']['row']}",
        "outcome": "miss",
        "reason": found["message"],
        "kind": kinds.get(family, "style"),
    }
