"""What the pages say of baselines, failures and causes, and what their address holds.

One clone, one server and one browser serve all of these.
"""

import re
import shlex
from urllib.parse import urlencode

import psycopg
import pytest
from playwright.sync_api import expect
from support.browser import chromium, fits, watched_page
from support.dashboard import serving
from support.endpoint import Endpoint
from support.postgres import postgres
from support.project import Project, numbered

LONG = "refund-request-from-a-customer-whose-parcel-was-late-and-then-damaged-0000000023"
ENDING = "and so on. " * 8 + "Goodbye"  # past the excerpt that a baseline keeps
REPLY = "test_evals.py::test_reply"
EVALS = f"""
MODE = os.environ.get("MODE", "")

def step(name, needs=()):
    return metric(name=name, needs=needs)(lambda sample: True)

def test_settings(case, score):
    score("no" if MODE == "both" and case.input in ("q20", "q21", "q22", "q23") else "[]", IsJson())

@pytest.mark.llmeval(needs=IsJson())
def test_order(case, score):
    broken = MODE in ("json", "both") and int(case.input[1:]) < 17
    last = step("the_order_adds_up_to_what_the_customer_was_charged", "priced")
    score("no" if broken else "[]", step("parsed"), step("priced", "parsed"), last)

def test_reply(case, score):
    number = int(case.input[1:])
    if MODE == "cancel" and number == 20:
        raise KeyboardInterrupt
    assert not (MODE == "fail" and number < 5), "the Okapi got out"
    start = "Discarded" if MODE == "discarded" else "Straße"
    reply = "Sorry" if MODE == "worse" and number < 8 else f"{{start}} {{case.input}} {ENDING}"
    score(reply, Contains(), HumanRating("Is it useful?"))

pytestmark = pytest.mark.llmeval("cases")
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """It has the baseline's files, and not the run that wrote them. `runs` has each run's id."""
    folder, endpoint = tmp_path_factory.mktemp("pages"), Endpoint()
    origin, rows = Project(folder / "origin", endpoint), numbered(24)
    rows[-1]["id"] = LONG
    origin.policy("gate: {trials: 1}")
    origin.dataset(rows)
    origin.evals(EVALS)
    origin.update()
    origin.commit()
    origin.git("clone", "-q", ".", "../clone")
    clone = Project(folder / "clone", endpoint)
    clone.git("checkout", "-q", "-b", LONG)
    clone.origin, clone.runs, clone.printed = origin, {}, {}
    clone.git("checkout", ".")  # a new Project writes a policy of its own

    def run(name, mode, code, *arguments):
        clone.printed[name] = clone.pytest(*arguments, MODE=mode).exits(code)
        clone.runs[name] = clone.report()["run"]

    run("worse", "worse", 1)
    run("again", "worse", 1)
    run("discarded", "discarded", 0, "--llmeval-update")
    clone.git("checkout", ".")
    run("restored", "worse", 1, "--llmeval-report=restored.json")
    clone.runs["restored"] = clone.report("restored.json")["run"]
    for mode in ("json", "both", "fail"):
        run(mode, mode, 1)
    run("cancel", "cancel", 2, "test_evals.py")
    yield clone
    endpoint.close()


@pytest.fixture(scope="module")
def server(clone):
    with serving(clone) as server:
        server.get("runs")  # waits for the import
        yield server


@pytest.fixture
def page(browser, server):
    with watched_page(browser, server.home + "/") as page:
        page.goto(server.address)
        yield page


@pytest.fixture(scope="module")
def report_address(clone):
    clone.llmeval("report", "--html", "report.html", clone.runs["fail"]).exits(0)
    return (clone.root / "report.html").as_uri()


@pytest.fixture
def report(browser, report_address):
    """The one-file report of the run in which an assert fails."""
    with watched_page(browser, report_address) as page:
        page.goto(report_address)
        yield page


@pytest.fixture
def open_run(page, server, clone):
    return lambda name, rest="": page.goto(f"{server.pages}/runs/{clone.runs[name]}{rest}")


def case_path(case, **more):
    return "/case?" + urlencode({"eval": REPLY, "id": case, **more})


def tile(page, title):
    return page.locator(".tile", has_text=title)


def listed(page):
    return page.locator(".case-line:visible .case-id b")


def ids(count):
    return [f"c{n}" for n in range(count)]


@pytest.mark.parametrize("run", ["again", "restored"])
def test_before_is_the_baseline_that_the_gate_used(page, open_run, run):
    open_run(run, case_path("c3"))
    expect(page.locator(".before")).to_contain_text("baseline, which keeps an excerpt")
    expect(page.locator(".before .text")).to_have_text(re.compile("^Straße q3 and so on.*…$"))
    expect(page.locator(".after .text")).to_have_text("Sorry")
    open_run(run, case_path("c12"))  # it did not move, and no other run stands in for its baseline
    expect(page.locator(".before")).to_contain_text("baseline, which keeps an excerpt")
    expect(page.locator(".before .text")).to_have_text(re.compile("^Straße q12 and so on.*…$"))


def test_a_baseline_that_the_gate_did_not_use_gives_no_before(page, clone, open_run):
    [path] = clone.root.glob("baselines/*test_reply.json")
    path.write_text(path.read_text("utf-8").replace("q12 and", "q12 or"), "utf-8")
    open_run("again", case_path("c12"))
    clone.git("checkout", ".")
    expect(page.locator(".after h3")).to_have_text("Output")
    expect(page.locator(".before")).to_have_count(0)


def test_a_link_from_an_earlier_server_opens_once_it_has_the_token(browser, server, clone):
    path = f"/runs/{clone.runs['again']}{case_path('c3')}"
    with browser.new_context() as context:
        page = context.new_page()
        assert page.goto(f"{server.home}/0123456789abcdef{path}").status == 401
        for pasted, said in [("stale", "not the token of this server"), (server.address, "Sorry")]:
            page.get_by_role("textbox").fill(pasted)
            page.keyboard.press("Enter")
            expect(page.locator("body")).to_contain_text(said)
        expect(page).to_have_url(server.pages + path)
    for start in (server.base, "/"):
        asking = server.ask("GET", f"{start}/other.invalid", False, headers={"accept": "text/html"})
        assert 'action="/other.invalid"' in asking.text and server.base not in asking.text


def test_a_history_in_postgresql_has_the_baselines_whole_output(browser, clone):
    runs = clone.runs
    with postgres() as new_database:
        team = Project(clone.root.with_name("team"), clone.endpoint)
        team.env["LLMEVAL_HISTORY"] = url = new_database()
        wanted = [clone.origin.root / ".llmeval/report.json", runs["discarded"], runs["restored"]]
        into = f"--history={url}", "--project=team"
        clone.llmeval("history", "import", *wanted, runs["fail"], *into).exits(0)
        with psycopg.connect(url) as connection:  # the server migrates it, as from a release
            connection.execute("UPDATE llmeval_revision SET version_num = '0001'")
            connection.execute("UPDATE sheets SET baseline = 'old' WHERE baseline IS NOT NULL")
            connection.execute("DELETE FROM scores WHERE metric = ''")
            connection.execute("DELETE FROM tags")
        with serving(team) as server, watched_page(browser, server.home + "/") as page:
            page.goto(server.address)
            tile(page, "Cases broken").click()
            expect(listed(page)).to_have_text(ids(5))
            page.get_by_role("searchbox").fill("okapi q4")
            expect(listed(page)).to_have_text(["c4"])
            page.goto(f"{server.pages}/runs/{runs['restored']}{case_path('c3')}")
            expect(page.locator(".before .text")).to_have_text(f"Straße q3 {ENDING}")
            page.goto(f"{server.pages}/runs/{runs['restored']}{case_path('c12')}")
            written = clone.origin.report()["run"][-8:]
            expect(page.locator(".after h3")).to_contain_text(re.compile(f"same as in .*{written}"))
            page.goto(f"{server.pages}/review")
            with page.expect_navigation():
                page.keyboard.type("4 a kind start\n")
            page.get_by_role("link", name="Labelled").click()
            page.locator(".case-line", has_text="a kind start").click()
            expect(page.locator(".ballot")).to_contain_text("Labelled 4")
            assert page.goto(f"{server.pages}/calibration").ok


def test_the_root_cause_is_the_check_that_missed(page, server, clone, open_run):
    for run, broke in [("json", 17), ("both", 21)]:
        clone.printed[run].says(f"Broke: {broke} cases test_", "root cause is test_order::is_json.")
        open_run(run)
        expect(tile(page, "Cases broken").locator("b")).to_have_text(str(broke))
        page.goto(f"{server.pages}/dependencies?run={clone.runs[run]}")
        expect(page.locator(".node.root")).to_have_count(1)
        cause = page.locator(".callout", has_text="Root cause")
        expect(cause).to_contain_text("test_order::is_json did not pass on 17 cases")
    cause.get_by_role("link").click()
    expect(listed(page)).to_have_count(17)


def test_cases_that_fail_an_assert_are_counted_listed_and_found(page, server, clone, open_run):
    clone.printed["fail"].says("Broke: 5 cases", "failed: AssertionError: the Okapi got out")
    for title in ("Cases broken", "Errors"):
        open_run("fail")
        expect(tile(page, title).locator("b")).to_have_text("5")
        tile(page, title).click()
        expect(listed(page)).to_have_text(ids(5))
    page.locator("tr.metric", has_text="contains").get_by_role("link", name="−20.8").click()
    expect(page.get_by_label("Metric")).to_have_value("contains")
    expect(listed(page)).to_have_text(ids(5))
    listed(page).first.click()
    expect(page.locator(".callout")).to_contain_text("The test failed.")
    expect(page.locator(".before")).to_contain_text("Straße q0")
    page.goto(f"{server.pages}/history/scores")
    page.get_by_label("Outcome").select_option("Errors")
    page.get_by_role("searchbox").fill("okapi")
    expect(listed(page)).to_have_text(ids(5))


def test_a_crash_gives_no_mean_to_an_unrated_metric(page, server, clone, open_run):
    quality, run = f"{(4 + 19 / 24) / 5:.1%}", clone.runs["fail"]
    open_run("fail")
    expect(tile(page, "Mean quality")).to_contain_text(quality)
    expect(page.locator("tr.metric", has_text="to review").locator(".score")).to_have_text("–")
    page.goto(f"{server.pages}/history")
    expect(page.get_by_role("row", name=run[-8:])).to_contain_text(quality)
    page.goto(f"{server.pages}/compare?side={clone.runs['discarded']}&side={run}")
    expect(page.locator("main")).to_contain_text(quality)


def test_a_cancelled_run_says_what_is_missing_and_how_to_go_on(page, server, clone):
    expect(page.locator(".verdict")).to_contain_text("4 cases did not run: 4 of test_reply.")
    expect(tile(page, "Mean quality")).to_contain_text("68 of 72 cases")
    expect(page.locator("tr.metric", has_text="contains")).to_contain_text("20/24")
    clone.printed["cancel"].says("20/24")
    expect(page.locator(".trend", has_text="Cost")).to_contain_text("No run has measured it.")
    reading = page.locator("[data-reading]").first
    expect(reading).to_contain_text("%")
    expect(reading).not_to_contain_text("latest")
    expect(page.get_by_text("The latest run is not in these charts")).to_contain_text("incomplete")

    program, *arguments = shlex.split(page.locator(".next code").inner_text())
    assert program == "pytest" and arguments[0] == "test_evals.py"
    elsewhere = Project(clone.root.with_name("resumed"), clone.endpoint)
    clone.run("cp", "-a", ".", elsewhere.root).exits(0)
    gate = elsewhere.llmeval("gate")
    gate.says("`pytest --llmeval-resume .llmeval/report.json` runs only what is missing")
    elsewhere.pytest(*arguments, MODE="fail").exits(0, "24/24")  # c0 to c4 do not run again


def test_back_and_reload_show_what_the_controls_say(page, server, clone, open_run):
    def shows(outcome, test, words, count):
        expect(page.get_by_role("radio", name=outcome)).to_be_checked()
        expect(page.get_by_label("Test")).to_have_value(test)
        expect(page.get_by_role("searchbox")).to_have_value(words)
        expect(listed(page)).to_have_count(count)

    open_run("worse")
    page.get_by_label("Test").select_option(REPLY)
    page.get_by_role("radio", name="Broke").check()
    page.get_by_role("searchbox").press_sequentially("q3")
    shows("Broke", REPLY, "q3", 1)
    page.reload()
    shows("Broke", REPLY, "q3", 1)
    listed(page).click()

    with page.expect_navigation():
        page.get_by_label("Against").select_option(clone.runs["discarded"])
    expect(page.locator(".before")).to_contain_text("Discarded q3")
    page.go_back()
    expect(page.locator(".before")).to_contain_text("Straße q3")
    expect(page.get_by_label("Against")).to_have_value("")
    for state in [("Broke", REPLY, "q3", 1), ("Broke", REPLY, "", 8), ("All", REPLY, "", 24)]:
        page.evaluate("history.back()")
        shows(*state)

    page.goto(f"{server.pages}/history")
    with page.expect_navigation():
        page.get_by_label("Verdict").select_option("Unjudged")
    expect(page.locator("tbody tr")).to_contain_text(["incomplete"])
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(len(clone.runs))
    expect(page.get_by_label("Verdict")).to_have_value("")
    page.goto(f"{server.pages}/history?branch=gone")
    expect(page.get_by_label("Branch")).to_have_value("gone")


def test_the_address_names_the_project(page, server, clone):
    name = "shop/chat 100%"
    clone.llmeval("history", "import", "restored.json", "--project", name).exits(0)
    page.reload()
    with page.expect_navigation():
        page.get_by_label("Project").select_option(label=name)
    page.get_by_role("link", name="History").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    other = page.url
    page.go_back()
    page.go_back()
    expect(page.locator("h1")).to_have_text("Quality gate could not be judged")
    expect(page.get_by_label("Project").locator(":checked")).to_have_text("default")
    page.goto(other)
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("Project").locator(":checked")).to_have_text(name)


def test_the_reports_address_holds_its_filters_and_open_cases(report):
    tile(report, "Cases broken").click()
    report.get_by_role("searchbox").press_sequentially("q2")
    listed(report).click()
    report.wait_for_function("() => location.hash.includes('open=')")
    report.reload()
    expect(listed(report)).to_have_text(["c2"])
    expect(report.get_by_role("searchbox")).to_have_value("q2")
    expect(report.locator(".callout:visible")).to_contain_text("the Okapi got out")
    for outcome, count in [("Broke", 5), ("All", 72)]:
        report.evaluate("history.back()")
        expect(listed(report)).to_have_count(count)
        expect(report.get_by_role("radio", name=outcome)).to_be_checked()
        expect(report.get_by_role("searchbox")).to_have_value("")
        expect(report.locator(".case[open]")).to_have_count(0)


def test_a_count_of_zero_in_the_report_lists_no_case(report):
    expect(tile(report, "Cases fixed").locator("b")).to_have_text("0")
    tile(report, "Cases fixed").click()
    expect(report.get_by_role("radio", name="Fixed")).to_be_checked()
    expect(report.get_by_text("No case fits")).to_be_visible()
    expect(listed(report)).to_have_count(0)


def test_the_report_searches_what_the_dashboard_does(report, server, clone):
    searches = {"total": 0, "input": 0, "scores": 0, "OKAPI": 5, "strasse": 19, "parcel q23": 3}
    for words, count in searches.items():
        assert server.get(f"runs/{clone.runs['fail']}/cases", q=words)["total"] == count, words
        report.get_by_role("searchbox").fill(words)
        expect(listed(report)).to_have_count(count)


@pytest.mark.parametrize("width", [1280, 360])
def test_long_ids_and_long_chains_are_shown_whole(page, server, clone, open_run, width):
    def cut_off(selector):
        found = page.locator(selector)
        expect(found.first).to_be_visible()
        wider = "parts => parts.filter((part) => part.scrollWidth > part.clientWidth + 1)"
        return found.evaluate_all(wider + ".map((part) => part.textContent)")

    page.set_viewport_size({"width": width, "height": 800})
    open_run("worse", "?q=parcel")
    expect(listed(page)).to_have_text([LONG] * 3)
    assert cut_off(".case-id > *, .cases") == [] and fits(page)
    page.goto(f"{server.pages}/dependencies?run={clone.runs['json']}")
    expect(page.locator(".node")).to_have_count(4)
    assert cut_off(".canvas, .node, .node b") == [] and fits(page)
    for path in ("", "history"):  # the branch has a long name too
        page.goto(f"{server.pages}/{path}")
        assert fits(page), path
