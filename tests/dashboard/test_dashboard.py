"""`llmeval serve`, through a real browser and through HTTP on loopback."""

import contextlib
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from support.browser import chromium, fits, watched_page
from support.dashboard import serving
from support.endpoint import Endpoint, last_message, verdict
from support.history import HELD_IMPORT
from support.project import Project, numbered
from support.runs import report_of

from pytest_llmeval.runs.log import RunLog

AWKWARD = "3<5 & </td><b>done\nleft | right<script>alert(1)</script>"
UNKIND = verdict("fail", "<i>Not</i> kind.")
TEST = "test_evals.py::test_it"
PAGES = "history history/scores history/spans compare dependencies versions review calibration"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A project with a baseline, whose application has since turned unkind on c0 to c7."""
    project = Project(tmp_path_factory.mktemp("dashboard"), endpoint := Endpoint())
    project.policy("gate: {trials: 1}\nconcurrency: 4")
    project.dataset(numbered(12))
    project.write("pytest.ini", "[pytest]\ntestpaths = tests")
    project.write("tests/test_unit.py", "def test_unit(): assert False")
    project.eval_of(
        'score(llm.chat(case.input), Contains(), Rubric("Is kind.", needs="contains"))',
        before="def test_no_eval(): assert os.environ.get('UNIT')",
    )
    project.update("test_evals.py", UNIT=1)
    endpoint.app = lambda r: (
        "lost" if (q := last_message(r)) == "q8" else f"{q} {AWKWARD}" if int(q[1:]) < 8 else q
    )
    endpoint.judge = lambda request: UNKIND if "done" in last_message(request) else verdict()
    with serving(project) as server:
        yield server
    endpoint.close()


@pytest.fixture
def page(browser, server):
    with watched_page(browser, server.home + "/") as page:
        page.goto(server.address)
        yield page


@pytest.fixture
def blocked(server):
    if server.get("runs/latest")["gate"]["verdict"] != "blocked":
        server.run_all()
    return server.get("runs/latest")["run"]


@contextlib.contextmanager
def held_after_four(endpoint):
    """The application answers c0 to c3, and keeps the rest waiting."""
    app, release = endpoint.app, threading.Event()
    endpoint.app = lambda r: (int(last_message(r)[1:]) < 4 or release.wait(120), app(r))[1]
    try:
        yield
    finally:
        release.set()
        endpoint.app = app


def test_from_run_all_to_the_judges_reply_a_comparison_and_a_label(page, server):
    def go(name):
        page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()

    assert "token" not in page.url
    with held_after_four(server.project.endpoint):
        page.get_by_role("button", name="Run all evals").click()
        expect(page.locator("[data-job]")).to_contain_text("4 of 12 · 4 missed")
    expect(page.locator("h1")).to_have_text("Quality gate blocked")
    expect(page.locator("[data-chart] canvas")).to_have_count(3)
    assert "test_no_eval" not in (server.project.root / ".llmeval/dashboard-pytest.log").read_text()

    page.locator(".tile", has_text="broken").click()
    expect(page.locator(".case-line")).to_have_count(9)
    page.get_by_role("searchbox").fill("NOT</i> q3")
    expect(page.locator(".case-id b")).to_have_text(["c3"])
    page.locator(".case-line").click()
    expect(page.locator(".before")).to_contain_text("baseline-")
    assert page.locator(".after .text").inner_text() == f"q3 {AWKWARD}"
    expect(page.locator(".after ins")).to_contain_text("</td><b>done")
    page.get_by_role("link", name="Judge's reply").click()
    expect(page.locator(".raw .text:visible")).to_have_text(UNKIND)

    page.get_by_role("group", name="Label rubric").get_by_role("button", name="Pass").click()
    expect(page.locator(".scores")).to_contain_text("Labelled pass")
    label = json.loads((server.project.root / "labels.jsonl").read_text())
    assert (label["case"], label["metric"], label["value"], label["judged"]) == (
        "c3",
        "rubric",
        1,
        0,
    )

    go("Dependencies")
    expect(page.locator(".node.root")).to_contain_text("contains")
    expect(page.locator(".node.stopped")).to_contain_text("8 missed, 1 not run")

    go("Versions")
    page.get_by_label("Name", exact=True).fill("<b>v2</b> & more")
    page.get_by_role("button", name="Add version").click()
    baseline = page.get_by_role("row").filter(has=page.locator(".pill.baseline"))
    page.get_by_label("Compare <b>v2</b> & more").check()
    baseline.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("alert")).to_contain_text("is the baseline, so it cannot be deleted")
    assert [version["baseline"] for version in server.get("versions")] == [False, True]

    baseline.get_by_role("checkbox").check()
    page.get_by_role("button", name="Compare selected").click()
    expect(page.locator(".versus tbody").last).to_contain_text(
        re.compile("25.0%.*−75.0.*Worse", re.S)
    )
    expect(page.locator(".plot .point")).to_have_count(2)
    page.locator(".versus").get_by_role("link", name="9", exact=True).click()
    page.locator(".moved[open]").get_by_role("link", name="c8").click()
    expect(page.locator(".after ins")).to_have_text("lost")


def test_labelling_by_keyboard_measures_the_judge(page, server, blocked):
    page.goto(f"{server.pages}/review?sample=true")
    labels = server.project.root / "labels.jsonl"
    for key, note in [("s", ""), ("f", "pass it? no"), ("p", "")]:
        left = server.get("runs/latest/review", sample=True)["left"]
        case = page.locator(".ballot a").first.inner_text()
        page.keyboard.type(f"{key} {note}".strip())
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert server.get("runs/latest/review", sample=True)["left"] == left - (key != "s")
        if key != "s":
            label = json.loads(labels.read_text().splitlines()[-1])
            assert (label["case"], label["value"], label.get("note", "")) == (
                case,
                key == "p",
                note,
            )
    page.goto(f"{server.pages}/calibration")
    expect(page.locator(".calibration h2")).to_have_text("test_it::rubric")


def test_every_page_fits_a_phone_in_the_dark(browser, server, blocked):
    paths = ["", f"runs/{blocked}", f"runs/{blocked}/case?eval={TEST}&id=c1", "review?sample=true"]
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    with watched_page(browser, server.home + "/", **phone) as page:
        page.goto(server.address)
        for path in [*PAGES.split(), *paths]:
            page.goto(f"{server.pages}/{path}")
            assert fits(page), path
            links = page.eval_on_selector_all("a[href]", "links => links.map((a) => a.href)")
            assert all(link.startswith(server.pages + "/") for link in links), path
        expect(page.locator("body")).to_have_css("background-color", "rgb(13, 14, 18)")
        page.get_by_role("button", name="Switch between light and dark").press("Enter")
        page.reload()
        expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 249)")


def test_the_api_has_the_pages_data_and_explains_mistakes(server, blocked):
    found = server.get(f"runs/{blocked}/cases", outcome="broke", metric="contains")
    assert [row["case"] for row in found["items"]] == ["c8"]
    case = server.get(f"runs/{blocked}/case", eval=TEST, id="c8")
    assert case["results"][0]["trace"][0]["kind"] == "model"
    assert len(server.get("scores", q="not kind", metric="rubric", run=blocked)["items"]) == 8
    assert len(server.get("spans", name="gpt-4o-mini", run=blocked)["items"]) == 12
    assert len(server.get(f"runs/{blocked}/report")["results"]) == 12
    assert server.get("trends")[0]["wrote_baseline"]
    assert {n["metric"]: n["explains"] for n in server.get(f"runs/{blocked}/dependencies")} == {
        "contains": 1,
        "rubric": 0,
    }
    assert server.get("compare", side=["baseline", blocked])["rows"][1]["cells"][1]["broke"] == 9
    assert "-0.75" in server.ask("GET", f"/api/compare.csv?side=baseline&side={blocked}").text
    label = {"run": blocked, "eval": TEST, "id": "c1", "metric": "rubric"}
    for method, path, body, status, words in [
        ("GET", "/api/runs/nothing", None, 404, "No run or version"),
        ("GET", "/api/runs?page=0", None, 422, "page"),
        (
            "GET",
            "/api/compare?side=quality_gate.yaml&side=.llmeval/report.json",
            None,
            400,
            "is named",
        ),
        ("DELETE", "/api/runs/baseline", None, 409, "is the baseline"),
        ("POST", "/api/versions", {"name": "latest"}, 400, "Choose another name"),
        ("POST", "/api/labels", label | {"rating": 7}, 400, "off the scale"),
        (
            "POST",
            "/api/labels",
            label | {"rating": 1, "id": "c8"},
            404,
            "no score 'rubric' to label",
        ),
    ]:
        reply = server.ask(method, path, json=body)
        assert (reply.status_code, words in reply.json()["error"]) == (status, True), reply.text
    assert "&lt;b&gt;" in server.ask("GET", "/runs/<b>").text


def test_an_archived_trace_opens_and_another_project_can_be_tidied(page, server, blocked):
    server.project.llmeval("history", "archive", "--older-than", "0").exits(0, "of 2 runs")
    server.project.llmeval("history", "import", ".llmeval/report.json", "--project", "ci ü").exits(
        0
    )
    page.goto(server.pages)
    expect(page.locator("[data-chart] canvas")).to_have_count(3)
    page.locator("[data-chart]").first.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(page.locator(".crumbs")).to_contain_text("traces archived")
    page.goto(f"{server.pages}/runs/{blocked}/case?eval={TEST}&id=c0&outcome=broke")
    page.keyboard.press("j")
    expect(page.locator("h1")).to_contain_text("c1")
    page.get_by_role("link", name="Judge's reply").click()
    expect(page.locator(".raw .text:visible")).to_have_text(UNKIND)

    with page.expect_navigation():
        page.get_by_label("Project").select_option("ci ü")
    page.get_by_role("link", name=blocked[-8:]).click()
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.locator(".empty")).to_contain_text("No runs yet")
    assert server.get("runs/latest")["run"] == blocked


def test_only_the_token_and_the_dashboards_own_pages_get_in(server):
    cookie, api = server.cookie, f"{server.base}/api"
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and server.token not in cookie
    known, job = {"cookie": cookie.partition(";")[0]}, server.get("job")
    for method, path, token, headers, status in [
        ("GET", "/", False, {}, 401),
        ("GET", "/api/runs?token=é", False, {}, 401),
        ("POST", "/api/job", False, {"origin": server.home}, 401),
        ("GET", f"{api}/runs", False, known, 200),
        ("GET", f"{api}/runs", False, {}, 401),
        ("GET", "/api/runs", False, known, 401),
        ("GET", "/api/runs", True, {"host": "other.invalid"}, 403),
        ("GET", "/api/runs", True, {"host": "localhost.other.invalid"}, 403),
        ("GET", f"{api}/runs", False, known | {"sec-fetch-site": "same-site"}, 403),
        ("POST", "/api/job", True, {"origin": "http://other.invalid"}, 403),
        ("POST", f"{api}/job", False, known | {"origin": "http://127.0.0.1:1"}, 403),
        ("POST", f"{api}/job", False, known | {"origin": "null"}, 403),
        ("POST", f"{api}/job", False, known, 403),
        ("GET", "/static/%2e%2e/engine.py", True, {}, 404),
    ]:
        reply = server.ask(method, path, token, headers=headers)
        assert reply.status_code == status, headers
        assert token or server.base not in f"{reply.text}{reply.headers}"
    assert server.ask("POST", "/api/versions", data="x" * 70_000).status_code == 413
    assert server.get("job") == job


def test_another_server_on_loopback_gets_nothing_from_the_browser(browser, server, blocked):
    seen = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(f"{self.path} {self.headers}")
            self.send_response(200)
            self.end_headers()

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as other,
        watched_page(browser, "http://127.0.0.1:") as page,
    ):
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        page.goto(server.address)
        page.reload()  # by the cookie alone
        expect(page.locator("h1")).to_have_text("Quality gate blocked")
        with page.expect_navigation():
            page.evaluate(f"location.assign('http://127.0.0.1:{other.server_port}/')")
        other.shutdown()
    assert seen and not re.search(f"cookie|referer|{server.base}", "".join(seen), re.I)


def test_no_page_waits_for_an_import_and_the_api_does(browser, project):
    report = report_of({"dates": [[1], [0]]})
    report.run, report.seconds = "slow", 1.0
    log = RunLog(project.root, "slow")
    log.carry_over(report.results)
    log.write_header(report)
    answers = []
    with (
        serving(project, sys.executable, project.write("held.py", HELD_IMPORT)) as server,
        watched_page(browser, server.home + "/") as page,
    ):
        page.goto(server.address)
        expect(page.locator("[data-importing]")).to_contain_text("Importing local runs")
        script = threading.Thread(target=lambda: answers.append(server.get("runs/latest")))
        script.start()
        page.goto(f"{server.pages}/runs/slow")
        expect(page.locator(".empty")).to_contain_text("Not here yet")
        project.write("go-on", "")
        expect(page.locator(".case-line")).to_have_count(2)
        expect(page.locator("[data-importing]")).to_have_count(0)
        script.join()
    assert [answer["run"] for answer in answers] == ["slow"]


def test_an_empty_project_a_failed_start_and_a_cancelled_run(browser, project, endpoint):
    with serving(project) as server, watched_page(browser, server.home + "/") as page:
        for path in ["", *PAGES.split()]:
            reply = server.ask("GET", f"/{path}")
            assert reply.status_code == 200 and re.search('class="(card empty|none)"', reply.text)
        project.eval_of("score(llm.chat(case.input), Contains())")
        page.goto(server.address)
        page.get_by_role("button", name="Run all evals").click()
        expect(page.locator("[data-job] pre")).to_contain_text("datasets")

        project.dataset(numbered(12))
        with held_after_four(endpoint):
            page.get_by_role("button", name="Run all evals").click()
            expect(page.locator("[data-job]")).to_contain_text("4 of 12")
            assert server.ask("POST", "/api/job").status_code == 409
            page.get_by_role("link", name="History").click()  # progress shows on every page
            page.get_by_role("button", name="Cancel").click()
            page.get_by_role("link", name="Open the run").click()
        expect(page.locator("h1")).to_have_text("Quality gate could not be judged")
        expect(page.locator(".case-line")).to_have_count(4)
