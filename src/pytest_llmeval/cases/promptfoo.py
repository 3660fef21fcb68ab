"""promptfoo's assertions, in `__expected` columns or under `assert`, as declared metrics."""

import csv
import itertools
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from pytest_llmeval.documents import Yaml
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import as_text, digest

Entry = dict[str, Any]  # a metric as a YAML eval declares it
_TEXT = {
    "equals": "equals",
    "contains": "contains",
    "contains-all": "contains",
    "contains-any": "contains_any",
    "starts-with": "starts_with",
}
# Our metric, its settings, and promptfoo's default threshold.
_GRADED: dict[str, tuple[str, dict[str, Any], float]] = {
    "rouge-n": ("rouge", {"kind": 1}, 0.75),
    "rouge-l": ("rouge", {}, 0.75),
    "bleu": ("bleu", {}, 0.5),
    "similar": ("similar", {}, 0.75),
    "similar:cosine": ("similar", {}, 0.75),
}
_JUDGED = {
    "answer-relevance": "answer_relevance",
    "context-faithfulness": "faithfulness",
    "context-relevance": "context_relevance",
}
# In a CSV file it has other defaults than in YAML.
_CELL_THRESHOLDS = {"similar": 0.8, **dict.fromkeys(_JUDGED, 0.75)}
# Its graders give a score beside the verdict. Here the score holds both: a pass starts at 5.
_SCALE = {
    **{point: f"Does not meet the rubric, and gets {point}0% right" for point in range(1, 5)},
    **{point: f"Meets the rubric, and gets {point}0% right" for point in range(5, 10)},
    0: "Does not meet the rubric at all",
    10: "Meets the rubric in full",
}
MAX_COMBINATIONS = 10_000  # of one test's variables
_PLAIN = {"is-xml": "is_xml", "is-sql": "is_sql", "is-refusal": "is_refusal"}
_RUBRICS = ("llm-rubric", "grade", "g-eval", "model-graded-closedqa")
_FACTS = ("factuality", "model-graded-factuality")
_CODE = ("javascript", "fn", "eval", "python", "ruby", "file")
_OTHERS = """regex is-json contains-json levenshtein word-count cost latency icontains icontains-all
icontains-any agent-rubric classifier contains-html contains-sql contains-xml context-recall
conversation-relevance finish-reason gleu guardrails is-html is-valid-function-call
is-valid-openai-function-call is-valid-openai-tools-call meteor moderation perplexity
perplexity-score pi rouge-s search-rubric similar:dot similar:euclidean skill-used tool-call-f1
trace-error-spans trace-span-count trace-span-duration trajectory:goal-success
trajectory:step-count trajectory:tool-args-match trajectory:tool-sequence trajectory:tool-used
webhook"""
_KINDS = [*_TEXT, *_GRADED, *_JUDGED, *_PLAIN, *_RUBRICS, *_FACTS, *_CODE, *_OTHERS.split()]
_CELL = (
    rf"(?s)((?:not-)?(?:{'|'.join(sorted(_KINDS, key=len, reverse=True))}))"
    r"(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?"
)
_INSTEAD = "Remove it, and pass a metric or a function of your own to score()."


def is_promptfoo(names: Collection[object]) -> bool:
    return ("vars" in names and "assert" in names) or any(map(_is_check, names))


def _is_check(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__expected")


def tests(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A flat row for each combination of the lists of texts in `vars`. Raises ValueError."""
    given, options = row.get("vars"), row.get("options")
    lists = {}
    if isinstance(given, dict) and not (
        isinstance(options, dict) and options.get("disableVarExpansion")
    ):
        lists = {k: v for k, v in given.items() if isinstance(v, list) and v and type(v[0]) is str}
    if math.prod(map(len, lists.values())) > MAX_COMBINATIONS:
        raise ValueError(f"its variables make over {MAX_COMBINATIONS:,} cases. Split the test.")
    found = []
    for values in itertools.product(*lists.values()):
        chosen = dict(zip(lists, values, strict=True))
        flat = _flattened({**row, "vars": row["vars"] | chosen} if chosen else row)
        if chosen and flat.get("id") is not None and "id" not in chosen:
            flat["id"] = f"{flat['id']}-{digest(chosen, 8)}"
        checks(flat)
        found.append(flat)
    return found


def _flattened(row: Mapping[str, Any]) -> dict[str, Any]:
    """A test's variables as columns, with its metadata and any given output under our names."""
    flat = dict(row)
    if isinstance(flat.get("vars"), dict):
        flat = flat.pop("vars") | flat
    elif flat.get("vars") and "assert" in flat:
        raise ValueError("'vars' must be a mapping, not the name of a file. Write the values out.")
    for name, value in variables(flat).items():
        if isinstance(value, str) and value.startswith("file://"):
            raise ValueError(f"{name} names a file, which is not read. Write the value out.")
    if isinstance(options := flat.get("options"), dict):
        # These change what is asked or checked. The others only pick a grader or an order.
        for key in sorted(options.keys() & {"transform", "transformVars", "prefix", "suffix"}):
            raise ValueError(f"promptfoo's option {key!r} has no equivalent. {_INSTEAD}")
    for name in [name for name in flat if str(name).startswith("__metadata:")]:
        key, value = name.removeprefix("__metadata:"), flat.pop(name)
        if isinstance(value, str) and key.endswith("[]"):
            value = [part.strip().replace("\\,", ",") for part in re.split(r"(?<!\\),", value)]
        if value is not None:
            flat["metadata"] = (flat.get("metadata") or {}) | {key.removesuffix("[]"): value}
    for name in flat.keys() & {"__providerOutput", "providerOutput"}:
        flat["output"] = flat.pop(name)
    return flat


def variables(row: Mapping[str, Any]) -> dict[str, Any]:
    """What a promptfoo test hands to its prompt."""
    settings = ("assert", "description", "options", "metadata", "output", "id", "must_pass")
    return {k: v for k, v in row.items() if not str(k).startswith("__") and k not in settings}


def checks(row: Mapping[str, Any]) -> list[Entry]:
    """A row's assertions. Raises ValueError for one that has no equivalent."""
    found = []
    for name, cell in row.items():
        if _is_check(name) and cell is not None and (text := as_text(cell).strip()):
            match = re.fullmatch(_CELL, text)
            if not match or (match[1] in (*_CODE, "grade") and match[3] is None):
                kind, limit, value = "equals", None, text if isinstance(cell, str) else cell
            else:
                kind, limit, value = match[1], match[2], (match[3] or "").strip() or None
            limit = row.get(f"__config:{name}:threshold") or limit
            limit = limit or _CELL_THRESHOLDS.get(kind.removeprefix("not-"))
            found.append({"type": kind, "value": value, "threshold": limit})
    if not isinstance(given := row.get("assert") or [], list):
        raise ValueError("'assert' must be a list of assertions. Correct it.")
    if any(
        row.get(name) is not None for name in ("__threshold", "threshold", "__prefix", "__suffix")
    ):
        raise ValueError(f"a test's own threshold, prefix or suffix has no equivalent. {_INSTEAD}")
    return [_translated(assertion, row) for assertion in found + given]


def _translated(assertion: object, row: Mapping[str, Any]) -> Entry:
    if not isinstance(assertion, dict) or not isinstance(kind := assertion.get("type"), str):
        raise ValueError("an assertion needs a 'type'. Add it.")
    for key in sorted(assertion.keys() - {"type", "value", "threshold", "metric"}, key=str):
        raise ValueError(f"promptfoo's setting {key!r} has no equivalent. {_INSTEAD}")
    value, limit = _filled(assertion.get("value"), row), assertion.get("threshold")
    entry = _entry(kind.removeprefix("not-"), value, None if limit is None else _number(limit))
    if entry is None:
        said = f"{kind}:{as_text(value)}" if value is not None else kind
        raise ValueError(f"promptfoo's assertion {said!r:.80} has no equivalent. {_INSTEAD}")
    return {"not": {"metric": entry}} if kind.startswith("not-") else entry


def _filled(value: object, row: Mapping[str, Any]) -> object:
    """promptfoo renders a value as a template. Here it may name a column, and no more."""
    if isinstance(value, list):
        return [_filled(item, row) for item in value]
    if not isinstance(value, str):
        return value
    column = r"\{\{\s*(\w+)\s*\}\}"
    names = re.findall(column, value)
    if re.search(r"^file://|\{\{|\{%", re.sub(column, "", value)) or None in map(row.get, names):
        raise ValueError(f"{value!r:.80} names a file, or no column. Write the value out.")
    return re.sub(column, lambda found: as_text(row[found[1]]), value)


def _number(value: object) -> float:
    if not re.fullmatch(r"\d+\.?\d*(e-?\d\d?)?|\.\d+", str(value).strip()):
        raise ValueError(f"{value!r:.40} must be a number. Correct it.")
    return float(str(value))


def _entry(kind: str, value: object, limit: float | None) -> Entry | None:
    if kind in (*_GRADED, *_JUDGED, *_RUBRICS) and limit is not None and limit > 1:
        raise ValueError(f"the threshold of {kind} is over 1. Lower it.")
    if kind in ("is-json", "contains-json"):
        name = "contains_json" if kind != "is-json" else "json_schema" if value else "is_json"
        return {name: {"schema": _schema(value)} if value else {}}
    if kind in ("cost", "latency"):
        if limit is None:
            raise ValueError(f"{kind} needs its limit, as in {kind}(100). Add it.")
        return {"max_cost": limit} if kind == "cost" else {"max_latency": limit / 1000}
    if value is None and kind in _PLAIN:
        return {_PLAIN[kind]: {}}
    if value is None and kind in _JUDGED:
        return {_JUDGED[kind]: {"threshold": 0.5 if limit is None else limit}}
    return None if value in (None, "", []) else _entry_with_value(kind, value, limit)


def _entry_with_value(kind: str, value: object, limit: float | None) -> Entry | None:
    if name := _TEXT.get(kind.replace("icontains", "contains")):
        if kind.endswith(("-all", "-any")) and isinstance(value, str):
            parts = csv.reader(
                [value.replace('\\"', '""').replace("\n", " ")], skipinitialspace=True
            )
            value = [part.strip() for part in next(parts) if part.strip()]
        return {name: {"value": value, "ignore_case": kind.startswith("i")}}
    if kind in _GRADED:
        name, settings, default = _GRADED[kind]
        return {name: {"value": value, "threshold": default if limit is None else limit} | settings}
    if kind in _FACTS:
        return {"correctness": {"reference": value}}
    if kind in _RUBRICS and isinstance(value, str):
        limit = 0.7 if kind == "g-eval" and limit is None else limit
        if not limit or kind == "model-graded-closedqa":  # which has no score
            return {"rubric": {"text": value}}
        least = limit if kind == "g-eval" else max(limit, 0.5)
        return {"rubric": {"text": value, "scale": _SCALE, "threshold": least}}
    if kind == "regex":
        return {"matches": {"pattern": _pattern(as_text(value))}}
    if kind == "levenshtein":
        return {"edit_distance": {"value": value, "max": 5 if limit is None else int(limit)}}
    if kind == "word-count":
        bounds = value if isinstance(value, dict) else {"min": value, "max": value}
        return {"word_count": {k: int(_number(bounds[k])) for k in bounds.keys() & {"min", "max"}}}
    return None


def _pattern(text: str) -> str:
    import regex

    try:
        regex.compile(text)
    except regex.error as error:
        raise ValueError(f"{text!r:.60} is not a regular expression: {error}.") from None
    return text


def _schema(value: object) -> dict[str, Any]:
    try:
        schema = Yaml(value, "").data if isinstance(value, str) else value
    except InputError:
        schema = None
    if not isinstance(schema, dict):
        raise ValueError(f"{value!r:.60} is not a JSON Schema. Correct it.")
    return schema
