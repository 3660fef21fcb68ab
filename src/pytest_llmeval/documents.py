"""YAML and JSON documents read into typed records, with errors that name the line."""

import ast
import gc
import json
import re
import threading
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.files import MAX_DEPTH, decode

T = TypeVar("T")
_parsing = threading.Lock()
_YAML_SLIPS = {
    "\xa0": "Replace the no-break space with an ordinary one.",
    "```": "Remove the Markdown fence.",
    "\t": "Indent with spaces, not tabs.",
}


def json_schema(kind: type) -> dict[str, Any]:
    schema = msgspec.json.schema(kind, schema_hook=lambda _: {})  # any value
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


class _Versioned(msgspec.Struct):
    format: int


def read_stored(
    data: bytes, kind: type[T], newest: int, path: Path | str, remedy: str, first_line: int = 1
) -> T:
    """A JSON file that this package wrote, in format `newest` or an older one."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        try:
            record = msgspec.json.decode(data, type=kind)
            version: int = record.format  # type: ignore[attr-defined]
        except msgspec.ValidationError:
            if (version := msgspec.json.decode(data, type=_Versioned).format) <= newest:
                raise
    except msgspec.ValidationError as error:
        found = re.search(r"`\$\.(?:cases|results)\[(\d+)\]", str(error))
        rows = [n for n, text in enumerate(data.split(b"\n"), 1) if text.startswith(b'{"')]
        line = rows[int(found[1])] if found and int(found[1]) < len(rows) else first_line
        raise InputError(f"has the wrong shape: {error}. {remedy}", path, line) from None
    except (ValueError, RecursionError) as error:
        found = re.search(r"byte (\d+)", str(error))
        line = data.count(b"\n", 0, int(found[1]) if found else len(data)) + first_line
        cause = "holds a merge conflict" if b"<<<<<<< " in data else "is not valid JSON"
        raise InputError(f"{cause}. {remedy}", path, line) from None
    if version > newest:
        problem = f"has format {version}, from a newer llmeval. Upgrade llmeval."
        raise NewerFormat(problem, path, first_line)
    return record


class NewerFormat(InputError):
    """A stored file comes from a later release, and must not be overwritten."""


class Yaml:
    """A YAML document that remembers on which line each value stands."""

    def __init__(self, source: bytes | str, path: Path | str, first_line: int = 1) -> None:
        import yaml

        from pytest_llmeval.yaml_values import Refused, build

        self.path, self._first_line = path, first_line
        text = decode(source, path) if isinstance(source, bytes) else source
        try:
            self.data, self._lines = build(text)
        except Refused as error:
            raise InputError(error.args[0], path, first_line + error.args[1]) from None
        except (yaml.YAMLError, UnicodeError) as error:
            problem, line = _yaml_problem(error, text)
            raise InputError(f"is not valid YAML: {problem}", path, first_line + line) from None

    def error(self, message: str, *place: str | int) -> InputError:
        return InputError(message, self.path, self.line(*place))

    def line(self, *place: str | int) -> int:
        """The line of the value at `place`, or of the nearest one around it."""
        value, line = self.data, 0
        for step in place:
            lines = self._lines.get(id(value), {})
            key = step if step in lines else next((k for k in lines if str(k) == str(step)), step)
            if key not in lines:
                break
            value, line = value.get(key) if isinstance(value, dict) else value[key], lines[key]
        return self._first_line + line

    def convert(self, kind: type[T]) -> T:
        """The document as a `kind`. A section left empty counts as absent."""
        data = self.data or {}
        if isinstance(data, dict):
            data = _without_empty_sections(data, msgspec.inspect.type_info(kind))
        try:
            return msgspec.convert(data, kind)
        except msgspec.ValidationError as error:
            raise self._explain(data, kind) or self.error(f"{error}.") from None

    def _explain(self, data: object, kind: type) -> InputError | None:
        # msgspec's errors leave out mapping keys, so the published schema finds the place.
        import jsonschema

        errors = jsonschema.Draft202012Validator(json_schema(kind)).iter_errors(data)
        if (error := jsonschema.exceptions.best_match(errors)) is None:
            return None
        place = list(error.absolute_path)
        schema: Any = error.schema
        if error.validator == "additionalProperties":
            known = schema["properties"]
            key = next(key for key in error.instance if key not in known)
            hint = suggestion(str(key), known)
            if place and key in getattr(kind, "__struct_encode_fields__", ()):
                hint = "It belongs at the top level, with no indent."
            return self.error(f"unknown key {key!r}. {hint}", *place, key)
        remedy = "Correct the value."
        if str(error.instance).endswith("%") or schema.get("maximum") == 1:
            remedy = "Write shares as fractions: 0.05 for 5%."
        if isinstance(error.instance, str) and re.fullmatch(r"\d*\.?\d+", error.instance):
            remedy = "Remove the quotes around the number."
        name = ".".join(map(str, place)) or "the file"
        return self.error(f"{name}: {error.message[:200]}. {remedy}", *place)


def _yaml_problem(error: Exception, text: str) -> tuple[str, int]:
    """What is wrong and its remedy, and on which line from 0."""
    if isinstance(code := getattr(error, "character", None), int):
        line = text.count("\n", 0, max(text.find(chr(code)), 0))
        return f"it holds the control character U+{code:04X}. Remove it.", line
    mark = getattr(error, "problem_mark", None)
    problem = getattr(error, "problem", None) or str(error).split("\n")[0]
    # The parser puts the end of the text on a line of its own.
    line = min(mark.line, text.count("\n")) if mark else 0
    if "nesting depth" in problem:  # newer parsers have a limit too, and may reach theirs first
        return f"it is nested over {MAX_DEPTH} levels. Flatten it.", line
    lines = text.split("\n")
    if mark and (found := lines[line][mark.column : mark.column + 1]):
        problem = problem.replace("found character that", f"found character {found!r} that")
    near = "\n".join(lines[max(line - 2, 0) : line + 1])
    remedies = (remedy for slip, remedy in _YAML_SLIPS.items() if slip in near)
    remedy = next(remedies, "Check the indent, and quote text that holds ':' or '#'.")
    return f"{problem}. {remedy}", line


def _without_empty_sections(data: dict[Any, Any], info: object) -> dict[Any, Any]:
    inspect = msgspec.inspect
    sections = (inspect.StructType, inspect.DictType, inspect.ListType)
    kinds = {field.encode_name: field.type for field in getattr(info, "fields", ())}
    return {
        key: _without_empty_sections(value, kinds.get(key)) if isinstance(value, dict) else value
        for key, value in data.items()
        if value is not None or not isinstance(kinds.get(key), sections)
    }


def parse_json(text: str, path: Path | str, first_line: int = 1) -> Any:
    """JSON that a user wrote. NaN, which data frames write for an empty cell, reads as null."""
    try:
        return _json.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"is not valid JSON: {error.msg} (column {error.colno}). Use double quotes, no "
            "trailing commas and, in JSONL, one whole object per line.",
            path,
            first_line + error.lineno - 1,
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            "is nested too deeply or holds too long a number. Simplify it.", path, first_line
        ) from None


_json = json.JSONDecoder(parse_constant=lambda _: None, strict=False)


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        groups = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, (dict, list))
        )
        if not (level := [item for group in groups for item in group]):
            return False
    return True


def parse_python(source: str) -> ast.Module:
    """In some Pythons `ast.parse` fails if a garbage collection lets another thread into it."""
    with _parsing:
        collecting = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(source)
        finally:
            if collecting:
                gc.enable()
