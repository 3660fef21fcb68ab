"""The providers' real SDKs, as an application calls them."""

import base64
import json
import re

import pytest
from support.endpoint import Http
from support.project import numbered, shared_rows
from support.providers import NO_KEYS, as_stream, error, python_with, reply

from pytest_llmeval.gate.diagnosis.traces import Reading
from pytest_llmeval.runs.report import read_report

NO_AWS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
CALLER = '''
"""Sends a recorded request through its provider's SDK, and returns all that the SDK gives."""
import asyncio, json, os, re, urllib.parse
import anthropic, boto3
from google import genai

def dumped(value):
    return value.model_dump(mode="json", exclude={"sdk_http_response"}, warnings=False)

def bedrock(row, url):
    client = boto3.client("bedrock-runtime", endpoint_url=url)
    _, _, model, method = map(urllib.parse.unquote, row["path"].split("/"))
    given = {"body": json.dumps(row["request"])} if "invoke" in method else row["request"]
    got = getattr(client, method.replace("invoke", "invoke_model").replace("-", "_"))(modelId=model, **given)
    del got["ResponseMetadata"]
    if method == "invoke":
        return json.loads(got["body"].read())
    return got if method == "converse" else repr(list(got.get("stream") or got["body"]))

def request(row, url, waits):
    asked = dict(row["request"])
    if row["provider"] == "anthropic":
        client = (anthropic.AsyncAnthropic if waits else anthropic.Anthropic)(base_url=url)
        own = {name: asked.pop(name) for name in ("model", "max_tokens", "messages", "stream") if name in asked}
        return client, (client.beta if "beta" in row["path"] else client).messages.create(**own, extra_body=asked)
    client = genai.Client(http_options={"base_url": url})
    api = client.aio if waits else client
    if "interactions" in row["path"]:
        return client, api.interactions.create(**asked)
    method = api.models.generate_content_stream if "stream" in row["path"] else api.models.generate_content
    return client, method(model=re.search("models/(.*):", row["path"])[1], contents=asked["contents"])

async def awaited(row, url):
    client, pending = request(row, url, True)
    got = await pending
    got = [dumped(part) async for part in got] if hasattr(got, "__aiter__") else dumped(got)
    await (client.close() if row["provider"] == "anthropic" else client.aio.aclose())
    return got

def call(row):
    url = os.environ["ANTHROPIC_BASE_URL"] + "/" + row["id"]
    if row["provider"] == "bedrock":
        return bedrock(row, url)
    if row["waits"]:
        return asyncio.run(awaited(row, url))
    client, got = request(row, url, False)
    return dumped(got) if hasattr(got, "model_dump") else [dumped(part) for part in got]

if __name__ == "__main__":
    cases = map(json.loads, open("datasets/cases.jsonl"))
    json.dump({case["id"]: call(case["input"]) for case in cases}, open("plain.json", "w"))
'''


def content_of(row):
    return row["body"].encode() if "body" in row else base64.b64decode(row["body_base64"])


def stated_tokens(row):
    """The last of each count in the reply's text, which for Bedrock's streams is the billed one."""
    text = content_of(row).decode(errors="replace")
    text += "".join(
        base64.b64decode(part).decode() for part in re.findall(r'"bytes":"(.*?)"', text)
    )
    last = {name: int(value) for name, value in re.findall(r'"(\w+)": ?(\d+)', text)}
    for given, whole in (
        ("promptTokenCount toolUsePromptTokenCount", "totalTokenCount"),
        ("total_input_tokens total_tool_use_tokens", "total_tokens"),
        ("inputTokenCount", "inputTokenCount outputTokenCount"),
        ("inputTokens", "totalTokens"),
        (
            read := "input_tokens cache_read_input_tokens cache_creation_input_tokens",
            f"{read} output_tokens",
        ),
    ):
        if given.split()[0] in last:
            one, both = (
                sum(last.get(name, 0) for name in names.split()) for names in (given, whole)
            )
            return one, both - one
    return None


def test_real_replies_reach_the_application_whole_are_counted_and_replay(project, endpoint):
    rows = {row["id"]: row for row in shared_rows("providers/replies.jsonl")}
    python = python_with(project, "sdks")

    def answer(path, _):
        row = rows[path.split("/")[1]]
        return Http(200, content_of(row), {"content-type": row["content_type"]})

    endpoint.any = answer
    cases = [
        {
            "id": f"{name}-{waits}",
            "input": {k: row[k] for k in ("id", "provider", "path", "request")} | {"waits": waits},
        }
        for name, row in rows.items()
        for waits in ((0,) if row["provider"] == "bedrock" else (0, 1))
    ]
    project.dataset(cases)
    project.write("caller.py", CALLER)
    project.eval_of(
        "score(caller.call(case.input), lambda sample: bool(sample.output))",
        "case, score",
        before="import caller",
    )
    python("caller.py").exits(0)
    plain = json.loads((project.root / "plain.json").read_text())
    for option, env in (("--llmeval-record", {}), ("--llmeval-replay", NO_KEYS | NO_AWS)):
        python("-m", "pytest", "--tb=short", option, "--llmeval-trials=1", **env).exits(
            0, f"{len(cases)} calls"
        )
        for result in project.report()["results"]:
            assert result["output"] == plain[result["case"]], result["case"]
            usage, stated = result["usage"], stated_tokens(rows[result["input"]["id"]])
            counted = (
                None if usage.get("unmetered") else (usage["input_tokens"], usage["output_tokens"])
            )
            assert counted == stated, result["case"]
            assert not stated or usage["cost"] > 0, result["case"]
            assert usage.get("cached", 0) == (option == "--llmeval-replay")
        endpoint.close()


ASKED = 'messages=[{"role": "user", "content": case.input}]'
WAYS = {
    "openai": f'openai.OpenAI().chat.completions.create(model="gpt-4o-mini", {ASKED}).choices[0].message.content',
    "azure": f'openai.AzureOpenAI(api_version="1").chat.completions.create(model="gpt-4o-mini", {ASKED}).choices[0].message.content',
    "anthropic": f'anthropic.Anthropic().messages.create(model=os.environ.get("CLAUDE", "claude-haiku-4-5"), max_tokens=9, {ASKED}).content[0].text',
    "google": '(client := genai.Client()).models.generate_content(model="gemini-2.5-flash", contents=case.input).text',
    "bedrock": 'boto3.client("bedrock-runtime", config=ONCE).converse(modelId="amazon.nova-micro-v1:0", messages=[{"role": "user", "content": [{"text": case.input}]}])["output"]["message"]["content"][0]["text"]',
    "aiohttp": "asyncio.run(through_aiohttp(case))",
}
IMPORTS = f"""
import anthropic, boto3, botocore.config, openai
from google import genai
ONCE = botocore.config.Config(retries={{"total_max_attempts": 1}})
async def through_aiohttp(case):
    async with openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient()) as client:
        return (await client.chat.completions.create(model="gpt-4o-mini", {ASKED})).choices[0].message.content
"""


def test_an_outage_through_any_sdk_is_unjudged_and_a_call_through_any_is_counted(project, endpoint):
    python = python_with(project, "sdks")
    overloaded = lambda path: error(path, 529 if "messages" in path else 503, "Overloaded")  # noqa: E731
    endpoint.any = lambda path, request: (
        overloaded(path) if "down" in str(request) else reply(path, "up")
    )
    project.dataset(
        [
            {"id": f"{way}-{state}", "input": state, "way": way}
            for way in WAYS
            for state in ("up", "down")
        ]
    )
    ways = ", ".join(f"{name!r}: lambda: {call}" for name, call in WAYS.items())
    project.eval_of(
        f"score({{{ways}}}[case['way']](), Equals('up'))", "case, score", before=IMPORTS
    )
    python("-m", "pytest", "--tb=line").exits(
        1, "could not be judged", "6 cases could not be measured"
    )
    for result in project.report()["results"]:
        seen = result.get("status", "ran"), result.get("usage", {}).get("calls", 0)
        assert seen == (("ran", 1) if result["input"] == "up" else ("error", 0)), result


def test_a_dearer_claude_is_counted_and_blocked(project, endpoint):
    python = python_with(project, "sdks")
    endpoint.any = lambda path, _: reply(path, "q0")
    project.policy("gate: {metrics: {cost: {ceiling: 0.0005}}}")
    project.dataset(numbered(1))
    # The release's docs asked for this line, which must not count the call a second time.
    body = f"llm.chat('x')\ntext = {WAYS['anthropic']}\nrecord_usage('claude', 100, 20)\nscore(text, Equals())"
    project.eval_of(body, before="import anthropic")
    python("-m", "pytest").exits(0, "Application: 2 calls")
    python("-m", "pytest", CLAUDE="claude-opus-4-5").exits(1, "over its ceiling")


def test_the_openai_package_before_version_3_is_seen_too(project, endpoint):
    python = python_with(project, "openai2")
    endpoint.any = lambda path, _: reply(path, "q0")
    project.dataset(numbered(1))
    body = f"assert openai.__version__.startswith('2.')\n{WAYS['azure']}\nscore({WAYS['openai']}, Equals())"
    project.eval_of(body, before="import openai")
    python("-m", "pytest", "--llmeval-record", "--llmeval-trials=1").exits(0, "2 calls, 240 tokens")
    endpoint.close()
    python("-m", "pytest", "--llmeval-replay", **NO_KEYS).exits(0, "2 cached or replayed")


TOOL = '''
def look_up(order: str) -> str:
    """Where an order is."""
    return f"found {order}"
'''
AGENTS = {
    "litellm": """
import litellm
look_up = traceable(kind="tool")(look_up)
async def answer(question):
    messages = [{"role": "user", "content": question}]
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
    said = (await litellm.acompletion("anthropic/claude-haiku-4-5", messages, tools=tools, api_base=os.environ["ANTHROPIC_BASE_URL"])).choices[0].message
    found = look_up(**json.loads(said.tool_calls[0].function.arguments))
    messages += [said.model_dump(exclude_none=True), {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": found}]
    return litellm.completion("gpt-4o-mini", messages, tools=tools).choices[0].message.content
""",
    "langchain": """
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from openinference.instrumentation.langchain import LangChainInstrumentor
LangChainInstrumentor().instrument(tracer_provider=provider)
agent = create_agent(ChatAnthropic(model="claude-haiku-4-5"), [look_up])
async def answer(question):
    return (await agent.ainvoke({"messages": [("user", question)]}))["messages"][-1].text
""",
    "llama_index": """
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
@pytest.fixture(scope="session", autouse=True)
def instrumented():  # at import, its thread would keep workers from being forked
    LlamaIndexInstrumentor().instrument(tracer_provider=provider)
async def answer(question):
    model = OpenAI("gpt-4o-mini", api_base=os.environ["OPENAI_BASE_URL"])
    return str(await FunctionAgent(tools=[look_up], llm=model).run(question))
""",
    "pydantic_ai": """
from pydantic_ai import Agent
Agent.instrument_all()
agent = Agent("google:gemini-3.8-flash", tools=[look_up])
async def answer(question):
    return (await agent.run(question)).output
""",
    "agents": """
import agents
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
agents.set_trace_processors([])  # none of its own, which would send traces to OpenAI
agents.set_default_openai_api("chat_completions")
OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)
agent = agents.Agent("support", model="gpt-4o-mini", tools=[agents.function_tool(look_up)])
async def answer(question):
    return (await agents.Runner.run(agent, question)).final_output
""",
}
EXPORTER = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=open("spans.txt", "a"), formatter=lambda span: span.name + "\\n")))
"""


def facts_in(path, case):
    """How it was answered, less what the framework's own functions returned."""
    (result,) = (result for result in read_report(path).results if result.case == case)
    return {f for f in Reading(result.spans(), result.input).facts if f.aspect != "output"}


@pytest.mark.parametrize("framework", AGENTS)
def test_an_agents_calls_and_tools_appear_once_under_their_case_and_replay(
    project, endpoint, framework
):
    python = python_with(project, "sdks")

    def answer(path, request):
        whole = turn(path, request)
        return as_stream(whole) if request.get("stream") else whole

    def turn(path, request):
        order = re.search(r"\bq\d+", str(request))[0]
        return (
            reply(path, order)
            if "found q" in str(request)
            else reply(path, call=("look_up", {"order": order}))
        )

    endpoint.any = answer
    project.dataset(numbered(16))
    project.eval_of(
        "score(await answer(case.input), Equals())",
        "case, score",
        before=EXPORTER + TOOL + AGENTS[framework],
    )
    made = []
    for isolation, option, env in (
        ("process", "--llmeval-record", {}),
        ("thread", "--llmeval-replay", NO_KEYS),
    ):
        project.policy(f"concurrency: 16\nisolation: {isolation}")
        done = python("-m", "pytest", "--tb=short", option, "--llmeval-trials=1", **env)
        done.exits(0, "16 passed", "Application: 32 calls", "3,840 tokens")
        for result in project.report()["results"]:
            steps = [span for span in result["trace"] if span["kind"] in ("model", "tool")]
            assert [span["kind"] for span in steps] == ["model", "tool", "model"]
            assert steps[1]["name"] == "look_up" and "found" in str(steps[1]["output"])
            assert all(
                set(re.findall(r"\bq\d+", str(span["input"]))) == {result["input"]}
                for span in steps
            )
            assert {span["parent"] for span in steps} <= {None, *(s["id"] for s in result["trace"])}
        made.append(facts_in(project.root / ".llmeval/report.json", "c0"))
        endpoint.close()
    live, replayed = made
    assert live == replayed
    assert {("tool", "look_up"), ("step", "tool"), ("model", "")} <= {fact[1:3] for fact in live}
    assert ("look_up", "arguments", "", '{"order": "q0"}') in live
    if framework not in ("litellm", "pydantic_ai"):  # which were given no exporter
        assert (project.root / "spans.txt").read_text().count("\n") >= 2 * 16 * 3
