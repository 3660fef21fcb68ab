"""The examples on the docs' pages, as tests take them."""

import re
import shlex

from support.project import LLMEVAL, REPOSITORY
from support.providers import point_at_loopback, python_with

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
# An example whose first line is a comment with a path is that file.
_NAMED = re.compile(r"\{?# ([\w./-]+\.\w+)(?: #\})?\n(.*)", re.S)
_INTRODUCED = re.compile(r"`([\w./-]+\.\w+)`:\s*\Z")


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


def follow_page(project, page, environment=None, replace=()):
    """Do what a page says, block by block, and return the outcome of each command.

    - A block is a file if its first line is a comment with a path, or if the text before it ends
      with "`path`:". A `diff` block that is introduced so edits that file.
    - Each line of an `sh` block must exit 0, or N if it ends with "# exits N". `pip install` is
      left out. So is `export NAME=...` if NAME is already set, as keys and addresses are.
    - A `text` block must be in what the last command printed. "[…]" stands for anything.

    `environment` names one with real SDKs, such as "sdks". Every provider points at loopback.
    `replace` holds pairs of texts, for a page that names another address.
    """
    point_at_loopback(project)
    python = python_with(project, environment) if environment else project.python
    source, outcomes = (REPOSITORY / page).read_text(encoding="utf-8"), []
    for old, new in replace:
        source = source.replace(old, new)
    for block in BLOCK.finditer(source):
        language, text = block.groups()
        introduced = _INTRODUCED.search(source[: block.start()])
        if language == "sh":
            lines = text.replace("\\\n", " ").splitlines()
            outcomes += filter(None, (_run_line(project, python, line) for line in lines))
        elif language == "text":
            outcomes[-1].says(*text.split("[…]"))
        elif language == "diff":
            _edit(project, introduced[1], text)
        elif named := _NAMED.match(text) or introduced:
            project.write(named[1], text)
    return outcomes


def _edit(project, name, diff):
    old, new = (
        "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != other)
        for other in "+-"
    )
    text = (project.root / name).read_text(encoding="utf-8")
    assert text.count(old) == 1, f"{name} does not have these lines once:\n{old}"
    project.write(name, text.replace(old, new))


def _run_line(project, python, line):
    words, env = shlex.split(line, comments=True), {}
    code = int(found[1]) if (found := re.search(r"# exits (\d)", line)) else 0
    while words and re.match(r"\w+=", words[0]):
        env.update([words.pop(0).split("=", 1)])
    match words:
        case [] | ["pip", "install", *_]:
            return None
        case ["export", *settings]:
            for name, value in (setting.split("=", 1) for setting in settings):
                project.env[name] = project.env[name] if value == "..." else value
            return None
        case ["cd", folder]:
            project.root = (project.root / folder).resolve()
            return None
        case ["pytest" | "llmeval" as program, *rest]:  # not `-m pytest`, which can import more
            return python(LLMEVAL.with_name(program), *rest, **env).exits(code)
        case ["python", *rest]:
            return python(*rest, **env).exits(code)
    author = {"NAME": "test", "EMAIL": "test@example.invalid"}
    git = {f"GIT_{who}_{key}": author[key] for who in ("AUTHOR", "COMMITTER") for key in author}
    return project.run("bash", "-c", line, **git).exits(code)
