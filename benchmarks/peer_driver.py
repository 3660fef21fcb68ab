"""Our side of the peer benchmark: it writes a small project and runs plain pytest on it.

The harness sets the BENCH_* variables and reads the last line that this prints. The argument is
`process` or `thread`, for that isolation, or the name of one of the suites with fixtures.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import msgspec
import pytest

SUITES = Path(__file__).with_name("suites")
BODIES = {
    "start": 'score(case["output"], Contains("refund"))',
    "rules": 'score(case["output"], Contains("refund"), Matches(r"ORD-\\d{5}"), IsJson())',
    "judged": "score(llm.chat(case.input), Rubric(RUBRIC))",
    "rag": 'score(case["output"], Faithfulness(), AnswerRelevance(), Rubric(RUBRIC))',
}
TEST = """\
import pytest
from pytest_llmeval import {names}

RUBRIC = {rubric!r}

@pytest.mark.llmeval({dataset!r})
def test_bench(case, llm, score):
    {body}
"""


class Score(msgspec.Struct):
    outcome: str


class Result(msgspec.Struct):
    scores: list[Score]


class Report(msgspec.Struct):
    results: list[Result]


def main() -> int:
    env, setting = os.environ, sys.argv[1]
    policy = {"models": {"app": env["BENCH_MODEL"], "judge": env["BENCH_MODEL"]}}
    if env["BENCH_CONCURRENCY"]:
        policy["concurrency"] = int(env["BENCH_CONCURRENCY"])
    if env["BENCH_CACHE"] == "1":
        policy["cache"] = "all"
    if setting == "thread":
        policy["isolation"] = setting
    Path("quality_gate.yaml").write_text(json.dumps(policy))
    body = BODIES[env["BENCH_KIND"]]
    names = ", ".join(re.findall(r"([A-Z]\w+)\(", body))
    given = {"rubric": env["BENCH_RUBRIC"], "dataset": env["BENCH_DATASET"]}
    if (SUITES / setting).is_dir():
        shutil.copytree(SUITES / setting, ".", dirs_exist_ok=True)
    else:
        Path("test_bench.py").write_text(TEST.format(**given, body=body, names=names))
    code = pytest.main([])

    results = msgspec.json.decode(Path(".llmeval/report.json").read_bytes(), type=Report).results
    outcomes = [{score.outcome for score in result.scores} for result in results]
    scored = sum(bool(seen) and seen <= {"pass", "miss"} for seen in outcomes)
    passed = outcomes.count({"pass"}) / max(len(outcomes), 1)
    print(
        json.dumps({"scored": scored, "errors": len(results) - scored, "headline": f"{passed:.1%}"})
    )
    return code


if __name__ == "__main__":
    sys.exit(main())
