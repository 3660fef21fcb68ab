"""The `<think>` and `<thinking>` blocks that a reasoning model writes into its text."""

import json
import re

_TAG = r"<(?P<closes>/?)think(?:ing)?>"
_ANY_TAG = re.compile(_TAG, re.I)
_TAG_OR_CODE = re.compile(rf"```.*?```|`[^`\n]+`|{_TAG}", re.I | re.S)
_CLOSING = re.compile(r"</think(?:ing)?>", re.I)
_IN_A_SENTENCE = re.compile(r"""(?:(?<=\w )|(?<=["'(]))<[^>]*>(?:[ "').,]|$)""")


def split_thinking(text: str, *, mentions: bool = True) -> tuple[str, str]:
    """The answer and the reasoning. A block that is never closed runs to the end.

    A tag in code or in JSON is part of the answer. With `mentions`, so is a lone one in a sentence.
    """
    if "<" not in text or not _ANY_TAG.search(text) or _is_json(text):
        return text, ""
    answer: list[str] = []
    thoughts: list[str] = []
    start = at = 0
    last_closing = max((found.start() for found in _CLOSING.finditer(text)), default=-1)
    while found := _TAG_OR_CODE.search(text, at):
        at = found.end()
        if found["closes"] is None:
            continue
        lone = found["closes"] or last_closing < at
        if lone and mentions and _IN_A_SENTENCE.match(text, found.start(), at + 1):
            continue
        before = text[start : found.start()]
        if found["closes"]:  # some chat templates write the opening tag into the prompt
            thoughts += [*answer, before]
            answer = []
        else:
            closing = None if lone else _CLOSING.search(text, at)
            answer.append(before)
            thoughts.append(text[at : closing.start() if closing else None])
            at = closing.end() if closing else len(text)
        start = at
        if len(thoughts) <= 2 and _is_json(text[at:]):
            break
    if not start:
        return text, ""
    reasoning = "\n\n".join(filter(None, map(str.strip, thoughts)))
    return "".join([*answer, text[start:]]).strip(), reasoning


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False
