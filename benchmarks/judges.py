"""Agreement with people against calls to a strong judge, for one judge, a jury and escalation.

    python benchmarks/judges.py FOLDER

FOLDER holds nq301_answer_correctness.jsonl and llmbar_pairwise.jsonl. No model is called: a
server on loopback gives the verdicts recorded in them, and plain pytest does the rest.

The records hold no confidence. The one served is how often that judge agreed with people on the
other half of the questions, and thresholds are fitted on that other half too.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pytest_llmeval.calibration.confidence import fit_threshold

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.endpoint import Endpoint
from support.judging import material, reply
from support.project import Project


@dataclass
class Study:
    name: str
    metric: str
    cheap: list[str]
    strong: str
    # Cases with `half`, `human` (1 for the output) and, by judge, its verdict in each order.
    rows: list[dict]


def nq301(rows):
    cases = [
        {key: row[key] for key in ("id", "input", "expected", "output", "human")}
        | {
            "half": row["question_id"] % 2,
            "verdicts": {judge: [verdict] for judge, verdict in row["judges"].items()},
        }
        for row in rows
    ]
    return Study("NQ301", "Correctness", ["text-davinci-003", "bem"], "gpt-4", cases)


def llmbar(rows):
    judges = ["ChatGPT", "PaLM2", "LLaMA2", "GPT-4"]
    questions = sorted({row["input"] for row in rows})
    cases = [
        {
            "id": row["id"],
            "input": row["input"],
            "output": row["output_1"],
            "expected": row["output_2"],
            "human": row["human"] == 1,
            "half": questions.index(row["input"]) % 2,
            "verdicts": {
                judge: [{1: True, 2: False}.get(won) for won in row["judges"][f"{judge}/Vanilla"]]
                for judge in judges
            },
        }
        for row in rows
    ]
    return Study("LLMBar", "Pairwise", judges[:3], judges[3], cases)


def agreed(row, judge):
    return [verdict == row["human"] for verdict in row["verdicts"][judge]]


def kind(row, judge):
    """What is known of a verdict without its label: yes or no, or whether both orders agree."""
    first, *swapped = row["verdicts"][judge]
    return judge, (first == swapped[0] if swapped else first)


def confidences(rows):
    seen = defaultdict(list)
    for row in rows:
        for judge in row["verdicts"]:
            seen[kind(row, judge)] += agreed(row, judge)
    return defaultdict(float, {key: round(fmean(hits), 4) for key, hits in seen.items()})


def other_half(study, half):
    return [row for row in study.rows if row["half"] != half]


def threshold(study, half):
    """The confidence from which the first cheap judge does as well as the strong one."""
    rows, judge = other_half(study, half), study.cheap[0]
    known = confidences(rows)
    target = fmean(hit for row in rows for hit in agreed(row, study.strong))
    pairs = [(known[kind(row, judge)], hit) for row in rows for hit in agreed(row, judge)]
    fitted = fit_threshold(pairs, target)
    return 1.0 if fitted is None else fitted


def recorded_judge(study):
    known = [confidences(other_half(study, half)) for half in (0, 1)]
    pairs = study.metric == "Pairwise"
    shown = {}
    for row in study.rows:
        texts = (row["output"], row["expected"]) if pairs else (row["output"],)
        shown[row["input"], *texts[::-1]] = row, len(texts) - 1
        shown[row["input"], *texts] = row, 0

    def judge(request):
        parts, name = material(request), request["model"]
        row, order = shown[tuple(parts[k] for k in ("input", "output", "a", "b") if k in parts)]
        if (verdict := row["verdicts"][name][order]) is None:
            return "The record holds no verdict."
        answer = {"winner": "a" if verdict != order else "b"} if pairs else {}
        answer = answer or {"verdict": "pass" if verdict else "fail"}
        return reply(known[row["half"]][kind(row, name)], reason="recorded", **answer)

    return judge


def run(study, rows, settings, arbiter_below=0.0):
    """For each of `settings`, each case's agreement, its calls by model, and whether it erred."""
    endpoint = Endpoint()
    endpoint.judge = recorded_judge(study)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), endpoint)
        project.policy(
            f"cache: off\nretries: 0\nconcurrency: 16\njudging: {{arbiter_below: {arbiter_below}}}"
        )
        project.dataset(rows)
        metrics = (f"{study.metric}(name={name!r}, {given})" for name, given in settings.items())
        project.eval_of(f'score(case["output"], {", ".join(metrics)})')
        project.pytest("--tb=no")
        results = project.report()["results"]
    endpoint.close()
    human = {row["id"]: row["human"] for row in rows}
    found = defaultdict(list)
    for result in results:
        owner, calls = {}, defaultdict(list)
        for span in result["trace"]:
            owner[span["id"]] = owner.get(span["parent"], span["name"])
            if span["kind"] == "model":
                calls[owner[span["id"]]].append(span["name"])
        for score in result["scores"]:
            erred = score["value"] is None
            agreement = 0.0 if erred else 1 - abs(score["value"] - human[result["case"]])
            found[score["metric"]].append((agreement, calls[score["metric"]], erred))
    return found


def measure(study):
    cheap, strong = study.cheap, study.strong
    settings = {f"{judge} alone": f"model={judge!r}" for judge in [*cheap, strong]}
    three = [*cheap, strong][:3]
    settings[f"Majority of {', '.join(three)}"] = f"jury={three}"
    settings[f"Weighted jury of {', '.join(cheap)}"] = f"jury=Jury({cheap}, vote='weighted')"
    settings[f"{strong} where {' and '.join(cheap[:2])} split"] = (
        f"jury={cheap[:2]}, arbiter={strong!r}"
    )
    found = run(study, study.rows, settings)
    fitted = [threshold(study, half) for half in (0, 1)]
    name = f"{strong} where {cheap[0]} is below {fitted[0]:.2f} or {fitted[1]:.2f}, by half"
    for half, below in enumerate(fitted):
        rows = [row for row in study.rows if row["half"] == half]
        found[name] += run(study, rows, {name: f"model={cheap[0]!r}, arbiter={strong!r}"}, below)[
            name
        ]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for load, file in ((nq301, "nq301_answer_correctness"), (llmbar, "llmbar_pairwise")):
        study = load(list(map(json.loads, (folder / f"{file}.jsonl").read_bytes().splitlines())))
        found = measure(study)
        alone = sum(len(calls) for _, calls, _ in found[f"{study.strong} alone"])
        title = f"{study.name}, {len(study.rows):,} cases"
        print()
        print_row(title, "Agreement", "Errors as wrong", f"{study.strong} calls", "Other calls")
        print_row(*["---"] * 5)
        for name, cases in found.items():
            agreements, calls, errors = zip(*cases, strict=True)
            strong = sum(models.count(study.strong) for models in calls)
            print_row(
                name,
                f"{sum(agreements) / errors.count(False):.1%}",
                f"{fmean(agreements):.1%} ({sum(errors)})",
                f"{strong:,} ({strong / alone:.0%})",
                f"{sum(map(len, calls)) - strong:,}",
            )


def print_row(*cells):
    print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
