"""Calls that the application makes through its own OpenAI client, or another SDK."""

import json

import pytest
from support.endpoint import Http, in_turn, last_message
from support.project import numbered

ASK = 'dict(model="gpt-4o-mini", messages=[{"role": "user", "content": case.input}]'
CALLS = {
    "create": f"text = openai.OpenAI().chat.completions.create(**{ASK})).choices[0].message.content",
    "parse": f"text = openai.OpenAI().chat.completions.parse(**{ASK})).choices[0].message.content",
    "async": f"""
reply = await openai.AsyncOpenAI().chat.completions.create(**{ASK}))
text = reply.choices[0].message.content""",
    "stream": f"""
chunks = openai.OpenAI().chat.completions.create(**{ASK}, stream=True))
text = "".join(chunk.choices[0].delta.content for chunk in chunks)""",
    "async stream": f"""
chunks = await openai.AsyncOpenAI().chat.completions.create(**{ASK}, stream=True))
text = "".join([chunk.choices[0].delta.content async for chunk in chunks])""",
    "stream left at its finish": f"""
text = ""
for chunk in openai.OpenAI().chat.completions.create(**{ASK}, stream=True)):
    text += chunk.choices[0].delta.content
    if chunk.choices[0].finish_reason: break""",
    "thread": f"""
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor() as pool:
    reply = pool.submit(openai.OpenAI().chat.completions.create, **{ASK})).result()
text = reply.choices[0].message.content""",
}


def streaming(request):
    if not request.get("stream"):
        return last_message(request)
    chunks = [{"choices": [{"index": 0, "delta": {"content": c}}]} for c in last_message(request)]
    chunks[-1]["choices"][0]["finish_reason"] = "stop"
    if request.get("stream_options", {}).get("include_usage"):
        usage = {"prompt_tokens": 100, "completion_tokens": 20}
        chunks.append({"choices": [], "usage": usage, "later": "x" * 100_000})  # not in one read
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    return Http(200, events, {"content-type": "text/event-stream"})


@pytest.mark.parametrize("way", CALLS)
@pytest.mark.usefixtures("any_isolation")
def test_calls_are_counted_recorded_and_replayed(project, endpoint, way):
    project.fresh = way == "create"  # so that httpx2 is first imported during the run
    endpoint.app = streaming
    project.policy("concurrency: 3")
    project.dataset(numbered(3))
    project.eval_of(f"import openai\n{CALLS[way]}\nscore(text, Equals())", "case, score")
    for options, env in (
        (["--llmeval-record"], {}),
        (["--llmeval-replay"], {"OPENAI_API_KEY": None}),
    ):
        project.pytest(*options, "--llmeval-trials=1", **env).exits(0, "Application: 3 calls")
        for result in project.report()["results"]:
            assert (result["usage"]["input_tokens"], result["usage"]["output_tokens"]) == (100, 20)
            assert last_message(result["trace"][0]["input"]) == result["input"]
    assert len(endpoint.requests) == 3


def test_a_stream_still_works_where_usage_cannot_be_asked_for(project, endpoint):
    endpoint.app = lambda request: Http(400) if "stream_options" in request else streaming(request)
    project.dataset(numbered(1))
    project.eval_of(
        f"{CALLS['stream']}\nscore(text, Equals())", "case, score", before="import openai"
    )
    project.pytest().exits(0, "price unknown")


def test_a_stream_that_is_left_midway_has_an_unknown_cost(project, endpoint):
    endpoint.app = lambda request: Http(200, 'data: {"choices": []}\n\n' * 9000)
    project.dataset(numbered(1))
    project.eval_of(
        f"chunks = openai.OpenAI().chat.completions.create(**{ASK}, stream=True))\n"
        "atexit.register(chunks.close)\nnext(chunks)\nscore(case.input, Equals())",
        before="import atexit, openai",
    )
    project.pytest().exits(0, "Application: 1 call", "price unknown")


def test_a_stream_that_failed_is_not_cached(project, endpoint):
    failure = Http(200, 'data: {"error": {"message": "overloaded"}}\n\ndata: [DONE]\n\n')
    endpoint.app = lambda request: failure if len(endpoint.requests) == 1 else streaming(request)
    project.policy("cache: all")
    project.dataset(numbered(1))
    project.eval_of(f"{CALLS['stream']}\nscore(text, Equals())", before="import openai")
    project.pytest().exits(1, "overloaded")
    project.pytest().exits(0)


def test_a_call_whose_connection_dropped_can_be_replayed(project, endpoint):
    endpoint.app = in_turn(Http(None), "q0")
    project.dataset(numbered(1))
    project.eval_of(f"{CALLS['create']}\nscore(text, Equals())", before="import openai")
    project.pytest("--llmeval-record", "--llmeval-trials=1").exits(0)
    project.pytest("--llmeval-replay").exits(0)


def test_an_outage_cannot_be_judged_and_is_run_again_on_resuming(project, endpoint):
    no_quota = {"error": {"code": "insufficient_quota", "message": "You have no credit."}}
    endpoint.app = lambda request: Http(429, no_quota, {"retry-after-ms": 1})
    project.dataset(numbered(2))
    project.eval_of(f"{CALLS['create']}\nscore(text, Equals())", before="import openai")
    project.pytest().exits(1, "could not be judged", "You have no credit.")
    endpoint.app = last_message
    project.pytest("--llmeval-resume=.llmeval/report.json").exits(0, "2 passed")


def test_cache_off_covers_a_client_built_in_a_fixture(project, endpoint):
    endpoint.app = in_turn("old", "new")
    project.policy("cache: all")
    project.dataset(numbered(1))
    project.eval_of(
        f"score(client.chat.completions.create(**{ASK})).choices[0].message.content, Matches('.'))",
        "case, score, client",
        before="import openai\n@pytest.fixture\ndef client(): return openai.OpenAI()",
    )
    outputs = []
    for options in ([], [], ["--llmeval-cache=off"]):
        project.pytest(*options).exits(0)
        outputs.append(project.report()["results"][0]["output"])
    assert outputs == ["old", "old", "new"]


def test_the_sdks_retries_are_counted(project, endpoint):
    endpoint.app = in_turn(Http(500, "", {"retry-after-ms": 1}), "q0")
    project.policy("gate: {metrics: {retry_rate: {ceiling: 0.5}}}")
    project.dataset(numbered(1))
    project.eval_of(f"{CALLS['create']}\nscore(text, Equals())", before="import openai")
    project.pytest().exits(1, "retry_rate is 100.0%, over its ceiling of 50.0%")


def test_another_sdk_reports_in_one_line_and_judges_stay_apart(project):
    project.dataset(numbered(1))
    project.eval_of('record_usage("gpt-4o", 1000, 100)\nscore("x", Rubric("ok"))')
    project.pytest().exits(0)
    (result,) = project.report()["results"]
    assert result["usage"]["cost"] == pytest.approx((1000 * 2.5 + 100 * 10) / 1e6)
    assert (result["usage"]["input_tokens"], result["judge_usage"]["input_tokens"]) == (1000, 100)
