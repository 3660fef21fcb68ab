"""The llm fixture against an endpoint that misbehaves in each way that real ones do."""

import itertools
import json
import socket
import time

import pytest
from support.endpoint import Http, completion, in_turn, last_message, verdict
from support.project import numbered

CHAT = "score(llm.chat(case.input), Equals())"


def test_a_reply_is_text_with_usage_and_tool_calls(project, endpoint):
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"n": 2}'}}
    endpoint.app = lambda request: completion("hi", tool_calls=[call], tokens=(1000, 500))
    project.policy("models: {app: {name: gpt-4o-mini, params: {seed: 7, temperature: 1}}}")
    project.dataset(numbered(1))
    project.eval_of(
        """
        reply = llm.chat([{"role": "user", "content": "x"}], temperature=0)
        assert isinstance(reply, str) and reply.usage.tokens == 1500
        assert [(call.name, call.arguments) for call in reply.tool_calls] == [("find", {"n": 2})]
        score(reply, Equals("hi"))
        """
    )
    project.pytest().exits(0)
    assert (endpoint.requests[0]["seed"], endpoint.requests[0]["temperature"]) == (7, 0)
    (result,) = project.report()["results"]
    assert result["usage"]["cost"] == pytest.approx((1000 * 0.15 + 500 * 0.6) / 1e6)
    assert result["trace"][0]["input"] == endpoint.requests[0]


def test_an_unknown_price_is_unknown_until_the_policy_gives_it(project):
    project.policy("models: {app: homemade}")
    project.dataset(numbered(1))
    project.eval_of(CHAT)
    project.pytest().exits(0, "price unknown")
    assert project.report()["results"][0]["usage"]["cost"] is None
    project.policy("models: {app: homemade}\nprices: {homemade: {input: 1, output: 10}}")
    project.pytest().exits(0)
    assert project.report()["results"][0]["usage"]["cost"] == pytest.approx(300 / 1e6)


def test_a_prompt_has_parameters_and_a_system_message(project, endpoint):
    project.write(
        "prompts/a.md", "---\ntemperature: 0.5\nsystem: Be {{ tone }}.\n---\n{{ text }}\n"
    )
    project.dataset([{"input": "{{ 1 + 1 }} <b>"}])
    project.eval_of(
        'score(await llm.aprompt("a", tone="kind", text=case.input), Equals(case.input))'
    )
    project.pytest().exits(0)
    assert endpoint.requests[0]["temperature"] == 0.5
    assert endpoint.requests[0]["messages"][0] == {"role": "system", "content": "Be kind."}


@pytest.mark.parametrize(
    ("name", "text", "code", "message"),
    [
        ("reply", "---\nseed: 1\n---\nHi\n{{ q }", 4, "prompts/reply.md:5: unexpected '}'"),
        ("reply", "---\nseed: [1\n---\nHi", 4, "prompts/reply.md:3: is not valid YAML"),
        ("reply", "---\nseed: 1\nHi", 4, "prompts/reply.md:1: the front matter never ends"),
        ("reply", "Hi\n{{ question }}", 1, "prompts/reply.md:2: 'question' is undefined"),
        ("replies", "Hi", 1, "no such prompt. Did you mean 'replies'?"),
    ],
)
def test_a_broken_prompt_is_one_message_and_no_call(project, endpoint, name, text, code, message):
    project.write(f"prompts/{name}.md", text)
    project.dataset(numbered(5))
    project.eval_of('score(llm.prompt("reply", q=case.input), Equals())')
    done = project.pytest().exits(code, message)
    assert done.out.count("prompts/reply.md") == 1
    assert endpoint.requests == []


def test_models_runs_one_eval_on_each(project, endpoint):
    project.dataset(numbered(2))
    project.eval_of(CHAT, marker='"cases", models=["small", "large"], concurrency=4')
    project.pytest().exits(0, "test_it[small]", "test_it[large]")
    assert (
        sorted(request["model"] for request in endpoint.requests) == ["large"] * 2 + ["small"] * 2
    )


def test_every_passing_fault_is_retried(project, endpoint):
    error = {"error": {"message": "upstream failed", "code": 502}}
    faults = [
        Http(500, error),
        Http(502, "<html>Bad gateway</html>"),
        Http(None),
        Http(200, error),
        Http(200, "<html>Sign in</html>"),
        Http(200, '{"choices": [{"mess'),
        Http(200, {"choices": []}),
        Http(200, {"choices": [{}]}),
        Http(429, "", {"retry-after": "1"}),
        completion("q", "length"),
    ]
    scripts = {f"q{n}": in_turn(fault, f"q{n}") for n, fault in enumerate(faults)}
    endpoint.app = lambda request: scripts[last_message(request)](request)
    project.policy("concurrency: 10")
    project.dataset(numbered(len(faults)))
    project.eval_of(CHAT)
    project.pytest().exits(0, "10 passed")
    assert len(endpoint.requests) == 20


def test_retry_after_is_honoured(project, endpoint):
    times, script = [], in_turn(Http(429, "", {"retry-after": "1"}), "q0")
    endpoint.app = lambda request: times.append(time.monotonic()) or script(request)
    project.dataset(numbered(1))
    project.eval_of(CHAT)
    project.pytest().exits(0)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("retries", "wait", "requests"), [(0, 86400, 1), (6, 86400, 1), (0, 0, 1), (2, 0, 3)]
)
def test_a_lasting_rate_limit_ends_the_run(project, endpoint, retries, wait, requests):
    endpoint.app = lambda request: Http(429, "", {"retry-after": wait})
    project.policy(f"retries: {retries}")
    project.dataset(numbered(3))
    project.eval_of(CHAT)
    project.pytest().exits(1, "rate limited")
    assert len(endpoint.requests) == requests


def test_the_limiter_narrows_to_what_the_endpoint_takes(project, endpoint):
    endpoint.latency = 0.05
    busy = Http(429, "", {"retry-after-ms": 50})
    endpoint.app = lambda request: busy if endpoint.open > 4 else last_message(request)
    project.policy("concurrency: 32")
    project.dataset(numbered(200))
    project.eval_of(CHAT)
    project.pytest().exits(0, "200 passed")
    assert len(endpoint.requests) < 280


def test_a_request_has_the_headers_that_the_sdk_itself_sends(project, endpoint):
    project.dataset(numbered(1))
    own = (
        "openai.OpenAI().chat.completions.create(model='gpt-4o-mini', messages=[{'content': 'a'}])"
    )
    project.eval_of(f"{own}\n{CHAT}", before="import openai")
    given = {"OPENAI_ORG_ID": "org-1", "OPENAI_CUSTOM_HEADERS": "x-team: a\nauthorization: Token b"}
    project.pytest(**given).exits(0)
    theirs, ours = ({k.lower(): v for k, v in sent.items()} for sent in endpoint.headers)
    assert ours["x-team"] == "a" and ours["openai-organization"] == "org-1"
    for name in theirs.keys() - {"user-agent", "content-length", "connection"}:
        assert name.startswith("x-stainless") or ours[name] == theirs[name]


def test_a_redirect_is_followed(project, endpoint):
    endpoint.app = in_turn(Http(307, "", {"location": "/moved/chat/completions"}), "q0")
    project.dataset(numbered(1))
    project.eval_of(CHAT)
    project.pytest().exits(0, "1 passed")
    assert project.report()["results"][0]["usage"].get("retries", 0) == 0


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:PORT/v1", "http://[::1/v1", "http://127.0.0.1:99999"]
)
def test_a_mistyped_address_stops_the_run_with_one_message(project, url):
    project.dataset(numbered(3))
    project.eval_of(CHAT)
    project.pytest(OPENAI_BASE_URL=url).exits(1, "could not be judged", "OPENAI_BASE_URL")


def closed_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{probe.getsockname()[1]}/v1"


@pytest.mark.parametrize("concurrency", ["1", "8"])
@pytest.mark.parametrize(
    ("answer", "env", "message"),
    [
        (None, {"OPENAI_API_KEY": None}, "OPENAI_API_KEY is not set"),
        (None, {"OPENAI_BASE_URL": closed_port}, "cannot reach http://127.0.0.1"),
        (Http(401, {"error": {"message": "Bad key sk-test-0123456789"}}), {}, "refused the key"),
        (Http(429, {"error": {"code": "insufficient_quota"}}), {}, "is out of quota"),
    ],
)
def test_an_unusable_endpoint_stops_the_run_once(
    project, endpoint, answer, env, message, concurrency
):
    endpoint.app = lambda request: answer
    project.dataset(numbered(50))
    project.eval_of(CHAT)
    env = {name: value and value() for name, value in env.items()}
    done = project.pytest("--llmeval-concurrency", concurrency, **env).exits(1, message)
    assert " ".join(done.out.split()).count(message) == 1
    assert "sk-test" not in done.out
    assert len(endpoint.requests) <= 8
    assert project.report()["gate"]["verdict"] == "unjudged"


def test_a_rejected_request_costs_only_its_case_but_is_never_a_pass(project, endpoint):
    too_long = Http(400, {"error": {"message": "context too long"}})
    endpoint.app = lambda request: (
        too_long if last_message(request) == "q1" else last_message(request)
    )
    project.dataset(numbered(3))
    project.eval_of(CHAT)
    project.pytest().exits(1, "context too long", "1 failed, 2 passed", "could not be judged")
    assert len(endpoint.requests) == 3


def test_by_default_only_judges_are_cached(project, endpoint):
    project.dataset(numbered(3))
    project.eval_of('score(llm.chat(case.input), Rubric("ok"))')
    project.pytest().exits(0)
    project.pytest().exits(0, "Judges: 3 calls (3 cached or replayed)")
    assert (len(endpoint.app_requests), len(endpoint.judge_requests)) == (6, 3)
    project.pytest("--llmeval-cache", "off").exits(0)
    assert len(endpoint.judge_requests) == 6


def test_the_cache_tells_models_apart(project, endpoint):
    endpoint.judge = lambda request: verdict("pass" if request["model"] == "judge-a" else "fail")
    project.dataset(numbered(1))
    project.eval_of('score("x", Rubric("ok", model=os.environ["JUDGE"]))')
    project.pytest(JUDGE="judge-a").exits(0)
    project.pytest(JUDGE="judge-b").exits(1)


def test_each_trial_and_repeat_has_its_own_cached_reply(project, endpoint):
    answers = itertools.count()
    endpoint.app = lambda request: str(next(answers))
    project.policy("cache: all")
    project.dataset(numbered(1))
    project.eval_of("score([llm.chat('x'), llm.chat('x')], IsJson())")
    for _ in range(2):
        project.pytest("--llmeval-trials", "3").exits(0)
        outputs = [result["output"] for result in project.report()["results"]]
        assert outputs == [["0", "1"], ["2", "3"], ["4", "5"]]
    assert len(endpoint.requests) == 6


def test_a_corrupt_cache_is_a_miss(project, endpoint):
    project.write(".llmeval/cache/replies.sqlite", b"not a database" * 100)
    project.dataset(numbered(2))
    project.eval_of('score(case.input, Rubric("ok"))')
    project.pytest().exits(0, "The cache was corrupt")
    project.pytest().exits(0, "2 cached")


def test_recordings_replay_with_no_key_and_no_connection(project, endpoint):
    project.dataset(numbered(3))
    project.eval_of('score(llm.chat(os.environ.get("ASK", case.input)), Equals(), Rubric("ok"))')
    project.pytest("--llmeval-record").exits(0, "Recorded 30 replies")
    project.run("rm", "-r", ".llmeval")
    endpoint.requests.clear()
    project.update("--llmeval-replay", OPENAI_API_KEY=None, OPENAI_BASE_URL=closed_port())
    project.pytest("--llmeval-replay", ASK="other").exits(1, "no recording of this request")
    assert endpoint.requests == []
    project.dataset(numbered(4))
    project.pytest("--llmeval-replay", "--llmeval-record", "--llmeval-trials=1").exits(0)
    assert len(endpoint.requests) == 2


def test_no_key_reaches_a_file(project, endpoint):
    key = project.env["OPENAI_API_KEY"]
    endpoint.judge = lambda request: verdict(reason=f"it leaks {key}")
    project.policy("cache: all")
    project.dataset(numbered(1))
    project.eval_of('score(llm.chat(os.environ["OPENAI_API_KEY"]), Rubric("ok"))')
    project.update("--llmeval-record")
    assert project.report()["results"][0]["output"] == "[masked]"
    files = [path for path in project.root.rglob("*") if path.is_file()]
    assert [path for path in files if key.encode() in path.read_bytes()] == []


def test_another_makers_model_names_its_provider_and_not_openais_key(project):
    project.dataset(numbered(1))
    project.eval_of("score(llm.chat(case.input, model='claude-haiku-5-5'), Equals())")
    project.pytest(OPENAI_API_KEY=None).exits(1, "{provider: anthropic, name: claude-haiku-5-5}")


def test_a_recording_with_too_few_trials_says_so_though_it_holds_no_request(project):
    project.dataset(numbered(1))
    project.eval_of("score(llm.chat(case.input), Equals())")
    project.pytest("--llmeval-record", "--llmeval-trials=1").exits(0)
    (file,) = (project.root / "recordings").iterdir()
    file.write_text(json.dumps(json.loads(file.read_text()) | {"request": None}))
    project.pytest("--llmeval-replay", "--llmeval-trials=2").exits(1, "or not in trial 2")
