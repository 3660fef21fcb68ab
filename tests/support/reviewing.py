"""A project with each kind of score that a person may label, and a scripted judge for it."""

import base64
import json

from support.endpoint import last_message, verdict
from support.judging import reply

LONG_ID = "refunds/enterprise/" + "a_customer_who_was_charged_twice_" * 3
TAIL = "and that is the end of it."
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
EVALS = '''
CLARITY = {1: "Baffling", 2: "Murky", 3: "Passable", 4: "Clear", 5: "Lucid"}
RUDENESS = {1: "Courteous", 3: "Curt", 5: "Insulting"}

@pytest.mark.llmeval("cases")
def test_reply(case, llm, score):
    """The docstring of the test."""
    score(llm.chat(case.input), Rubric("Is kind."), Rubric("Is clear.", scale=CLARITY))

@pytest.mark.llmeval("photos")
def test_agent(case, score):
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": '{"part": 7}'}}
    score(
        {"role": "assistant", "content": "Let me look.", "tool_calls": [call]},
        HumanRating("Would you act on it?", scale=(0, 10), name="useful"),
        Rubric("How rude is it?", scale=RUDENESS, higher_is_better=False, threshold=0.25, name="rude"),
    )
'''


def judge(request):
    """gpt-4o fails what is curt, and any other model passes everything."""
    asked, strict = request["messages"][0]["content"], request["model"] == "gpt-4o"
    if "Is kind." in asked:
        curt = strict and "No." in last_message(request)
        return verdict("fail" if curt else "pass", "a secret opinion")
    return reply(reason="a secret opinion", score=1 if "rude" in asked else 4 if strict else 5)


def prepare(project):
    """It has a baseline, and one run since in which every reply has turned curt."""
    project.policy("gate: {trials: 1}")
    project.dataset([{"id": id, "input": f"q{n}"} for n, id in enumerate(["c0", "c1", LONG_ID])])
    project.write("datasets/part.png", PNG)
    photo = {"question": "Which part?", "image": "file://datasets/part.png"}
    project.dataset([{"id": f"p{n}", "input": photo} for n in range(2)], "photos")
    project.evals(EVALS)
    project.endpoint.judge = judge
    project.endpoint.app = lambda request: "Gladly."
    project.update()
    project.endpoint.app = lambda request: f"No. {'We do not do that here, ' * 20}{TAIL}"
    project.pytest()
    return project.report()["run"]


def labels(project):
    path = project.root / "labels.jsonl"
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def said(project):
    return [(each["metric"], each["value"], each.get("note", "")) for each in labels(project)]
