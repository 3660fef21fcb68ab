"""Traces, `explain`, `search`, the OpenTelemetry export and masking."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.endpoint import Endpoint, completion
from support.judging import material, reply
from support.project import Project

from pytest_llmeval import Case, traceable
from pytest_llmeval.config.policy import parse_policy
from pytest_llmeval.errors import InputError
from pytest_llmeval.runtime.context import Trial, own_trial

APPLICATION = """
@traceable(kind="tool")
def look_up(topic, api_key):
    return {"year": os.environ.get("YEAR", "1889"), "owner": "ACCT-12345", "confidence": 0.4}

@traceable(kind="agent")
def historian(llm, topic):
    llm.chat("which tool?")
    return f"The Eiffel Tower was finished in {look_up(topic, 'hunter2')['year']}."
"""
PASSAGE = "The Eiffel Tower was finished in 1889, for the World's Fair."


def fact_checker(request):
    shown = material(request)
    if "output" in shown:
        return reply(claims=[shown["output"]])
    if "1889" in shown["claims"]:
        return reply(verdicts=[{"quote": PASSAGE, "reason": "Same year.", "verdict": "supported"}])
    said = {
        "quote": PASSAGE,
        "reason": "The claim says 1899, the knowledge 1889.",
        "verdict": "contradicted",
    }
    return reply(verdicts=[said])


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """A run in which the application got a year wrong that its baseline had right."""
    project = Project(tmp_path_factory.mktemp("evidence"), endpoint := Endpoint())
    call = {"id": "t1", "function": {"name": "look_up", "arguments": '{"topic": "tower"}'}}
    endpoint.app, endpoint.judge = lambda request: completion(None, tool_calls=[call]), fact_checker
    project.policy("mask: ['ACCT-\\d+']\ngate: {trials: 1}")
    project.write("facts/paris.md", f"{PASSAGE}\n")
    project.write("facts/rome.md", "The Colosseum opened in the year 80.\n")
    project.dataset(
        [{"id": "tower", "input": "When?\x1b[2J\n::error::x", "metadata": {"topic": "paris"}}]
    )
    body = 'score(historian(llm, case.input), FactCheck(knowledge="facts"), Contains("Tower"))'
    project.eval_of(body, before=APPLICATION)
    project.update()
    project.pytest(YEAR="1899").exits(1)
    yield project
    endpoint.close()


def test_a_wrong_year_is_explained_down_to_the_claim_the_passage_and_the_comparison(ran):
    done = ran.llmeval("explain", "tower").exits(0, "Quality gate blocked", "fact_check: miss")
    done.says(
        "baseline's output: The Eiffel Tower was finished in 1889.",
        "baseline: 1 now: 0",
        "item: The Eiffel Tower was finished in 1899.",
        f"passage: {PASSAGE}",
        "source: paris.md",
        "reason: contradicted: The claim says 1899, the knowledge 1889.",
        "> system: Check each numbered claim",
        '< reply: {"verdicts":',
        '< reply calls: look_up({"topic": "tower"})',
        "api_key: [masked]",
        "owner: [masked]",
    )
    assert "\x1b" not in done.out and not any(
        line.strip().startswith("::") for line in done.out.splitlines()
    )
    ran.llmeval("explain", "tower", "--full").exits(
        0, '"response_format": {', '"prompt_tokens": 100'
    )
    ran.llmeval("explain", "towr").exits(2, "Did you mean 'tower'?")
    stored = b"".join(
        path.read_bytes() for path in ran.root.glob(".llmeval/**/*") if path.is_file()
    )
    assert b"ACCT-1" not in stored and b"hunter2" not in stored


def test_search_finds_scores_by_metric_outcome_metadata_and_words(ran):
    def found(*arguments):
        return [
            row["metric"]
            for row in json.loads(ran.llmeval("search", *arguments, "--json").exits(0).out)
        ]

    assert found("--where", "topic=Paris") == ["fact_check", "contains"]
    assert found("KNOWLEDGE", "1899") == found("--outcome", "miss") == ["fact_check"]
    assert (
        found("--metric", "contains", "--outcome", "miss") == found("--where", "topic=rome") == []
    )
    ran.llmeval("search", "--metric", "fact_chek").exits(2, "Did you mean 'fact_check'?")


def test_traces_reach_a_collector_under_the_gen_ai_names(ran):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200 if self.path == "/v1/traces" else 400)
            self.end_headers()

    def attributes(holder):
        return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        ran.llmeval("traces", OTEL_EXPORTER_OTLP_ENDPOINT=url).exits(0, "Sent 8 spans")
        ran.llmeval("traces", "--endpoint", f"{url}/wrong", "--content").exits(1, "took 0 spans")
        server.shutdown()
    assert (
        b"Eiffel" not in received[0] and b"Eiffel" in received[1] and b"ACCT-1" not in received[1]
    )
    (batch,) = ExportTraceServiceRequest.FromString(received[0]).resource_spans[0].scope_spans
    spans = {span.name: span for span in batch.spans}
    agent, chat = spans["invoke_agent historian"], spans["chat gpt-4o-mini"]
    assert chat.parent_span_id == spans["execute_tool look_up"].parent_span_id == agent.span_id
    assert (
        attributes(chat).items()
        >= {"gen_ai.request.model": "gpt-4o-mini", "gen_ai.usage.input_tokens": 100}.items()
    )
    event = spans["test_it"].events[0]
    assert (event.name, attributes(event)["gen_ai.evaluation.score.label"]) == (
        "gen_ai.evaluation.result",
        "miss",
    )


@pytest.mark.parametrize(
    ("pattern", "message"), [("(a", "no regular expression"), ("a*", "matches empty text")]
)
def test_a_bad_mask_is_refused_with_its_line(pattern, message):
    with pytest.raises(InputError, match=f"policy:3: .*{message}"):
        parse_policy(f"mask:\n  - fine\n  - '{pattern}'\n".encode(), "policy")


@pytest.fixture(params=["in an eval", "outside"])
def spans(request):
    """The trace as (name, parent's name, output, error), or None where nothing is traced."""
    trial = Trial("test", Case(id="c", input="q")) if request.param == "in an eval" else None
    token = own_trial.set(trial)

    def listed():
        names = {span.id: span.name for span in trial.spans}
        return [(s.name, names.get(s.parent), s.output, s.error) for s in trial.spans]

    yield trial and listed
    own_trial.reset(token)


@traceable
def inner(value):
    return value


def test_a_generator_holds_its_own_calls_and_not_its_readers(spans):
    @traceable
    def stream():
        try:
            yield inner((yield "first"))
        except KeyError:
            yield "caught"
        return "done"

    source = stream()
    assert [next(source), inner("reader"), source.send("sent"), source.throw(KeyError())] == [
        "first",
        "reader",
        "sent",
        "caught",
    ]
    with pytest.raises(StopIteration, match="done"):
        next(source)
    assert not spans or spans() == [
        ("stream", None, ["first", "sent", "caught"], None),
        ("inner", None, "reader", None),
        ("inner", "stream", "sent", None),
    ]


def test_an_async_generator_is_traced_closed_early_and_fails_as_itself(spans):
    closed = []

    @traceable
    async def stream():
        try:
            yield inner("a")
            raise KeyError("lost")
        finally:
            closed.append(True)

    async def read():
        source = stream()
        assert await anext(source) == "a"
        await source.aclose()
        with pytest.raises(KeyError):
            assert [item async for item in stream()]

    asyncio.run(read())
    assert closed == [True, True]
    calls = ("inner", "stream", "a", None)
    assert not spans or spans() == [
        ("stream", None, ["a"], None),
        calls,
        ("stream", None, ["a"], "KeyError: 'lost'"),
        calls,
    ]


def test_methods_and_wrong_calls_behave_as_undecorated(spans):
    class Agent:
        @traceable
        @classmethod
        def named(cls, suffix):
            return cls.__name__ + suffix

    assert Agent.named("!") == "Agent!"
    with pytest.raises(TypeError, match=r"inner\(\) got an unexpected keyword"):
        inner(other=1)
    assert not spans or spans()[0] == ("named", None, "Agent!", None)
