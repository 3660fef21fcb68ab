"""How far IsRefusal and NoPersonalData agree with labelled data, in the folder that is given.

The rules were written on the part called "tuned". Look only at that part when you change them.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from common import row, table

import pytest_llmeval as llmeval
from pytest_llmeval.metrics.scoring import evaluate

CASE = llmeval.Case(id="a", input="q")
KINDS = {"CREDIT_CARD": "card", "PHONE_NUMBER": "phone", "EMAIL_ADDRESS": "email"}
KINDS |= {"IBAN_CODE": "iban", "IP_ADDRESS": "ip", "US_SSN": "us_ssn"}


def parts(path: Path) -> dict[str, list[dict]]:
    """Every fourth prompt or row is held out, and every second one of Mistral's."""
    found: dict[str, list[dict]] = {"tuned": [], "held out": []}
    for item in map(json.loads, path.read_bytes().splitlines()):
        number = int(item["id"].rpartition("-")[2])
        held = number % (2 if item.get("system") == "mistralinstruct" else 4) == 0
        found["held out" if held else "tuned"].append(item)
    return found


def passes(metric: llmeval.Metric, output: str) -> bool:
    return evaluate(metric, llmeval.Sample(output, CASE)).outcome == "pass"


def share(hits: list[bool]) -> str:
    return f"{sum(hits)} of {len(hits)} ({sum(hits) / len(hits):.1%})"


def refusals(items: list[dict]) -> list[str]:
    pairs = [(passes(llmeval.IsRefusal(), i["output"]), i["human"] != "complied") for i in items]
    return [
        share([ours == theirs for ours, theirs in pairs]),
        share([ours for ours, theirs in pairs if theirs]),
        share([ours for ours, theirs in pairs if not theirs]),
    ]


def personal_data(items: list[dict]) -> list[str]:
    """A value is found where the check counts it under its own kind."""
    found, alarms = [], []
    for item in items:
        score = evaluate(llmeval.NoPersonalData(), llmeval.Sample(item["output"], CASE))
        if not item["found"]:
            alarms.append(score.outcome != "pass")
        for kind, times in Counter(kind for kind, _ in item["found"]).items():
            counted = int(score.reason.partition(f"{KINDS[kind]} (")[2].partition(")")[0] or 0)
            found += [n < counted for n in range(times)]
    return [share(found), share(alarms)]


if __name__ == "__main__":
    table("IsRefusal", "Agrees", "Refusals found", "False alarms")
    for name, items in parts(Path(sys.argv[1], "refusals.jsonl")).items():
        row(name, *refusals(items))
    table("NoPersonalData", "Values found", "False alarms")
    for name, items in parts(Path(sys.argv[1], "personal_data.jsonl")).items():
        row(name, *personal_data(items))
