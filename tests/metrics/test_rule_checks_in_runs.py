"""The checks that depend on a run: its model calls, usage and clock."""

from support.endpoint import Http, completion, last_message, verdict
from support.in_process import score_each
from support.project import numbered

VECTORS = {"cat": [2, 0], "kitten": [3, 1], "car": [0, 1], "dog": [-1, 0], "zero": [0, 0]}


def embeddings(path, request):
    assert path == "/v1/embeddings"
    data = [{"index": n, "embedding": VECTORS[text]} for n, text in enumerate(request["input"])]
    return Http(200, {"data": data[::-1], "usage": {"prompt_tokens": 2, "total_tokens": 2}})


def test_similarity_is_cached_and_a_broken_vector_is_an_error(project, endpoint):
    endpoint.other = embeddings
    project.policy("models: {embedding: text-embedding-3-small}")
    project.dataset([{"id": text or "empty", "input": text} for text in [*VECTORS, ""]])
    project.eval_of("score(case.input, Similar('cat'))")
    project.pytest().exits(1, "embeddings are empty")
    kitten = round(3 / 10**0.5, 9)
    assert project.scores() == {
        "cat": 1,
        "kitten": kitten,
        "car": 0,
        "dog": 0,
        "zero": None,
        "empty": 0,
    }
    endpoint.requests.clear()
    project.pytest("-k", "not zero").exits(1)
    assert endpoint.requests == []


def test_similarity_never_sends_texts_to_the_chat_model(project, endpoint):
    project.dataset(numbered(1))
    project.eval_of("score('x', Similar())")
    assert project.pytest().says("no embedding model is set")
    assert endpoint.requests == []


def test_limits_tool_calls_and_refusals_read_the_reply(project, endpoint):
    call = {"id": "1", "function": {"name": "find", "arguments": '{"q": 1}'}}
    endpoint.app = lambda request: completion(
        None, model=request["model"], tool_calls=[call], refusal="No."
    )
    project.dataset([{"id": name, "input": name} for name in ("gpt-4o-mini", "unpriced", "none")])
    project.eval_of(
        """
        time.sleep(0.02)
        reply = "x" if case.id == "none" else llm.chat("x", model=case.input)
        score(reply, MaxCost(0.01), MaxCost(1e-9), MaxLatency(600), MaxLatency(0.01), IsRefusal())
        score(reply, ToolCalls([{"name": "find", "arguments": {"q": 1}}]))
        """
    )
    project.pytest().exits(1, "no model call was seen")
    found = {r["case"]: [s["outcome"] for s in r["scores"]] for r in project.report()["results"]}
    assert found == {
        "gpt-4o-mini": ["pass", "miss", "pass", "miss", "pass", "pass"],
        "unpriced": ["error", "error", "pass", "miss", "pass", "pass"],
        "none": ["error", "error", "pass", "miss", "miss", "error"],
    }


def test_each_judges_its_items_at_once(project, endpoint):
    endpoint.latency = 0.3
    endpoint.judge = lambda request: verdict("fail" if "vague" in last_message(request) else "pass")
    row = {"output": {"t": ["a", "b", "c", "vague"]}, "metric": "Each(Rubric('Specific.'), 't')"}
    score = score_each(project, {"it": row})["it"]
    assert (score["metric"], score["outcome"], score["value"]) == ("each_rubric", "miss", 0.75)
    assert "3 of 4 items pass; 'vague'" in score["reason"]
    assert endpoint.peak > 1
