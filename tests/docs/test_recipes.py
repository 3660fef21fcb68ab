"""Each recipe, followed as it is written. The replies come from a simulated endpoint."""

import base64

import pytest
from support.docs import blocks, follow_page
from support.endpoint import Http, verdict
from support.judging import approving
from support.providers import reply
from support.services import served

ANSWER = "Returns are free for 30 days."


def means(project):
    return {c["metric"]: c["now"] for c in project.report()["gate"]["comparisons"]}


@pytest.mark.parametrize(
    ("page", "environment", "called"),
    [
        ("claude", "sdks", "/v1/messages"),
        ("gemini", "sdks", ":generateContent"),
        ("bedrock", "sdks", "/converse"),
        ("azure", None, "/openai/"),
    ],
)
def test_a_provider_answers_and_judges(project, endpoint, page, environment, called):
    paths = []

    def answer(path, request):
        paths.append(path)
        return reply(path, verdict() if "data to assess" in str(request) else ANSWER)

    endpoint.any = answer
    project.env["GEMINI_API_KEY"] = "gemini-key-0123456789"
    (update,) = follow_page(project, f"docs/recipes/{page}.md", environment)
    update.says("Wrote baselines/", "Application: 5 calls")
    assert means(project) == {"contains": 1, "rubric": 1}
    assert [called in path for path in paths] == [True] * 10


def test_a_local_model_is_recorded_and_replayed(project, endpoint):
    endpoint.app = lambda request: ANSWER
    ollama = ("http://localhost:11434/v1", endpoint.url)
    _, replay = follow_page(project, "docs/recipes/local-model.md", replace=[ollama])
    replay.says("Quality gate passed", "1 cached or replayed")
    assert means(project) == {"contains": 1, "word_count": 1} and len(endpoint.requests) == 5


def test_an_agent_calls_its_mocked_tool(project, endpoint):
    def respond(path, request):  # in OpenAI's Responses API
        text = {"type": "output_text", "text": "Done."}
        item = {"type": "message", "role": "assistant", "content": [text]}
        if "Refund A-17" in str(request["input"]) and len(request["input"]) == 1:
            call = {"call_id": "c", "name": "refund", "arguments": '{"order": "A-17"}'}
            item = {"type": "function_call", **call}
        return Http(200, {"id": "r", "object": "response", "output": [{"id": "i", **item}]})

    endpoint.other, endpoint.judge = respond, approving("Done.")
    follow_page(project, "docs/recipes/agent.md", "sdks")
    assert means(project) == {"tool_calls": 1, "task_completion": 1}
    assert "Refunded A-17." in str(endpoint.requests)


def test_rag_scores_the_retrieval_and_the_answer(project, endpoint):
    endpoint.app, endpoint.judge = lambda request: ANSWER, approving(ANSWER)
    follow_page(project, "docs/recipes/rag.md")
    assert means(project) == {"retrieval_recall": 1, "faithfulness": 1, "correctness": 1}


def test_an_image_reaches_the_application_and_the_judge(project, endpoint):
    picture = b"\x89PNG\r\n\x1a\n" + bytes(range(40))
    project.write("datasets/scans/receipt.png", picture)
    endpoint.app = lambda request: "The total is $42.50."
    follow_page(project, "docs/recipes/images.md")
    assert means(project) == {"number": 1, "rubric": 1}
    sent = [base64.b64encode(picture).decode() in str(request) for request in endpoint.requests]
    assert sent == [True] * 10


def test_fastapi(project):
    page = "docs/recipes/fastapi.md"
    project.write("app.py", blocks(page, "python")[0])
    with served(project.root, "app", project.env) as address:
        update, _ = follow_page(project, page, replace=[("http://127.0.0.1:8000", address)])
    update.says("Wrote baselines/", "Application: 5 calls")
    assert means(project) == {"contains": 1}


def test_two_prompts_are_compared(project, endpoint):
    def answer(request):
        asked = request["messages"][-1]["content"]
        city = next(city for land, city in capitals.items() if land in asked)
        return city if "nothing else" in asked else f"The capital is {city}."

    endpoint.app, capitals = answer, {"Norway": "Oslo", "Peru": "Lima", "Kenya": "Nairobi"}
    _, compared = follow_page(project, "docs/recipes/comparing-prompts.md")
    compared.says("the sides differ on 3 of 3 cases", "kenya equals 0% 100%")
    assert "The capital is Lima." in (project.root / "prompts.html").read_text("utf-8")
