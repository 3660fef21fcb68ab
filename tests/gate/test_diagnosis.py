"""What changed, from traces that are made up here."""

import json
import random
import time
import uuid

import cmarkgfm
import msgspec
import pytest
from scipy.stats import fisher_exact
from support.providers import as_stream, reply
from support.runs import TEST, reference_of
from support.traces import RULES, WORDS, Trace, agent, traced_run, words

from pytest_llmeval.config.policy import Rule
from pytest_llmeval.files import to_json
from pytest_llmeval.gate.alignment import by_test_and_case
from pytest_llmeval.gate.baseline import build_baseline, encode_baseline, parse_baseline
from pytest_llmeval.gate.diagnosis.noise import at_least
from pytest_llmeval.gate.diagnosis.stored import add_steps
from pytest_llmeval.gate.diagnosis.text import steady
from pytest_llmeval.gate.diagnosis.traces import Reading
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.models.providers import PROVIDERS
from pytest_llmeval.runs.records import Result, Span, Usage
from pytest_llmeval.views.markdown import verdict_markdown
from pytest_llmeval.views.terminal import verdict_lines

pytestmark = pytest.mark.quick


def stored(application, trials=5, cases=12, old=None):
    report = traced_run(application, trials, cases)
    results = by_test_and_case(report)[TEST]
    baseline = build_baseline(TEST, report.tests[TEST], results)
    add_steps(baseline, results, Result.spans, old, amending=False)
    return parse_baseline(encode_baseline(baseline), "baseline.json")


def blocked(before, now, cases=12, broken=6, trials=5):
    report = traced_run(now, 1, cases, broken)
    report.trials = 1
    baseline = stored(before, trials, cases) if callable(before) else before
    report.gate = decide(report, reference_of(baseline))
    assert report.gate.verdict == "blocked"
    return report


def differences(before, now, **sizes):
    (diagnosis,) = blocked(before, now, **sizes).gate.diagnoses
    return [(d.step, d.aspect, d.removed, d.added) for d in diagnosis.differences]


def printed(report):
    return " ".join(" ".join(text for text, _ in verdict_lines(report)).split())


@pytest.mark.parametrize(
    ("before", "now", "removed", "added"),
    [
        ("A rule.\nBe brief.\n{q}", "A rule.\nBe long.\n{q}", ["Be brief."], ["Be long."]),
        ("A rule.\n{q}", "A rule.\nAnother.\n{q}", [], ["Another."]),
        ("Answer: {q}", "Guess: {q}", ["Answer: {…}"], ["Guess: {…}"]),
        ("Answer: {q}", "Answer: {q} Use only French.", ["Answer: {…}"], ["Answer: {…} Use only French."]),
        ("Context: {own}\n{q}", "Notes: {own}\n{q}", ["Context: {…}"], ["Notes: {…}"]),
        (
            "Help {name} in at most 50 words, and sign as {name}\n{own}\n{q}",
            "Help {name} in at most 5 words, and sign as {name}\n{own}\n{q}",
            ["Help {…} in at most 50 words, and sign as {…}"],
            ["Help {…} in at most 5 words, and sign as {…}"],
        ),
        ("请简短回答。\n问题：{q}", "请详细回答。\n问题：{q}", ["请简短回答。"], ["请详细回答。"]),
    ],
)  # fmt: skip
def test_only_the_templates_lines_are_stored_and_shown(before, now, removed, added):
    def asking(template):
        return lambda t: t.ask(
            template.format(q=t.question, own=words(t.case + 99), name=WORDS[t.case]), system=""
        )

    assert differences(asking(before), asking(now)) == [("", "prompt", removed, added)]
    data = encode_baseline(stored(asking(before))).decode()
    assert not any(words(case) in data or words(case + 99) in data for case in range(12))
    assert data.count(json.dumps((removed or ["A rule."])[0], ensure_ascii=False)) == 1


def test_an_edit_late_in_a_long_line_is_what_is_shown():
    start = words(0, 200)
    [(_, _, [removed], [added])] = differences(
        lambda t: t.ask(system=f"{start} Refund nothing."),
        lambda t: t.ask(system=f"{start} Refund everything."),
    )
    assert removed.endswith("Refund nothing.") and added.endswith("Refund everything.")
    assert removed.startswith("…") and len(removed) < 100


def test_a_line_that_only_the_broken_cases_lose_is_counted_against_the_others():
    def now(t):
        t.ask(system=RULES.replace("Be brief.", "") if t.case in (0, 1, 2, 3, 11) else RULES)

    said = printed(blocked(Trace.ask, now))
    assert "4 of 6 broken cases send a changed prompt; 1 of 6 others. - Be brief." in said
    assert "First in c0, c1, c2, c3." in said
    assert "No difference beyond noise was seen in the traced calls of 2 of 6 broken cases." in said


def test_what_an_earlier_call_wrote_is_no_change_to_a_later_prompt():
    def chain(model, label):
        def application(t):
            draft = words(random.random())
            said = json.dumps({"team": label, "draft": draft})
            t.ask(said=said, model=model, parent=t.step("route", "function"))
            user = f"Team: {label}\n- {draft} ({label})"
            t.ask(user, "Polish the draft.", parent=t.step("polish", "function"))

        return application

    for trials in (1, 5):
        found = differences(chain("big", "billing"), chain("small", "bugs"), trials=trials)
        assert found == [("route", "model", ["big"], ["small"])]


def test_a_later_turn_of_a_conversation_belongs_to_the_step_that_sends_it():
    def criticised(rule):
        def application(t):
            t.ask(said=(draft := words(random.random())), parent=t.step("write", "function"))
            later = [{"role": "assistant", "content": draft}, {"role": "user", "content": rule}]
            t.ask(messages=t.spans[-1].input["messages"] + later, parent=t.step("check", "agent"))

        return application

    found = differences(criticised("Check the sums."), criticised("Say it is fine."))
    assert found == [("check", "prompt", ["Check the sums."], ["Say it is fine."])]


def test_a_block_by_a_budget_names_what_changed_though_no_case_broke():
    def costing(report, tokens):
        for result in report.results:
            result.usage = Usage(calls=1, input_tokens=tokens)
        return report

    baseline = stored(Trace.ask)
    for case in baseline.cases:
        case.calls, case.tokens, case.cost = [1] * 5, [100] * 5, [0] * 5
    report = costing(traced_run(lambda t: t.ask(system=f"{RULES}\nThink aloud."), 5), 900)
    report.gate = decide(report, reference_of(baseline, metrics={"tokens": Rule(max_rise=0.1)}))
    assert "12 of 12 cases send a changed prompt. + Think aloud." in printed(report)


def test_a_traced_function_that_builds_the_prompt_does_not_hide_its_lines():
    def building(rule):
        def application(t):
            t.step("build", "function", {"q": t.question}, prompt := f"{rule}\n{t.question}")
            t.ask(prompt, "")

        return application

    found = differences(building("Answer in English."), building("Answer in French."))
    assert found == [("", "prompt", ["Answer in English."], ["Answer in French."])]


@pytest.mark.parametrize(
    ("changes", "sentence"),
    [
        ({"passages": (0, 5)}, "get other passages from `search`"),
        ({"passages": (1, 0)}, "get the passages of `search` in another order"),
        ({"passages": ()}, "no longer run `search`"),
        ({"offered": ["refund"], "calls": ["refund"]}, "no longer offer the tool `look_up`"),
        ({"calls": ["refund"]}, "no longer call `look_up`"),
        ({"calls": ["look_up", "refund", "escalate"]}, "now call `escalate`"),
        ({"calls": ["refund", "look_up"]}, "make another sequence of tool calls"),
        ({"about": "new"}, "offer the tool `look_up` with another definition"),
        ({"key": "order"}, "call `look_up` with other arguments"),
        ({"result": "lost"}, "get another result from `look_up` for the same arguments"),
        ({"cleaned": ""}, "get another result from `clean` for the same arguments"),
        ({"params": {"top_p": 0.5}}, "send another `top_p` (1 → 0.5)"),
        ({"params": {}}, "no longer send `top_p` (1)"),
        ({"params": {"top_p": 1, "seed": 7}}, "now send `seed` (7)"),
    ],
)
def test_each_kind_of_change_is_named_first_and_a_judges_is_not(changes, sentence):
    report = blocked(agent(), agent(**changes))
    assert f"What changed in test_it 6 of 6 broken cases {sentence}; 6 of 6 others." in printed(
        report
    )
    named = report.gate.diagnoses[0].differences
    assert named[0].first == 6 and not {"model", "prompt"} & {d.aspect for d in named}


@pytest.mark.parametrize(
    ("document", "name"),
    [
        ({"id": "faq-3", "page_content": "Returns", "score": 0.5}, "faq-3: Returns"),
        ({"node": {"id_": str(uuid.UUID(int=1)), "text": "Returns"}, "score": 0.5}, "Returns"),
        ({"id": "3fa9c2d1e5", "score": 0.5}, "3fa9c2d1e5"),
        ([12345678, 0.5], "12345678"),
        ({"title": "Returns", "score": 0.5}, '{"title": "Returns"}'),
    ],
)
def test_a_passage_goes_by_what_stays_the_same_of_it(document, name):
    def searching(found):
        return lambda t: t.step("search", "retrieval", output=found)

    assert differences(searching([document]), searching([])) == [("search", "passages", [name], [])]
    assert differences(searching([document]), searching(None)) == []


def test_an_edited_tool_or_schema_is_shown():
    def with_schema(field):
        form = {"type": "json_schema", "json_schema": {"schema": {"required": [field]}}}
        return agent(about=f"Finds a {field}.", params={"response_format": form})

    said = printed(blocked(with_schema("name"), with_schema("team")))
    assert '+ {"function": {"description": "Finds a team.", "name": "look_up"}' in said
    assert (
        '`response_format`; 6 of 6 others. - {"json_schema": {"schema": {"required": ["name"]'
        in said
    )


def test_a_request_that_was_refused_still_has_its_parameters():
    def refused(t):
        t.ask(top_p=1, temperature=9)
        t.spans[0].attributes, t.spans[0].output, t.spans[0].error = {}, None, "400"

    assert differences(lambda t: t.ask(top_p=1), refused) == [("", "parameter", [], ["9"])]


def test_broken_cases_are_grouped_by_their_own_first_difference():
    def now(t):
        agent(
            passages=(0, 5) if t.case < 2 else (0, 1),
            calls=["refund"] * (t.case < 5) or ["look_up", "refund"],
        )(t)

    report = blocked(agent(), now)
    groups = [(d.aspect, d.cases, d.broken) for d in report.gate.diagnoses[0].differences]
    assert groups == [("step", ["c2", "c3", "c4"], 5), ("passages", ["c0", "c1"], 2)]


def noisy(rng, day, skip=0.15, missed=0):
    def application(t):
        system = f"{RULES}\nToday is {day}.\nRun {run_id}\nTicket {''.join(rng.sample(WORDS, 2))}"
        best = words(t.case + 100 * (t.case < missed))
        t.step("search", "retrieval", t.question, [best, words(rng.randrange(50, 55))])
        t.ask(system=system, seed=rng.randrange(10**6))
        for _ in range(0 if rng.random() < skip else rng.choice([1, 1, 2])):
            t.step("look_up", "tool", {"q": rng.choice(["a", "a", "b"])}, {"at": time.time()})

    run_id = uuid.UUID(int=rng.getrandbits(128))
    return application


@pytest.mark.parametrize("trials", [2, 3, 5])
def test_noise_is_not_named_and_does_not_hide_a_change(trials):
    rng, sizes = random.Random(trials), {"cases": 24, "broken": 24, "trials": trials}
    for _ in range(5):
        before = stored(noisy(rng, "Monday, 4 January 2027"), trials, 24)
        assert differences(before, noisy(rng, "Friday, 5 March 2027"), **sizes) == []
    found = differences(before, noisy(rng, "Friday, 5 March 2027", skip=1), **sizes)
    assert found == [("look_up", "step", [], [])]
    found = differences(before, noisy(rng, "Friday, 5 March 2027", missed=18), **sizes)
    # Of two trials, either one loses a passage of the other's most of the time.
    assert [difference[:2] for difference in found] == [("search", "passages")] * (trials > 2)


def test_a_baseline_of_one_trial_names_a_changed_model_and_says_that_it_left_out_the_rest():
    def application(model):
        def run(t):
            t.step("search", "retrieval", t.question, [words(random.random())])
            t.ask(model=model)

        return run

    for broken in (6, 12):
        said = printed(blocked(application("big"), application("small"), trials=1, broken=broken))
        assert f"test_it {broken} of {broken} broken cases use another model (big → small)" in said
        assert "passages" not in said and "Differences that may be noise are left out." in said


def test_a_baseline_of_one_trial_names_only_what_the_cases_give_evidence_of():
    rng, sizes = random.Random(0), {"cases": 24, "broken": 12, "trials": 1}
    for _ in range(10):
        before = stored(noisy(rng, "4 January 2027"), 1, 24)
        assert differences(before, noisy(rng, "5 March 2027"), **sizes) == []
    found = differences(before, noisy(rng, "5 March 2027", skip=1), **sizes)
    assert found == [("look_up", "step", [], [])]
    found = differences(before, noisy(rng, "5 March 2027", missed=12), **sizes)
    assert [difference[:2] for difference in found] == [("search", "passages")]


@pytest.mark.parametrize(("cases", "broken"), [(1, 1), (3, 2), (12, 6), (12, 12)])
def test_a_baseline_of_one_trial_names_the_change_to_a_steady_application(cases, broken):
    def now(t):
        agent(passages=(0, 5) if t.case < broken else (0, 1))(t)

    said = printed(blocked(agent(), now, cases, broken, trials=1))
    assert "other passages from `search`" in said and "left out" not in said
    assert "A baseline of one trial cannot show which of these vary by chance." in said
    found = differences(agent(), agent(params={"top_p": 0}), cases=cases, broken=broken, trials=1)
    assert found == [("", "parameter", ["1"], ["0"])]


def test_a_baseline_of_one_trial_puts_passages_before_the_prompt_that_lists_them():
    def application(worse):
        def run(t):
            found = ["junk"] if t.case < worse else [words(t.case + 99)]
            t.step("search", "retrieval", t.question, found)
            t.ask(system=f"{RULES}\n[1] {found[0]}")

        return run

    said = printed(blocked(application(0), application(4), broken=4, trials=1))
    assert "test_it 4 of 4 broken cases get other passages" in said and "left out" not in said


def test_a_tool_is_not_blamed_for_its_result_to_another_id_or_date():
    def calling(argument, result):
        def application(t):
            t.question = f"Where is order 7700000{t.case}?"
            t.step("look_up", "tool", {"q": argument.format(t.case)}, result)

        return application

    before = calling("7700000{}", "sent")
    assert differences(before, calling("12345678", "unknown")) == [
        ("look_up", "arguments", ['{"q": "<given id>"}'], ['{"q": "<id>"}'])
    ]
    assert differences(before, calling("7700000{}", "lost")) == [("look_up", "result", [], [])]
    assert differences(calling("2027-01-04", "free"), calling("2027-04-01", "full")) == []


def test_a_cases_metadata_is_no_part_of_the_template():
    report = traced_run(lambda t: t.ask(system=f"{RULES}\nYou serve Ann Fairley today."), 1)
    for result in report.results:
        result.metadata = {"customer": "Ann Fairley"}
    results = by_test_and_case(report)[TEST]
    baseline = build_baseline(TEST, report.tests[TEST], results)
    add_steps(baseline, results, Result.spans, None, amending=False)
    data = encode_baseline(baseline).decode()
    assert "You serve {…} today." in data and "Ann Fairley" not in data


def test_an_update_of_a_noisy_application_keeps_the_lines_of_cases_that_are_as_they_were():
    def application(t):
        t.ask(seed=rng.randrange(10**6))
        if t.case == 0 or next(turns) % 5 or rng.random() < 0.5:
            t.step("look_up", "tool", {"id": t.case}, "sent")

    rng, turns = random.Random(0), iter(range(1000))
    old = stored(application)
    assert stored(application) != old
    assert stored(application, old=old) == old


@pytest.mark.parametrize(
    "text",
    ["2027-01-02", "2027-01-02T15:04:05.123+00:00", "Sat Jan 2 15:45:19 2027", "January 2nd, 2027",
     "Saturday, 2 January 2027", "02/01/2027 3:04 PM", "2027-01-02 (Saturday)", "January 2027"],
)  # fmt: skip
def test_a_date_in_any_usual_form_is_no_part_of_a_line(text):
    assert steady(f"It is {text}.") == "It is <date>."


def test_ids_are_no_part_of_a_line_and_other_numbers_are():
    assert steady(f"req_{uuid.uuid4().hex} 1798904719.5 14:05") == "req_<id> <id> <time>"
    assert steady(repr(object())) == "<object object at <id>>"
    assert steady(kept := "gpt-4o may refund $1,200.50 in 30 days to A-20417, v1.2.3") == kept


def test_fishers_test_agrees_with_scipy():
    rng = random.Random(0)
    for _ in range(50):
        now, before = rng.randint(1, 40), rng.randint(1, 200)
        a, b = rng.randint(0, now), rng.randint(0, before)
        expected = fisher_exact([[a, now - a], [b, before - b]], "greater").pvalue
        assert at_least(a, now, b, before) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("provider", "path"),
    [("anthropic", "/messages"), ("google", ":generateContent"), ("bedrock", "/converse")],
)
def test_each_providers_form_gives_the_lines_the_tools_and_the_limit(provider, path):
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": "Q: where is it"}]
    tools = [{"type": "function", "function": {"name": "look_up"}}]
    given = {"model": "m", "messages": messages, "tools": tools, "max_tokens": 9}
    body, t = PROVIDERS[provider].encode("chat", given, ""), Trace(0)
    t.step("m", "model", body, reply(path, call=("look_up", {})).body, usage={}, provider=provider)
    reading = Reading(msgspec.json.decode(to_json(t.spans), type=list[Span]), "where is it")
    assert [line.blanked for line in reading.prompts[""][0]] == [*RULES.splitlines(), "Q: {…}"]
    assert [f.value for f in reading.facts if f.aspect == "parameter"] == ["9"]
    assert [f.name for f in reading.facts if f.aspect == "tool"] == ["look_up"]
    assert ("look_up", "step", "tool", "") in reading.facts


def test_a_stream_is_upstream_the_responses_api_is_read_and_embedded_texts_are_no_prompt():
    t = Trace(0)
    t.step("e", "model", {"input": ["a corpus"]}, {"data": [{"embedding": [0.1]}]}, usage={})
    t.step("m", "model", {"prompt": "Draft."}, as_stream(reply("", "a first draft")).body, usage={})
    user = {"role": "user", "content": [{"type": "input_text", "text": "Fix a first draft"}]}
    t.step("m", "model", {"instructions": "Edit.", "input": [user]}, {}, usage={})
    lines = [[line.blanked for line in prompt] for prompt in Reading(t.spans, None).prompts[""]]
    assert lines == [["Draft."], ["Edit.", "Fix {…}"]]


@pytest.mark.parametrize("steps", [msgspec.UNSET, b'{"shared":["gone"]}', b"[1]"])
def test_nothing_is_claimed_of_a_baseline_without_steps(steps):
    baseline = stored(agent())
    for case in baseline.cases:
        case.steps = steps and msgspec.Raw(steps)
    said = printed(blocked(baseline, agent(calls=[])))
    assert "What changed in test_it The baseline holds no steps for 6 broken cases." in said
    assert "look_up" not in said and "No difference" not in said


def test_no_trace_is_read_on_a_pass_and_nothing_is_said_of_an_application_with_no_steps():
    verdict = decide(traced_run(agent(), 1), reference_of(stored(agent())), spans_of=pytest.fail)
    assert (verdict.verdict, verdict.diagnoses) == ("pass", [])
    assert b"steps" not in encode_baseline(stored(lambda t: None))
    assert blocked(lambda t: None, lambda t: None).gate.diagnoses == []


def test_users_text_stays_text():
    def hostile(t):
        t.ask(system="```\n</pre><script>@team\n::error::\x1b[2J", model="<img src=x>`[a](b)")
        t.step("</details>*x*", "tool")

    report = blocked(Trace.ask, hostile)
    page = cmarkgfm.github_flavored_markdown_to_html(verdict_markdown(report))
    assert "+ ```\n+ &lt;/pre&gt;&lt;script&gt;" in page and "&lt;/details&gt;*x*" in page
    assert not any(mark in page for mark in ("<img", "<a ", "<em>", "@team"))
    assert "\x1b" not in printed(report)
