"""Times every rule check on outputs of 100 kB and 1 MB, in seconds of this process's CPU time.

It needs the `math`, `sql` and `text` extras. Name checks to time only those.

With --hostile, the outputs are a few characters repeated, chosen to make patterns and parsers slow.
"""

import json
import random
import re
import sys
import time

from common import WORDS, row, table

import pytest_llmeval as llmeval
from pytest_llmeval.metrics.registry import registry
from pytest_llmeval.metrics.scoring import score_all
from pytest_llmeval.runtime.deadlines import Deadline

WORD = llmeval.Contains("tent")
ARGUMENTS = {
    "AllOf": [[WORD, WORD]],
    "AnyOf": [[WORD, WORD]],
    "Weighted": [[WORD, WORD]],
    "At": ["$[0]", WORD],
    "Each": [WORD],
    "Extract": [WORD],
    "Not": [WORD],
    "Choice": ["B"],
    "ContainsNone": [["canoe"]],
    "Counts": [{"tent": 1}],
    "JsonPath": ["$[0]"],
    "JsonSchema": [{"type": "array", "items": {"type": "string"}}],
    "JsonSubset": [["tent"]],
    "Length": [10],
    "WordCount": [10],
    "MaxCost": [1.0],
    "MaxLatency": [1.0],
    "Number": [7],
    "MathEquals": ["2x"],
    "Label": [["a", "tent"], "a"],
    "ToolCalls": [["search"]],
    "ValidToolCalls": [[{"name": "search", "parameters": {"type": "object"}}]],
}
NEEDS_A_MODEL = {"Similar", "CaseChecks"}
UNITS = [
    *("a", " ", "1", "1,", "111 ", "`", "```\n", '"a" ', "“a", "[", '{"a":', "a@a.", "://a:"),
    *("token=", "answer: ", "(A) ", "\u0301\u0316", "ﷺ", "- ", "DATE(", "lambda: 0\n"),
    *("not a ", "’", "١", "[1] ", "\\boxed{", "$1", "\\(", "call 1-", "+1 ", "ab12 ", "0123 "),
]


def hostile(size: int) -> dict[str, str]:
    repeated = {ascii(unit): unit * (size // len(unit.encode())) for unit in UNITS}
    rng = random.Random(size)  # numbers that all differ defeat any cache
    return repeated | {
        shape: re.sub("#", lambda _: str(rng.randrange(10)), shape * (size // len(shape)))
        for shape in ("0### ### ###, ", "+99# ### ###, ", "DE## #### #### #### #### ##, ")
    }


def outputs(size: int) -> dict[str, str]:
    rng = random.Random(size)
    lines = [" ".join(rng.choices(WORDS, k=8)) + f" {n}." for n in range(size // 50)]
    code = [f"x{n} = max({n}, len('{line}'))" for n, line in enumerate(lines)][: size // 80]
    sql = [f"SELECT a FROM t WHERE b = '{line}';" for line in lines][: size // 80]
    xml = "<a>" + "".join(f"<b>{line}</b>" for line in lines) + "</a>"
    return {
        "prose": "\n".join(lines),
        "JSON": json.dumps(lines),
        "code": "\n".join(code),
        "SQL": "\n".join(sql),
        "XML": xml,
    }


def slowest(name: str, texts: dict[str, str]) -> tuple[float, str]:
    metric, times = getattr(llmeval, name)(*ARGUMENTS.get(name, [])), []
    for kind, text in texts.items():
        case = llmeval.Case(id="a", input="q", expected=text[:2000], context=[text[:20_000]])
        began = time.process_time()
        score_all([(metric, llmeval.Sample(text, case))], Deadline(300), threads=False)
        times.append((time.process_time() - began, kind))
    return max(times)


if __name__ == "__main__":
    small, large = map(hostile if "--hostile" in sys.argv else outputs, (100_000, 1_000_000))
    table("Check", "100 kB", "1 MB", "Slowest on")
    checks = {kind.__name__ for kind in registry().values() if ".rules." in kind.__module__}
    for name in sorted(checks.intersection(sys.argv) or checks - NEEDS_A_MODEL):
        slowest(name, {"warm-up": "[1]"})
        (before, _), (after, kind) = slowest(name, small), slowest(name, large)
        row(name, f"{before:.3f} s", f"{after:.3f} s", kind)
