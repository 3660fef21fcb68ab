"""One run gives the same counts, means and standing in every view, and both searches agree."""

import html
import json
import re

import pytest
from support.dashboard import serving
from support.endpoint import Endpoint
from support.project import Project, numbered

# Once changed: c0 to c3 break, c4 fails an assert in one trial, c5 misses in one and is skipped
# in another, and c11 is fixed. `steady` does not move.
BODY = """
changed = "CHANGED" in os.environ
assert not (changed and (case.id, case.trial) == ("c4", 1)), "the Okapi got out"
broken = ("c0", "c1", "c2", "c3") if changed else ("c11",)
output = "no" if case.id in broken else case.input
if changed and case.id == "c5":
    output = ["no", None, case.input][case.trial]
score(output, right, steady)
"""
METRICS = """
@metric
def right(sample):
    return Score(outcome="skip") if sample.output is None else sample.output == sample.expected

@metric
def steady(sample):
    return 0.75
"""
# Now, change, scored, and whether it is blocked. `right` is (0 * 4 + 2/3 + 1/2 + 6) / 12.
ROWS = {"right": ("59.7%", "-31.9", "11/12", True), "steady": ("72.9%", "-2.1", "11/12", False)}
QUALITY, BROKE, FIXED = "66.3%", 6, 1


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("views"), endpoint := Endpoint())
    project.policy("concurrency: 2\ngate: {trials: 3, tolerance: 0.05}")
    project.dataset(numbered(12))
    project.eval_of(BODY, before=METRICS)
    project.update()
    project.terminal = project.pytest("--llmeval-trials=3", CHANGED=1).exits(1).out
    yield project
    endpoint.close()


@pytest.fixture(scope="module")
def server(project):
    with serving(project) as server:
        server.get("runs")  # waits for the import
        yield server


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>|[|*]", " ", markup)).replace("−", "-").split())


def figures(row):
    """The last share before the change is the mean now."""
    now, change = re.search(r"(\d+\.\d%)(?: \d+\.\d%)? ([+-]\d+\.\d)", row).groups()
    (standing,) = re.findall(r"\b(ok|level|blocked|worse|undecided)\b", row.lower())
    assert standing in ("ok", "level", "blocked", "worse"), row
    return now, change, re.search(r"\d+/\d+", row)[0], standing in ("blocked", "worse")


def in_verdict(text):
    rows = {}
    for metric in ROWS:
        row = re.search(rf"\b{metric}\W+\d+\.\d%(.*/12.*)", text)[1]  # less the baseline's mean
        rows[metric] = figures(words(row))
    return rows, *(int(re.search(rf"{kind}: (\d+) case", text)[1]) for kind in ("Broke", "Fixed"))


def in_run_page(page):
    rows = [words(row) for row in re.findall(r'<tr class="metric">.*?</tr>', page, re.S)]
    tiles = re.search(r"Mean quality (\S+) .*? broken (\d+) .*? fixed (\d+)", words(page))
    return {row.split()[0]: figures(row) for row in rows}, int(tiles[2]), int(tiles[3]), tiles[1]


def test_the_terminal_and_the_comment(project):
    comment = project.llmeval("gate", "--format=markdown").exits(1).out
    assert in_verdict(project.terminal) == in_verdict(comment) == (ROWS, BROKE, FIXED)


def test_the_html_report_and_the_dashboard(project, server):
    project.llmeval("report", "--html", "run.html").exits(0)
    pages = [server.ask("GET", path).text for path in ("/", "/runs/latest")]
    for page in ((project.root / "run.html").read_text("utf-8"), *pages):
        assert in_run_page(page) == (ROWS, BROKE, FIXED, QUALITY)
    run = server.get("runs")["items"][0]
    assert (f"{run['quality']:.1%}", run["broke"], run["fixed"]) == (QUALITY, BROKE, FIXED)
    assert server.get("runs/latest/cases", outcome="broke")["total"] == BROKE


def test_compare_from_files_and_from_the_history(project, server):
    out = project.llmeval("compare", "previous", ".llmeval/report.json").exits(0).out
    total, *lines = [words(line) for line in out.splitlines() if line.startswith("  .llmeval")]
    page = server.ask("GET", "/compare?side=previous&side=latest").text
    rows = [words(row) for row in re.findall(r'<tr class="metric">.*?</tr>', page, re.S)][1::2]
    assert QUALITY in total and QUALITY in words(page)
    for shown in (lines, rows):
        assert dict(zip(ROWS, map(figures, shown), strict=True)) == ROWS
        assert f"11/12 {BROKE} {FIXED} " in shown[0]


@pytest.mark.parametrize(
    ("query", "cases"),
    [
        (["--outcome=failed"], {"c4"}),
        (["OUT okapi"], {"c4"}),
        (["--outcome=skip"], {"c5"}),
        (["--outcome=miss", "--metric=test_it::right"], {"c0", "c1", "c2", "c3", "c5"}),
        (["--metric=*", "okapi"], set()),
        ([], {f"c{n}" for n in range(12)}),
    ],
)
def test_both_search_commands_find_the_same_cases(project, query, cases):
    def hits(rows):
        keys = ("test", "case", "trial", "metric", "outcome", "value")
        return sorted(str([row[key] for key in keys]) for row in rows)

    local = json.loads(project.llmeval("search", *query, "--json").exits(0).out)
    stored = project.llmeval("history", "search", *query, "--run=latest", "--limit=99", "--json")
    assert hits(local) == hits(json.loads(stored.exits(0).out)["items"])
    assert {row["case"] for row in local} == cases
