"""Times each interface on some cases and on ten times as many. The ratio must be at most 12.

It needs the project's development dependencies. The endpoint is simulated, and answers at once.
"""

import csv
import json
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas
import yaml
from common import LLMEVAL, PYTEST, jsonl, row, rows, scratch, table, timed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.endpoint import Endpoint, Http, last_message

Commands = Iterator[tuple[str, list[str]]]

TEST = """
import pytest
from pytest_llmeval import Contains

@pytest.mark.llmeval("cases.jsonl")
{kind} test_it(case, score):
    score(case["output"], Contains())
"""
FILES = {
    "quality_gate__yaml": "concurrency: 32\ngate: {metrics: {contains: {floor: 0.5}}}",
    "test_plain__py": TEST.format(kind="def"),
    "test_async__py": TEST.format(kind="async def"),
    "given__eval__yaml": "dataset: cases.jsonl\nmetrics: [contains]",
}
AGENT = """
from pathlib import Path
import openai, pytest
from pytest_llmeval import Contains, ToolCalls, traceable

client, rule = openai.OpenAI(), Path("rule.txt").read_text()

@traceable(kind="tool")
def look_up(question):
    return len(question)

@pytest.mark.llmeval("cases.jsonl")
def test_it(case, score):
    sent = [{"role": "system", "content": f"{rule}\\nFound: {look_up(case.input)}"}]
    sent.append({"role": "user", "content": case.input})
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=sent)
    score(reply.choices[0].message.content, Contains(), ToolCalls(["look_up"]))
"""
VARIANTS = """
import pytest
from pytest_llmeval import Contains, Rubric

@pytest.mark.llmeval("cases.jsonl", variants=["Repeat.", "Be brief."], isolation="thread")
def test_it(case, llm, variant, score):
    sent = [{"role": "system", "content": variant}, {"role": "user", "content": case.input}]
    score(llm.chat(sent), Contains(), Rubric("Is on topic."))
"""
SERVICE = """
dataset: cases.jsonl
http:
  url: ${OPENAI_BASE_URL}/service
  body: {question: "{{ input }}"}
  answer: $.answer
metrics: [contains]
"""
CALLING = {
    "quality_gate__yaml": "models: {app: gpt-4o-mini}\nconcurrency: 8\n"
    "gate: {trials: 2, metrics: {contains: {floor: 0}}}",
    "test_agent__py": AGENT,
    "test_variants__py": VARIANTS,
    "service__eval__yaml": SERVICE,
    "rule__txt": "Repeat.",
}


def write_formats(root: Path, cases: list[dict]) -> None:
    (root / "cases.jsonl").write_text(jsonl(cases))
    (root / "cases.json").write_text(json.dumps(cases, indent=1))
    (root / "cases.yaml").write_text(yaml.safe_dump(cases))
    for suffix, dialect in (("csv", "excel"), ("tsv", "excel-tab")):
        with (root / f"cases.{suffix}").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(cases[0]), dialect=dialect)
            writer.writeheader()
            writer.writerows(cases)
    pandas.DataFrame(cases).to_excel(root / "cases.xlsx", index=False)
    pandas.DataFrame(cases).to_parquet(root / "cases.parquet")
    labels = [c | {"person": n % 3 > 0, "judge": n % 4 > 0} for n, c in enumerate(cases)]
    (root / "labelled.jsonl").write_text(jsonl(labels))


def with_given_outputs(root: Path, cases: list[dict]) -> Commands:
    write_formats(root, cases)
    yield "`pytest`, async tests", [*PYTEST, "test_async.py"]
    yield "`pytest`, a YAML eval", [*PYTEST, "given.eval.yaml"]
    yield "`pytest -n 2`", [*PYTEST, "test_plain.py", "-n2"]
    yield "`pytest`, serial", [*PYTEST, "test_plain.py", "--llmeval-concurrency=1"]
    yield "`baseline update`, 5 trials", [*LLMEVAL, "baseline", "update", "test_plain.py"]
    shutil.copy(root / ".llmeval/report.json", root / "before.json")
    yield "`pytest`, with a baseline", [*PYTEST, "test_plain.py"]
    yield "`gate`", [*LLMEVAL, "gate"]
    yield "`compare`", [*LLMEVAL, "compare", "before.json", ".llmeval/report.json"]
    yield "`explain`", [*LLMEVAL, "explain", "k10"]
    yield "`report --html`", [*LLMEVAL, "report", "--html", "report.html"]
    yield (
        "`history import`",
        [*LLMEVAL, "history", "import", "before.json", "--history=sqlite:///h.db"],
    )
    yield (
        "`calibrate`",
        [*LLMEVAL, "calibrate", "labelled.jsonl", "--label=person", "--verdict=judge"],
    )
    for suffix in ("jsonl", "json", "yaml", "csv", "tsv", "xlsx", "parquet"):
        yield f"`dataset validate`, {suffix}", [*LLMEVAL, "dataset", "validate", f"cases.{suffix}"]
    yield "`llmeval --help`", [*LLMEVAL, "--help"]


def with_calls(root: Path, cases: list[dict]) -> Commands:
    (root / "cases.jsonl").write_text(jsonl(cases[:-1]))
    update = [*LLMEVAL, "baseline", "update"]
    yield "An agent on the OpenAI SDK: recorded", [*update, "test_agent.py", "--llmeval-record"]
    yield "The same: `--llmeval-replay`", [*PYTEST, "test_agent.py", "--llmeval-replay"]
    (root / "cases.jsonl").write_text(jsonl(cases))
    yield "The same: an update for one added case", [*update, "test_agent.py"]
    unchanged = [*PYTEST, "test_agent.py", "--llmeval-replay-unchanged"]
    yield "The same: `--llmeval-replay-unchanged`", unchanged
    (root / "rule.txt").write_text("Be brief.")
    yield "The same: blocked, with what changed", [*PYTEST, "test_agent.py"]
    yield "Two judged variants, in threads", [*PYTEST, "test_variants.py"]
    yield "`compare --html` on them", [*LLMEVAL, "compare", "--html", "variants.html"]
    yield "An `http:` service", [*PYTEST, "service.eval.yaml"]


def simulated() -> Endpoint:
    """It repeats the question, or only its number if it is told to be brief."""
    endpoint = Endpoint()
    endpoint.app = lambda sent: last_message(sent)[: 4 if "brief" in str(sent) else None]
    endpoint.other = lambda _, sent: Http(200, {"answer": sent["question"]})
    return endpoint


def measure(
    commands: Callable[[Path, list[dict]], Commands], files: dict[str, str], count: int, url: str
) -> dict[str, float]:
    found = {}
    with scratch(**files) as root:
        for name, command in commands(root, rows(count)):
            code = int("blocked" in name)
            found[name] = timed(
                root, command, code, OPENAI_BASE_URL=url, OPENAI_API_KEY="x"
            ).seconds
    return found


if __name__ == "__main__":
    url = simulated().url
    for commands, files, count in ((with_given_outputs, FILES, 1000), (with_calls, CALLING, 200)):
        small, large = (measure(commands, files, size, url) for size in (count, 10 * count))
        table("Interface", f"{count:,} cases", f"{10 * count:,} cases", "Ratio")
        for name, seconds in small.items():
            row(name, f"{seconds:.1f} s", f"{large[name]:.1f} s", f"{large[name] / seconds:.1f}")
