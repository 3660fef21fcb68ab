"""Public outputs and reruns of real models. These skip where the data is absent."""

import json
from collections import defaultdict

import numpy as np
import pytest
from support.project import shared_path, shared_rows
from support.runs import baseline_of, reference_of, report_of

from pytest_llmeval.gate.verdict import decide


def test_gsm8k_scores_equal_the_authors_flags_and_the_worse_model_is_blocked(project):
    rows = shared_rows("outputs/gsm8k_solutions.jsonl")
    project.policy("concurrency: 2")
    project.eval_of(
        'score(case["outputs"][os.environ["SYSTEM"]], final_answer)',
        marker=repr(str(shared_path("outputs/gsm8k_solutions.jsonl"))),
        before="""
        @metric
        def final_answer(sample):
            given = sample.output.rpartition("A:")[2].strip() if "A:" in sample.output else ""
            return given.replace(",", "") == sample.expected.replace(",", "")
        """,
    )
    project.update(SYSTEM="175b_verification")
    correct = {
        "6b_finetuning": 198,
        "6b_verification": 347,
        "175b_finetuning": 297,
        "175b_verification": 489,
    }
    for system, count in correct.items():
        project.pytest(SYSTEM=system).exits(int(count < 489))
        assert project.scores() == {row["id"]: row["correct"][system] for row in rows}
        assert sum(project.scores().values()) == count
        assert project.report()["gate"]["verdict"] == ("blocked" if count < 489 else "pass")


def test_a_citation_check_passes_a_rerun_and_blocks_the_bad_prompt(project):
    first, second, bad = shared_rows("outputs/rag_app_answers.jsonl")[0]["outputs"]
    project.eval_of(
        r'score(case["outputs"][os.environ["RUN"]], Matches(r"\[[^\]]*\.pdf", name="cites"))',
        marker=repr(str(shared_path("outputs/rag_app_answers.jsonl"))),
    )
    project.update(RUN=first)
    project.pytest(RUN=second).exits(0)
    assert sum(project.scores().values()) == 197
    project.pytest(RUN=bad).exits(1, "from 98.5% to 0.0%")


def whole_runs():
    """For each system or task, each metric's scores: a row per case and a column per run."""
    systems = defaultdict(lambda: defaultdict(list))
    for row in shared_rows("trials/gpt4o_temp0_reruns.jsonl"):
        for group in (row["task"], "all tasks"):
            systems[group]["correct"].append(row["trials"])
    for row in shared_rows("trials/rag_app_runs.jsonl"):
        systems[row["system"]]["grounded"].append(row["trials"])
        for metric, scores in row["scores"].items():
            systems[row["system"]][metric].append([(score - 1) / 4 for score in scores])
    return {
        name: {m: np.array(rows) for m, rows in metrics.items()}
        for name, metrics in systems.items()
    }


def verdict_on(old, new):
    report = report_of(new)
    report.trials = 1  # all of the false alarms on one look: the gate at its most eager
    return decide(report, reference_of(baseline_of(old))).verdict


def test_no_rerun_is_blocked_against_the_others_and_the_bad_prompt_is():
    systems, verdicts = whole_runs(), []
    for metrics in systems.values():
        for name, runs in metrics.items():
            for run in range(runs.shape[1]) if runs.shape[1] > 1 else ():
                verdicts.append(verdict_on({name: np.delete(runs, run, 1)}, {name: runs[:, [run]]}))
    assert verdicts == ["pass"] * 72
    (bad,) = (name for name in systems if "bad" in name)
    assert verdict_on(systems["2023-12/baseline"], systems[bad]) == "blocked"


def test_taubench_gives_the_published_pass_hat_k(project):
    project.dataset(
        [row | {"input": row["id"]} for row in shared_rows("trials/taubench_airline.jsonl")]
    )
    project.eval_of('score(case["trials"][case.trial], Equals(1))')
    project.update("--llmeval-trials=4").says("pass^4 20%")
    (advice,) = json.loads(project.llmeval("baseline", "advise", "--json").out)
    assert advice["pass_hat_k"] == pytest.approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
