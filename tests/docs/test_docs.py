"""The docs' examples run, and their links lead somewhere."""

import re

import pytest
from support.docs import BLOCK, blocks, save_examples
from support.project import REPOSITORY

from pytest_llmeval.config.policy import parse_policy

PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    *sorted(REPOSITORY.glob("docs/**/*.md")),
]
POLICY_KEYS = re.compile(r"^(models|gate|judging|ci|alerts|mask):", re.M)


def test_the_examples_for_writing_evals_make_a_project_that_passes(project):
    save_examples(project, "docs/guides/evals.md")
    project.pytest().exits(0, "4 passed")


def test_the_readmes_eval_runs_after_init(project):
    (project.root / "quality_gate.yaml").unlink()
    project.llmeval("init", "--source", "git+https://example.invalid/llmeval").exits(0)
    save_examples(project, "README.md")
    project.update("evals/test_reply.py").says("Wrote baselines/evals.test_reply.test_reply.json")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_policies_and_python_are_valid_and_links_resolve(page):
    for language, text in blocks(page):
        if language == "yaml" and POLICY_KEYS.search(text) and "dataset:" not in text:
            parse_policy(text.encode(), page)
        elif language == "python" and not re.search(r"^@.*\s*\Z", text, re.M):  # a lone marker
            compile(text, page.name, "exec")
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)]*)", re.sub(r"`[^`\n]*`", "", prose(page)))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
