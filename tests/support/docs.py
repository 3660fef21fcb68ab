"""The examples on the docs' pages, as tests take them."""

import re
import shlex

from support.project import REPOSITORY

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
# An example whose first line is a comment with a path is that file.
_NAMED = re.compile(r"\{?# ([\w./]+\.\w+)(?: #\})?\n(.*)", re.S)


def blocks(page, language=None):
    """Each fenced block as (language, text), or only the texts of one language."""
    found = BLOCK.findall((REPOSITORY / page).read_text(encoding="utf-8"))
    return [text for kind, text in found if kind == language] if language else found


def save_examples(project, page):
    """Write the files that a page names. A block of JSON is the dataset `support`."""
    for language, text in blocks(page):
        if named := _NAMED.match(text):
            project.write(named[1], text)
        elif language == "json":
            project.write("datasets/support.jsonl", text)


def commands(page):
    """The words of each `pytest` or `llmeval` line in a page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(x, comments=True) for x in lines if x.startswith(("pytest", "llmeval"))]


def follow(project, words, **env):
    """Run one of `commands`."""
    return getattr(project, words[0])(*words[1:], **env)
