"""The commands on the pages about the dashboard, the history and comparing."""

import shutil
import sys

import pytest
from support.docs import commands
from support.project import numbered

from pytest_llmeval.cli import main

STAND_INS = {
    "s3://my-bucket/llmeval": "memory://my-bucket/llmeval",
    "postgresql://…": "sqlite:///team.db",
}


def test_the_commands_work_in_the_order_of_the_pages(project, monkeypatch, capsys):
    def llmeval(*words):  # in this process, since each start would take a second
        monkeypatch.setattr(sys, "argv", ["llmeval", *(STAND_INS.get(w, w) for w in words)])
        with pytest.raises(SystemExit) as end:
            main()
        printed = capsys.readouterr()
        assert (end.value.code, printed.err) == (0, ""), words
        return printed.out

    project.policy("gate: {trials: 1}")
    project.dataset(numbered(3))
    project.eval_of(
        'score(llm.chat(case.input), Rubric("Is kind."))',
        "case, variant, llm, score",
        '"cases", variants=["plain", "terse"], models=["gpt-4o", "gpt-4o-mini"]',
    )
    monkeypatch.chdir(project.root)
    for name in ("LLMEVAL_HISTORY", "LLMEVAL_PROJECT"):
        monkeypatch.delenv(name, raising=False)
    project.update()
    llmeval("history", "tag", "prompt-v1")
    project.pytest("-k", "not c0").exits(0)
    shutil.copy(".llmeval/report.json", "nightly.json")

    printed = "".join(
        llmeval(*words[1:])
        for page in ("history", "dashboard", "comparing")
        for words in commands(f"docs/guides/{page}.md")
    )
    assert "pass (partial)" in printed and "Restored 2 runs and 3 versions" in printed
    assert all(
        (project.root / name).stat().st_size for name in ("report.html", "runs.csv", "runs.html")
    )
