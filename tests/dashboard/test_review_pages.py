"""Review, Calibration and the dashboard's controls, in one browser on one project and server."""

import csv
import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from support import reviewing
from support.browser import chromium, fits, watched_page
from support.dashboard import serving
from support.endpoint import Endpoint
from support.in_process import llmeval
from support.project import Project
from support.reviewing import LONG_ID, TAIL, labels, said

REPLY = "test_evals.py::test_reply"
# The dashboard's pytest waits here for as long as the file is there.
CONFTEST = """
    import os, time
    while os.path.exists("hold") and "TERMINAL" not in os.environ:
        time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("review"), endpoint := Endpoint())
    project.write("conftest.py", CONFTEST)
    run = reviewing.prepare(project)
    with serving(project) as server:
        server.run = server.get(f"runs/{run}")["run"]  # which waits for the import
        yield server
    endpoint.close()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser, server):
    with watched_page(browser, server.home + "/", timezone_id="Asia/Tokyo") as page:
        page.goto(server.address)
        yield page


@pytest.fixture
def page(tab, server):
    """With no label yet."""
    (server.project.root / "labels.jsonl").unlink(missing_ok=True)
    return tab


def open_item(page, server, metric, sample=True):
    """The first output in the queue for this metric."""
    queue = (server.get(f"runs/{server.run}/review", sample=sample, item=n) for n in range(1, 20))
    found = next(each for each in queue if each["item"]["score"]["metric"] == metric)
    query = {"run": server.run, "sample": sample, "item": found["number"]}
    page.goto(f"{server.pages}/review?{urlencode(query)}")
    return found["item"]["result"]["case"]


def label(server, case, metric, rating, **more):
    body = {"run": server.run, "eval": REPLY, "id": case, "metric": metric, "rating": rating}
    reply = server.ask("POST", "/api/labels", json=body | more)
    assert reply.status_code == 201, reply.text
    return reply.json()["id"]


def enter(page):
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_typing_saves_one_label_on_enter_and_nothing_else(page, server):
    project, case = server.project, open_item(page, server, "rubric")
    page.keyboard.type("f skips the first step")
    expect(page.get_by_role("button", name="Fail")).to_have_attribute("aria-pressed", "true")
    assert labels(project) == []
    enter(page)
    assert said(project) == [("rubric", 0, "skips the first step")]
    assert labels(project)[0]["case"] == case

    page.keyboard.type("skips a step, sorry\n")  # a note, with no answer before it
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved")
    expect(page.get_by_label("Note")).to_have_value("skips a step, sorry")
    passing = page.get_by_role("button", name="Pass")
    passing.dispatch_event("click", {"detail": 2})  # the rest of a double click on the last page
    assert not page.locator(".ballot").evaluate("form => form.inert")
    with page.expect_navigation():
        passing.click()
    assert said(project)[1:] == [("rubric", 1, "skips a step, sorry")]

    open_item(page, server, "useful", sample=False)
    page.keyboard.type("11\n")
    expect(page.get_by_role("alert")).to_contain_text("type 0 to 10")
    page.keyboard.type("10")
    enter(page)
    page.keyboard.type("1")
    enter(page)
    assert said(project)[2:] == [("useful", 1, ""), ("useful", 0.1, "")]
    expect(page.locator(".empty")).to_contain_text("All labelled")


def test_review_shows_the_question_and_not_the_verdict(page, server):
    open_item(page, server, "rubric")
    question, main = page.locator(".question .text"), page.locator("main")
    expect(question).to_have_text(re.compile(r"Rubric: Is kind\.$"))
    # The baseline's output is kept only for cases that broke, so it would tell on the judge.
    assert not re.search("docstring|Gladly|secret opinion|<del|<ins", main.inner_html())
    open_item(page, server, "rubric_2")
    expect(question).to_have_text(re.compile(r"Is clear\.\s+1: Baffling.*5: Lucid$", re.S))
    expect(page.locator(".ratings button")).to_have_text(list("12345"))
    open_item(page, server, "rude")
    expect(main).to_contain_text("Lower is better.")
    expect(page.locator(".block", has_text="Tool calls")).to_contain_text("look_up")
    expect(page.locator(".files img")).to_have_js_property("naturalWidth", 1)
    page.keyboard.type("5")
    enter(page)
    assert said(server.project) == [("rude", 0, "")]


def test_the_address_holds_the_output_under_review(page, server):
    page.goto(f"{server.pages}/review?sample=true&run={server.run}")
    heading = page.locator(".ballot h2 + small")
    first, address = heading.inner_text(), page.url
    page.keyboard.type("s")
    enter(page)
    second, metric = heading.inner_text(), page.locator(".ballot h2").inner_text()
    with page.expect_navigation():
        page.locator(".ratings button").first.click()
    page.go_back()
    expect(page.locator(".given")).to_contain_text("Labelled")
    assert (heading.inner_text(), page.locator(".ballot h2").inner_text()) == (second, metric)
    page.go_back()
    page.reload()
    assert (page.url, heading.inner_text()) == (address, first)
    assert address.endswith("item=1") and len(labels(server.project)) == 1
    expect(page.get_by_label("Answer")).to_have_value("")


def test_any_label_can_be_found_corrected_and_deleted(page, server):
    project = server.project
    assert "No labels yet" in server.ask("GET", "/review/labels").text
    label(server, "c0", "rubric", 0)
    label(server, "c1", "rubric_2", 2, note="hard to follow", sampled=True)
    page.goto(f"{server.pages}/runs/{server.run}/case?{urlencode({'eval': REPLY, 'id': 'c1'})}")
    with page.expect_navigation():
        page.get_by_role("group", name="Label rubric_2").get_by_role("button", name="1").click()
    expect(page.locator(".scores")).to_contain_text("Labelled 1")
    assert said(project)[-1] == ("rubric_2", 0, "hard to follow")

    with (project.root / "labels.jsonl").open("a") as file:  # its run is long gone
        file.write('{"format":1,"case":"old","metric":"tone","output":"Hm.","value":1,"note":"ok"}')
    page.goto(f"{server.pages}/review/labels")
    rows = page.locator(".case-id b")
    expect(rows).to_have_text(["c1", "c0", "old"])
    page.get_by_label("Agreement").select_option("true")
    expect(rows).to_have_text(["c1"])
    page.reload()
    expect(page.get_by_label("Agreement")).to_have_value("true")
    expect(page.locator(".chips")).to_have_text(re.compile(r"label 1\s*judge 4"))
    page.goto(f"{server.pages}/review/labels?q=HM.")
    page.locator(".case-line").click()
    expect(page.locator(".judged .text")).to_have_text("Hm.")
    page.wait_for_load_state()
    page.keyboard.type("f")
    enter(page)
    assert said(project)[-1] == ("tone", 0, "ok") and labels(project)[-2]["metric"] == "tone"
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(rows).to_have_text(["c1", "c0"])
    assert [each.get("sampled") for each in labels(project)] == [None, True, True]


def test_calibration_names_the_judge_and_follows_a_change_of_it(page, server):
    project = server.project
    for case in ("c0", "c1", LONG_ID):
        label(server, case, "rubric", 0)
        label(server, case, "rubric_2", 2 if case == LONG_ID else 4)
    llmeval(project, "calibrate", "--metric", "test_reply::rubric").exits(0, "Judged by gpt-4o.")
    page.goto(f"{server.pages}/calibration")
    cards = page.locator(".calibration")
    agreement = cards.locator(".tile:first-child b")
    expect(cards.locator(".legend b")).to_have_text(["gpt-4o"] * 3)
    expect(agreement).to_have_text(["100.0%", "100.0%", "66.7%"])
    expect(page.locator(".disagreement .chips")).to_have_text(re.compile(r"people 2\s*judge 4$"))
    expect(page.locator(".disagreement")).to_contain_text(TAIL)
    page.set_viewport_size({"width": 360, "height": 700})
    assert fits(page)
    page.get_by_role("link", name="Change the label").click()
    expect(page.locator(".said")).to_contain_text("4 from gpt-4o")
    assert fits(page)
    page.set_viewport_size({"width": 1280, "height": 720})
    page.go_back()
    page.get_by_role("link", name=LONG_ID).click()
    expect(page.locator("h1")).to_contain_text(LONG_ID)

    (stored,) = project.root.glob("calibrations/*.json")
    project.policy("gate: {trials: 1}\nmodels: {app: gpt-4o-mini, judge: gpt-4.1}")
    try:
        project.pytest()
        run = server.get("runs/latest")["run"]
        page.goto(f"{server.pages}/calibration")
        expect(cards.locator(".legend b")).to_have_text(["gpt-4.1"] * 2)
        expect(agreement).to_have_text(["0.0%", "66.7%"])
        page.get_by_role("link", name="Earlier judges (1)").click()
        page.wait_for_url("**/calibration?earlier=true")
        page.reload()
        expect(cards).to_have_text(re.compile(r"gpt-4o.*another judge or rubric.*100\.0%", re.S))
        server.ask("DELETE", f"/api/runs/{run}")
    finally:
        project.policy("gate: {trials: 1}")
        stored.unlink()


def test_run_all_follows_its_own_run_and_outlasts_a_failed_poll(browser, server):
    project, hold = server.project, server.project.write("hold", "")
    with browser.new_context() as context:  # unwatched, since a failed request is a console error
        page = context.new_page()
        page.goto(server.address)
        expect(page.locator("[data-importing]")).to_have_count(0)
        job = page.locator("[data-job]")
        page.get_by_role("button", name="Run all evals").click()
        expect(job).to_contain_text("Collecting the evals")
        project.pytest("-k", "c1", TERMINAL=1)
        other = project.report()["run"]
        progress = server.get("job")
        assert (progress["planned"], progress["done"]) == (0, 0) and progress["run"] != other

        page.route("**/api/job*", lambda route: route.abort())
        expect(job).to_contain_text("does not answer")
        page.unroute("**/api/job*")
        expect(job).to_contain_text("Collecting the evals")
        with page.expect_navigation(timeout=120_000):
            hold.unlink()
        expect(job).to_contain_text(re.compile("Finished.*5 of 5"))
        own = progress["run"]
        expect(job.get_by_role("link")).to_have_attribute("href", f"{server.base}/runs/{own}")
    assert len(server.get(f"runs/{own}/report")["results"]) == 5
    for run in (own, other):
        server.ask("DELETE", f"/api/runs/{run}")


def test_spans_are_found_by_part_of_their_name(page, server):
    page.goto(f"{server.pages}/history/spans")
    page.get_by_role("searchbox").fill("MINI gpt")
    expect(page.locator(".case-text > span")).to_have_text(["gpt-4o-mini model"] * 6)
    assert server.get("spans", name="gpt_4o")["items"] == []  # no character is a wildcard


def test_a_version_can_be_renamed_but_not_after_a_run(page, server):
    name = page.get_by_label("Name", exact=True)
    page.goto(f"{server.pages}/versions")
    page.get_by_role("link", name="Rename").click()
    expect(name).not_to_have_value("")
    old = name.input_value()
    name.fill(server.run[-8:])
    name.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("already stands for a run")
    name.fill("first & best")
    page.get_by_label("Description").fill("The kind one")
    enter(page)
    expect(page.locator("tbody th")).to_have_text(
        re.compile(r"first & best\s*Baseline\s*The kind one")
    )
    assert "edit" not in page.url and server.ask("GET", f"/api/runs/{old}").status_code == 404

    for taken in (server.run, server.run[-8:], server.run[:8]):
        assert server.ask("POST", "/api/versions", json={"name": taken}).status_code == 400
    history = server.project.llmeval
    history("history", "rename", "first & best", old).exits(0, f"is now {old}")
    assert [(v["name"], v["description"]) for v in server.get("versions")] == [
        (old, "The kind one")
    ]


def test_menus_and_tables_tell_the_same_time(page, server):
    page.goto(f"{server.pages}/history")
    time = page.locator("tbody time").first.text_content()
    for path in ("review", "compare", "versions"):
        page.goto(f"{server.pages}/{path}")
        entry = page.locator(f"option[value='{server.run}']").first.text_content()
        assert entry.endswith(f" · {time}") and "UTC" not in entry


def test_a_bad_request_is_explained_in_a_sentence(browser, server):
    with browser.new_context() as context:  # unwatched, since a 422 is a console error
        page = context.new_page()
        page.goto(server.address.replace("/?", "/history?page=abc&"))
        expect(page.locator("main")).to_contain_text("'page' must be a whole number, not 'abc'.")
    for path, body, words in [
        ("/api/runs?page=0", None, "In the address, 'page' must be 1 or more, not '0'."),
        ("/api/spans?failed=maybe", None, "'failed' must be true or false, not 'maybe'."),
        ("/api/runs/latest/case?id=c0", None, "In the address, 'eval' is missing."),
        ("/api/versions", {"name": 5}, "In the request, 'name' must be text, not '5'."),
        ("/api/versions", [1], "The request needs a JSON object as its body"),
        ("/api/labels", {"note": "x" * 2001}, "'note' takes 2,000 characters at most."),
    ]:
        assert words in server.ask("POST" if body else "GET", path, json=body).json()["error"]


def test_the_csv_has_the_totals_that_the_page_shows(page, server):
    page.goto(f"{server.pages}/compare?side=baseline&side={server.run}")
    shown = page.locator(".totals tbody td:nth-child(2) b").all_inner_texts()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    totals = [row for row in rows if not row["test"]]
    assert [row["metric"] for row in totals[::2]] == [
        f"overall_{name}" for name in ("quality", "cost", "tokens", "latency")
    ]
    assert [f"{float(row['value']):.1%}" for row in totals[:2]] == shown
    assert (float(totals[1]["change"]), totals[1]["cases"]) == (pytest.approx(-1 / 3), "5")
