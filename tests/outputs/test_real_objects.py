"""The checks and judges on objects that the real SDKs and frameworks make, in one run."""

import json

import pytest
from support.endpoint import Endpoint, Http, is_judge, verdict
from support.judging import material
from support.project import Project
from support.providers import protocol, python_with, reply

# Each gets a reply that thinks of Oslo. Asked to "act", the model first calls wipe(order="q7").
MAKERS = '''
import anthropic, boto3, litellm, openai, agents, mcp.types, pydantic, pydantic_ai, PIL.Image
from google import genai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, messages_to_dict
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_openai import ChatOpenAI
from llama_index.core import Document as Page, SummaryIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage, ImageBlock
from llama_index.llms.openai import OpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.sdk.trace import TracerProvider

agents.set_trace_processors([])
MINI, HAIKU, GEMINI = "gpt-4o-mini", "claude-haiku-4-5", "gemini-2.5-flash"
google = genai.Client()

def wipe(order: str) -> str:
    """Wipes an order."""
    return "found in Oslo"

def asked(q): return [{"role": "user", "content": q}]
def chat(q, **more): return openai.OpenAI().chat.completions.create(model=MINI, messages=asked(q), **more)
def responses(q): return openai.OpenAI().responses.create(model=MINI, input=q)
def claude(q): return anthropic.Anthropic().messages.create(model=HAIKU, max_tokens=9, messages=asked(q))
def gemini(q, **config): return google.models.generate_content(model=GEMINI, contents=q, config=config)
def converse(q):
    return boto3.client("bedrock-runtime").converse(modelId="amazon.nova-micro-v1:0", messages=[{"role": "user", "content": [{"text": q}]}])
def llama(): return OpenAI(MINI, api_base=os.environ["OPENAI_BASE_URL"])
def graph(q): return create_agent(ChatAnthropic(model=HAIKU), [wipe]).invoke({"messages": [("user", q)]})
def pydantic_run(q): return pydantic_ai.Agent("google:" + GEMINI, tools=[wipe]).run(q)
def agents_run(q): return agents.Runner.run(agents.Agent("a", model=MINI, tools=[agents.function_tool(wipe)]), q)
async def llama_run(q): return await FunctionAgent(tools=[wipe], llm=llama(), streaming=False).run(q)
async def then(pending, pick): return pick(await pending)
def gemini_chat(q):
    (talk := google.chats.create(model=GEMINI, config={"tools": [wipe]})).send_message(q)
    return talk.get_history()

class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document("Bergen is wet.", id="d1"), Document("Oslo is dry.", id="d2")]
def pages(): return SummaryIndex([Page(text="Bergen is wet.", id_="d1"), Page(text="Oslo is dry.", id_="d2")]).as_retriever()

class Own(openai.BaseModel):
    role: str = "assistant"
    content: str = "tokens"

class City(pydantic.BaseModel):
    city: str
def typed_run(q): return pydantic_ai.Agent("google:" + GEMINI, tools=[wipe], output_type=pydantic_ai.ToolOutput(City)).run(q)
def typed_graph(q):
    from langchain.agents.structured_output import ProviderStrategy
    return create_agent(ChatOpenAI(model=MINI), [wipe], response_format=ProviderStrategy(City)).invoke({"messages": [("user", q)]})

def instrument(done=[]):
    for kind in () if done else (LangChainInstrumentor, LlamaIndexInstrumentor, OpenAIAgentsInstrumentor):
        done.append(kind().instrument(tracer_provider=TracerProvider()))
    pydantic_ai.Agent.instrument_all()

def picture(): return PIL.Image.new("RGB", (2, 2))
def png():
    picture().save(buffer := __import__("io").BytesIO(), "PNG")
    return buffer.getvalue()
'''
REPLIES = {
    "chat": "chat(q)",
    "chat-dict": "chat(q).model_dump()",
    "chat-choice": "chat(q).choices[0]",
    "chat-message": "chat(q).choices[0].message",
    "responses": "responses(q)",
    "responses-dict": "responses(q).model_dump()",
    "responses-items": "responses(q).output",
    "responses-item-dicts": "responses(q).model_dump()['output']",
    "anthropic": "claude(q)",
    "anthropic-dict": "claude(q).model_dump()",
    "anthropic-blocks": "claude(q).content",
    "anthropic-block-dicts": "claude(q).model_dump()['content']",
    "gemini": "gemini(q)",
    "gemini-dict": "gemini(q).model_dump()",
    "gemini-wire": "gemini(q).model_dump(mode='json', by_alias=True, exclude_none=True)",
    "gemini-content": "gemini(q).candidates[0].content",
    "gemini-parts": "gemini(q).parts",
    "bedrock": "converse(q)",
    "bedrock-message": "converse(q)['output']['message']",
    "litellm": "litellm.completion('anthropic/' + HAIKU, asked(q), api_base=os.environ['ANTHROPIC_BASE_URL'])",
    "litellm-message": "litellm.completion(MINI, asked(q)).choices[0].message",
    "langchain-openai": "ChatOpenAI(model=MINI).invoke(q)",
    "langchain-responses": "ChatOpenAI(model=MINI, use_responses_api=True).invoke(q)",
    "langchain-anthropic": "ChatAnthropic(model=HAIKU).invoke(q)",
    "langchain-v1": "ChatAnthropic(model=HAIKU, output_version='v1').invoke(q)",
    "langchain-dict": "ChatAnthropic(model=HAIKU).invoke(q).model_dump()",
    "langchain-result": "ChatOpenAI(model=MINI).generate([[HumanMessage(q)]])",
    "llama-response": "llama().chat([ChatMessage(content=q)])",
    "llama-message-dict": "llama().chat([ChatMessage(content=q)]).message.model_dump()",
    "llm": "llm.chat(q)",
}
RUNS = {
    "gemini-automatic": "gemini(q, tools=[wipe])",
    "gemini-history": "gemini_chat(q)",
    "langgraph": "graph(q)",
    "langgraph-messages": "graph(q)['messages']",
    "langgraph-dicts": "messages_to_dict(graph(q)['messages'])",
    "llama-agent": "llama_run(q)",
    "pydantic": "pydantic_run(q)",
    "pydantic-messages": "then(pydantic_run(q), lambda run: run.all_messages())",
    "pydantic-dicts": "then(pydantic_run(q), lambda run: json.loads(run.all_messages_json()))",
    "agents": "agents_run(q)",
    "agents-items": "then(agents_run(q), lambda run: run.new_items)",
    "agents-dicts": "then(agents_run(q), lambda run: run.to_input_list())",
}
FINAL_TEXTS = {
    "gemini": "gemini(q, tools=[wipe]).text",
    "langgraph": "graph(q)['messages'][-1].text",
    "llama": "then(llama_run(q), str)",
    "pydantic": "then(pydantic_run(q), lambda run: run.output)",
    "agents": "then(agents_run(q), lambda run: run.final_output)",
}
STRUCTURED = {
    "pydantic": "typed_run(q)",
    "pydantic-messages": "then(typed_run(q), lambda run: run.all_messages())",
    "pydantic-output": "then(typed_run(q), lambda run: run.output)",
    "langchain": "typed_graph(q)",
    "own-state": "{'city': (state := graph(q))['messages'][-1]} | state",
}
SEARCHES = {"langchain": "Shelf().invoke(q)", "llama": "pages().retrieve(q)"}
UNKNOWN = {
    "usage": "chat(q).usage",
    "client": "openai.OpenAI()",
    "in-a-dict": "{'answer': 'Bergen', 'usage': claude(q).usage}",
    "in-a-list": "[claude(q), claude(q).usage]",
    "template": "ChatPromptTemplate([('user', q)])",
    "agent": "agents.Agent('a')",
    "pydantic-usage": "pydantic_ai.usage.RunUsage()",
    "gemini-usage": "gemini(q).usage_metadata",
}
IMAGES = {
    "pillow": "picture()",
    "gemini": "genai.types.ModelContent([genai.types.Part.from_bytes(data=png(), mime_type='image/png')])",
    "openai": "openai.types.ImagesResponse(created=1, data=[{'b64_json': __import__('base64').b64encode(png()).decode()}])",
    "pydantic": "pydantic_ai.BinaryImage(png(), media_type='image/png')",
    "llama": "ChatMessage(role='assistant', blocks=[ImageBlock(image=png())])",
}
TOOLS = {
    "mcp": "[mcp.types.Tool(name='wipe', inputSchema=SCHEMA)]",
    "mcp-listing": "mcp.types.ListToolsResult(tools=[mcp.types.Tool(name='wipe', inputSchema=SCHEMA)]).model_dump(by_alias=True)",
    "gemini": "[genai.types.Tool(function_declarations=[{'name': 'wipe', 'parameters': SCHEMA}])]",
    "gemini-dict": "[genai.types.Tool(function_declarations=[{'name': 'wipe', 'parameters': SCHEMA}]).model_dump(mode='json', exclude_none=True)]",
    "agents": "[agents.FunctionTool('wipe', '', SCHEMA, None, strict_json_schema=False)]",
}
BODY = """
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
q, group = case.input, case["group"]
if group in ("instrumented", "search"):
    instrument()
made = await asyncio.to_thread(eval, case["source"], globals() | locals())
made = await made if asyncio.iscoroutine(made) else made
WIPED = ToolCalls([{"name": "wipe", "arguments": {"order": "q7"}}], "exact", name="wiped")
NONE, JUDGE = ToolCalls([], name="none"), Rubric(case.id, name="judge")
thought = metric(lambda sample: "Oslo" in sample.reasoning, name="thought")
if group == "unknown":
    score(made, Not(Contains("x")), ContainsNone("x"), NoSecrets(), JUDGE)
elif group == "search":
    score("Bergen", Mrr(value=["d2"]), ContextRelevance())
    score(made, Mrr(value=["d2"]))
elif group == "tools":
    score(chat("act"), ValidToolCalls(made))
elif group == "structured":
    score(made, JsonPath("city", "Bergen"), WIPED, ContainsNone("Oslo?"))
elif group == "own":
    score(made, JsonPath("content", "tokens"))
elif group == "image":
    score(made, JUDGE, Not(Contains("x")))
elif group in ("traced", "instrumented"):
    score(made, WIPED, NONE, Trajectory(case.id))
else:
    score(made, Equals("Bergen"), thought, WIPED, NONE, JUDGE)
    score("another output", Contains("other"))  # so that no call is taken from the trace
"""
GROUPS = {
    "say": REPLIES | RUNS,
    "act": REPLIES,
    "run": RUNS,
    "traced": FINAL_TEXTS,
    "unknown": UNKNOWN,
    "image": IMAGES,
    "tools": TOOLS,
    "structured": STRUCTURED,
    "own": {"model": "Own()"},
    "instrumented": FINAL_TEXTS,
    "search": SEARCHES,
}


def answer(path, request):
    if "messages" in request and is_judge(request):
        fields = '"score": 5, "verdicts": [{"reason": "", "verdict": "pass"}, {"reason": "", "verdict": "fail"}]'
        return reply(path, verdict()[:-1] + f", {fields}}}")
    acts = '"act"' in json.dumps(request) and "found in" not in str(request)
    if path.endswith("/responses"):
        call = {
            "type": "function_call",
            "call_id": "t1",
            "name": "wipe",
            "arguments": '{"order": "q7"}',
        }
        text = {"type": "output_text", "text": "Bergen", "annotations": []}
        said = {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "content": [text],
        }
        thought = {
            "type": "reasoning",
            "id": "r",
            "summary": [{"type": "summary_text", "text": "Oslo?"}],
        }
        head = {
            "id": "r",
            "object": "response",
            "created_at": 1,
            "model": "sim",
            "status": "completed",
        }
        return Http(200, head | {"output": [thought, call if acts else said]})
    if acts:
        return reply(path, call=("wipe", {"order": "q7"}))
    if "final_result" in str(request):
        return reply(path, call=("final_result", {"city": "Bergen"}))
    if "response_format" in request:
        return reply(path, '{"city": "Bergen"}')
    sent = reply(path, "<think>Oslo?</think>" * (protocol(path) == "openai") + "Bergen")
    match sent.body:
        case {"content": parts}:
            parts.insert(0, {"type": "thinking", "thinking": "Oslo?", "signature": "s"})
        case {"candidates": [{"content": {"parts": parts}}]}:
            parts.insert(0, {"text": "Oslo?", "thought": True})
        case {"output": {"message": {"content": parts}}}:
            parts.insert(0, {"reasoningContent": {"reasoningText": {"text": "Oslo?"}}})
    return sent


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("objects"), endpoint := Endpoint())
    python, endpoint.any = python_with(project, "sdks"), answer
    project.policy("concurrency: 1\ngate: {trials: 1}")
    project.dataset(
        {"id": f"{group}/{name}", "group": group, "source": source}
        | {"input": "say" if group in ("say", "unknown") else "act"}
        for group, sources in GROUPS.items()
        for name, source in sources.items()
    )
    project.eval_of(BODY, before=MAKERS)
    python("-m", "pytest", "--tb=line", "-q")
    endpoint.close()
    return {result["case"]: result for result in project.report()["results"]}, endpoint.requests


def scored(run, case):
    """The outcomes, what the judge was shown, and the result."""
    result = run[0][case]
    assert "error" not in result, result["error"]
    told = (r for r in run[1] if "messages" in r and is_judge(r))
    asked = next((r for r in told if f"{case}\\n" in json.dumps(r["messages"])), None)
    print(*(f"{s['metric']}: {s['reason']}" for s in result["scores"]), sep="\n")
    return {s["metric"]: s["outcome"] for s in result["scores"]}, asked, result


@pytest.mark.parametrize("name", REPLIES | RUNS)
def test_the_answer_is_scored_and_not_the_thinking_or_the_envelope(run, name):
    outcomes, asked, _ = scored(run, f"say/{name}")
    assert outcomes.pop("wiped") == "miss"
    assert set(outcomes.values()) == {"pass"}
    shown = material(asked)["output"]
    assert "Bergen" in shown and "Oslo" not in shown and "tokens" not in shown
    assert shown == "Bergen" or name in RUNS


@pytest.mark.parametrize("case", [*(f"act/{n}" for n in REPLIES), *(f"run/{n}" for n in RUNS)])
def test_a_call_is_found_and_shown_to_the_judge(run, case):
    outcomes, asked, result = scored(run, case)
    assert (outcomes["wiped"], outcomes["none"]) == ("pass", "miss")
    assert outcomes["equals"] == ("pass" if case.startswith("run") else "miss")
    shown = material(asked)["output"]
    assert "wipe" in shown and "q7" in shown and "Oslo?" not in shown
    assert ("found in Oslo" in shown) == case.startswith("run")
    assert "wipe" in str(result["output"])


@pytest.mark.parametrize("group", ["traced", "instrumented"])
@pytest.mark.parametrize("name", FINAL_TEXTS)
def test_an_agents_final_text_is_scored_from_its_trace(run, group, name):
    outcomes, asked, result = scored(run, f"{group}/{name}")
    assert outcomes == {"wiped": "pass", "none": "miss", "trajectory": "pass"}
    (step,) = json.loads(material(asked)["tool_calls"])
    assert (step["name"], step["arguments"]) == ("wipe", {"order": "q7"})
    assert "found in Oslo" in str(step["result"])
    has_tool_span = any(span["kind"] == "tool" for span in result["trace"])
    assert has_tool_span == (group == "instrumented" and name != "gemini")


@pytest.mark.parametrize("name", SEARCHES)
def test_retrieved_documents_are_read_from_the_trace_and_as_objects(run, name):
    *_, result = scored(run, f"search/{name}")
    assert [score["value"] for score in result["scores"]] == [0.5] * 3
    items = result["scores"][1]["details"]["items"]
    assert [item["item"] for item in items] == ["Bergen is wet.", "Oslo is dry."]


@pytest.mark.parametrize("name", UNKNOWN)
def test_an_object_that_is_not_understood_is_an_error(run, name):
    outcomes, asked, result = scored(run, f"unknown/{name}")
    assert set(outcomes.values()) == {"error"} and asked is None
    assert all("llmeval cannot read" in score["reason"] for score in result["scores"])


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_reaches_the_judge_as_one(run, name):
    outcomes, asked, result = scored(run, f"image/{name}")
    assert outcomes == {"judge": "pass", "not_contains": "error"}
    _, image, text = asked["messages"][1]["content"]
    assert image["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
    assert "iVBOR" not in text["text"] + str(result) and "attachment:" in str(result["output"])


@pytest.mark.parametrize("name", TOOLS)
def test_a_tools_schema_is_checked_in_any_form(run, name):
    outcomes, _, result = scored(run, f"tools/{name}")
    assert outcomes == {"valid_tool_calls": "miss"} and "integer" in result["scores"][0]["reason"]


@pytest.mark.parametrize("name", STRUCTURED)
def test_a_structured_answer_is_data_and_no_call(run, name):
    assert set(scored(run, f"structured/{name}")[0].values()) == {"pass"}


def test_the_users_own_model_stays_data(run):
    assert scored(run, "own/model")[0] == {"json_path": "pass"}
