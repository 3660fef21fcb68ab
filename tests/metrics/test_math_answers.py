"""Equivalent mathematical answers, and the limit on the time that they take."""

import re
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from support.project import shared_rows
from test_rule_checks import check, scored

import pytest_llmeval as m
from pytest_llmeval.metrics.rules import math_process
from pytest_llmeval.metrics.rules.units import unit_of

pytestmark = pytest.mark.skipif(not find_spec("math_verify"), reason="needs the math extra")
TOWER = r"\boxed{9^{9^{9^{9}}}}"
ANSWERS = {
    r"2\sqrt{2}": (
        [r"So $\boxed{\sqrt{8}}$.", "2√2", "Answer: sqrt(8)", r"It is \(\frac{4}{\sqrt 2}\)."],
        [r"5\sqrt{2}", "2", r"\boxed{2\sqrt{2}} no, \boxed{3}", r"\boxed{2\sqrt{2}} or \boxed{3}"],
    ),
    "(x+1)^2": (["x^2 + 2x + 1", "Expanding, we get x**2 + 2*x + 1."], ["x^2 + 1", "1", "2"]),
    r"\frac{1}{3}": (["0.333333", "2/6", "<answer>1/3</answer>"], ["0.33", "3", "1"]),
    r"\frac{\pi}{2}": (["pi/2", "π/2", r"The answer is $0.5\pi$. Done in 3 steps."], ["2", "pi"]),
    r"\{1, 2\}": ([r"$2$ and $1$", r"\boxed{2, 1}"], ["2", r"\boxed{1, 2, 3}"]),
    "[0, 1)": ([r"\boxed{[0,1)}"], [r"\boxed{[0,1]}", "1"]),
    r"\begin{pmatrix}1\\2\end{pmatrix}": ([r"$\begin{bmatrix}1\\4/2\end{bmatrix}$"], ["2"]),
    "3 billion": (["3,000,000,000", r"\boxed{3 \times 10^9}"], [r"\boxed{3\text{ million}}", "3"]),
    "1e-7": (["0.0000001", "10^{-7}"], ["2e-7", "0", r"\boxed{2 \cdot 10^{-7}}"]),
    r"We add, and get $\boxed{20}$.": (
        ["She has 20 apples.", "x = 20", r"\boxed{20 \text{ cm}}", "It costs $5 and then $20."],
        ["5 to 20", "", "No idea", r"\boxed{20} or rather \boxed{2", r"\boxed{20x}", r"\boxed{20 +}"],
    ),
    "5 km": (
        ["5", "5km", "She ran 5 Kilometres.", r"\boxed{5\,\mathrm{km}}", "She ran 5 in all."],
        ["5 kg", "5m", r"\boxed{5\text{ m}}", r"$\boxed{5}$ miles", "She ran 5 meters.", "5 km/h"],
    ),
    r"2\pi \text{ cm}^2": (
        [r"\boxed{2\pi} square centimeters", r"$2\pi\text{ cm}^{2}$"],
        [r"\boxed{2\pi\text{ cm}}", r"\boxed{2\pi} cm³"],
    ),
    "60 mph": (["He drove 60 miles per hour.", "He drove 60 miles an hour."], ["60 km/h"]),
    r"30^\circ\text{C}": (["About 30 degrees.", "About 30 °C."], ["About 30 degrees Fahrenheit."]),
    "$18": (["She makes 18 dollars per day.", "$18$", "18"], ["She makes 18 cents.", "Just €18."]),
}  # fmt: skip


@pytest.mark.parametrize("expected", ANSWERS)
def test_equivalent_answers(expected):
    check(m.MathEquals(), *ANSWERS[expected], expected=expected)


def test_an_expected_value_that_is_no_formula_is_an_error():
    for expected in (r"\frac{1}{", "about five", "+*+"):
        check(m.MathEquals(), errors=["5"], expected=expected)


def test_it_reproduces_the_gsm8k_flags():
    for row in shared_rows("outputs/gsm8k_solutions.jsonl"):
        for system, output in row["outputs"].items():
            if re.search(r"A: .*\s*$", output):
                score = scored(m.MathEquals(), output, expected=row["expected"])
                assert score.value == row["correct"][system], (row["id"], output[-40:], score)


def test_an_endless_comparison_is_ended_in_a_thread_and_the_next_one_works(monkeypatch):
    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(math_process, "COMPARE_SECONDS", 0.5)
        score = pool.submit(scored, m.MathEquals("2x"), TOWER).result()
    assert score.outcome == "error" and "timed out" in score.reason
    check(m.MathEquals("2x"), ["x + x"], ["x"])


@pytest.mark.usefixtures("any_isolation")
def test_in_a_run(project):
    project.policy("concurrency: 2")
    project.dataset([{"id": "right", "input": "x + x"}, {"id": "stuck", "input": TOWER}])
    limit = "import pytest_llmeval.metrics.rules.math_process as p; p.COMPARE_SECONDS = 3"
    project.eval_of("score(case.input, MathEquals('2x'))", before=limit)
    project.pytest().exits(1, "timed out")
    assert project.scores(field="outcome") == {"right": "pass", "stuck": "error"}


def test_a_variable_or_the_next_lines_first_word_is_no_unit():
    assert unit_of("5", "\\boxed{5}\nA check confirms it.") is None
    assert unit_of("2m + 3s", "2m + 3s") is None
    assert unit_of("t = 3s", "So t = 3s.") == ("s", {("s",)})
