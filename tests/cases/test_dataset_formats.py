"""Other formats, other tools' files, data frames and databases."""

import csv
import json
import sqlite3
from contextlib import closing

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.endpoint import last_message, verdict
from support.project import shared_path
from test_datasets import json_values

from pytest_llmeval.cases import promptfoo
from pytest_llmeval.cases.datasets import load
from pytest_llmeval.cases.query import Query
from pytest_llmeval.errors import InputError
from pytest_llmeval.metrics.yaml_evals import build_metric

ROWS = [
    {"id": "007", "input": "Łódź, 東京", "expected": "no", "context": ["S | M", "b"]},
    {"id": "b", "input": "two\nlines", "must_pass": True},
]
CSV = 'id,input,expected,context,must_pass\n007,"Łódź, 東京",no,"[""S | M"", ""b""]",\nb,"two\nlines",,,TRUE\n'


def read(folder, name, content, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(name, folder, **options).cases


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("a.json", json.dumps(ROWS, indent=1), [2, 11]),
        ("a.json", '{"name": "[x]",\n"cases": ' + json.dumps(ROWS) + "}", [2, 2]),
        ("a.json", "\n".join(map(json.dumps, ROWS)), [1, 2]),
        (
            "a.yaml",
            "- id: 007\n  input: Łódź, 東京\n  expected: no\n  context: [S | M, b]\n"
            '- {id: b, input: "two\\nlines", must_pass: true}',
            [1, 5],
        ),
        ("a.jsonl", json.dumps(ROWS, indent=1), [2, 11]),
        ("a.jsonl", "\r".join(["# a note", *map(json.dumps, ROWS)]), [2, 3]),
        ("a.csv", CSV.replace('""S | M"", ""b""', "'S | M' 'b'"), [2, 3]),
        ("a.csv", f"```csv\n{CSV}```", [3, 4]),
        ("a.csv", CSV, [2, 3]),
        ("a.csv", CSV.replace("\n", "\r\n"), [2, 3]),
        ("a.csv", "My cases, 2024\n\n" + CSV + ",,,,\n", [4, 5]),
        (
            "a.csv",
            "sep=;\nID;Question;Ground Truth;contexts;must_pass;\n007;Łódź, 東京;no;['S | M', 'b'];;\nb;\"two\nlines\";;;yes;",
            [3, 4],
        ),
        (
            "a.tsv",
            '\tid\tinput\texpected\tcontext\tmust_pass\n0\t007\tŁódź, 東京\tno\t["S | M", "b"]\t\n1\tb\t"two\nlines"\t\t\t1',
            [2, 3],
        ),
    ],
    ids=range(13),
)
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["plain", "bom"])
def test_every_format_gives_the_same_cases(tmp_path, name, content, lines, mark):
    cases = read(tmp_path, name, mark + content)
    assert [case.row() for case in cases] == ROWS
    assert [case.line for case in cases] == lines


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "input,expected\na,b\nHello, you,c",
            "a.csv:3: the header has 2 cells and this row 3",
        ),
        ("a.csv", "input,expected\na\nb,c", "a.csv:2: the header has 2 cells and this row 1"),
        ("a.csv", 'input,expected\na,"b\nc,d', "a.csv:2: cannot be read as a table"),
        ("a.csv", "input,input\na,b", "a.csv:1: the column 'input' is there twice"),
        ("a.csv", "input,expected\n,b", "a.csv:2: the case's 'input' is blank"),
        ("a.csv", "id,Question\n1, ", "a.csv:2: the case's 'Question' is blank"),
        ("a.csv", "input\n\xe9".encode("cp1252"), "a.csv:2: is not UTF-8"),
        ("a.csv", "input,expected\n", "the dataset is empty"),
        ("a.csv", "question,prompt\na,b", "both 'question' and 'prompt' could be the input"),
        ("a.csv", "body,topic\na,b", "name it with columns="),
        ("a.csv", "q,__expected\na,b\nc,javascript:1", "a.csv:3: promptfoo's assertion 'javas"),
        ("a.csv", "q,__expected2\na,not-is-html", "a.csv:2: promptfoo's assertion 'not-is-html'"),
        ("a.csv", "q,__expected\na,regex:(", "a.csv:2: '(' is not a regular expression"),
        ("a.csv", "q,__expected\na,contains:{{nope}}", "names a file, or no column"),
        ("a.json", '[{"input": 1},\n\n 2]', "a.json:3: a case is an object"),
        ("a.json", '{"input": 1}', "must hold a list of cases"),
        ("a.yaml", "- input: a\n- expected: b", "a.yaml:2: the case has no 'input'"),
    ],
    ids=range(17),
)
def test_what_cannot_be_read_is_explained(tmp_path, name, content, message):
    with pytest.raises(InputError) as raised:
        read(tmp_path, name, content)
    assert message in str(raised.value)


cell = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\0"), min_size=1)
cell = (cell | st.text(',;\t|"\n a', min_size=1)).filter(str.strip)


@given(st.lists(st.tuples(cell, st.lists(cell)), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_table_is_read_back_as_written(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("data") / "rows.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        table = [(n, text, json.dumps(context)) for n, (text, context) in enumerate(rows)]
        csv.writer(file, delimiter=delimiter).writerows([("id", "input", "context"), *table])
    assert [(case.input, case.context) for case in load(path, path.parent).cases] == rows


@given(
    st.text('input,"\t;\n []{}:-1', max_size=30), st.sampled_from(["csv", "tsv", "json", "yaml"])
)
def test_any_text_gives_cases_or_an_error_that_names_the_file(tmp_path_factory, text, suffix):
    try:
        assert read(tmp_path_factory.mktemp("data"), f"rows.{suffix}", text)
    except InputError as error:
        assert f"rows.{suffix}" in str(error)


def test_a_long_cell_and_unquoted_tabs(tmp_path):
    assert len(read(tmp_path, "a.csv", "input\n" + "x" * 200_000)[0].input) == 200_000
    assert read(tmp_path, "a.tsv", 'input\tn\n"Hi" he said\t1')[0].input == '"Hi" he said'


@pytest.mark.parametrize(
    ("name", "count", "given", "expected"),
    [
        ("azure_ai_quality.jsonl", 4, "What is the capital", "Paris"),
        (
            "deepeval_goldens.json",
            4,
            "What is the capital",
            "The capital of France is Paris, which",
        ),
        ("evalscope_qa_zh.jsonl", 13, "太阳系中", "是木星"),
        ("inspect_input_target.json", 3, "[{'role': 'user'", "While they are"),
        ("langsmith_inputs_outputs.json", 3, "Does the blue widget", "I’m here to help"),
        ("openai_evals_countries.jsonl", 20, "[{'role': 'system'", "Russia"),
        ("promptfoo_expected.csv", 4, "{'language': 'French', 'body': 'Hello world'", "None"),
        ("promptfoo_self_grading.csv", 10, "Can you help me find", "None"),
        ("ragas_doc_qa.csv", 20, "What architecture", "x86_64-unknown-linux-musl"),
    ],
)
def test_other_tools_files_load_as_they_are(tmp_path, name, count, given, expected):
    cases = load(shared_path(f"formats/{name}"), tmp_path).cases
    assert len(cases) == count
    assert str(cases[0].input).startswith(given) and str(cases[0].expected).startswith(expected)


def test_a_mapped_column_keeps_its_name_and_a_given_output_is_no_part_of_the_case(tmp_path):
    row = {"query": "q", "ground_truth": "right", "response": "said", "topic": "tax"}
    blank = {"query": "r", "response": "said"}
    case, other = load([row, blank], tmp_path).cases
    assert (case.input, case.expected, case["output"]) == ("q", "right", "said")
    assert {name: case[name] for name in row} == row
    assert other.expected is None
    assert case.labels() == {"topic": "tax"}
    assert case.variables()["query"] == "q" and "right" not in case.variables().values()
    same = load([{"input": "q", "expected": "right", "topic": "tax"}], tmp_path).cases[0]
    assert (case.id, case.fingerprint()) == (same.id, same.fingerprint())


def test_columns_settle_the_rest(tmp_path):
    rows = [{"input": "old", "body": "q", "label": "x", "gold": {"text": "a"}}]

    def case(**columns):
        return load(rows, tmp_path, columns=columns).cases[0]

    assert (case(input="body").input, case(input="body")["original_input"]) == ("q", "old")
    assert case(body="input").input == "q"
    assert (case().expected, case(expected=None).expected) == ("x", None)
    assert case(expected="gold.text").expected == "a"
    assert (case(expected="input", input="body").expected) == "old"
    for wrong, message in (({"input": "bdy"}, "mean 'body'"), ({"inptu": "body"}, "mean 'input'")):
        with pytest.raises(InputError, match=message):
            case(**wrong)


def test_each_case_runs_its_own_promptfoo_assertions(project, endpoint):
    endpoint.judge = lambda request: verdict("fail" if "an AI" in last_message(request) else "pass")
    project.write(
        "datasets/cases.csv",
        """
        id,body,__expected1,__expected2
        pass_case,BONJOUR,icontains:bonjour,not-contains:hello
        miss_second,Bonjour hello,icontains:bonjour,not-contains:hello
        pass_plain,Note: this,Note: this,
        pass_any,"b, c","contains-any:a,""b, c""\",contains:{{body}}
        miss_json,[1],is-json,is-json:type: object
        miss_edits,kitten,levenshtein(2):sitting,word-count:1
        pass_judged,Hello,grade:Is not robotic,latency(60000)
        miss_judged,I am an AI,llm-rubric:Is not robotic,
        skip_none,x,,
        """,
    )
    project.eval_of(
        "score(case.input, CaseChecks(), Length(min=1))",
        marker='"cases", columns={"input": "body"}',
    )
    project.pytest().exits(1, "not_contains: contains passed")
    found = project.scores("case_checks", "outcome")
    assert len(found) == 9 and found == {name: name.partition("_")[0] for name in found}
    assert len(endpoint.requests) == 2
    before = project.scores("case_checks", "fingerprint")
    project.policy("models: {app: gpt-4o-mini}")  # which now judges too
    project.pytest().exits(1)
    changed = before.items() - project.scores("case_checks", "fingerprint").items()
    assert {name for name, _ in changed} == {"pass_judged", "miss_judged"}


@pytest.mark.parametrize("kind", promptfoo._KINDS)
def test_an_assertion_becomes_a_metric_or_is_refused_on_loading(tmp_path, kind):
    if kind == "is-sql":
        pytest.importorskip("sqlglot")
    for assertion in ({"type": kind, "threshold": 1}, {"type": f"not-{kind}", "value": "3"}):
        try:
            (case,) = load([{"vars": {"q": "x"}, "assert": [assertion]}], tmp_path).cases
        except InputError as error:
            assert str(error).startswith("the inline dataset:1: ")
        else:
            assert case.input == {"q": "x"}
            assert build_metric(*promptfoo.checks(case.row())).name


def test_a_data_frame(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"id": [1, 2], "question": ["a", "b"], "answer": [1.5, None]})
    frame["context"] = [pandas.Series(["x"]).to_numpy(), None]
    assert [case.row() for case in load(frame.set_index("id"), tmp_path).cases] == [
        {"id": "1", "input": "a", "expected": 1.5, "context": ["x"]},
        {"id": "2", "input": "b"},
    ]


def database(folder):
    path = folder / "app #1.db"
    with closing(sqlite3.connect(path)) as opened, opened:
        opened.execute("create table chats (id, question, context)")
        opened.execute("""insert into chats values (1, 'a', '["x"]'), (2, 'b', null)""")
    return path


def test_a_query_reads_and_cannot_write(tmp_path):
    before = (path := database(tmp_path)).read_bytes()
    query = Query(f"sqlite:///{path.name}", "select * from chats where id < ?", [2])
    assert [c.row() for c in load(query, tmp_path).cases] == [
        {"id": "1", "input": "a", "context": ["x"]}
    ]
    for sql in (
        "delete from chats returning *",
        "select 1; drop table chats",
        f"vacuum into '{tmp_path}/copy.db'",
        f"attach '{tmp_path}/other.db' as other",
    ):
        with pytest.raises(InputError, match="the query failed"):
            load(Query(path, sql), tmp_path)
    with pytest.raises(InputError, match="no such database"):
        load(Query("typo.db", "select 1"), tmp_path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before


LAUGHS = "".join(f"- &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("- input: a\n- input: " + "[" * 10**6, "is nested over 100 levels"),
        ("- " * 10**6, ":1: is nested over 100 levels"),
        ("- &a0 x\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(999)), ":101: is nested"),
        ("- &a0 x\n" + LAUGHS, ":8: its aliases expand too far"),
        (f"- &a {'x' * 10**6}\n" + "- *a\n" * 2000, "its aliases expand too far"),
        ("- &a {input: *a}", ":1: *a has no anchor before it"),
        ("- input: a\n  input: b", ":2: 'input' is given twice"),
        ("- input: {{name}}", ":1: a key is a list or mapping. Quote"),
        ("- input: !include a.txt", ":1: the tag !include is not read"),
        ("- input: a\n---\n- input: b", ":3: holds several documents"),
        ("- input: é\n- input: \x1b[0m", ":2: is not valid YAML: it holds the control character"),
        ("- input: " + "9" * 5000, ":1: holds too long a number"),
        ("- {<<: 1}", ":1: '<<' takes a mapping"),
        ("- vars: {a: 'file://a.txt'}\n  assert: []", ":1: a names a file"),
        ("- {vars: {a: b}, assert: [], options: {transform: x}}", "option 'transform' has no"),
    ],
    ids=range(15),
)
def test_yaml_that_cannot_be_read_is_refused_on_its_line(tmp_path, content, message):
    with pytest.raises(InputError) as raised:
        read(tmp_path, "a.yaml", content)
    assert message in str(raised.value)


def test_yaml_cases_share_values_by_alias_and_merge(tmp_path):
    content = """
    usual: &usual {expected: !!str 1, context: &passages [a, b]}
    cases:
      - {<<: *usual, input: [1e3, -2, .5, 1_0, ~, on, 2024-01-15, '1', <<]}
      - {input: *passages, expected: own, <<: [{n: 1}, *usual, {n: 2}]}
    """
    first, second = read(tmp_path, "a.yaml", f"---{content}\n---\n")
    assert first.input == [1000, -2, 0.5, "1_0", None, "on", "2024-01-15", "1", "<<"]
    assert (first.expected, first.context, first.line) == ("1", ["a", "b"], 4)
    assert (second.input, second.expected, second["n"]) == (["a", "b"], "own", 1)


@given(json_values.filter(lambda value: value is not None), st.sampled_from([None, True, False]))
def test_any_yaml_input_is_read_back_as_written(tmp_path_factory, value, flow):
    text = yaml.safe_dump([{"input": value}], default_flow_style=flow)
    assert read(tmp_path_factory.mktemp("data"), "a.yaml", text)[0].input == value


def test_a_retrieval_context_fills_a_context_that_is_null(tmp_path):
    rows = [
        {"input": n, "context": c, "retrieval_context": ["r"]} for n, c in ((1, None), (2, "c"))
    ]
    assert [case.context for case in load(rows, tmp_path).cases] == [["r"], "c"]


@pytest.mark.parametrize("newer", ["v2.ods", "v2.jsonl.txt", "v1.1.jsonl"])
def test_an_older_version_never_stands_in_for_one_that_cannot_be_read(project, newer):
    project.dataset([{"input": "old"}], "cases/v1")
    for harmless in ("v1.ods", "v2.md", "v2.jsonl.bak"):
        project.write(f"datasets/cases/{harmless}", "")
    assert load("cases", project.root).name == "cases@v1"
    project.write(f"datasets/cases/{newer}", "")
    with pytest.raises(InputError, match=f"{newer}: looks like the newest version"):
        load("cases", project.root)
