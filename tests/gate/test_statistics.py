"""The gate's statistics against exact enumeration and scipy."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as oracle
from support.runs import baseline_of, reference_of, report_of

from pytest_llmeval.gate import statistics
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.runs.merge import case_key, merge, shard_of


def statistic(old, new):
    drop = np.mean(old) - np.mean(new)
    return drop * abs(drop)


def enumerated(old, new, margin=1e-9):
    totals = np.zeros(1)
    for was, now in zip(old, new, strict=True):
        pooled = [*was, *now]
        shuffled = [
            statistic(np.delete(pooled, chosen), np.take(pooled, chosen))
            for chosen in itertools.combinations(range(len(pooled)), len(now))
        ]
        totals = np.add.outer(totals, shuffled).ravel()
    return (totals >= sum(map(statistic, old, new)) - margin).mean()


@st.composite
def trials(draw, values):
    cases, before, after = draw(st.integers(1, 3)), draw(st.integers(1, 5)), draw(st.integers(1, 3))
    rows = [[draw(values) for _ in range(before + after)] for _ in range(cases)]
    return np.array(rows, float)[:, :before], np.array(rows, float)[:, before:]


@given(trials(st.sampled_from([0, 1])))
def test_pass_or_miss_p_values_are_exact(pair):
    assert statistics.p_value(*pair) == pytest.approx(enumerated(*pair), abs=1e-9)


@given(trials(st.sampled_from([0, 0.25, 0.5, 0.75, 1]) | st.floats(0, 1)))
def test_graded_p_values_are_exact_but_for_the_grid(pair):
    assert (
        enumerated(*pair, -4e-4) - 1e-9
        <= statistics.p_value(*pair)
        <= enumerated(*pair, 4e-4) + 1e-9
    )


@given(trials(st.sampled_from([0, 1])))
def test_a_trial_with_no_value_is_left_out(pair):
    old, new = pair
    ragged = np.vstack([np.c_[old, np.full(len(old), np.nan)], np.ones(old.shape[1] + 1)])
    new = np.vstack([new, np.zeros(new.shape[1])])
    expected = enumerated([*old, ragged[-1]], new)
    assert statistics.p_value(ragged, new) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("cases", "before", "after"), [(60, 5, 5), (60, 5, 1), (30, 10, 10)])
def test_larger_p_values_agree_with_scipys_sampling(cases, before, after):
    rng = np.random.default_rng(cases + after)
    values = rng.random((before + after, cases))
    values[before:] -= 0.02

    def total(*trials, axis):
        drop = np.mean(trials[:before], axis=0) - np.mean(trials[before:], axis=0)
        return (drop * abs(drop)).sum(axis)

    sampled = oracle.permutation_test(
        tuple(values),
        total,
        permutation_type="samples",
        alternative="greater",
        n_resamples=8000,
        rng=rng,
    )
    ours = statistics.p_value(values[:before].T, values[before:].T)
    assert ours == pytest.approx(sampled.pvalue, abs=0.02)


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=300), st.sampled_from([0.95, 0.999]))
def test_the_interval_is_students(changes, level):
    margin = oracle.t.ppf((1 + level) / 2, len(changes) - 1) * oracle.sem(changes)
    expected = (max(np.mean(changes) - margin, -1), min(np.mean(changes) + margin, 1))
    assert statistics.interval(np.array(changes), level) == pytest.approx(
        expected, rel=1e-3, abs=1e-4
    )


@given(st.integers(0, 10**6), st.integers(2, 5), st.sampled_from([1, 3, 5]))
def test_order_and_sharding_never_change_a_verdict(seed, count, trials):
    rng = random.Random(seed)
    rates = [rng.choice([0.1, 0.6, 1, 1]) for _ in range(30)]

    def draw(trials, harm):
        rows = [[rng.random() < rate - harm for _ in range(trials)] for rate in rates]
        return {"binary": rows, "graded": [[v * rng.random() for v in row] for row in rows]}

    labels = [{"group": n % 2} for n in range(30)]
    reference = reference_of(baseline_of(draw(5, 0), labels), slices=["group"])
    new = draw(trials, rng.choice([0, 0.1, 0.3]))
    expected = decide(report_of(new, labels), reference, resume=["evals"])

    shards = [report_of(new, labels) for _ in range(count)]
    for index, shard in enumerate(shards, 1):
        shard.shards, shard.shard_count, shard.run = [index], count, str(rng.random())
        shard.results = [
            r for r in shard.results if shard_of(case_key(r.test, r.case), count) == index
        ]
        rng.shuffle(shard.results)
        for info in shard.tests.values():
            rng.shuffle(info.cases)
    assert decide(merge(shards), reference, resume=["evals"]) == expected
