"""The application's own secrets. GitHub hands a step only those that its workflow spells out."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from pytest_llmeval.ci.changed_files import git_text
from pytest_llmeval.documents import Yaml
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_bytes


def checked(names: Sequence[str]) -> list[str]:
    """The error does not repeat a wrong name, which may be the secret itself."""
    if not all(re.fullmatch(r"(?!GITHUB_)[A-Z_][A-Z\d_]*", name) for name in names):
        raise InputError(
            "--secret takes a variable's name, such as SEARCH_API_KEY, and not its value. Use "
            "capitals, digits and underscores, and do not start with GITHUB_."
        )
    return sorted(set(names))


def mentioned(root: Path) -> set[str]:
    """Keys that the tracked code names. Only the user can say that the evals may have one."""
    search = ("grep", "-IohwE", "[A-Z][A-Z0-9_]*_API_KEY")
    return set(git_text(root, *search, "--", "*.py", ".env.example").split())


def passed_by(path: Path, action: str) -> set[str]:
    """The secrets that a workflow hands to the evals under their own names."""
    return {
        name.value
        for block in _environments(path, action)
        if isinstance(block, yaml.MappingNode)
        for name, value in block.value
        if value.value == _reference(name.value)
    }


def with_secrets(path: Path, action: str, names: list[str]) -> bytes:
    """The workflow, with a line for each name in the `env` of each step that runs the evals.
    The rest stays byte for byte, since it may have been edited."""
    lines = read_bytes(path).splitlines(keepends=True)
    additions = {}
    for block in _environments(path, action) or [None]:
        if not isinstance(block, yaml.MappingNode) or block.flow_style:
            raise InputError(
                f"--secret needs an `env:` block on each step that uses {action}. Add the secret "
                "there yourself.",
                path,
            )
        first = block.value[0][0].start_mark
        ending = "\r\n" if lines[first.line].endswith(b"\r\n") else "\n"
        additions[first.line] = [
            f"{' ' * first.column}{name}: {_reference(name)}{ending}".encode()
            for name in names
            if _child(block, name) is None
        ]
    return b"".join(b"".join([*additions.get(n, []), line]) for n, line in enumerate(lines))


def _reference(name: str) -> str:
    return "${{ secrets." + name + " }}"


def _environments(path: Path, action: str) -> list[yaml.Node | None]:
    Yaml(source := read_bytes(path), path)  # which explains a file that does not parse
    return [_child(step, "env") for step in _steps(yaml.compose(source), action)]


def _steps(node: yaml.Node | None, action: str) -> Iterator[yaml.Node | None]:
    if (uses := _child(node, "uses")) and uses.value == action:
        yield node
    elif isinstance(node, yaml.CollectionNode):
        for item in node.value:
            yield from _steps(item[1] if isinstance(item, tuple) else item, action)


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((value for name, value in pairs if name.value == key), None)
