import json
import sys
from pathlib import Path

import pytest
from support.endpoint import last_message
from support.project import finish, numbered
from test_dataset_formats import database

from pytest_llmeval.cases.datasets import load
from pytest_llmeval.cases.editing import extend
from pytest_llmeval.cases.query import Query


def rows(project, name):
    return [case.row() for case in load(name, project.root).cases]


def test_validate_reports_every_dataset(project):
    project.write("datasets/good/v1.csv", "question,answer\na,b")
    project.write("datasets/bad.jsonl", '{"input": 1}\n{')
    project.write("datasets/other.csv", "body\na")
    good = "datasets/good/v1.csv: 1 case with input (from question), expected (from answer)"
    project.llmeval("dataset", "validate").exits(
        2, "bad.jsonl:2: is not valid JSON", good, "--column input=NAME"
    )
    done = project.llmeval("dataset", "validate", "good", "--column", "input=answer", "--json")
    assert json.loads(done.exits(0).out)[0]["input"] == "b"


def test_the_next_version_and_its_difference(project):
    before = "id,input,expected\na,x,1\nb,y,2\nc,z,3\n"
    project.write("datasets/cases.csv", before)
    project.llmeval("dataset", "next", "cases").exits(0, "Wrote datasets/cases/v2.csv")
    assert [p.read_text() for p in project.root.glob("datasets/**/*.csv")] == [before, before]
    project.write("datasets/cases/v2.csv", "id,input,expected\nc,z,3\na,x,9\nd,new,4\n")
    totals = "cases@v1 -> cases@v2: 1 added, 1 removed, 1 changed, 1 unchanged"
    project.llmeval("dataset", "diff", "cases").exits(
        0, totals, "+ d 'new'", 'expected: "1" -> "9"'
    )
    project.llmeval("dataset", "next", "../cases").exits(2, "is no dataset's name")


def test_freezing_a_query_changes_no_case(project):
    path, sql = database(project.root), "select * from chats"
    project.dataset([{"input": "old"}], "chats/v1")
    freeze = ("dataset", "freeze", "chats", "--database", path.name, "--query")
    project.llmeval(*freeze, "select id from chats").exits(2, "has no 'input'")
    project.llmeval(*freeze, sql).exits(0, "2 cases to datasets/chats/v2.jsonl")
    assert load("chats", project.root).cases == load(Query(path, sql), project.root).cases


def test_adding_the_cases_that_missed(project):
    missed = {"id": "bad", "input": "b", "expected": "c", "context": ["long " * 50]}
    project.dataset([{"id": "good", "input": "a", "expected": "a"}, missed])
    project.write("datasets/hard.jsonl", '{"id": "old", "question": "q", "answer": "a"}')
    project.write("datasets/sheet.csv", "id,input\nold,q")
    project.eval_of("score(case.input, Equals())")
    project.pytest().exits(1)
    project.llmeval("dataset", "add", "hard").exits(0, "Added 1 case to datasets/hard.jsonl: bad")
    assert rows(project, "hard") == [{"id": "old", "input": "q", "expected": "a"}, missed]
    project.llmeval("dataset", "add", "hard", "bad").exits(2, "hard already has bad")
    project.llmeval("dataset", "add", "sheet", "good", "--expected", "z", "--must-pass").exits(0)
    added = {"id": "good", "input": "a", "expected": "z", "must_pass": True}
    assert rows(project, "sheet@v2") == [*rows(project, "sheet@v1"), added]


@pytest.mark.parametrize(
    "content", ['[{"input": "a"}, {"input": "b"}]', '{"input": "a"}\r{"input": "b"}\r']
)
def test_adding_keeps_any_jsonl_file_readable(project, content):
    project.write("datasets/cases.jsonl", content.encode())
    extend("cases", project.root, [{"input": "c"}], None, in_place=True)
    assert [row["input"] for row in rows(project, "cases")] == ["a", "b", "c"]


def test_drafts_are_marked_and_need_evidence(project, endpoint):
    def write(request):
        evidence = "Refunds take five days" if "Refunds" in last_message(request) else "invented"
        return json.dumps({"evidence": evidence, "question": "How long?", "answer": "Five days."})

    endpoint.judge = write
    passage = "Refunds take five days to reach the card that paid."
    project.write("docs/refunds.md", passage)
    project.write("docs/shipping.md", "We ship to every country in Europe, but not on Sundays.")
    project.write("docs/.private/notes.md", "This hidden file must never be sent to any model.")
    done = project.llmeval("dataset", "draft", "faq", "docs")
    done.exits(
        0, "1 model-written case to datasets/faq/v1.jsonl", "No case from docs/shipping.md:1"
    )
    (row,) = rows(project, "faq")
    assert (row["input"], row["expected"], row["context"]) == ("How long?", "Five days.", [passage])
    assert (row["metadata"]["origin"], row["metadata"]["model"]) == ("model-written", "gpt-4o")
    assert "hidden" not in str(endpoint.requests)
    project.llmeval("dataset", "draft", "faq", "docs", OPENAI_API_KEY=None).exits(2, "is not set")


def test_commands_that_add_at_once_lose_no_row(project):
    project.dataset(numbered(6))
    project.eval_of("score('wrong', Equals())")
    project.pytest().exits(1)
    project.dataset([{"id": f"old{n}", "input": n} for n in range(20_000)], "hard")
    llmeval = Path(sys.executable).with_name("llmeval")
    adding = [project.start(llmeval, "dataset", "add", "hard", f"c{n}") for n in range(6)]
    for process in adding:
        finish(process).exits(0, "Added 1 case")
    assert sorted(row["id"] for row in rows(project, "hard")[20_000:]) == [
        f"c{n}" for n in range(6)
    ]
