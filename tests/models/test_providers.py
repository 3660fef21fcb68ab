"""`llm`, judges and embeddings on each provider, against its protocol on the simulated endpoint."""

import json
import re
import ssl
from collections import Counter

import pytest
from support.endpoint import Http, completion, in_turn, verdict
from support.project import numbered
from support.providers import KEYS, MODELS, NO_KEYS, error, point_at_loopback, python_with, reply

JUDGED = 'score(case.input, Rubric("ok"))'


@pytest.fixture(params=MODELS)
def provider(request, project):
    point_at_loopback(project)
    project.settings = (
        f"models: {{app: {{provider: {request.param}, name: '{MODELS[request.param]}'}}}}\n"
    )
    policy(project)
    return request.param


def policy(project, text=""):
    project.write("quality_gate.yaml", f"{project.settings}{text}")


def case_in(request):
    return re.search(r"q(\d+)", json.dumps(request))[0]


def test_a_judge_gives_a_verdict_only_from_a_whole_reply(project, endpoint, provider):
    def answer(path, request):
        return {
            "q0": reply(path, verdict()),
            "q1": reply(path, verdict("fail")),
            "q2": reply(path, verdict(), "refusal"),
            "q3": reply(path, verdict(), "length"),
            "q4": reply(path, '{"reason": "fine", "verdict": "perhaps"}'),
            "q5": Http(200, {"id": "nothing"}),
            "q6": error(path, 429, "Request too large: Limit 30000, Requested 45000"),
            "q7": limited(path),
        }[case_in(request)]

    def limited(path):
        early = sum(case_in(request) == "q7" for request in endpoint.requests) < 2
        return error(path, 429, "Slow down") if early else reply(path, verdict())

    endpoint.any = answer
    policy(project, "retries: 1")
    project.dataset(numbered(8))
    project.eval_of(JUDGED)
    project.pytest().exits(1, "could not be judged")
    outcomes, reasons = project.scores(field="outcome"), project.scores(field="reason")
    assert list(outcomes.values()) == ["pass", "miss", *["error"] * 5, "pass"]
    said = ["refused", "truncated", "is not one of", "no answer", "Request too large"]
    assert all(words in reasons[f"c{n}"] for n, words in enumerate(said, 2)), reasons
    assert Counter(map(case_in, endpoint.requests))["q6"] == 1
    usage = project.report()["results"][0]["judge_usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (100, 20) and usage["cost"] > 0

    asked, headers = endpoint.requests[0], {k.lower(): v for k, v in endpoint.headers[0].items()}
    match provider:
        case "anthropic":
            schema, key = asked["output_config"]["format"]["schema"], headers["x-api-key"]
        case "google":
            schema, key = asked["generationConfig"]["responseJsonSchema"], headers["x-goog-api-key"]
        case "bedrock":
            schema = json.loads(
                asked["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
            )
            key = headers["authorization"]
        case _:
            schema = asked["response_format"]["json_schema"]["schema"]
            key = headers["api-key" if provider == "azure" else "authorization"]
    assert schema["properties"]["verdict"]["enum"] == ["pass", "fail"]
    assert key.removeprefix("Bearer ") == list(KEYS.values())[list(MODELS).index(provider)]


BAD_KEYS = {
    "google": (400, "API key not valid. Please pass a valid API key."),
    "bedrock": (403, "The security token included in the request is invalid."),
}


def test_a_bad_key_is_one_message(project, endpoint, provider):
    endpoint.any = lambda path, _: error(path, *BAD_KEYS.get(provider, (401, "Bad key")))
    project.dataset(numbered(20))
    project.eval_of(JUDGED)
    done = project.pytest().exits(1, "refused the key", "could not be judged")
    assert (len(endpoint.requests), " ".join(done.out.split()).count("refused the key")) == (1, 1)


def test_llm_uses_tools_and_images_and_replays(project, endpoint, provider):
    def answer(path, request):
        return (
            reply(path, "done")
            if "sunny" in str(request)
            else reply(path, call=("weather", {"city": "Oslo"}))
        )

    endpoint.any = answer
    project.dataset(numbered(1))
    project.eval_of(
        """
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "Hi"}, image]}]
        tools = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
        first = llm.chat(messages, tools=tools, max_tokens=77)
        (call,) = first.tool_calls
        assert (call.name, call.arguments, first.finish_reason) == ("weather", {"city": "Oslo"}, "tool_calls")
        assert ("choices" in first.raw) == (os.environ["PROTOCOL"] == "openai")
        messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": "sunny"}]
        score(llm.chat(messages, tools=tools), Equals("done"))
        """
    )
    project.env["PROTOCOL"] = provider.replace("azure", "openai")
    project.pytest("--llmeval-record", "--llmeval-trials=1").exits(0, "2 calls, 240 tokens")
    first, second = map(json.dumps, endpoint.requests)
    expected = {
        "anthropic": ['"system": "Be brief."', '"media_type": "image/png", "data": "QUJD"', '"max_tokens": 77', '"input_schema"', '"tool_use_id": "t1"'],
        "google": ['"systemInstruction"', '"inlineData": {"mimeType": "image/png", "data": "QUJD"}', '"maxOutputTokens": 77', '"thoughtSignature": "c2ln"', '"functionResponse": {"name": "weather"'],
        "bedrock": ['"system": [{"text": "Be brief."}]', '"image": {"format": "png", "source": {"bytes": "QUJD"}}', '"maxTokens": 77', '"toolSpec"', '"toolResult": {"toolUseId": "t1"'],
    }.get(provider, ['"tool_call_id": "t1"'])  # fmt: skip
    assert [part for part in expected if part not in first + second] == []
    project.llmeval("explain", "c0").exits(0, "Be brief.", 'weather({"city": "Oslo"})', "sunny")
    project.pytest("--llmeval-replay", **NO_KEYS).exits(0, "2 cached or replayed")
    assert len(endpoint.requests) == 2


@pytest.mark.parametrize(
    ("model", "answer"),
    [
        ("{name: text-embedding-3-small}", lambda r: {"data": [{"embedding": [1, 0]}] * len(r["input"]), "usage": {"prompt_tokens": 5}}),
        ("{provider: azure, name: text-embedding-3-small}", lambda r: {"data": [{"embedding": [1, 0]}] * len(r["input"]), "usage": {"prompt_tokens": 5}}),
        ("{provider: google, name: gemini-embedding-001}", lambda r: {"embeddings": [{"values": [1, 0]}] * len(r["requests"]), "usageMetadata": {"promptTokenCount": 5}}),
        ("{provider: bedrock, name: 'amazon.titan-embed-text-v2:0'}", lambda r: {"embedding": [1, 0], "inputTextTokenCount": len(r["inputText"])}),
    ],
)  # fmt: skip
def test_embeddings_are_priced(project, endpoint, model, answer):
    point_at_loopback(project)
    endpoint.any = lambda _, request: Http(200, answer(request))
    project.policy(f"max_spend: 1\nmodels: {{embedding: {model}}}")
    project.dataset(numbered(1))
    project.eval_of('score("other", Similar())')
    project.pytest().exits(0)
    assert project.report()["results"][0]["judge_usage"]["cost"] > 0


def test_a_gateway_gets_its_headers_and_their_secret_is_masked(project, endpoint):
    point_at_loopback(project)
    endpoint.any = lambda path, _: reply(path, "pass-0123456789")
    headers = "{X-Team: evals, X-Pass: 'Basic ${GATE_PASS}'}"
    project.policy(f"models: {{app: {{provider: anthropic, name: a, headers: {headers}}}}}")
    project.dataset(numbered(1))
    project.eval_of('score(llm.chat("x"), Matches("."))')
    project.pytest().exits(1, "GATE_PASS is not set")
    project.pytest(GATE_PASS="pass-0123456789").exits(0)
    assert endpoint.headers[0].items() >= {("x-team", "evals"), ("x-pass", "Basic pass-0123456789")}
    assert project.report()["results"][0]["output"] == "[masked]"


SERVICE_ACCOUNT = """
import json, os, sys
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import rsa
key = rsa.generate_private_key(65537, 2048).private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
json.dump({"type": "service_account", "project_id": "p", "private_key": key.decode(), "client_email": "a@example.invalid", "token_uri": sys.argv[1]}, open("account.json", "w"))
"""


def test_with_no_key_each_clouds_own_chain_signs_in(project, endpoint):
    python, signed = python_with(project, "sdks"), {}
    python("-c", SERVICE_ACCOUNT, f"{endpoint.url}/token").exits(0)
    token = {"accessToken": "entra-0123456789", "expires_on": 4102444800}
    project.write("bin/az", f"#!/bin/sh\necho '{json.dumps(token)}'").chmod(0o755)

    def answer(path, _):
        if path.endswith("/token"):
            return Http(200, {"access_token": "vertex-0123456789", "expires_in": 3600})
        signed[path] = endpoint.headers[-1]["authorization"]
        return reply(path, "q0")

    endpoint.any = answer
    clouds = {
        name: {"provider": name, "name": MODELS[name]} for name in ("azure", "google", "bedrock")
    }
    project.policy(f"models: {json.dumps(clouds)}")
    project.dataset(numbered(1))
    project.eval_of(f'for name in {list(clouds)}: score(llm.chat("x", model=name), Equals())')
    vertex = {
        "GOOGLE_GENAI_USE_VERTEXAI": "true",
        "GOOGLE_CLOUD_PROJECT": "p",
        "GOOGLE_APPLICATION_CREDENTIALS": "account.json",
    }
    python(
        "-m", "pytest", PATH=f"{project.root}/bin:{project.env['PATH']}", **vertex, **NO_KEYS
    ).exits(0)
    assert signed.pop("/openai/v1/chat/completions") == "Bearer entra-0123456789"
    assert (
        signed.pop(
            "/v1/projects/p/locations/global/publishers/google/models/gemini-2.5-flash:generateContent"
        )
        == "Bearer vertex-0123456789"
    )
    assert re.match(
        r"AWS4-HMAC-SHA256 Credential=AKIDTESTONLY/\d+/eu-west-1/bedrock/",
        signed["/model/amazon.nova-micro-v1%3A0/converse"],
    )


def test_what_only_one_provider_says_is_understood(project, endpoint):
    quota = {"error": {"code": 429, "details": [{"retryDelay": "0.01s"}]}}
    filtered = {"error": {"code": "content_filter", "message": "The response was filtered."}}
    routed = {
        "error": {
            "code": 400,
            "message": "Provider returned error",
            "metadata": {"raw": '{"error": {"message": "The prompt is too long."}}'},
        }
    }
    scripts = {
        "q0": in_turn(Http(429, quota), "q0"),
        "q1": in_turn(completion("q", "insufficient_system_resource"), "q1"),
        "q2": in_turn(Http(400, filtered)),
        "q3": in_turn(Http(400, routed)),
    }
    endpoint.app = lambda request: scripts[case_in(request)](request)
    project.dataset(numbered(4))
    project.eval_of("score(llm.chat(case.input), IsRefusal() if case.id == 'c2' else Equals())")
    project.pytest().exits(
        1, "1 failed, 3 passed", "Provider returned error: The prompt is too long."
    )


def test_structured_output_is_given_up_only_where_it_is_unsupported(project, endpoint):
    def judge(request):
        if "json_schema" in str(request.get("response_format")):
            if request["model"] == "plain":
                return error("", 400, "response_format json_schema is not supported by this model")
            if case_in(request) == "q0":
                return error("", 400, "Failed to generate JSON. Please adjust your prompt.")
        return verdict()

    endpoint.judge = judge
    project.dataset(numbered(3))
    project.eval_of('score(case.input, Rubric("ok", model=os.environ["JUDGE"]))')
    for name, forms in (("able", "SOSS"), ("plain", "SOOO")):
        endpoint.requests.clear()
        done = project.pytest(JUDGE=name).exits(0)
        assert "".join(r["response_format"]["type"][5].upper() for r in endpoint.requests) == forms
        assert ("takes no JSON schema" in done.out) == (name == "plain")


def test_a_judge_that_takes_no_system_message_works(project, endpoint):
    def answer(path, request):
        if request["messages"][0]["role"] == "system":
            return error(path, 400, "'messages[0].role' does not support 'system' with this model.")
        return reply(path, verdict())

    endpoint.any = answer
    project.dataset(numbered(2))
    project.eval_of(JUDGED)
    project.pytest().exits(0)
    assert [len(request["messages"]) for request in endpoint.requests] == [2, 1, 1]


def test_an_untrusted_certificate_names_the_remedy(project, endpoint):
    subject = ("-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1")
    project.run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        "k.pem",
        "-out",
        "c.pem",
        *subject,
    ).exits(0)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(project.root / "c.pem", project.root / "k.pem")
    endpoint.secure(context)
    project.env["OPENAI_BASE_URL"] = endpoint.url
    project.dataset(numbered(1))
    project.eval_of("score(llm.chat(case.input), Equals())")
    project.pytest().exits(1, "is not trusted", "SSL_CERT_FILE")
    project.pytest(SSL_CERT_FILE="c.pem").exits(0)
