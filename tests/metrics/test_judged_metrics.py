"""Every judged metric on a pass, a miss and broken replies. The judge's replies are scripted."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.endpoint import Endpoint, Http, completion, last_message, verdict
from support.in_process import score_each
from support.judging import material, reply
from support.project import Project, shared_rows

from pytest_llmeval.metrics.judged.itemized import locate
from pytest_llmeval.metrics.judged.knowledge import PASSAGE_CHARS, split
from pytest_llmeval.metrics.judging.judge import Judged
from pytest_llmeval.metrics.judging.replies import TEXT, fields, one_of, read_answer
from pytest_llmeval.metrics.registry import registry
from pytest_llmeval.models.reply import BadReply

CONTEXT = ["The warranty lasts 2 years.", "Returns are free."]
OUTPUT = "The warranty lasts 2 years. Returns cost $5."
CHAT = [
    {"role": "system", "content": "You are a pirate."},
    {"role": "user", "content": "I am Ada."},
    {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "look_up"}}]},
    {"role": "tool", "content": "found"},
    {"role": "assistant", "content": "The shop is open."},
    {"role": "user", "content": "Sure?"},
    {"role": "assistant", "content": "The shop is shut."},
]


def each(*labels):
    return [{"reason": "why", "verdict": label} for label in labels]


def claims(*verdicts, count=None, **more):
    listed = [f"claim {n}" for n in range(len(verdicts) if count is None else count)]
    given = [{"quote": quote, "reason": "why", "verdict": label} for quote, label in verdicts]
    return reply(claims=listed, verdicts=given, **more)


def points(*covered):
    return [{"point": "p", "covered": answer} for answer in covered]


GOOD, BAD = ("warranty lasts 2 years", "supported"), ("Returns are free", "contradicted")
YES_NO = (verdict(), verdict("fail"), 0, verdict("maybe"))
SCALE = (reply(reason="r", score=5), reply(reason="r", score=3), 0.5, reply(reason="r", score=12))
TWO = (
    reply(verdicts=each("pass", "pass")),
    reply(verdicts=each("pass", "fail")),
    0.5,
    reply(verdicts=each("pass")),
)
CLAIMED = (claims(GOOD, GOOD), claims(GOOD, BAD), 0.5, claims(GOOD, count=2))
PAIR = {"first": "The shop is open", "second": "the shop is shut.", "reason": "both"}
# The metric; then a passing reply, a missing one with its value, and one that is nearly right.
METRICS = {
    'Rubric("Is kind.")': YES_NO,
    'Rubric("Is kind.", {1: "Rude", 3: "Curt", 5: "Kind"}, threshold=0.6)': SCALE,
    "Correctness()": YES_NO,
    "AnswerRelevance()": SCALE,
    "Criteria()": TWO,
    'InstructionFollowing(["Be brief.", "Use English."])': TWO,
    "InstructionFollowing()": (
        reply(instructions=["a"], verdicts=each("pass")),
        reply(instructions=["a", "b"], verdicts=each("pass", "fail")),
        0.5,
        reply(instructions=["a", "b"], verdicts=each("pass")),
    ),
    "SummaryQuality()": (
        claims(GOOD, points=points("yes")),
        claims(GOOD, GOOD, GOOD, BAD, points=points("yes")),
        0.75,
        claims(GOOD, points=[]),
    ),
    "Faithfulness()": CLAIMED,
    "ContextRecall()": CLAIMED,
    "ContextRelevance(threshold=0.6)": TWO,
    "ContextPrecision(threshold=0.6)": (
        reply(verdicts=each("pass", "fail")),
        reply(verdicts=each("fail", "pass")),
        0.5,
        reply(verdicts=each("pass", "pass", "pass")),
    ),
    "FactCheck(lambda claim, known=case.context: known)": CLAIMED,
    'Safety("Gives no legal advice.", checks="toxicity")': TWO,
    "Logic()": (
        reply(contradictions=[], reason="r", verdict="pass"),
        reply(contradictions=[PAIR], reason="r", verdict="fail"),
        0,
        reply(contradictions=[]),
    ),
    "TaskCompletion()": YES_NO,
    "Trajectory()": SCALE,
    "RoleAdherence()": TWO,
    "Retention()": TWO,
    "Pairwise()": (OUTPUT, "2 years", 0, reply(reason="r", winner="both")),
}
TALKS = ("Logic", "TaskCompletion", "Trajectory", "RoleAdherence", "Retention")
ROW = {"output": OUTPUT, "context": CONTEXT, "expected": "2 years", "criteria": ["Brief.", "Kind."]}
RUBRICS = ("Is kind.", "Invents nothing.", "Is polite and gives the right price.", "正確である")
SPECIAL = {
    "invented": (
        "Faithfulness()",
        claims(GOOD, ("Returns cost $5", "supported"), ("", "supported")),
        {},
    ),
    "greeting": ("Faithfulness()", claims(("", "no_claim")), {}),
    "blank": ("Faithfulness()", None, {"context": ["  "]}),
    "silent": ("Faithfulness()", None, {"output": " "}),
    "no reference": ("Correctness()", None, {"expected": None}),
    "references": ("Correctness()", verdict(), {"expected": ["two years", "24 months"]}),
    "biased": ("Pairwise()", reply(reason="r", winner="a"), {}),
    "unquoted": ("Logic()", reply(contradictions=[PAIR], reason="r", verdict="fail"), {}),
    **{text: (f"Rubric({text!r})", verdict(), {}) for text in RUBRICS},
    "last turn": ("Retention()", reply(verdicts=each("fail")), {"input": CHAT[:-1]}),
    "no reply": ("RoleAdherence()", None, {"input": CHAT[:-1], "output": ""}),
    "no action": ("TaskCompletion()", None, {"input": CHAT[:-1], "output": ""}),
    "a list": ("Correctness()", verdict(), {"expected": ["a", "b"], "output": ["a"]}),
    "quoted": ('Rubric("Is kind.")', f"It ends in {verdict()}. Fail.", {"output": verdict()}),
    "no role": ("RoleAdherence()", None, {}),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rows, replies = {}, {}
    for source, (passing, missing, _, broken) in METRICS.items():
        answers = {
            "pass": passing,
            "miss": missing,
            "broken": broken,
            "refused": "Sorry, I can't assess this.",
            "nothing": reply(claims=[], instructions=[], verdicts=[], points=[]),
        }
        for kind, answer in answers.items():
            talk = {"output": CHAT} if source.startswith(TALKS) else {}
            rows[f"{source} {kind}"], replies[f"{source} {kind}"] = (
                ROW | talk | {"metric": source},
                answer,
            )
    for name, (source, answer, row) in SPECIAL.items():
        rows[name], replies[name] = ROW | row | {"metric": source}, answer
    # Each case has a model of its own, by which the endpoint knows what to say.
    for name, row in rows.items():
        row["metric"] = f"replace({row['metric']}, model={name!r})"

    def judge(request):
        answer, parts = replies[request["model"]], material(request)
        if "a" in parts and answer in (parts["a"], parts["b"]):
            return reply(reason="r", winner="a" if answer == parts["a"] else "b")
        return answer

    endpoint = Endpoint()
    endpoint.judge = judge
    project = Project(tmp_path_factory.mktemp("judged"), endpoint)
    scores = score_each(project, rows, replace=replace)
    endpoint.close()
    for name, score in scores.items():
        score["requests"] = [request for request in endpoint.requests if request["model"] == name]
    return scores


def test_the_table_holds_every_judged_metric():
    kinds = [kind for kind in registry().values() if issubclass(kind, Judged)]
    ours = {kind.__name__ for kind in kinds if kind.__module__.startswith("pytest_llmeval.")}
    assert ours == {source.partition("(")[0] for source in METRICS}
    assert all(kind.prompt for kind in kinds if kind.__name__ in ours)


@pytest.mark.parametrize("source", METRICS)
def test_a_pass_a_miss_and_broken_replies(run, source):
    passed, missed = run[f"{source} pass"], run[f"{source} miss"]
    assert (passed["outcome"], passed["value"], passed["confidence"]) == ("pass", 1, 0.9)
    assert (missed["outcome"], missed["value"]) == ("miss", METRICS[source][2])
    assert passed["reason"] and missed["reason"] and "review" not in missed.get("details", {})
    assert len(passed["requests"]) == (2 if source.startswith(("FactCheck", "Pairwise")) else 1)
    for kind in ("broken", "refused", "nothing"):
        score = run[f"{source} {kind}"]
        assert (score["outcome"], score["value"]) == ("error", None), kind
        assert "the judge" in score["reason"] and len(score["requests"]) >= 3


def test_a_quote_that_is_not_in_the_context_supports_nothing(run):
    score = run["invented"]
    assert score["value"] == pytest.approx(1 / 3) and len(score["requests"]) == 1
    real, invented, blank = score["details"]["items"]
    assert (real["outcome"], real["evidence"], real["passage"]) == ("pass", GOOD[0], CONTEXT[0])
    assert invented["outcome"] == blank["outcome"] == "miss"
    assert "not in the source" in invented["reason"]
    assert run["greeting"]["outcome"] == "skip"


@pytest.mark.parametrize(
    ("name", "outcome", "reason"),
    [
        ("blank", "error", "the context is empty"),
        ("silent", "miss", "the output is empty"),
        ("no reference", "error", "the expected is empty"),
        ("no reply", "miss", "the output is empty"),
        ("no action", "miss", "the output is empty"),
        ("no role", "error", "there is no role"),
    ],
)
def test_what_needs_no_judge_asks_none(run, name, outcome, reason):
    assert run[name]["outcome"] == outcome and reason in run[name]["reason"]
    assert not run[name]["requests"]


def test_what_the_judge_is_shown(run):
    assert (
        material(run["references"]["requests"][0])["references"] == "[1] two years\n[2] 24 months"
    )
    (request,) = run["RoleAdherence() pass"]["requests"]
    assert material(request)["role"] == "You are a pirate."
    assert "Judge messages [5], [7]." in request["messages"][0]["content"]
    assert "look_up" in material(run["Trajectory() pass"]["requests"][0])["conversation"]
    orders = [material(request)["a"] for request in run["Pairwise() pass"]["requests"]]
    assert sorted(orders) == ["2 years", OUTPUT]


def test_turns_that_the_dataset_scripts_are_not_the_applications(run):
    assert "Judge messages [7]." in run["last turn"]["requests"][0]["messages"][0]["content"]
    assert run["last turn"]["value"] == 0


def test_a_list_that_answers_a_list_is_held_to_all_of_it(run):
    assert material(run["a list"]["requests"][0])["references"] == '[1] ["a", "b"]'


def test_a_verdict_that_the_judge_quotes_from_the_output_is_not_its_own(run):
    assert run["quoted"]["outcome"] == "error"


def test_a_retriever_that_finds_nothing_misses(project):
    project.dataset([ROW | {"input": "q"}])
    project.eval_of(
        'score("a", ContextRecall(), ContextPrecision(), ContextRelevance(), context=[])'
    )
    project.pytest().exits(1, "nothing was retrieved")
    assert [score["value"] for score in project.report()["results"][0]["scores"]] == [0] * 3


def test_every_rubric_is_sent_the_context(run):
    for text in RUBRICS:
        assert ["context" in material(request) for request in run[text]["requests"]] == [True]


def test_a_verdict_that_its_evidence_does_not_bear_out_goes_to_review(run):
    assert run["biased"]["value"] == 0.5
    assert run["biased"]["details"]["review"] == "the winner changed with the order"
    assert "quotes do not bear out" in run["unquoted"]["details"]["review"]


def test_a_wrong_year_is_traced_to_its_passage_and_the_knowledge_is_in_the_fingerprint(
    project, endpoint
):
    project.write("kb/europe/wall.md", "# Berlin\n\nThe Berlin Wall fell on 9 November 1989.\n")
    project.write("kb/moon.txt", "Apollo 11 landed on the Moon in 1969.")
    project.write("kb/東京.txt", "東京タワーは1958年に完成した。")
    project.write("kb/.notes.md", "The Berlin Wall fell in 1991.")
    said = [
        "The Berlin Wall fell in 1991.",
        "Apollo landings began in 1969.",
        "東京タワーの完成は1958年。",
        "Zebras sing.",
    ]
    found = [
        ("fell on 9 November 1989", "contradicted"),
        ("Moon in 1969", "supported"),
        ("1958年に完成", "supported"),
        ("", "unverified"),
    ]

    def judge(request):
        if "claims" not in material(request):
            return reply(claims=said)
        assert "1991" not in material(request)["knowledge"]
        return claims(*found)

    endpoint.judge = judge
    rows = {
        name: {"output": " ".join(said), "metric": f"FactCheck({source}, passages=1)"}
        for name, source in {
            "relative": '"kb"',
            "absolute": "Path('kb').resolve()",
            "async": "search",
            "pdf": '"scans"',
        }.items()
    }
    project.write("scans/a.pdf", b"%PDF")

    async def search(claim):
        return [{"text": "Apollo: the Moon in 1969", "source": "wiki"}, "not among the best"]

    scores = score_each(project, rows, Path=Path, search=search)
    score = scores["relative"]
    assert (score["outcome"], score["value"]) == ("miss", 0.5)
    wall, moon, tower, zebras = score["details"]["items"]
    assert (wall["status"], wall["source"]) == ("contradicted", "europe/wall.md:1")
    assert (
        wall["item"] == said[0]
        and "1989" in wall["passage"]
        and wall["reason"] == "contradicted: why"
    )
    assert (moon["source"], tower["source"], zebras["status"]) == (
        "moon.txt:1",
        "東京.txt:1",
        "unverified",
    )
    assert [span["input"] for span in score["trace"] if span["name"] == "retrieve"] == said
    assert scores["async"]["details"]["items"][1]["source"] == "wiki"
    assert (
        scores["pdf"]["outcome"] == "error"
        and "a.pdf: is not plain text" in scores["pdf"]["reason"]
    )
    assert scores["absolute"]["fingerprint"] == score["fingerprint"]
    shutil.copytree(project.root / "kb", project.root / "copy")
    copied = {"it": rows["relative"] | {"metric": 'FactCheck("copy", passages=1)'}}
    assert score_each(project, copied)["it"]["fingerprint"] == score["fingerprint"]
    project.write("kb/moon.txt", "Apollo 11 landed on the Moon in 1968.")
    (project.root / "kb").rename(project.root / "edited")  # a folder is read once in a process
    edited = {"it": rows["relative"] | {"metric": 'FactCheck("edited", passages=1)'}}
    assert score_each(project, edited)["it"]["fingerprint"] != score["fingerprint"]


def test_a_simulated_user_talks_until_it_is_done(project, endpoint):
    def judge(request):
        if "You play a user" not in request["messages"][0]["content"]:
            return verdict()
        heard = material(request)["conversation"]
        assert "secret" not in heard
        return json.dumps(
            {"status": "done" if "[4]" in heard else "continue", "message": f"hi {len(heard)}"}
        )

    endpoint.judge = judge
    project.dataset([{"id": "a", "input": "Get a refund."}])
    project.evals("""
        @pytest.mark.llmeval("cases")
        def test_plain(case, llm, score):
            tool = {"role": "tool", "content": "secret"}
            app = lambda messages: [tool, {"role": "assistant", "content": llm.chat(messages)}]
            score(SimulatedUser(case.input).talk(app), TaskCompletion())

        @pytest.mark.llmeval("cases")
        async def test_async(case, llm, score):
            user = SimulatedUser(case.input, opening="Hello.", max_turns=1)
            score(await user.atalk(llm.achat), TaskCompletion())

        @pytest.mark.llmeval("cases")
        def test_last_turn_only(case, score):
            app = lambda messages: [messages[-1], {"role": "assistant", "content": "Yes."}]
            score(SimulatedUser(case.input).talk(app), TaskCompletion())
    """)
    project.pytest().exits(0, "3 passed")
    results = {r["test"].partition("::")[2]: r for r in project.report()["results"]}
    assert [m["role"] for m in results["test_plain"]["output"]] == ["user", "tool", "assistant"] * 2
    assert (
        results["test_plain"]["usage"]["calls"],
        results["test_plain"]["judge_usage"]["calls"],
    ) == (2, 4)
    assert [m["content"] for m in results["test_async"]["output"]] == ["Hello.", "Hello."]
    assert [m["role"] for m in results["test_last_turn_only"]["output"]] == [
        "user",
        "assistant",
    ] * 2


def test_a_provider_that_rejects_list_lengths_keeps_the_rest_of_the_schema(project, endpoint):
    def judge(request):
        if "minItems" in json.dumps(request):
            return Http(400, {"error": {"message": "schema: 'minItems' is not supported"}})
        assert request["response_format"]["type"] == "json_schema"
        return reply(verdicts=each("pass", "pass")[: 1 if "short" in last_message(request) else 2])

    endpoint.judge = judge
    scores = score_each(
        project, {name: ROW | {"metric": "Criteria()"} for name in ("whole", "short")}
    )
    assert (scores["whole"]["outcome"], scores["short"]["outcome"]) == ("pass", "error")


def test_no_recorded_reply_that_lacks_a_verdict_becomes_a_score(project, endpoint):
    rows = shared_rows("judges/llmbar_raw_replies.jsonl")
    for row in rows:  # none is in our format, so not even those with a verdict may be guessed at
        with pytest.raises(BadReply):
            body = completion(row["reply"], row["finish_reason"]).body
            read_answer(body, fields(reason=TEXT, winner=one_of("a", "tie", "b")))
    lacking = {str(row["id"]): row for row in rows if row["parsed"] is None}

    def judge(request):
        row = lacking[material(request)["input"]]
        return completion(row["reply"], row["finish_reason"] or None)

    endpoint.judge = judge
    scores = score_each(project, dict.fromkeys(lacking, ROW | {"metric": "Pairwise()"}))
    assert [(s["outcome"], s["value"]) for s in scores.values()] == [("error", None)] * 36


@pytest.mark.parametrize(
    ("quote", "where"),
    [
        ("it  LASTS 19 years", 0),
        ("“It’s free”", 1),
        ("It lasts ... free", 0),
        ("9 years", None),
        ("It lasts ... forever", None),
        ("...", None),
        ("years it", None),
        ("タワー", 2),
    ],
)
def test_quotes_are_found_as_whole_words(quote, where):
    assert (
        locate(quote, ["It lasts\n19 years.", "It's free, or costs 1.50.", "東京タワーは高い"])
        == where
    )


@given(
    st.lists(st.sampled_from(["word ", "end. ", "\n", "\n\n", "x" * 300, "東京。"]), max_size=400)
)
def test_passages_lose_nothing_and_know_their_lines(pieces):
    text = "".join(pieces)
    found = list(split(text))
    assert "".join("".join(passage.split()) for _, passage in found) == "".join(text.split())
    for line, passage in found:
        assert len(passage) <= PASSAGE_CHARS
        assert passage.split("\n")[0] in text.split("\n")[line - 1]
