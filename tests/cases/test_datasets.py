import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import numbered

from pytest_llmeval.cases.datasets import load
from pytest_llmeval.cases.sampling import sample
from pytest_llmeval.errors import InputError


def collected(project):
    out = project.pytest("--collect-only", "-q").exits(0).out
    return [line.partition("[")[2].rstrip("]") for line in out.splitlines() if "::" in line]


@pytest.mark.parametrize(
    ("marker", "ids"),
    [
        ('"support"', ["ten"]),
        ('"support@v2"', ["two"]),
        ('"other/rows.jsonl"', ["path"]),
        ('({"id": n, "input": "x"} for n in (1, 2))', ["1", "2"]),
    ],
)
def test_ways_to_name_a_dataset(project, marker, ids):
    project.dataset([{"id": "two", "input": "x"}], "support/v2")
    project.dataset([{"id": "ten", "input": "x"}], "support/v10")
    project.write("other/rows.jsonl", '{"id": "path", "input": "x"}')
    project.eval_of("pass", marker=marker)
    assert collected(project) == ids


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"input": "a"}\n\n{"input": "b",}\n', "cases.jsonl:3: is not valid JSON"),
        (
            b'{"id": 1, "input": "a"}\n{"id": "1", "input": "b"}',
            ":2: duplicate id '1', as on line 1",
        ),
        (b'{"input": "a"}\n{"input": "a"}', ":2: duplicate input and no id"),
        (b'{"input": "a"}\n{"input": "\xe9"}', "cases.jsonl:2: is not UTF-8 text. Save"),
        (b'{"expected": "a"}', ":1: the case has no 'input'"),
        (b'"text"', ":1: a case is an object"),
        (b'{"input": "a", "must_pass": "maybe"}', ":1: 'must_pass' is 'maybe'"),
        (b'{"input": ' + b"[" * 200 + b"]" * 200 + b"}", ":1: is nested"),
        (b"\n \n", "the dataset is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_dataset_stops_the_run_before_any_call(project, endpoint, content, message):
    project.dataset(numbered(2), "fine")
    project.write("datasets/cases.jsonl", content)
    project.eval_of("score(llm.chat('x'), Equals())")
    project.evals(
        """
        @pytest.mark.llmeval("fine")
        def test_first(case, llm, score):
            score(llm.chat(case.input), Equals())
        """,
        "test_a.py",
    )
    project.pytest().exits(4, message)
    assert endpoint.requests == []
    assert project.report()["complete"] is False


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ('"cazes"', "no dataset is named 'cazes'. Did you mean 'cases'?"),
        ('"cases@v3"', "has no version 'v3'"),
        ('"cases", samples=3', "test_evals.py:7: llmeval() has no setting 'samples'. Did you mean"),
        ('"cases", sample=0', "sample=0 must be a count"),
        ("[]", "the dataset is empty"),
    ],
)
def test_a_wrong_marker_is_explained(project, marker, message):
    project.dataset(numbered(2))
    project.eval_of("pass", marker=marker)
    project.pytest().exits(4, message)


def test_text_survives_a_byte_order_mark_and_another_default_encoding(project):
    row = {"id": "b", "input": "Łódź 東京\u2028", "context": ["size S | M | L", "ships Monday"]}
    text = json.dumps(row, ensure_ascii=False) + "\r\n"
    project.write("datasets/cases.jsonl", text.encode("utf-8-sig"))
    project.eval_of("score([case.input, case.context], IsJson())")
    project.pytest(LC_ALL="C", PYTHONUTF8=0, PYTHONCOERCECLOCALE=0).exits(0)
    assert project.report()["results"][0]["output"] == [row["input"], row["context"]]


def test_a_case_is_immutable_and_each_trial_has_its_own(project):
    project.dataset([{"input": ["a"], "topic": "tax"}])
    project.eval_of(
        """
        with pytest.raises(AttributeError):
            case.input = "other"
        with pytest.raises(KeyError, match="Did you mean 'topic'"):
            case["topik"]
        case.input.append(case.trial)
        score([case.input, case["topic"]], IsJson())
        """
    )
    project.pytest("--llmeval-trials", "2").exits(0)
    outputs = [result["output"] for result in project.report()["results"]]
    assert outputs == [[["a", 0], "tax"], [["a", 1], "tax"]]


def test_a_missing_id_comes_from_the_input_and_not_the_line(tmp_path):
    rows = [{"input": "a"}, {"input": {"x": 1, "y": 2}}]
    moved = [{"input": {"y": 2, "x": 1}}, {"input": "new"}, {"input": "a", "expected": "b"}]
    before, after = ([case.id for case in load(r, tmp_path).cases] for r in (rows, moved))
    assert before == [after[2], after[0]]


def test_a_sample_keeps_the_baselines_cases_as_the_dataset_grows(project):
    project.dataset(numbered(20))
    project.eval_of("score(case.input, Equals())", marker='"cases", sample=5')
    project.update()
    before = collected(project)
    project.dataset(numbered(200)[::-1])
    assert len(before) == 5
    assert sorted(collected(project)) == sorted(before)
    project.pytest("--llmeval-full").exits(0, "200 passed")


@given(st.integers(20, 200), st.integers(1, 100), st.sampled_from([0.3, 0.5, 0.9]))
def test_a_share_only_gains_cases_as_the_dataset_grows(size, more, share):
    small, large = (load(numbered(n), None).cases for n in (size, size + more))
    assert [case for case in sample(large, share) if case in small] == sample(small, share)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(
    st.lists(json_values.filter(lambda value: value is not None), min_size=1, max_size=5),
    st.booleans(),
)
def test_any_json_input_is_read_back_as_written(tmp_path_factory, inputs, ascii_only):
    path = tmp_path_factory.mktemp("data") / "rows.jsonl"
    rows = ({"id": n, "input": value} for n, value in enumerate(inputs))
    path.write_bytes("\n".join(json.dumps(row, ensure_ascii=ascii_only) for row in rows).encode())
    assert [case.input for case in load(path, path.parent).cases] == inputs


@given(
    st.binary(max_size=60)
    | json_values.map(lambda v: json.dumps({"input": 1, "id": v, "metadata": v}).encode())
)
def test_any_bytes_give_cases_or_an_error_that_names_the_file(tmp_path_factory, content):
    path = tmp_path_factory.mktemp("data") / "rows.jsonl"
    path.write_bytes(content)
    try:
        assert load(path, path.parent).cases
    except InputError as error:
        assert "rows.jsonl" in str(error)
