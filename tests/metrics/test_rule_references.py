"""Figures against their reference libraries, on public data."""

import re
from collections import Counter

import pytest
from support.project import shared_rows
from test_rule_checks import scored

import pytest_llmeval as m


def answers():
    rows = shared_rows("outputs/rag_app_answers.jsonl")
    return [(output, row["expected"]) for row in rows for output in row["outputs"].values()]


def test_number_reproduces_the_gsm8k_flags():
    compared = 0
    for row in shared_rows("outputs/gsm8k_solutions.jsonl"):
        for system, output in row["outputs"].items():
            if re.search(r"A: .*\s*$", output):
                compared += 1
                score = scored(m.Number(), output, expected=row["expected"])
                assert score.value == row["correct"][system], (row["id"], output[-40:], score)
    assert compared == 3511


def test_rouge_equals_googles():
    scorer = pytest.importorskip("rouge_score.rouge_scorer").RougeScorer(
        ["rouge1", "rouge2", "rougeL"]
    )
    for output, expected in answers():
        for kind, theirs in scorer.score(expected, output).items():
            ours = [
                scored(m.Rouge(expected, kind, f), output).value
                for f in ("precision", "recall", "f1")
            ]
            assert ours == pytest.approx(list(theirs), abs=1e-12)


def test_bleu_and_chrf_equal_sacrebleus():
    sacrebleu = pytest.importorskip("sacrebleu")
    for output, expected in answers():
        for ours, theirs in ((m.Bleu, sacrebleu.sentence_bleu), (m.Chrf, sacrebleu.sentence_chrf)):
            value = theirs(output, [expected]).score / 100
            assert scored(ours(expected), output).value == pytest.approx(value, abs=1e-12)
    for row in shared_rows("formats/evalscope_qa_zh.jsonl")[3:]:
        value = sacrebleu.sentence_bleu(row["query"], [row["response"]], tokenize="zh").score / 100
        assert scored(m.Bleu(row["response"]), row["query"]).value == pytest.approx(value)


def test_edit_distance_equals_nltks():
    nltk = pytest.importorskip("nltk")
    for row in shared_rows("judges/nq301_answer_correctness.jsonl"):
        output, expected = str(row["output"]).strip(), row["expected"][0].strip()
        value = 1 - nltk.edit_distance(output, expected) / max(len(output), len(expected))
        assert scored(m.EditDistance(expected), output).value == pytest.approx(value)


@pytest.mark.parametrize("k", [1, 5, 20])
def test_retrieval_figures_equal_trec_evals(k):
    """Real questions, ranked by shared words. A passage that the application used is relevant."""
    trec = pytest.importorskip("pytrec_eval")
    rows = shared_rows("outputs/rag_app_answers.jsonl")
    used = {row["id"]: row["context"].split("\n\n") for row in rows}
    passages = sorted({passage for found in used.values() for passage in found})
    ids = {passage: f"p{n}" for n, passage in enumerate(passages)}
    words = {ids[passage]: set(passage.lower().split()) for passage in passages}
    grades = {q: {ids[p]: max(3 - n, 1) for n, p in enumerate(found)} for q, found in used.items()}
    ranked = {}
    for row in rows:
        asked = set(row["input"].lower().split())
        shared = Counter({name: len(asked & found) for name, found in words.items()})
        ranked[row["id"]] = [name for name, _ in shared.most_common(20)]
    run = {q: {name: 100.0 - n for n, name in enumerate(names[:k])} for q, names in ranked.items()}
    kinds = {f"P_{k}": m.RetrievalPrecision, f"recall_{k}": m.RetrievalRecall}
    kinds |= {"recip_rank": m.Mrr, f"ndcg_cut_{k}": m.Ndcg}
    theirs = trec.RelevanceEvaluator(grades, set(kinds)).evaluate(run)
    assert len(theirs) == 200 and len({figures[f"ndcg_cut_{k}"] for figures in theirs.values()}) > 2
    for question, figures in theirs.items():
        for name, kind in kinds.items():
            ours = scored(kind(k), ranked[question], expected=grades[question])
            assert ours.value == pytest.approx(figures[name], abs=1e-12)
