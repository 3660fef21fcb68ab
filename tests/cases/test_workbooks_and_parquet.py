"""The two formats that are not text, as the libraries that users have write them."""

import datetime as dt
import re
import sys
import zipfile
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_llmeval.cases.datasets import load
from pytest_llmeval.errors import InputError

HEADER = ["id", "input", "expected", "context", "must_pass"]
BODY = [[1001, "Łódź, 東京", 42, '["S | M", "b"]', None], ["007", "two\nlines", None, None, True]]
ROWS = [
    {"id": "1001", "input": "Łódź, 東京", "expected": "42", "context": ["S | M", "b"]},
    {"id": "007", "input": "two\nlines", "must_pass": True},
]


def workbook(folder, edit=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if edit:
        edit(book)
    book.save(path := folder / "a.xlsx")
    return path


def rows(path, **options):
    return [case.row() for case in load(str(path), path.parent, **options).cases]


def refusal(path):
    with pytest.raises(InputError) as raised:
        rows(path)
    return str(raised.value)


@pytest.mark.parametrize(
    ("table", "lines"),
    [
        ([HEADER, *BODY], [2, 3]),
        ([["Support cases"], [], HEADER, BODY[0], [], [" "], BODY[1], []], [4, 7]),
        ([["Prompt", "v2"], ["Owner", "Support"], HEADER, *BODY], [4, 5]),
        ([[" ID", "Question ", "Expected Output", "CONTEXT", "Must Pass"], *BODY], [2, 3]),
        ([[], *([None, None, *row] for row in (HEADER, *BODY))], [3, 4]),
        ([[None, *HEADER], [0, *BODY[0]], [1, *BODY[1]]], [2, 3]),
        ([HEADER, BODY[0], HEADER, BODY[1]], [2, 4]),
    ],
    ids=["clean", "title", "labels", "spelling", "margin", "index", "joined"],
)
def test_a_sheet_as_people_lay_it_out(tmp_path, table, lines):
    path = workbook(tmp_path, Notes=[["Ask before editing"]], Cases=table, Empty=[])
    assert rows(path) == ROWS
    assert [case.line for case in load(path, tmp_path).cases] == lines


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (0.1 + 0.2, "0.3"),
        (1e-7, "0.0000001"),
        (123456789012345, "123456789012345"),
        (0, "0"),
        (False, "FALSE"),
        (dt.date(2024, 2, 1), "2024-02-01"),
        (dt.datetime(2024, 2, 1, 9, 30), "2024-02-01 09:30:00"),
        (dt.time(9, 30), "09:30:00"),
        (dt.timedelta(hours=26, seconds=5), "26:00:05"),
    ],
)
def test_a_typed_cell_is_text(tmp_path, cell, text):
    assert rows(workbook(tmp_path, A=[["input"], [cell]]))[0]["input"] == text


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("#N/A", "a.xlsx:2: the cell B2 holds the error #N/A"),
        ("=1+1", "the formula in B2 has no saved result"),
        (1234567890123456789, "a.xlsx:2: the cell B2 holds a number of over 15 digits"),
    ],
)
def test_a_cell_whose_value_is_lost_is_refused(tmp_path, cell, message):
    assert message in refusal(workbook(tmp_path, A=[["input", "expected"], ["q", cell]]))


def test_a_sheet_is_chosen_by_name_where_several_hold_cases(tmp_path):
    sheets = {"Old": [["input"], ["old"]], "v1.2": [HEADER, *BODY]}
    path = workbook(tmp_path, **sheets)
    assert """'Old', 'v1.2'. Name one, as in "a.xlsx#Old".""" in refusal(path)
    assert rows(tmp_path / "a.xlsx#v1.2") == ROWS
    assert "has no sheet 'old'. Did you mean 'Old'?" in refusal(tmp_path / "a.xlsx#old")

    def hide(book):
        book.active, book["Old"].sheet_state = 1, "hidden"

    assert rows(workbook(tmp_path, hide, **sheets)) == ROWS


def test_letter_case_and_stray_spaces_change_no_case(tmp_path):
    clean = rows(workbook(tmp_path, A=[["input", "topic"], ["a b", "  def f():\n    pass"]]))
    path = workbook(tmp_path, A=[["INPUT", "Topic"], [" a b\xa0", "  def f():\n    pass"]])
    assert rows(path) == clean
    assert load(path, tmp_path).cases[0]["Topic"] == "  def f():\n    pass"


@pytest.mark.parametrize("above", [["Prompt"], ["Prompt", "v2"]])
def test_a_title_with_a_usual_name_is_not_the_header(tmp_path, above):
    table = [["question", "topic", "owner"], ["text", "tax", "label"]]
    assert rows(workbook(tmp_path, A=[above, *table[:1], ["q", "tax", "Al"]]))[0]["input"] == "q"
    assert rows(workbook(tmp_path, A=[above, *table, ["q", "tax", "Al"]]))[0]["input"] == "text"


def test_merged_cells(tmp_path):
    table = [["topic", "input"], ["tax", "a"], [None, "b"], [None, "c"]]
    path = workbook(tmp_path, lambda book: book["A"].merge_cells("A2:A3"), A=table)
    assert [row.get("topic") for row in rows(path)] == ["tax", "tax", None]
    path = workbook(tmp_path, lambda book: book["A"].merge_cells("A1:A2"), A=table)
    assert "a.xlsx:1: the header takes several rows" in refusal(path)


def test_a_workbook_past_a_limit_is_refused_before_it_is_unpacked(tmp_path):
    path = workbook(tmp_path, lambda book: book["A"].cell(2**20, 2**14, "x"), A=[HEADER, *BODY])
    assert "reaches XFD1048576, which is over the limit of 10,000,000 cells" in refusal(path)
    with zipfile.ZipFile(workbook(tmp_path, A=[HEADER, *BODY]), "a", zipfile.ZIP_DEFLATED) as file:
        file.writestr("xl/large.xml", bytes(257 << 20), compresslevel=1)
    assert "unpacks to over the limit of 256 MiB" in refusal(path)
    data = path.read_bytes().replace((257 << 20).to_bytes(4, "little"), (9).to_bytes(4, "little"))
    path.write_bytes(data)  # it now understates its size
    assert "is not a workbook that can be read" in refusal(path)


def test_shared_texts_and_saved_formulas_as_excel_writes_them(tmp_path):
    def saved(text, cells):
        path = workbook(tmp_path, A=[["input", "expected"], *[["TEXT", "=1+1"]] * cells])
        with zipfile.ZipFile(path) as file:
            parts = {name: file.read(name).decode() for name in file.namelist()}
        sheet = parts["xl/worksheets/sheet1.xml"]
        sheet = sheet.replace('t="inlineStr"><is><t>TEXT</t></is>', 't="s"><v>1</v>')
        parts["xl/worksheets/sheet1.xml"] = re.sub("</f>.*?</c>", "</f><v>2</v></c>", sheet)
        parts["xl/sharedStrings.xml"] = f"<sst><si><t>a</t></si><si><t>{text}</t></si></sst>"
        with zipfile.ZipFile(path, "w") as file:
            for name, content in parts.items():
                file.writestr(name, content)
        return path

    (row,) = rows(saved("shared", 1))
    assert (row["input"], row["expected"]) == ("shared", "2")
    assert "unpacks to over the limit" in refusal(saved("x" * 2**20, 300))


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    pq.write_table(pa.table({"input": ["a", "b"], "context": [["c"], []]}), folder / "a.parquet")
    workbook(folder, A=[HEADER, *BODY])
    return {path: path.read_bytes() for path in sorted(folder.iterdir())}


@given(st.integers(0, 1), st.floats(0, 1), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_gives_cases_or_an_error_that_names_it(whole_files, n, where, junk, cut):
    path, data = list(whole_files.items())[n]
    at = int(where * len(data))
    path.write_bytes(data[:at] + junk + (b"" if cut else data[at + len(junk) :]))
    try:
        assert rows(path)
    except InputError as error:
        assert path.name in str(error)


def test_parquet_keeps_its_types(tmp_path):
    table = {
        "id": [1, 2],
        "messages": [[{"role": "user", "content": "a", "name": n}] for n in ("Al", None)],
        "ground_truth": [Decimal("1.50"), None],
        "contexts": [["x"], None],
        "metadata": pa.array([[("topic", "tax")], None], pa.map_(pa.string(), pa.string())),
        "day": [dt.date(2024, 2, 1), None],
        "at": pa.array([10**18, None], pa.timestamp("ns")),
        "weight": [0.5, float("nan")],
        "note": ["[1]", None],
        "__index_level_0__": [7, 9],
    }
    pq.write_table(pa.table(table), path := tmp_path / "a.parquet")
    assert rows(path) == [
        {
            "id": "1",
            "input": [{"role": "user", "content": "a", "name": "Al"}],
            "expected": 1.5,
            "context": ["x"],
            "metadata": {"topic": "tax"},
            "day": "2024-02-01",
            "at": "2001-09-09T01:46:40",
            "weight": 0.5,
            "note": "[1]",
        },
        {"id": "2", "input": [{"role": "user", "content": "a"}]},
    ]


def test_parquet_past_a_limit_or_without_its_extra(tmp_path, monkeypatch):
    repeated = pa.DictionaryArray.from_arrays([0] * 3000, ["x" * 100_000])
    for column in (repeated, pa.nulls(10_000_001, pa.bool_())):
        pq.write_table(pa.table({"input": column}), path := tmp_path / "a.parquet")
        assert "unpacks to over the limit of 256 MiB or 10,000,000 values" in refusal(path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert 'pip install ".[parquet]"' in refusal(path)


def test_both_run_as_evals(project):
    (folder := project.root / "datasets").mkdir(exist_ok=True)
    workbook(folder, A=[["question", "answer"], [7, 7], ["b", "b"]])
    pq.write_table(pa.table({"question": ["a", "b"], "answer": ["a", "b"]}), folder / "b.parquet")
    project.evals(
        """
        @pytest.mark.llmeval("a#A", concurrency=2)
        def test_sheet(case, score):
            score(case.input, Equals())

        @pytest.mark.llmeval("b", concurrency=2)
        def test_parquet(case, score):
            score(case.input, Equals())
        """
    )
    project.pytest().exits(0, "4 passed")
