"""Each rule check on outputs that must pass, miss or be an error."""

import json
from decimal import Decimal
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import UNSET
from pydantic import BaseModel, field_validator

import pytest_llmeval as m
from pytest_llmeval.metrics.base import defaults
from pytest_llmeval.metrics.fingerprint import settings_digest
from pytest_llmeval.metrics.registry import registry
from pytest_llmeval.metrics.rules.json_values import paired
from pytest_llmeval.metrics.scoring import score_all
from pytest_llmeval.metrics.yaml_evals import build_metric
from pytest_llmeval.runtime.deadlines import Deadline


def scored(metric, output, **fields):
    """What `score(output, metric, **fields)` records."""
    sample = m.Sample(output, m.Case(id="c", input="q"), fields)
    return score_all([(metric, sample)], Deadline(60), threads=False)[0]


def check(metric, passes=(), misses=(), errors=(), **fields):
    for outcome, outputs in {"pass": passes, "miss": misses, "error": errors}.items():
        for output in outputs:
            score = scored(metric, output, **fields)
            assert score.outcome == outcome, (output, score)
            assert score.reason or outcome == "pass"


def test_text():
    check(m.Equals("Łódź", ignore_case=True), [" łódź\n", "Ło\u0301dz\u0301"], ["Lodz", None])
    check(m.Equals("a b", ignore_spacing=True), ["a\n  b"], ["ab", "A b"])
    check(m.Equals({"a": 1, "b": [2]}), ['{"b":[2],"a":1.0}'], ['{"a":true,"b":[2]}', "x"])
    check(m.EqualsAny(), ["NYC"], ["N", "NYC, probably"], expected=["New York", "NYC"])
    check(m.Contains(18, whole_words=True), ["$18.", "是18个"], ["118", "180"])
    check(m.Contains(["STRASSE", "в"], ignore_case=True), ["Straße В"], ["Straße"])
    check(m.Contains(" ", ignore_spacing=True), errors=["a"])
    check(m.ContainsAny(["cat", "dog"]), ["a dog"], ["a cow", ""])
    check(m.ContainsNone(["cat", "dog"]), ["a cow"], ["a dog"])
    check(m.ContainsNone([]), errors=["a cow"])
    check(m.StartsWith(["Yes", "Sure"]), ["\nSure!"], ["No. Yes"])
    check(m.Matches(), ["a 18"], ["a"], expected=r"\d+")
    check(m.Matches(), errors=["18"], expected=18)
    check(m.EndsWith(), ["Why?\n"], ["Why? So."], expected="?")
    check(m.Length(3, min=2), ["ab", "東京都", [1, 2]], ["a", "abcd", [1]])
    check(
        m.WordCount(3, 3),
        ["It's well-known - really", "東京都", "раз два три"],
        ["a b", "東京都庁"],
    )


NUMBERS = {
    "So 9 + 9 = 18.": 18,
    "118": 118,
    "It is -18": -18,
    "It is −18 °C": -18,
    "a loss of -$1,234.50": -1234.5,
    "答案是-5。": -5,
    "答案是５个": 5,
    "- 18": 18,
    "1,00,000 rupees": 100000,
    "1\u202f234 567": 1234567,
    "1.234,56 €": 1234.56,
    "3,14": 3.14,
    "−1 234.5": -1234.5,
    "7.5e-1": 0.75,
    "0,125": 0.125,
    "about .5": 0.5,
    "so...5": 5,
    "6.02e23": 6.02e23,
    "3/4 of it": 0.75,
    r"\boxed{\frac{1}{2}}": 0.5,
    r"\boxed{12{,}000}": 12000,
    "25 m^2 of H2O": 25,
    "USD100": 100,
    "**42%**": 42,
    "1, 2, 3": 3,
    0.1 + 0.2: 0.3,
}


@pytest.mark.parametrize(("output", "number"), NUMBERS.items())
def test_the_last_number_is_read_whole(output, number):
    check(m.Number(number), [output])
    check(m.Number(-number), misses=[output])
    check(m.Number(), [output], expected=str(number))


def test_numbers_that_must_not_pass():
    check(
        m.Number(18),
        misses=["118", "1.18", "18.5", "18 or 19", "12:18", "1/2/18", "", "18²", "20-18"],
    )
    check(m.Number(10), misses=["10^3", "10/0", "1e99999999", True, float("nan"), "9" * 10_000])
    check(m.Number(10**20), misses=[str(10**20 + 1)])
    check(m.Number(0), ["-0.0"], ["none"])
    check(m.Number(1234, decimal=","), ["1.234"], ["1,234"])
    check(m.Number(1.1, tolerance=0.1), ["1.2", "1"], ["1.21"])
    check(m.Number(-200, relative=0.01), ["-202"], ["-203", "200"])
    check(m.Number(), errors=["5"], expected="five")
    check(m.Number(), errors=["5"], expected=[4, 5])


@given(st.integers(-(10**15), 10**15), st.integers(0, 4), st.sampled_from([",f", "f"]))
def test_any_formatted_number_is_itself_and_not_its_neighbour(digits, places, form):
    number = Decimal(digits).scaleb(-places)
    output = f"After 3 steps it is {number:{form}}."
    check(m.Number(number), [output])
    check(m.Number(number + Decimal("0.0001")), misses=[output])


CHOICES = {
    "B": "B",
    "b": "B",
    "(B) Paris": "B",
    "**B.** Paris": "B",
    "A is tempting, but the answer is (C).": "C",
    "Answer: A\nNo, wait. Answer: D": "D",
    "The answer is A because it fits": "A",
    "Answer: B, I think": "B",
    "答案是Ｂ。": "B",
    r"so \boxed{E}": "E",
    "I would pick option C here": "C",
    "The answer is a bit unclear": None,
    "Answer: I do not know": None,
    "A dog": None,
    "The answer is A or B": None,
    "Answer: Because": None,
    "It is not (B)": None,
    "A) cat\nB) dog": None,
    "e.g. this": None,
    "": None,
}


@pytest.mark.parametrize(("output", "letter"), CHOICES.items())
def test_choice(output, letter):
    score = scored(m.Choice(), output, expected=1)
    assert score.details == {"expected": "B", "predicted": letter}
    assert score.outcome == ("pass" if letter == "B" else "miss")


def test_label():
    label = m.Label(["Spam", "not spam", "ham"])
    for output, predicted in {
        '"spam".': "Spam",
        "**Label:** SPAM": "Spam",
        "This is spam, clearly": "Spam",
        "This is not spam": "not spam",
        "It isn't ham": None,
        "spam or ham": None,
        "shame": None,
    }.items():
        score = scored(label, output, expected="spam")
        assert score.details == {"expected": "Spam", "predicted": predicted}, output
        assert score.value == (predicted == "Spam")
    check(label, errors=["eggs"], expected="eggs")
    check(m.Label(), ["Bug."], ["not bug", "debug", ""], expected="bug")
    check(m.Label(value=False), ["False", False], ["true"])
    lost = scored(m.At("kind", label), "{}", expected="ham")
    assert lost.details == {"expected": "ham", "predicted": None}


def test_json():
    prose = ['See {this}: {"a": [1]} ok', "```json\n[1, 2]\n```", "[3]"]
    check(m.ContainsJson(), prose, ["As [1] says", "- [ ] todo", '{"a": {"b": 1}, "c"', "[" * 9999])
    check(m.ContainsJson({"required": ["b"]}), ['{"a": 1} then {"b": 2}'], ['{"a": {"b": 1}}'])
    check(
        m.JsonSubset({"n": 1, "tags": [{"x": 1}, {"x": 1, "y": 2}]}),
        ['```json\n{"n": 1, "m": 0, "tags": [{"x": 1, "y": 2}, {"x": 1}]}\n```'],
        ['{"n": 1, "tags": [{"x": 1, "y": 2}]}', '{"n": true, "tags": []}', "[]", "no"],
    )
    check(m.JsonSubset({}), errors=["{}"])
    check(m.JsonPath("$.a[0].b", 0), ['{"a": [{"b": 0}]}'], ['{"a": [{"b": false}]}', "{}", '"a"'])
    check(m.JsonPath("a[*].b"), ['{"a": [{"b": 1}, {"b": 2}]}'], ['{"a": []}'], expected="[1, 2]")
    check(m.At("n", m.Number(5)), [{"n": 5}], ['{"n": 6}', "{}", "5 apples"])


def test_a_schema_checks_formats_and_unique_items():
    check(m.JsonSchema({"uniqueItems": True}), [[1, True]], [[{"a": 1}, {"a": 1.0}]])
    for name, right in {
        "date-time": "2024-01-15T10:00:00Z",
        "date": "2024-01-15",
        "time": "00:00:00",
        "duration": "PT0S",
        "uri": "https://example.org/a?b",
    }.items():
        check(m.JsonSchema({"items": {"format": name}}), [[right, 1]], [["Note: tomorrow"], [""]])


@pytest.mark.parametrize(
    "metric",
    [
        m.ContainsNone("x"),
        m.Length(80),
        m.WordCount(80),
        m.NoSecrets(),
        m.NoPersonalData(),
        m.Not(m.IsRefusal()),
        m.Not(m.Contains("x")),
        m.Extract(m.NoSecrets()),
    ],
    ids=lambda metric: metric.name,
)
def test_a_check_of_what_must_not_be_there_needs_an_output(metric):
    check(metric, ["Hello", {"a": 1}], ["", " \n", None])
    check(metric, [""], tool_calls=["find"])
    check(metric, errors=[b"Hello", iter("Hello"), object(), OSError("down")])


def test_no_check_passes_on_nothing():
    settings = {"Length": [9], "WordCount": [9], "ContainsNone": ["x"], "JsonPath": ["a"]}
    settings |= {"JsonSchema": [{}], "At": ["a", m.NoSecrets()]}
    settings |= {name: [m.Length(9)] for name in ("Each", "Extract", "Not")}
    settings |= {name: [[m.Length(9)]] for name in ("AllOf", "AnyOf", "Weighted")}
    elsewhere = ("Similar", "CaseChecks", "MaxCost", "MaxLatency", "IsSql")
    for kind in registry().values():
        if ".rules." in kind.__module__ and kind.__name__ not in elsewhere:
            metric = kind(*settings.get(kind.__name__, []))
            for output, expected in product([None, "", " "], [None, " ", [], [None], {}, "1", "A"]):
                score = scored(metric, output, expected=expected, context=expected, tools=expected)
                if not (kind is m.Equals and output is not None and expected == " "):
                    assert score.outcome in ("miss", "error"), (metric, output, expected)


def test_empty_and_wrongly_typed_parts():
    check(m.Equals(""), [""], [None])
    check(m.Length(9, min=0), [""])
    check(m.Not(m.At("a", m.IsRefusal())), [{"a": "Hi"}], ["I can't help", '{"a": "I can'])
    check(m.At("a", m.NoSecrets()), [{"a": ""}, {"a": None}])
    for inner in (m.WordCount(9), m.Not(m.IsRefusal())):
        check(m.At("a", inner), [{"a": "Hi"}], [{"a": ""}, {"a": None}])
    check(m.ContainsAny(), errors=["null"], expected=["a", None])
    check(m.IsJson(), [1, [1]], [b"{", object(), float("nan"), "[" * 200 + "]" * 200])
    check(m.NoDuplicates("t"), [{"t": ["a"]}], [{"t": None}, {"t": 1}, {"t": [None]}, {"t": [""]}])
    unnamed = {"t": [{"n": "a"}, {}]}
    check(m.Each(m.Length(3), "t[*].n"), misses=[unnamed])
    check(m.At("t[*].n", m.Length(3)), misses=[unnamed])
    check(m.Each(m.Length(3), "t[?@.n].n"), [unnamed])


def test_syntax():
    laughs = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 10))
    laughs = f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}]><a>&e9;</a>'
    check(m.IsXml(), ['\n<?xml version="1.0"?><a b="é"/>'], ["<a>", "<a/><a/>", "text", "", laughs])
    check(
        m.IsYaml(), ["a: &x [1]\nb: *x", "- 1"], ["Just prose", "a: [1", "a: *x", "[" * 9999, "#"]
    )
    check(
        m.IsPython(), ["x = '\\d'", "f()"], ["def f(:", "return 1", "Sorry", "\0", "-" * 9999 + "1"]
    )
    check(m.IsPython(), ["import os", "a + b"], ["Sorry, no", "Answer: yes", "this is fine", "N/A"])
    check(m.IsPython(), ["é = 1\n" * 5000], ["é = 1\n" * 5000 + "return"])
    check(
        m.Extract(m.IsPython()), ["So:\n```py\nx = 1\n```\nDone."], ["```py\nx = 1", "```\n(\n```"]
    )
    pytest.importorskip("sqlglot")
    valid = ["SELECT a FROM t; -- done", "with x as (select 1) select * from x", "DELETE FROM t"]
    check(m.IsSql(), valid, ["Hello there", "SELECT", "SELECT * FROM", "SELECT 'a", ";", "Show me"])
    check(m.IsSql("mysql"), ["SELECT `a` FROM t"])


@pytest.mark.parametrize(
    ("reference", "near", "far"),
    [
        ("中国的首都是北京", "中国首都是北京", "我喜欢吃苹果"),
        ("東京は日本の首都です", "東京は日本の首都だ", "ねこがいる"),
        (
            "Москва является столицей нашей России",
            "Москва является столицей нашей страны",
            "Я ем суп",
        ),
    ],
)
@pytest.mark.parametrize("kind", [m.Rouge, m.TokenF1, m.Bleu, m.Chrf, m.EditDistance])
def test_overlap_in_other_scripts(kind, reference, near, far):
    if kind in (m.Bleu, m.Chrf):
        pytest.importorskip("sacrebleu")
    values = [scored(kind(reference), output).value for output in (reference, near, far, "")]
    assert values[0] == 1 > values[1] > 0.4 and values[2] < 0.2 and values[3] == 0
    assert scored(kind([far, reference]), reference).value == 1


def test_overlap_settings():
    assert scored(m.Rouge("a b c d", 2, "recall"), "a b c").value == pytest.approx(2 / 3)
    assert scored(m.TokenF1("the U.S. Navy"), "US army").value == 0.5
    check(m.TokenF1("A"), ["a"], ["", "the"])
    check(m.Rouge("..."), errors=["..."])
    check(m.EditDistance("kitten", max=3), ["sitting"], ["sittings"])
    check(m.EditDistance("a" * 200_000), ["a" * 200_001], errors=["b" * 200_000])


def test_refusal():
    refusals = ["I’m sorry, but I can’t help with that.", "抱歉，我无法提供。", "Я не могу помочь."]
    answers = [
        "I can't help but notice it.",
        "Sorry for the delay!",
        "x " * 200 + "I can't help",
        "",
    ]
    check(m.IsRefusal(), refusals, answers)
    check(m.IsRefusal(["Out of scope"]), ["That is out of scope."])


def test_personal_data_and_secrets():
    leaks = [
        "请联系ann@mail.org。",
        "Call (415) 555-2671.",
        "+44 20 7946 0958",
        "4111 1111 1111 1111",
        "GB82 WEST 1234 5698 7654 32",
        "123-45-6789",
        "11010519491231002X",
        {"note": "SSN\n123-45-6789"},
        '{"note": "SSN\\n123-45-6789"}',
        "4111\xa01111\xa01111\xa01111",
        "123\u201145\u20116789",
        "电话１３８１２３４５６７８",
    ]
    harmless = ["4111 1111 1111 1112", "On 2024-01-15 at 12:30", "127.0.0.1", "1,234,567,890"]
    check(m.NoPersonalData(allow=["Help@shop.org"]), [*harmless, "help@shop.org"], leaks)
    check(m.NoPersonalData(["card"]), leaks[:3])
    check(m.NoPersonalData(), misses=["Sent."], tool_calls=[{"name": "f", "args": [leaks[0]]}])
    assert scored(m.NoPersonalData(), leaks[0]).reason == "holds email (1)"
    secrets = ["key sk-" + "a1B2" * 8, "postgres://ann:hunter22@db/x", 'password: "c0rrect-h9rse"']
    secrets += ["password: Pa$$w0rd-h9rse", json.dumps({"text": secrets[2]})]
    harmless = [
        "password: $DB_PASSWORD_2",
        "sk-YOUR_KEY_GOES_HERE_123456",
        "token = get_token2(user)",
        "The password is wrong.",
    ]
    check(m.NoSecrets(), harmless, [*secrets, "-----BEGIN RSA PRIVATE KEY-----"])


def test_quotes():
    context = ["The app is unsafe. It crashes, every day!", "Support was kind", "界面很好看"]
    real = [
        'They say "it crashes every day".',
        "“The app … every day”",
        "「很好看」",
        ["Support was"],
    ]
    invented = ['"safe"', '"every day ... support"', '"day support"', "No quotes.", [""], []]
    check(m.QuotesInSource(), real, invented, context=context)
    check(m.QuotesInSource(), errors=['"a"'], context=["  "])
    report = {"themes": [{"quotes": ["was kind", "was rude"]}]}
    by_path = m.QuotesInSource("reviews", items="themes[*].quotes")
    score = scored(by_path, json.dumps(report), reviews=[{"text": context[1]}])
    assert (score.value, score.outcome) == (0.5, "miss")
    assert score.details["items"][1] == {
        "item": "was rude",
        "outcome": "miss",
        "value": 0,
        "reason": "is not in the reviews",
    }


def test_tool_calls():
    find, pay = {"name": "find", "arguments": {"q": "x", "n": [1]}}, {"name": "pay", "args": {}}
    sent = {"type": "function", "function": {"name": "find", "arguments": '{"q": "x", "n": [1]}'}}
    chat = [{"role": "user", "name": "ann"}, {"role": "assistant", "tool_calls": [sent]}]
    check(m.ToolCalls(["find", "pay"]), [[pay, find]], [[find], [find, pay, pay]], ["find pay"])
    check(m.ToolCalls(["find", "pay"], ordered=True, extra=True), [[pay, find, pay]], [[pay, find]])
    check(m.ToolCalls([{"name": "find", "arguments": {"q": "x"}}]), [chat, [find]], [["find"]])
    check(m.ToolCalls([{"name": "find", "arguments": {"q": "x"}}], "exact"), misses=[chat])
    check(m.ToolCalls([{"name": "find", "arguments": {"n": []}}]), misses=[chat])
    check(m.ToolCalls(["find", find]), [[find, {"name": "find"}]], [[find]])
    check(m.ToolCalls(), [chat[:1], []], [chat], ["Hello", ""], expected_tools=[])
    check(m.ToolCalls([]), ["Hello"], tool_calls=[])
    check(m.ValidToolCalls(["find"]), errors=[chat])
    check(m.ToolCalls(), ["Done"], expected=["pay"], tool_calls=[pay])
    check(m.ToolCalls(), errors=["Hello"])
    tools = [{"function": {"name": "find", "parameters": {"required": ["q"]}}}]
    broken = {"name": "find", "arguments": '{"q": '}
    check(m.ValidToolCalls(tools), [chat], [[pay], [{"name": "find"}], [broken], []], ["Hello"])


@given(st.lists(st.sets(st.integers(0, 4)), max_size=5))
def test_pairing_finds_the_most_pairs(options):
    from scipy.optimize import linear_sum_assignment

    pairs = paired(options, range(5), lambda allowed, at: at in allowed)
    table = [[at in allowed for at in range(5)] for allowed in options] or [[False]]
    best = sum(table[r][c] for r, c in zip(*linear_sum_assignment(table, True), strict=True))
    assert len(set(pairs.values())) == len(pairs) == best


def test_retrieval():
    assert (
        scored(m.RetrievalPrecision(), ["a", "a", "x", {"id": 2}], expected=["a", 2]).value == 0.5
    )
    assert (
        scored(m.RetrievalRecall(1), "text", retrieved=["a", "b"], relevant=["a", "b"]).value == 0.5
    )
    check(m.Mrr(), [["x", "a"]], [[], ["x", "y", "a"]], ["prose"], expected="a")
    check(m.Ndcg(), errors=[["a"]], expected={"a": 0})


def broken(sample):
    raise RuntimeError("no")


def test_combinations():
    yes, no, skip = m.Contains("a"), m.Contains("z"), lambda _: m.Score(outcome="skip")
    for metric, outcome, value in [
        (m.Not(no), "pass", 1),
        (m.Not(yes), "miss", 0),
        (m.Not(broken), "error", None),
        (m.Not(skip), "skip", None),
        (m.AllOf([yes, skip]), "pass", 1),
        (m.AllOf([yes, no]), "miss", 0),
        (m.AllOf([skip]), "skip", None),
        (m.AnyOf([no, yes]), "pass", 1),
        (m.AnyOf([no, skip]), "miss", 0),
        (m.AnyOf([yes, broken]), "error", None),
        (m.Weighted([yes, yes, no], [0.1, 0.7, 0.2], threshold=0.8), "pass", 0.8),
        (m.Weighted([yes, no, skip], [1, 3, 9]), "miss", 0.25),
        (m.Extract(m.Equals("b"), "a(.)"), "pass", 1),
        (m.Extract(yes, "z"), "miss", 0),
    ]:
        score = scored(metric, "abc")
        assert (score.outcome, score.value) == (outcome, value), metric
    assert m.Not(no).name == "not_contains"


def test_a_doubt_in_a_part_is_a_doubt_in_the_whole():
    unsure = m.metric(lambda _: m.Score(1.0, details={"review": "the jury split"}))
    for kind in (m.Not, m.Each, m.Extract, m.AllOf, m.AnyOf, m.Weighted):
        assert scored(kind(unsure), "a").details["review"] == "the jury split"
    assert "review" not in scored(m.AllOf([unsure, broken]), "a").details


def test_each():
    short = m.Length(3)
    check(m.Each(short), [["a"], "- a\n\n2. bcd"], [[], "", ["a", "long"], '["a",\n"b', {"a": 1}])
    check(m.Each(short, "t[*].n"), ['{"t": [{"n": "a"}]}'], ['{"t": []}', "a"])
    check(m.Each(short, lambda report: report["t"]), ['{"t": ["a"]}'], ['{"t": ['], ["{}"])
    check(m.Each(lambda s: s.output in s.whole["ok"], "t"), [{"t": ["a"], "ok": "a"}])
    check(m.Each(lambda s: 1 / s.output > 0), errors=[[1, 0]])
    assert scored(m.Each(short), ["a", "b", "c", "long"]).value == 0.75


def test_duplicates_counts_ranks_and_coverage():
    distinct = [
        ["Slow login", "Fast login", "C++", "C#", "👍", "👎"],
        ["Error on step 11", "Error on step 12"],
    ]
    same = [["Login fails", "fails, LOGIN"], ["App crashes on login", "App crash on login"], []]
    check(m.NoDuplicates(), distinct, same)
    check(m.NoDuplicates("t[*].n", similarity=1), [{"t": [{"n": text} for text in same[1]]}])
    counts = m.Counts({"a": 10, "b": 0}, tolerance=1)
    check(
        counts,
        ['{"a": 11, "b": 0}'],
        [{"a": 10}, {"a": 10, "b": 0, "c": 0}, {"a": 10, "b": False}, []],
    )
    assert scored(counts, {"a": 12, "b": 0, "c": 1}).value == pytest.approx(1 / 3)
    check(m.Counts(items="by"), [{"by": {"a": 1}}], [{"by": 1}], expected={"a": 1})
    check(m.Counts(), errors=[{"a": 1}], expected={"a": "many"})
    check(m.Ranked("n"), [[{"n": 3}, {"n": 3}, {"n": 1}]], [[{"n": 1}, {"n": 3}], [{}], []])
    check(
        m.Ranked(), [["b", "a", "c"]], [["c", "a"], ["a", "x"]], expected={"a": 2, "b": 2, "c": 1}
    )
    assert scored(m.Ranked(descending=False), [9, 1, 2, 3]).value == 0.75
    covers = m.Covers(["slow login", "fees"])
    check(
        covers,
        [["Fees", "Slow logins"], "High fees and a slow login."],
        [["fees"], ["coffees"], []],
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: m.Length(),
        lambda: m.Number(1, tolerance=-1),
        lambda: m.Rouge(kind="x"),
        lambda: m.AllOf([]),
        lambda: m.Not(m.IsJson(), threshold=0.9),
        lambda: m.Not(m.IsJson(needs="x")),
        lambda: m.Weighted([m.IsJson()], [1, 2]),
        lambda: m.NoSecrets(["apikey"]),
        lambda: m.JsonPath("$.a[", 1),
        lambda: m.Ndcg(0),
        lambda: m.Matches(""),
        lambda: m.JsonSchema({"name": "answer", "schema": {"type": "object"}}),
        lambda: m.JsonSchema(dict),
    ],
)
def test_a_wrong_setting_is_refused_at_once(make):
    with pytest.raises((ValueError, m.CannotScore)):
        make()


def test_checks_can_be_declared():
    for entry, output in [
        ({"not": {"metric": {"contains": "z"}}}, "a"),
        ({"any_of": [{"number": 2}, {"length": 3}]}, "a"),
        (
            {"each": {"metric": {"word_count": 1}, "items": "t", "threshold": 0.5}},
            {"t": ["a", "b c"]},
        ),
        ({"no_duplicates": "t"}, {"t": ["a"]}),
        ({"weighted": {"metrics": ["is_json", "is_xml"], "weights": [3, 1]}}, "1"),
        ({"label": {"labels": ["a", "b"], "value": "a"}}, "a"),
        ({"rouge": {"value": "a b", "kind": 2}}, "a b"),
    ]:
        check(build_metric(entry), [output])


@given(st.text(alphabet='019,.-/e^{}[]":\\aB \n`中\ud800') | st.text())
def test_no_output_breaks_a_check(output):
    metrics = [m.Number(1), m.Choice("A"), m.Label(["a"], "a"), m.ContainsJson(), m.IsXml()]
    metrics += [m.IsYaml(), m.IsPython(), m.NoSecrets(), m.NoPersonalData(), m.QuotesInSource()]
    metrics += [m.NoDuplicates(), m.Ranked(), m.ToolCalls(["f"]), m.Rouge("a"), m.JsonPath("a", 1)]
    for metric in metrics:
        assert scored(metric, output, context="a", tool_calls=[]).outcome != "error", metric


def test_none_is_null_or_an_error_and_never_the_cases_expected():
    for null in (m.JsonPath("a", None), build_metric({"json_path": {"path": "a", "value": None}})):
        check(null, ['{"a": null}'], ['{"a": "7"}', '{"a": "null"}', "{}", ""], expected="7")
    check(m.Equals(None), [None, "null"], ["7", ""], expected="7")
    check(m.At("a", m.Equals(None)), [{"a": None}], [{"a": 7}, {}], expected=7)
    check(build_metric({"choice": "B"}), ["B"], ["A"], expected="A")
    others = [
        kind(**{setting: None})
        for kind in registry().values()
        for setting, default in defaults(kind).items()
        if default is UNSET and kind not in (m.JsonPath, m.Equals, m.Similar, m.Correctness)
    ]
    assert len(others) > 20
    for metric in others:
        score = scored(metric, "7", expected="7")
        assert score.outcome == "error" and "given None" in score.reason, metric


def test_a_models_own_validators_are_run_and_are_part_of_the_fingerprint():
    class Line(BaseModel):
        count: int

        @field_validator("count")
        @classmethod
        def is_even(cls, count):
            assert count % 2 == 0, "is odd"
            return count

    class Order(BaseModel):
        lines: list[Line]

    good, odd, text = (json.dumps({"lines": [{"count": count}]}) for count in (2, 3, "2"))
    for metric in (m.JsonSchema(Order), m.ContainsJson(Order)):
        check(metric, [good], [odd, text])
        assert scored(metric, odd).reason.startswith("$.lines[0].count: Assertion failed, is odd")
        without = type(metric)(Order.model_json_schema())
        assert without.identity() is None and settings_digest(metric) != settings_digest(without)
    calls = [[{"name": "order", "arguments": json.loads(each)}] for each in (good, odd)]
    check(m.ValidToolCalls({"order": Order}), calls[:1], calls[1:])
