import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.exports import chat, lines, only_case, otlp, run_import

from pytest_llmeval.errors import InputError
from pytest_llmeval.trace_import import json_records

pytestmark = pytest.mark.quick
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(max_size=150),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "data", "spans"]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(VALUES, max_size=4), st.integers(1, 50), st.sampled_from([None, 1]), st.booleans())
def test_records_and_their_lines_do_not_depend_on_where_the_file_is_cut(values, size, indent, wrap):
    records = [{"id": n, "data": value} for n, value in enumerate(values)]
    text = json.dumps(otlp(*records), indent=indent) if wrap else lines(*records)
    chunks = (text[at : at + size] for at in range(0, len(text), size))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_records, "AHEAD", 64)
        found = list(json_records.JsonRecords(chunks, Path("t.json")))
    assert [record for _, record in found] == records
    for line, record in found:
        assert f'"id": {record["id"]},' in text.split("\n")[line - 1 + bool(wrap and indent)]


@pytest.mark.parametrize(("name", "damaged"), [("t.jsonl", 1), ("t.json", 2), ("t.json", 3)])
def test_a_line_that_is_cut_anywhere_is_the_line_named(name, damaged):
    whole = json.dumps(otlp({"spanId": "a", "events": [{"n": 1.5}, None]}))
    for end in range(1, len(whole)):
        text = "".join((whole[:end] if n == damaged else whole) + "\n" for n in (1, 2, 3))
        with pytest.raises(InputError, match=f"^{name}:{damaged}: is not valid JSON"):
            list(json_records.JsonRecords(iter([text]), Path(name)))


GOOD = lines(otlp(chat("Where is it?")))
PRETTY = json.dumps(otlp(chat("Where is it?")), indent=1)
HEADER = "id,timestamp,input\nt1,2025-03-01,a\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", PRETTY.replace('"step"', "step"), "t.json:13: is not valid JSON"),
        (
            "t.json",
            PRETTY.replace('"startTimeUnixNano": "', '"startTimeUnixNano": "x'),
            "t.json:9: is a damaged OTLP record: 'x17",
        ),
        (
            "t.jsonl",
            GOOD + lines(otlp(chat("a") | {"attributes": 5})),
            "t.jsonl:2: is a damaged OTLP record",
        ),
        (
            "t.jsonl",
            GOOD + '\n{"input": "a"}',
            r"t.jsonl:3: is no record of .* \(its keys: input\)",
        ),
        ("t.jsonl", GOOD + "7", "t.jsonl:2: is no record"),
        ("t.jsonl", GOOD + "[" * 5000, "t.jsonl:2: is nested too deeply"),
        ("t.jsonl", GOOD.encode() + b'{"a": "\xe9"}', "t.jsonl:2: is not UTF-8"),
        (
            "t.jsonl.gz",
            gzip.compress(GOOD.encode(), mtime=0)[:-9],
            r"t.jsonl.gz:\d: cannot be unpacked",
        ),
        ("t.csv", HEADER + 't2,2025-03-01,"a\nb', "t.csv:3: cannot be read as a table"),
        ("t.csv", HEADER + "t2,2025-03-01", "t.csv:3: .* 3 cells and this row 2"),
        ("t.csv", HEADER + "t2,01/03/2025,b", "t.csv:3: .*'01/03/2025' is no time"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_a_damaged_file_names_its_line_and_nothing_is_written(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        run_import(tmp_path, {"good.jsonl": GOOD, name: content})
    assert not (tmp_path / "datasets").exists()


def test_half_an_emoji_and_a_deep_input_break_no_dataset(tmp_path):
    trace = {"id": "t", "timestamp": "2025-03-01", "input": "cut \ud83d"}
    deep = trace | {"id": "u", "input": '{"a":' * 150 + "1" + "}" * 150}
    assert only_case(tmp_path, trace, deep)["input"] == "cut ?"
