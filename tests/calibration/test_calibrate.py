"""`llmeval calibrate`: its figures, and the gate's demands on a judge."""

import csv
import json
import random
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as oracle
from support.endpoint import last_message, verdict
from support.in_process import llmeval
from support.judging import material, reply
from support.project import REPOSITORY, numbered, shared_path, shared_rows

from pytest_llmeval.calibration import statistics
from pytest_llmeval.calibration.agreement import Options, calibrate
from pytest_llmeval.calibration.confidence import fit_threshold
from pytest_llmeval.calibration.rates import corrected_rate, wilson
from pytest_llmeval.calibration.rows import Columns, read_rows
from pytest_llmeval.errors import InputError

NQ301 = "judges/nq301_answer_correctness.jsonl"


def measured(path, verdict="judge", label="human", where=None, **options):
    rows = read_rows(path, Columns(label, verdict), where or {})
    return calibrate(rows, verdict, path.name, Options(**options))


@pytest.fixture
def of(tmp_path):
    def calibrated(rows, **options):
        path = tmp_path / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return measured(path, **options)

    return calibrated


def pairs(*counted):
    return [{"human": human, "judge": judge} for human, judge, n in counted for _ in range(n)]


def test_nq301_gives_the_published_figures(project):
    arguments = "calibrate", shared_path(NQ301), "--label", "human", "--verdict", "judges.gpt-4"
    found = json.loads(llmeval(project, *arguments, "--json").exits(0).out)
    assert (found["agreement"], round(found["kappa"], 3)) == (862 / 1019, 0.692)
    assert (found["no_verdict"], round(found["people"][0]["kappa"], 3)) == (3, 0.696)
    for judge, figures in {"text-davinci-003": (848, 0.660), "bem": (815, 0.598)}.items():
        found = measured(shared_path(NQ301), f"judges.{judge}")
        assert (found.agreed, round(found.kappa, 3), found.compared) == (*figures, 1022)


def test_pairwise_and_scaled_data_give_the_published_figures():
    llmbar = shared_path("judges/llmbar_pairwise.jsonl")
    natural = measured(llmbar, "judges.GPT-4/Vanilla", where={"subset": "natural"})
    neighbor = measured(llmbar, "judges.ChatGPT/Vanilla", where={"subset": "neighbor"})
    assert (natural.position.agreed, neighbor.position.agreed) == ((95, 96), (30, 22))
    assert measured(llmbar, "judges.GPT-4/Vanilla.1", where={"subset": "natural"}).agreed == 96

    pandalm = shared_path("judges/pandalm_pairwise.jsonl")
    found = measured(pandalm, "judges.gpt-3.5-turbo")
    assert [round(people.kappa, 3) for people in found.people] == [0.834, 0.863, 0.839]
    assert (found.agreed, measured(pandalm, "judges.pandalm-7b", "annotators").agreed) == (478, 451)

    hanna = shared_path("judges/hanna_likert.jsonl")
    found = measured(hanna, "judges.ChatGPT", where={"criterion": "coherence"})
    assert round(found.scale.pearson.value, 3) == 0.554
    below = sum(row["judges"]["Mistral-7B"] < 1 for row in shared_rows("judges/hanna_likert.jsonl"))
    assert measured(hanna, "judges.Mistral-7B").no_verdict == below > 0


def test_the_corrected_interval_covers_the_peoples_rate_and_is_narrower():
    study = runpy.run_path(str(REPOSITORY / "benchmarks/calibration.py"))["study"]
    rows = shared_rows(NQ301)
    verdicts = [bool(row["judges"]["gpt-4"]) for row in rows]
    found = study(verdicts, [row["human"] for row in rows], 100, 1000)
    assert found["corrected: covers"] >= 0.93
    assert found["corrected: width"] < found["labels: width"]


@pytest.mark.parametrize(
    ("rate", "finds", "invents"), [(0.95, 0.99, 0.6), (0.5, 0.5, 0.5), (0.8, 1, 1), (0.3, 1, 0.02)]
)
def test_the_corrected_interval_holds_for_lenient_and_useless_judges(rate, finds, invents):
    rng, covered = random.Random(0), 0
    for _ in range(300):
        labels = [rng.random() < rate for _ in range(400)]
        said = [rng.random() < (finds if label else invents) for label in labels]
        low, high = corrected_rate(zip(said, labels[:50] + [None] * 350, strict=True)).interval
        covered += low <= rate <= high
    assert covered >= 0.93 * 300


def test_unlabelled_rows_give_a_rate_corrected_for_a_lenient_judge(of):
    found = of(pairs((1, 1, 20), (0, 1, 20), (0, 0, 10), (None, 1, 760), (None, 0, 190)))
    assert (found.corrected.judge_rate, found.corrected.rate) == (0.8, 0.4)


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=5, max_size=60))
def test_the_statistics_match_scipy(ratings):
    one, other = np.array(ratings).T
    if np.ptp(one) and np.ptp(other):
        assert statistics.spearman(one, other).value == pytest.approx(
            oracle.spearmanr(one, other)[0], abs=1e-9
        )
        if interval := statistics.pearson(one, other).interval:
            assert interval == pytest.approx(
                tuple(oracle.pearsonr(one, other).confidence_interval()), abs=1e-6
            )
        # Quadratic kappa is Lin's concordance.
        lin = (
            2
            * np.cov(one, other, bias=True)[0, 1]
            / (one.var() + other.var() + (one.mean() - other.mean()) ** 2)
        )
        counts = statistics.confusion(one - 1, other - 1, 5)
        assert statistics.kappa(counts, range(5)) == pytest.approx(lin, abs=1e-9)
    agreed = int((one == other).sum())
    exact = oracle.binomtest(agreed, len(one)).proportion_ci(method="wilson")
    assert wilson(agreed, len(one)) == pytest.approx(tuple(exact))


def test_kappas_interval_covers_the_truth_and_is_never_a_point(of):
    shares, rng = np.array([[0.15, 0.05], [0.1, 0.7]]), np.random.default_rng(1)
    tables = rng.multinomial(60, shares.ravel(), 300).reshape(-1, 2, 2)
    truth, intervals = statistics.kappa(shares), map(statistics.kappa_interval, tables)
    assert sum(low <= truth <= high for low, high in intervals) >= 0.92 * 300
    assert of(pairs((1, 1, 5), (0, 0, 5))).kappa_interval[0] < 0.7
    assert of(pairs((1, 1, 5))).kappa is None


def test_words_numbers_and_booleans_are_one_vocabulary(of):
    found = of(
        pairs(
            (True, "PASS", 3),
            ("no", 0, 2),
            ("yes", 0.2, 1),
            (1, "unsure", 1),
            (1, 12, 1),
            (0, "", 1),
        )
    )
    assert (found.confusion, found.no_verdict) == ([[2, 0], [1, 3]], 3)
    assert "unsure, 12" in found.notes[0]
    assert of(pairs((True, 4, 2), (False, 3, 2), (False, 5, 1)), pass_at=4).confusion == [
        [2, 1],
        [0, 2],
    ]
    assert of(pairs(("bug", "Bug", 2), ("billing", "bug", 1))).classes == ["billing", "bug"]


def test_a_csv_file_reads_as_jsonl_does(of, tmp_path):
    rows = [
        {"human": n % 2 == 0, "judges": {"gpt-3.5": n % 4 < 3 if n else None}} for n in range(9)
    ]
    with (path := tmp_path / "rows.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(
            [["human", "judges"], *([r["human"], json.dumps(r["judges"])] for r in rows)]
        )
    assert (
        measured(path, "judges.gpt-3.5").confusion == of(rows, verdict="judges.gpt-3.5").confusion
    )


def test_a_threshold_is_fitted_to_the_wanted_agreement(of):
    rows = [
        {"human": n % 2, "judge": n % 2 if n < right else 1 - n % 2, "confidence": stated}
        for stated, right in ((0.99, 50), (0.85, 42), (0.6, 25))
        for n in range(50)
    ]
    found = of(rows, target=0.9)
    assert [band.agreement for band in found.confidence] == [0.5, 0.84, 1]
    assert (found.threshold.value, found.threshold.agreement.value) == (0.85, 0.92)
    assert found.worst[0].confidence == 0.85
    assert (
        fit_threshold([(0.9, True)] * 3 + [(0.8, False)] * 30, 0.9) is None
    )  # three prove nothing


def test_bias_toward_position_and_length_is_found_and_not_invented(of):
    both = {"output_1": "short", "output_2": "a longer one"}
    first = of([{"human": 1 + n % 2, "judge": [1, 2], **both} for n in range(40)])
    assert (first.position.first.value, first.position.consistent) == (1, 0)
    assert (first.length.longer, first.length.people_longer) == (0, 0.5)
    rng = random.Random(0)
    rows = [{"output": "x" * n, "human": rng.random() < n / 400} for n in range(400)]
    fair = of([row | {"judge": rng.random() < (0.8 if row["human"] else 0.2)} for row in rows])
    swayed = of([row | {"judge": row["human"] or len(row["output"]) > 200} for row in rows])
    assert fair.length.bias.interval[0] < 0 < fair.length.bias.interval[1]
    assert swayed.length.bias.interval[0] > 0.2


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], {}, "has no rows"),
        ([[1]], {}, "rows.jsonl:1: a row is an object"),
        ([{"human": 1, "judges": {"gpt-4": 1}}], {"verdict": "judges.gpt4"}, "mean 'judges.gpt-4'"),
        ([{"human": 1, "judge": {"a": 1}}], {}, "rows.jsonl:1: .* COLUMN.a"),
        (pairs((None, 1, 2)), {}, "no row has a label"),
        (pairs((1, None, 2)), {}, "no labelled row has a verdict"),
        (pairs(("good", "a", 1), ("bad", "b", 1)), {}, "not in the labels' terms"),
        (pairs((1, 5, 1), (0, 2, 1)), {}, "--pass-at"),
        (pairs((7, 5, 1)), {"scale": (1, 5)}, "outside the scale"),
        (pairs((1, 1, 2)), {"target": 0.9}, "no verdict has a confidence"),
        (pairs((1, 1, 2)), {"where": {"human": "0"}}, "no row with human=0"),
        ([{"human": f"a{n}", "judge": "a1"} for n in range(60)], {}, "not of free text"),
    ],
)
def test_rows_that_cannot_be_compared_are_refused(of, rows, options, message):
    with pytest.raises(InputError, match=message):
        of(rows, **options)


def test_a_judge_must_earn_its_kappa_again_after_a_change(project, endpoint):
    def judge(request):
        lazy = "anything" in request["messages"][0]["content"]
        return verdict("fail" if "rude" in last_message(request) and not lazy else "pass")

    def use(rubric):
        project.eval_of(
            f"score(case.input, Equals(), Rubric({rubric!r}, needs='equals'), expected=case.input)"
        )

    endpoint.judge = judge
    golden = [
        {"question": "q", "answer": f"{'rude' if n % 2 else 'kind'} {n}", "label": n % 2 == 0}
        for n in range(24)
    ]
    command = (
        "calibrate",
        project.dataset(golden, "golden"),
        "--label",
        "label",
        "--output",
        "answer",
    )
    project.dataset(numbered(2))
    project.policy("gate: {metrics: {rubric: {min_kappa: 0.6}}}")
    use("Is polite.")
    project.pytest().exits(1, "needs a kappa of 0.6 against people, but it has not been calibrated")
    llmeval(project, *command, "--metric", "test_it::rubric").exits(
        0, "24 of 24", "Wrote calibrations/"
    )
    assert material(endpoint.requests[-1]).keys() == {"input", "output"}  # and not the label
    llmeval(project, "gate").exits(0)

    (stored,) = project.root.glob("calibrations/*.json")
    saved = json.loads(stored.read_bytes())
    stored.write_text(json.dumps(saved | {"created": "2020-01-01T00:00:00Z"}))
    llmeval(project, "gate").exits(0, "days old (calibration_days: 90)")
    stored.write_text(json.dumps(saved | {"test": saved["test"].replace("_it", "_other")}))
    llmeval(project, "gate").exits(1, "it has not been calibrated")
    stored.write_text(json.dumps(saved | {"compared": 4}))
    llmeval(project, "gate").exits(1, "measured on 4 labels")
    stored.write_text(json.dumps(saved | {"no_verdict": 9}))
    llmeval(project, "gate").exits(1, "no verdict on 9 of 33")

    project.commit("feature")
    use("Says anything.")
    project.pytest().exits(1, "its judge or rubric has changed")
    llmeval(project, *command, "--metric", "rubric").exits(0)
    project.policy("gate: {metrics: {rubric: {floor: 0}}}")
    llmeval(project, "gate", "--base", "main").exits(
        1, "it has 0.000 on 24", "min_kappa 0.6 → none"
    )


def test_a_judge_that_cannot_run_stores_nothing(project, endpoint):
    path = project.dataset([{"input": "q", "output": "a", "ok": n % 2} for n in range(2)], "golden")
    command = "calibrate", path, "--label", "ok", "--metric"
    llmeval(project, *command, "rubrik").exits(2, "Did you mean 'rubric'?")
    llmeval(project, *command, "rubric: Is kind.", OPENAI_API_KEY=None).exits(2, "is not set")
    rated = project.dataset([{"input": "q", "output": "a", "ok": n} for n in (2, 3, 4, 5)], "rated")
    llmeval(project, "calibrate", rated, *command[2:], "answer_relevance").exits(2, "--scale 1-5")
    project.eval_of('score("a", Rubric(case.input), Rubric("Is another."))')
    llmeval(project, *command, "rubric").exits(2, "built outside its test")
    assert not endpoint.requests
    endpoint.judge = lambda request: "I cannot say."
    llmeval(project, *command, "rubric: Is kind.").exits(2, "holds no verdict")
    assert not (project.root / "calibrations").exists()


def test_a_pairwise_judge_is_run_on_pairs_and_each_threshold_is_fitted_on_its_own_verdicts(
    project, endpoint
):
    def judge(request):
        shown = material(request)
        right = "a" if shown["a"] == "good" else "b"
        if request["model"] == "strong":
            return reply(0.9, reason="looked again", winner=right)
        hard = shown["input"].startswith("hard")
        return reply(
            0.6 if hard else 0.75, reason="so", winner="ab".replace(right, "") if hard else right
        )

    endpoint.judge = judge
    project.policy("models: {judge: weak, arbiter: strong}")
    rows = [
        {
            "input": f"{'hard' if n < 6 else 'easy'} {n}",
            "output_1": one,
            "output_2": other,
            "human": 1 + n % 2,
        }
        for n in range(18)
        for one, other in [("good", "bad")[:: -1 if n % 2 else 1]]
    ]
    done = llmeval(
        project,
        "calibrate",
        project.dataset(rows),
        "--label",
        "human",
        "--metric",
        "pairwise",
        "--target",
        "0.9",
    )
    done.exits(
        0,
        "18 of 18",
        "66.7% of the first verdicts are kept",
        "{arbiter_below: 0.75}",
        "{review_below: 0.75}",
    )
