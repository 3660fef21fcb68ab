"""Calls that the application makes through its own OpenAI client, or another SDK."""

import gzip
import json
import os
import signal
import textwrap

import pytest
from support.endpoint import Http, completion, in_turn, last_message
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


def test_a_replay_refuses_a_call_at_import_and_serves_it_in_a_fixture(project, endpoint):
    project.dataset(numbered(1))
    asking = CALLS["create"].replace("case.input", "'q0'")
    project.write("app.py", f"import openai\ntry:\n    {asking}\nexcept Exception:\n    pass\n")
    project.eval_of("score(app.text, Equals())", "case, score", before="import app")
    said = "app.py:3: a model was called before any eval ran"
    assert "_base_client" not in project.pytest("--llmeval-replay").exits(2, said).out
    project.write("conftest.py", "import app")
    project.pytest("--llmeval-replay").exits(4, said)
    assert not endpoint.requests

    project.write("conftest.py", "")
    fixture = "@pytest.fixture(scope='session')\ndef app():\n    import app\n    return app"
    project.eval_of("score(app.text, Equals())", "case, score, app", before=fixture)
    for option in ("--llmeval-record", "--llmeval-replay"):
        project.pytest(option, "--llmeval-trials=1").exits(0)
    assert len(endpoint.requests) == 1


def test_one_recorded_reply_does_not_answer_a_second_request(project, endpoint):
    endpoint.app = in_turn("first", "second")
    project.dataset(numbered(1))
    asking = "llm.chat(case.input)"
    project.eval_of(f"score({asking}, Matches('.'))")
    project.pytest("--llmeval-record", "--llmeval-trials=1").exits(0)
    project.eval_of(f"score({asking} + {asking}, Matches('.'))")
    project.pytest("--llmeval-replay-unchanged").exits(0)
    assert project.report()["results"][0]["output"] == "firstsecond"
    project.pytest("--llmeval-replay").exits(1, "It was recorded, but not so often")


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


BODY = 'dict(model="gpt-4o-mini", messages=[{"role": "user", "content": case.input}], stream=case["stream"])'
PLAIN = f"""
import aiohttp, httpx2, requests, urllib.request, urllib3
async def through_aiohttp(url, body):
    async with aiohttp.ClientSession(raise_for_status=True) as session, session.post(url, json=body) as got:
        return b"".join([line async for line in got.content]).decode()
def post(case, path="/chat/completions"):
    url, body = os.environ["OPENAI_BASE_URL"] + path, {BODY}
    match case["client"]:
        case "aiohttp":
            return asyncio.run(through_aiohttp(url, body))
        case "httpx2":
            return httpx2.post(url, json=body).raise_for_status().text
        case "requests":
            (got := requests.post(url, json=body, stream=case["stream"])).raise_for_status()
            return got.text
        case "urllib3":
            assert (got := urllib3.request("POST", url, json=body)).status == 200
            return got.data.decode()
    return urllib.request.urlopen(url, json.dumps(body).encode()).read().decode()
"""
CLIENTS = [
    {"id": f"{client}-{stream}", "input": f"{client}-{stream}", "client": client, "stream": stream}
    for client in ("aiohttp", "httpx2", "requests", "urllib3", "urllib")
    for stream in (False, True)
]


def test_plain_http_clients_are_seen_through_compression_and_replayed(project, endpoint):
    def compressed(request):
        answer = streaming(request) if request["stream"] else completion("whole")
        text = answer.body if request["stream"] else json.dumps(answer.body)
        return Http(200, gzip.compress(text.encode()), {"content-encoding": "gzip"})

    endpoint.app = lambda r: streaming(r) if "urllib-" in last_message(r) else compressed(r)
    project.dataset(CLIENTS)
    project.eval_of(
        """score(post(case), Contains('"choices"'), ContainsNone("later"))""", before=PLAIN
    )
    for option in ("--llmeval-record", "--llmeval-replay"):
        project.pytest(option, "--llmeval-trials=1").exits(0, "10 calls", "1,200 tokens")
    assert len(endpoint.requests) == 10


@pytest.mark.parametrize(("status", "ending"), [(503, "error"), (None, "error"), (500, "failed")])
def test_a_service_that_is_down_is_no_regression_but_its_bug_is(project, endpoint, status, ending):
    endpoint.other = lambda path, request: Http(status)
    project.dataset(CLIENTS[::2])
    project.eval_of("score(post(case, '/answer'), Matches('.'))", before=PLAIN)
    project.pytest("--tb=line").exits(1)
    assert {result["status"] for result in project.report()["results"]} == {ending}
    assert project.report()["gate"]["verdict"] == ("blocked" if status == 500 else "unjudged")


def test_the_user_can_declare_an_outage(project):
    project.policy("outages: [Busy]")
    project.dataset(numbered(4))
    project.eval_of(
        "raise [Outage(), Down(), VeryBusy(), ValueError()][int(case.id[1])]",
        before="class Down(Outage): pass\nclass Busy(Exception): pass\nclass VeryBusy(Busy): pass",
    )
    project.pytest("--tb=line").exits(1, "could not be judged")
    assert [result["status"] for result in project.report()["results"]] == [
        *["error"] * 3,
        "failed",
    ]


def test_an_apology_for_an_outage_is_not_scored_as_a_miss(project, endpoint):
    endpoint.app = lambda request: Http(500, "", {"x-should-retry": "true", "retry-after-ms": 1})
    project.dataset(numbered(1))
    body = f"try:\n    {CALLS['create']}\nexcept openai.APIError:\n    text = 'Sorry'\nscore(text, Equals())"
    project.eval_of(body, before="import openai")
    project.pytest().exits(1, "could not be judged", "it missed after a call failed", "HTTP 500")


def test_an_empty_balance_is_one_message(project, endpoint):
    endpoint.app = lambda _: Http(400, {"error": {"message": "Your credit balance is too low."}})
    project.dataset(numbered(20))
    project.eval_of(f"{CALLS['create']}\nscore(text, Equals())", before="import openai")
    project.pytest().exits(1, "is out of quota")
    assert len(endpoint.requests) == 1


def test_a_refusal_that_the_application_handles_is_scored_and_replayed(project, endpoint):
    endpoint.app = lambda _: Http(400, {"error": {"code": "content_filter", "message": "Filtered"}})
    project.dataset(numbered(1))
    body = f"try:\n    {CALLS['create']}\nexcept openai.BadRequestError as error:\n    score(error.code, Equals('content_filter'))"
    project.eval_of(body, before="import openai")
    project.pytest("--llmeval-record", "--llmeval-trials=1").exits(0)
    project.pytest("--llmeval-replay").exits(0)
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize("way", ["create", "async"])
@pytest.mark.usefixtures("any_isolation")
def test_no_case_is_lost_to_a_rate_limit(project, endpoint, way):
    endpoint.latency = 0.1
    endpoint.app = lambda request: Http(429) if endpoint.open > 4 else last_message(request)
    project.policy("concurrency: 16\ngate: {metrics: {retry_rate: {ceiling: 0}}}")
    project.dataset(numbered(48))
    call = CALLS[way].replace("OpenAI()", "OpenAI(max_retries=0)")
    project.eval_of(f"{call}\nscore(text, Equals())", before="import openai")
    project.pytest().exits(0, "48 passed", "Application: 48 calls")


def test_a_worker_that_dies_gives_up_its_place_at_the_limiter(project, endpoint):
    def app(request):
        if len(endpoint.requests) == 1:
            return Http(429, "", {"retry-after-ms": 1})
        if last_message(request) == "q0":
            os.kill(int((project.root / "pid").read_text()), signal.SIGKILL)
        return last_message(request)

    endpoint.app = app
    project.dataset(numbered(2))
    body = f"with open('pid', 'w') as file: file.write(str(os.getpid()))\n{CALLS['create']}\nscore(text, Equals())"
    project.eval_of(body, before="import openai")
    project.pytest().exits(1, "1 failed, 1 passed")


def test_the_applications_own_route_in_a_test_client_is_no_model_call(project):
    project.dataset(numbered(1))
    project.eval_of(
        f"""
        app = fastapi.FastAPI()
        app.post("/v1/chat/completions")(lambda: "q0")
        score(TestClient(app).post("/v1/chat/completions", json={ASK})).json(), Equals())
        """,
        before="import fastapi\nfrom fastapi.testclient import TestClient",
    )
    project.pytest("--llmeval-replay").exits(0)
    assert "usage" not in project.report()["results"][0]


def test_a_call_that_cannot_be_replayed_is_refused(project, endpoint):
    endpoint.other = lambda path, request: Http(200, {"text": "q0", "id": "f"})
    project.dataset(numbered(2))
    project.eval_of(
        """
        if case.id == "c0": client.audio.transcriptions.create(model="whisper-1", file=b"sound")
        else: client.files.create(file=b"text", purpose="batch")
        score("x", Equals("x"))
        """,
        before="import openai\nclient = openai.OpenAI()",
    )
    project.pytest("--llmeval-record", "--llmeval-trials=1").exits(0, "1 call", "price unknown")
    for case in ("c0", "c1"):
        project.pytest("--llmeval-replay", "-k", case, OPENAI_API_KEY=None).exits(
            1, "cannot be replayed"
        )
    assert len(endpoint.requests) == 2


@pytest.mark.parametrize("call", ["text = llm.chat(case.input)", CALLS["create"]])
def test_a_missed_recording_shows_the_difference_which_can_be_ignored(project, endpoint, call):
    project.dataset(numbered(1))
    dated = call.replace("case.input", "f\"Today is {os.environ['DAY']}. {case.input}\"")
    project.eval_of(f"{dated}\nscore(text, Contains())", before="import openai")
    project.pytest("--llmeval-record", "--llmeval-trials=2", DAY="2027-01-02").exits(0)
    (recording,) = project.root.glob("recordings/*")
    assert recording.read_text().count('"request"') == 1
    said = "messages[0].content was 'Today is 2027-01-02. q0' and is 'Today is 2027-01-03. q0'"
    project.pytest("--llmeval-replay", DAY="2027-01-03").exits(1, said, "replay_ignore")
    project.policy(r"replay_ignore: ['\d{4}-\d\d-\d\d']")
    project.pytest("--llmeval-replay", "--llmeval-trials=2", DAY="2027-01-03").exits(0)
    project.pytest("--llmeval-replay", DAY="Monday").exits(1, "no recording")
    assert len(endpoint.requests) == 2


def test_a_call_that_only_a_span_tells_of_makes_the_cost_unknown(project):
    project.policy("gate: {metrics: {cost: {ceiling: 1}}}")
    project.dataset(numbered(1))
    project.eval_of(
        """
        tracer, chat = trace.get_tracer("app"), {"gen_ai.operation.name": "chat", "gen_ai.request.model": "grpc", "gen_ai.response.id": "1"}
        found = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": "Oslo"}
        with tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}):
            with tracer.start_as_current_span("GET"), tracer.start_as_current_span("search", attributes=found):
                pass
            with tracer.start_as_current_span("seen", attributes=chat):
                text = llm.chat(case.input)
            time.sleep(0.01)
            with tracer.start_as_current_span("unseen", attributes=chat):
                pass
        score(text, Equals())
        """,
        before="from opentelemetry import trace",
    )
    project.pytest("--llmeval-record", "--llmeval-trials=1").exits(
        1, "1 call and 1 that only a span tells of", "cost is unknown"
    )
    agent, *steps = project.report()["results"][0]["trace"]
    assert [(step["name"], step["parent"]) for step in steps] == [
        (name, agent["id"]) for name in ("search", "gpt-4o-mini", "grpc")
    ]
    assert steps[0]["output"] == [{"content": "Oslo"}]
    project.pytest("--llmeval-replay").exits(
        1, "a call to grpc went through a client that llmeval does not see"
    )


def test_an_overload_inside_a_stream_is_an_outage_and_its_retry_replays(project, endpoint):
    overload = Http(200, 'data: {"error": {"message": "overloaded"}}\n\n', {"content-length": 999})
    endpoint.app = lambda request: overload if len(endpoint.requests) < 3 else streaming(request)
    project.policy("max_spend: 1")
    project.dataset(numbered(1))
    call = textwrap.indent(CALLS["stream"], " " * 8)
    body = f"text = 'Sorry'\nfor _ in range(int(os.environ['TRIES'])):\n    try:{call}\n    except openai.APIError: pass\nscore(text, Equals())"
    project.eval_of(body, before="import openai")
    project.pytest(TRIES=1).exits(1, "could not be judged", "it missed after a call failed")
    for option in ("--llmeval-record", "--llmeval-replay"):
        project.pytest(
            option, "--llmeval-trials=1", TRIES=1 + (option == "--llmeval-record")
        ).exits(0)


def test_a_stream_is_whole_at_its_last_event_though_the_connection_stays(project, endpoint):
    endpoint.app = lambda request: Http(200, streaming(request).body, {"content-length": 10**6})
    project.policy("timeout: 20")
    project.dataset(numbered(1))
    project.eval_of(f"{CALLS['stream']}\nscore(text, Equals())", before="import openai")
    project.pytest().exits(0, "120 tokens")


def test_cookies_reach_the_application(project, endpoint):
    cookies = {"set-cookie": "a=1", "Set-Cookie": "b=2"}
    endpoint.app = lambda request: Http(200, completion("x").body, cookies)
    project.dataset(numbered(1))
    project.eval_of(
        f"""
        url, body = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {ASK})
        async with aiohttp.ClientSession() as session:
            got = [await session.post(url, json=body), requests.post(url, json=body), httpx2.post(url, json=body)]
        score([sorted(dict(each.cookies)) for each in got], Equals([["a", "b"]] * 3))
        """,
        before=PLAIN,
    )
    project.pytest().exits(0, "3 calls")


def test_a_replay_tells_apart_what_only_the_path_names(project, endpoint):
    endpoint.any = lambda path, request: completion("q0")
    project.dataset(numbered(1))
    client = 'openai.AzureOpenAI(api_version="1", api_key="k", azure_endpoint=os.environ["OPENAI_BASE_URL"], azure_deployment=os.environ["WHICH"])'
    project.eval_of(
        f"{CALLS['create'].replace('openai.OpenAI()', client)}\nscore(text, Equals())",
        before="import openai",
    )
    project.pytest("--llmeval-record", "--llmeval-trials=1", WHICH="old").exits(0)
    project.pytest("--llmeval-replay", WHICH="old").exits(0)
    project.pytest("--llmeval-replay", WHICH="new").exits(1, "the path was '/old/chat/completions'")


def test_a_fallback_from_a_retired_model_replays(project, endpoint):
    endpoint.app = lambda request: Http(404) if request["model"] == "retired" else "q0"
    project.dataset(numbered(1))
    first = CALLS["create"].replace("gpt-4o-mini", "retired")
    body = f"try:\n    {first}\nexcept openai.NotFoundError:\n    {CALLS['create']}\nscore(text, Equals())"
    project.eval_of(body, before="import openai")
    for option in ("--llmeval-record", "--llmeval-replay"):
        project.pytest(option, "--llmeval-trials=1").exits(0)
    assert len(endpoint.requests) == 2


def test_a_key_in_a_requests_body_is_masked(project):
    project.dataset(numbered(1))
    source = '{"data_sources": [{"authentication": {"key": "search" + "-0123456789"}}]}'
    project.eval_of(
        f"openai.OpenAI().chat.completions.create(**{ASK}, extra_body={source}))\nscore('x', Equals('x'))",
        before="import openai",
    )
    project.pytest("--llmeval-record", "--llmeval-trials=1").exits(0)
    assert not [p for p in project.root.rglob("*.json*") if b"search-0123456789" in p.read_bytes()]
