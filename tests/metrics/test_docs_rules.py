"""The examples and tables of the pages on datasets, rule checks and switching hold."""

import re
import sqlite3
from contextlib import closing

import pytest
from support.docs import blocks, commands, follow, save_examples
from support.project import REPOSITORY
from test_rule_checks import check

import pytest_llmeval as m
from pytest_llmeval.cases.columns import USUAL

DATASETS, CHECKS = "docs/reference/datasets.md", "docs/reference/rule-checks.md"


def table(page, heading):
    """The code spans in each cell of the first table under a heading."""
    text = (REPOSITORY / page).read_text(encoding="utf-8").partition(f"## {heading}\n")[2]
    rows = re.search(r"(?m)(^\|.*\n)+", text)[0].splitlines()[2:]
    return [[re.findall("`(.+?)`", cell) or cell for cell in row.split("|")[1:-1]] for row in rows]


def test_the_examples_of_datasets_run(project):
    save_examples(project, DATASETS)
    project.dataset([{"body": "Late again", "gold": {"text": "Late"}}], "tickets")
    project.write("tests.csv", "language,body,__expected\nFrench,Hello,icontains:french")
    project.write("prompts/translate.md", "Into {{ language }}: {{ body }}")
    with closing(sqlite3.connect(project.root / "app.db")) as database, database:
        database.execute("create table chats (id, question, answer, day)")
        database.execute("insert into chats values (1, 'Hi there', 'Hi', '2025-03-01')")
    project.evals("\n".join(blocks(DATASETS, "python")))
    project.pytest().exits(0, "3 passed")
    for words in commands(DATASETS):
        follow(project, words).exits(0)
    assert (project.root / "datasets/chats/v1.jsonl").exists()


def test_the_table_of_column_names_is_the_one_in_use():
    listed = {ours: theirs for (ours,), theirs in table(DATASETS, "Column names")}
    assert listed == {ours: [n for g in groups for n in g] for ours, groups in USUAL.items()}


def test_the_examples_of_rule_checks_pass(project):
    pytest.importorskip("sqlglot")
    first, items, combined = blocks(CHECKS, "python")
    sql, total, category, themes = (cell[0] for _, cell in table(CHECKS, "Parts of an output"))
    given = """
        from pydantic import BaseModel

        class Report(BaseModel):
            themes: list[dict]

        reply, reviews, true_counts = "Within 30 days.", ["It is so slow."], {"speed": 2}
        report = {"category": "bug", "themes": [{"name": "speed", "count": 1, "quotes": ["so slow"]}]}
    """
    lines = [first, items, f"score(report, {category}, {themes}, expected='bug')"]
    lines += [f"score('```sql\\nSELECT 1\\n```\\nTotal: 30', {sql}, {total}, expected=30)"]
    lines += [f"score('30', {metric}, expected='30')" for metric in combined.splitlines()]
    project.dataset([{"input": "q"}])
    project.eval_of("\n".join(lines), before=given)
    project.pytest().exits(0, "1 passed")
    assert [score["outcome"] for score in project.report()["results"][0]["scores"]] == ["pass"] * 15


def test_numbers_are_read_as_the_table_says():
    for outputs, said in table(CHECKS, "How numbers are read"):
        if "no number" in said:
            for number in (1, 2, 3, 10, 12, 30, 1000, 2024):
                check(m.Number(number), misses=outputs)
        else:
            check(m.Number(said if isinstance(said, str) else 1234), outputs)
