import json
import random
import re

import pytest
from support.docs import follow_page
from support.endpoint import last_message
from support.exports import NOON, assistant, chat, lines, otlp, run_import, user
from support.judging import approving
from support.providers import python_with, reply

from pytest_llmeval.cases.datasets import load
from pytest_llmeval.errors import InputError
from pytest_llmeval.trace_import.filters import Condition, moment


def trace(name, question, day=1, **more):
    return {
        "id": name,
        "timestamp": f"2025-03-0{day}T12:00:00Z",
        "input": question,
        "output": "Soon.",
        **more,
    }


def correction(name, text):
    return {"id": "s", "traceId": name, "dataType": "CORRECTION", "stringValue": text}


def files_of(project):
    return {path.name: path.read_text() for path in project.root.glob("datasets/**/*.*")}


def test_an_import_is_the_next_version_and_a_second_adds_nothing(project):
    before = project.dataset(
        [{"id": "mine", "question": "Old one?", "answer": "Yes."}], "support"
    ).read_text()
    records = [
        *(
            trace("t1", "Where is it?"),
            trace("t2", "where  is it? ", 2),
            correction("t1", "Monday."),
        ),
        *(
            trace("t3", "I am ann@example.com", 3),
            trace("t4", [user("Old one?")]),
            trace("t5", None),
        ),
    ]
    project.write("export.jsonl", lines(*records))
    command = ("dataset", "import", "support", "export.jsonl")
    project.llmeval(*command, "--dry-run").exits(0, "Would add 2 cases to support")
    assert files_of(project) == {"support.jsonl": before}
    project.llmeval(*command).exits(
        0,
        "Read 5 traces from 1 file. Left out 3:",
        "1 with the same input as another",
        "1 already in support",
        "1 with no model call and no input",
        "Added 2 cases to datasets/support/v2.jsonl, 1 with a person's correction",
        "Masked email (1).",
        "Moved datasets/support.jsonl to v1",
    )
    cases = load("support", project.root).cases
    assert [(case.input, case.expected, case.get("output")) for case in cases] == [
        ("Old one?", "Yes.", None),
        ("Where is it?", "Monday.", "Soon."),
        ("I am [email]", None, "Soon."),
    ]
    written = files_of(project)
    assert written["v1.jsonl"] == before
    project.write("export.jsonl", lines(*records, correction("t3", "Hello.")))
    project.llmeval(*command, "--keep-personal-data").exits(
        0, "3 already in support", "Added nothing", f"corrected since it was added: {cases[2].id}"
    )
    project.write("more.jsonl", lines(trace("t6", "New?")) + "{")
    project.llmeval(*command, "more.jsonl").exits(2, "more.jsonl:2: is not valid JSON")
    project.write("blank.json", json.dumps(otlp(chat([]))))
    project.llmeval(*command[:3], "blank.json").exits(2, "no trace shows what a user said")
    assert files_of(project) == written


FAILED = {"id": "o", "traceId": "b", "type": "SPAN", "level": "ERROR"}
RATED = lines(
    *(trace("a", "a", 1, stars=[1], thumbs=["Down"]), trace("b", "b", 2, stars=[5]), FAILED),
    *(trace("c", "c", 3, solved=["True"]), correction("c", "Monday.")),
)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("filters", "kept"),
    [
        ({"errors": True}, "b"),
        ({"corrected": True}, "c"),
        ({"feedback": ["stars"]}, "ab"),
        ({"feedback": ["stars<2.5"]}, "a"),
        ({"feedback": ["stars >= 1", "stars!=1"]}, "b"),
        ({"feedback": ["thumbs=down"]}, "a"),
        ({"feedback": ["solved=true"]}, "c"),
        ({"since": NOON + 86400}, "bc"),
        ({"until": moment("--until", "2025-03-02", end_of_day=True)}, "ab"),
        ({"until": moment("--until", "2025-03-02T13:00+01:00", end_of_day=True)}, "a"),
        ({"since": moment("--since", "7d")}, ""),
    ],
)
def test_filters(tmp_path, filters, kept):
    filters = filters | {"feedback": list(map(Condition.parse, filters.get("feedback", ())))}
    outcome, rows = run_import(tmp_path, {"e.jsonl": RATED}, **filters)
    assert "".join(row["input"] for row in rows) == kept
    assert outcome.left_out.total() == 3 - len(kept)


@pytest.mark.quick
def test_a_mistyped_filter_is_an_error(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'stars'"):
        run_import(tmp_path, {"e.jsonl": RATED}, feedback=[Condition.parse("star<2")])
    outcome, _ = run_import(tmp_path, {"e.jsonl": RATED}, feedback=[Condition.parse("stars=few")])
    assert outcome.unmet == {"stars=few": ["1", "5"]}
    for text in ("stars<few", "stars=", "<1"):
        with pytest.raises(InputError, match="is no condition"):
            Condition.parse(text)
    for text in ("01/03/2025", "2025", "2025-13-01"):
        with pytest.raises(InputError, match="is no time"):
            moment("--since", text)


@pytest.mark.quick
def test_a_sample_has_the_rare_questions_and_is_the_same_each_time(tmp_path):
    rare = ["Do you sell kayaks?", "My tent leaks badly", "Cancel the newsletter", "退货要多久"]
    questions = [f"Where is my order {n}{' please' * (n % 2)}?" for n in range(200)] + rare
    traces = [trace(f"t{n}", question) for n, question in enumerate(questions)]
    _, rows = run_import(tmp_path, {"e.jsonl": lines(*traces)}, sample=5)
    assert len(rows) == 5 and {row["input"] for row in rows} > set(rare)
    random.Random(0).shuffle(traces)
    again, same = run_import(tmp_path, {"e.jsonl": lines(*traces)}, sample=5)
    assert same == rows and +again.left_out == {"not in the sample": 199, "already in cases": 5}
    assert run_import(tmp_path, {"e.jsonl": lines(*traces)}, sample=7)[0].added == 2


PRODUCTION = '''
from google.protobuf.json_format import MessageToJson
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

class Lines(SpanExporter):
    def export(self, spans):
        with open("spans.jsonl", "a") as file:
            print(MessageToJson(encode_spans(spans), indent=None), file=file)

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(Lines()))

def look_up(order: str) -> str:
    """Where an order is."""
    return f"found {order}"

from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_openai import ChatOpenAI
from langsmith._internal._serde import dumps_json
from langsmith.schemas import Run
from openinference.instrumentation.langchain import LangChainInstrumentor

LangChainInstrumentor().instrument()
model, config = ChatOpenAI(model="gpt-4o-mini"), {"callbacks": [runs := RunCollectorCallbackHandler()]}
turns = [("user", "Hello"), ("ai", "Hi!"), ("user", "Where is q1?")]
create_agent(model, [look_up], system_prompt="Be kind.").invoke({"messages": turns}, config)
template = ChatPromptTemplate([("system", "Be kind."), ("user", "Read {context}. Answer {question}")])
(template | model).invoke({"context": "the rules", "question": "Where is q2?"}, config)

def as_run(tree):
    fields = {name: getattr(tree, name) for name in Run.model_fields if hasattr(tree, name)}
    return Run(**fields | {"child_runs": [as_run(child) for child in tree.child_runs]})

with open("runs.json", "wb") as file:
    file.write(dumps_json([as_run(tree).model_dump() for tree in runs.traced_runs]))

from pydantic_ai import Agent

Agent.instrument_all()
Agent("openai-chat:gpt-4o-mini", tools=[look_up], system_prompt="Be kind.").run_sync("Where is q3?")
'''


def test_the_traces_of_two_real_frameworks_import_and_run_as_an_eval(project, endpoint):
    def answer(path, request):
        order = re.search(r"\bq\d", str(request))[0]
        if request.get("tools") and "found q" not in str(request):
            return reply(path, call=("look_up", {"order": order}))
        return reply(path, f"{order} is on its way.")

    endpoint.any = answer
    python_with(project, "sdks")("-c", PRODUCTION).exits(0)
    inputs = [
        [user("Hello"), assistant("Hi!"), user("Where is q1?")],
        "Where is q2?",
        "Where is q3?",
    ]
    for name, file, count in (("cases", "spans.jsonl", 3), ("runs", "runs.json", 2)):
        project.llmeval("dataset", "import", name, file).exits(0, f"Read {count} traces")
        found = [(c.input, c["output"], c.expected) for c in load(name, project.root).cases]
        assert found == [(inputs[n], f"q{n + 1} is on its way.", None) for n in range(count)]
    project.eval_of("score(llm.chat(case.input), Equals(case['output']))")
    project.pytest().exits(0, "3 passed")


def test_the_recipe(project, endpoint):
    endpoint.app, endpoint.judge = lambda request: "30 days", approving("30 days")
    follow_page(project, "docs/recipes/production-traces.md")
    assert project.scores("correctness") == {load("failures", project.root).cases[0].id: 1}
    assert last_message(endpoint.app_requests[0]) == "I am [email]. How long are returns free?"


def test_the_old_answer_is_not_expected_where_the_dataset_calls_that_output(project):
    project.write("datasets/own.jsonl", lines({"input": "Ours?", "output": "Yes."}))
    records = trace("a", "One?"), trace("b", "Two?", 2), correction("b", "Monday.")
    project.write("t.jsonl", lines(*records))
    project.llmeval("dataset", "import", "own", "t.jsonl", "--column", "expected=output").exits(0)
    ours, *added = load("own", project.root, columns={"expected": "output"}).cases
    assert ours.expected == "Yes."
    assert [(c.expected, c["old_output"]) for c in added] == [(None, "Soon."), ("Monday.", "Soon.")]
