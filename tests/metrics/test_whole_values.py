"""Numbers, choices, labels and quotes are read whole, and never by a fragment."""

from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_rule_checks import check, scored

import pytest_llmeval as m

NUMBERS = {
    -0.5: [r"\frac{-1}{2}", r"-\dfrac12", r"$\tfrac{1}{-2}$", "−½", "minus 0.5", "负0.5", r"-\,0.5", "-1 / 2"],
    0.5: [r"-\frac{-1}{2}", r"\frac{-1}{-2}", "٠٫٥", r"\(x = \frac{1}{2}\)", "5 × 10⁻¹"],
    2.5: ["2 1/2 cups", "2½", r"2\frac{1}{2}", "2 and a half hours", "2 and 1/2"],
    -2.5: ["-2 1/2", r"-2\tfrac{1}{2}"],
    9500: [r"\boxed{9\,500}", r"\boxed{\$9,\!500}", "9.5k", "9.5 thousand", r"9.5 \times 10^{3}"],
    1234: ["１，２３４円", "١٬٢٣٤", "१,२३४", "๑๒๓๔", "1千234", "1’234", "(1,234)", "USD 1,234"],
    3_000_000: ["3 million", "$3M", "£3m", "a 3-million deal", "300万", "3百万", "30 lakh", "3 Mio.", "٣ ملايين"],
    2_300_000: ["2 million 300 thousand", r"2.3\text{ million}", "2,3 млн", "230만"],
    120_035_000: ["1億2003万5000円", "1亿2千3万5千"],
    3: ["3 m", "3m", "3千克", "3 K", "3 millionaires", "答案是2，3", "Day 1:\n- 3", "is **3**!"],
    42: [
        *("The total is 42 [1].", "42 [1][2]", "42 [1, 2]", "42[^3]", "42.¹", "42【4:0†source】"),
        *("42 ([1](https://a.org/7))", "42 (Smith et al., 2020)", "42 [info1.pdf#page=3]"),
        *("It is 42 [1].\n\n[1] Annual report, 2023", "42 (source 2)", "[42]", "Rating: [[42]]"),
        *("After 3 steps the answer is [42]", r"\[42\]", r"42^\circ", r"42\%", "42 by GPT-4"),
        *("40 + 2 = 42", "It rose from 5 to 42.", "42 km/h", "$42/month", "42 m²", {"a": "x\n42"}),
        *("42 [1, p. 5]", "42 [Smith 2020]", "42^[1]", "42.<sup>1</sup>", "4.2*10**1"),
        *("x_1 = 42", "7 apples, so—42", "2x = 84, x = 42", "The answer is +42", "*42*"),
    ],
}  # fmt: skip
FRAGMENTS = [
    *(r"5\sqrt{2}", "5√2", "5 sqrt(2)", r"2\pi", "2π", r"\frac{\pi}{2}", r"\frac{2}{x}", "2/x"),
    *(r"\frac{5}{\sqrt{2}}", r"\log 2", r"\binom{5}{2}", "x^5 + 2", "5x - 2", "2x + y", "5 + 2i"),
    *("5 + 2", "5 * 2", "5 x 2", "5**2", "5^{2}", "5²", "(5 + x)^2", "5 ± 2", r"5 \pm 2", r"5.\overline{2}"),
    *("5 to 2", "2-5", "2–5", "2 - 5", "$2-$5", "2% to 5%", "between 2 and 5", "2 or 5", "2~5", "2到5"),
    *("2 out of 5", "5 feet 2 inches", "(2, 5)", "(2,5)", "[2,5]", r"\boxed{2, 5}", "2024-05-02"),
    *("2 5/2", "2-1/2", "5万2", "See [2].", "2 days to 5 days", "1 in 5", "2 thirds", "5<sup>2</sup>", "2 to 5 million", "9" * 30_000 + "5"),
]  # fmt: skip


@pytest.mark.parametrize(("number", "outputs"), NUMBERS.items())
def test_each_way_of_writing_a_number(number, outputs):
    check(m.Number(number), outputs)
    check(m.Number(-number), misses=outputs)


@pytest.mark.parametrize("output", FRAGMENTS, ids=lambda output: output[:20])
def test_a_part_of_a_range_or_formula_is_no_number(output):
    assert scored(m.Number(0, tolerance=1e12), output).outcome == "miss"
    check(m.Number(), errors=["2"], expected=output)


def test_an_expected_value_is_one_number():
    check(m.Number(), ["3,000,000,000"], ["3 million", "3"], expected="3 billion")
    check(m.Number(), errors=["4"], expected="3 apples and 4 pears")
    for solution in (
        "9 + 9 = <<9+9=18>>18\n#### 18",
        r"As 9 + 9, it is $\boxed{18}$.",
        "$18 a day",
    ):
        check(m.Number(), ["18"], ["9"], expected=solution)


def in_script(zero):
    return lambda n: f"{n:f}".translate({ord("0") + d: ord(zero) + d for d in range(10)})


def as_fraction(form):
    return lambda n: form % Fraction(n).as_integer_ratio()


def mixed(n):
    whole, part = divmod(abs(Fraction(n)), 1)
    return f"{'-' * (n < 0)}{whole} {part or '0/2'}"


WAYS = [
    *(lambda n, gap=gap: f"{n:,f}".replace(",", gap) for gap in (",", "", " ", "\u202f", "’", r"\,", "{,}")),
    *(lambda n, s=scale, w=word: f"{n / s:f}{w}" for scale, word in ((1000, "k"), (10**6, " million"), (10**4, "万"))),
    *map(in_script, "０٠۰०০๐"),
    *map(as_fraction, ("%d/%d", r"\frac{%d}{%d}")),
    mixed,
    lambda n: f"{n:e}",
    lambda n: f"{n:e}".replace("e", r" \times 10^{") + "}",
    lambda n: f"{n:,f}".replace("-", "−"),
    lambda n: f"{'-' * (n < 0)}${abs(n):,f}",
]  # fmt: skip
SETTINGS = [
    "%s",
    "After 3 steps it is %s.",
    r"So $\boxed{%s}$",
    "**%s** [2]",
    "答案是%s。",
    "x = %s kg",
]


@given(st.integers(-(10**12), 10**12), st.integers(0, 4), st.sampled_from(SETTINGS))
def test_a_number_survives_each_way_of_writing_it(digits, places, setting):
    number = Decimal(digits).scaleb(-places)
    for way in WAYS:
        check(m.Number(number), [setting % way(number)])
        check(m.Number(number + Decimal("0.0001")), misses=[setting % way(number)])
        check(m.Number(), [number], expected=way(number))


CHOICES = {
    "B": [
        *("Answer: B\n\nAnswer A is wrong.", "Answer: B. Choice A says the opposite.", "Answer B"),
        *("The answer is B. The wrong answer is A.", "Option A is wrong. Option B is correct."),
        *("(A) is incorrect, so the answer is B", "B is the correct answer.", "<answer> b</answer>"),
        *("<answer>B</answer>", r"\boxed{\textbf{(B)}}", '{"answer": "B"}', "**Answer**: B"),
        *("The correct option is B, not A.", "B. Paris\n\nOption A is wrong.", "## Answer\nB"),
        *("Answer: B, and A is wrong", "Answer: B\nIf the answer is A, it fails.", "The answer isn’t A. The answer is “B”."),
    ],
    None: [
        *("Option A is wrong.", "(A) is incorrect.", "Answer A isn’t right", "Answer: A is wrong"),
        *("I would not choose option A.", "We can rule out (A).", "Option A or B", "A or B is correct"),
        *("<answer>A or B</answer>", "Answer: C++", "The answer is not A", "Answer: E-mail"),
        *("I don't think A is correct", "Option A fails.", "Option A is a common mistake.", "Option A is cheap. Option B is fast."),
    ],
}  # fmt: skip


@pytest.mark.parametrize(("letter", "outputs"), CHOICES.items())
def test_a_choice_is_what_the_output_stands_by(letter, outputs):
    for output in outputs:
        assert scored(m.Choice("B"), output).details["predicted"] == letter, output


LABELS = {
    "positive": [
        *("It's not negative but positive.", "Not only positive, but glowing", "No doubt positive"),
        *("<label>Positive</label>", "Positive rather than negative", "No, it is positive."),
        *("A review with no complaints is positive.", "It doesn't complain and is positive"),
    ],
    None: [
        *("It isn't really positive.", "It isn’t at all positive", "I wouldn't call this positive"),
        *("Far from positive", "Anything but positive", "Hardly **positive**", "Positive? No."),
        *("Not sure if positive, or negative", "Positive would be wrong", "non‑positive"),
    ],
}  # fmt: skip


@pytest.mark.parametrize(("label", "outputs"), LABELS.items())
def test_a_negated_label_is_not_predicted(label, outputs):
    for output in outputs:
        score = scored(m.Label(["positive", "negative"], "positive"), output)
        assert score.details["predicted"] == label, output


def test_a_label_that_is_a_number_is_read_whole():
    check(m.Label([0, 1], 1), ["I say 1."], ["It is 1.5", "It is -1", "about 1,000"])
    check(m.Label(value="won't fix"), ["“Won’t fix”"])


def test_a_quote_keeps_its_numbers_and_negations():
    for source in ("-40", "−40", "40.5", "40,000", "40%", "$40", "<40", "40/50", ".40", "40k"):
        said = 'It says "the balance is 40"'
        check(m.QuotesInSource(), misses=[said], context=f"The balance is {source}.")
        check(m.QuotesInSource(), [[f"balance is {source}"]], context=f"The balance is {source}.")
    context = "You can’t re\u00adturn it—40 days, or 10–20 %."
    check(
        m.QuotesInSource(),
        [["can't return it - 40 days or 10-20%"]],
        [["You can"]],
        context=context,
    )


def test_whole_words():
    pieces = [
        "It is 18.5",
        "1.18",
        "-18",
        "−18",
        "-$18",
        "18,000",
        "18 000",
        "12:18",
        "3/18",
        ".18",
    ]
    whole = ["It is 18.", "18, 19", "18%", "- 18", "(18)", "under-18", "so...18", "１８"]
    check(m.Contains("18", whole_words=True), whole, pieces)
    check(m.Contains("-18", whole_words=True), ["It is −18."], ["-18.5"])
    check(m.Contains(["can", "Oslo"], whole_words=True), ["Oslo's can"], ["Oslo can’t"])
    check(m.Contains("कम", whole_words=True), ["कम है"], ["कमी है"])


def test_typography():
    for plain, typeset in {
        "don't know": "don’t\u00a0know",
        '"yes"': "“yes”",
        "10-20": "10–20",
        "wait...": "wait…",
        "refund file": "re\u00adfund ﬁle",
        "A1": "Ａ１",
    }.items():
        for value, output in ((plain, typeset), (typeset, plain)):
            for kind in (
                m.Equals,
                m.EqualsAny,
                m.Contains,
                m.ContainsAny,
                m.StartsWith,
                m.EndsWith,
            ):
                check(kind(value), [output])
                check(kind(value, ignore_typography=False), misses=[output])
            check(m.ContainsNone(value), misses=[output])
    check(m.ContainsNone(["—", "“"]), ['a "well-known" fact'], ["a fact—known"])


def test_a_search_sees_through_the_escapes_of_json():
    outputs = [
        {"reply": 'say "yes"'},
        r'{"reply": ["say \"yes\""]}',
        r'{"a": "say \u201cyes\u201d"}',
    ]
    check(m.ContainsNone('say "yes"'), [{"a": 'say "no"'}], outputs)
    check(m.Contains("yes", whole_words=True), [{"a": "say\nyes"}])
    check(m.Contains('"a":'), [{"a": "\n"}])


@given(st.integers(-(10**12), 10**12), st.sampled_from(["0.01", "0.1", "0.05", "0.0001", "3"]))
def test_a_multiple_is_exact(times, step):
    schema, value = m.JsonSchema({"multipleOf": float(step)}), times * Decimal(step)
    check(schema, [str(value), '"text"', "true"], [str(value + Decimal(step) / 2), "1e999"])


def test_brackets_in_prose_are_not_json():
    prose = [
        "See [1, 2] for details.",
        "Sources: [1, 2]",
        "in [0, 1].",
        'Use row["id"]',
        "[1] Smith",
    ]
    prose += ['["Title"](https://a.org)', "As shown [1][2]", "Note: [1]", "- [ ] a\n- [ ] b"]
    data = [
        "[1, 2]",
        "The ids: [1, 2].",
        "So\n[1, 2]\nit is",
        "Use `[1]`",
        'It is ["a"].',
        "```\n[]\n```",
    ]
    check(m.ContainsJson(), [*data, 'See [1, 2] and {"a": 1}'], prose)
