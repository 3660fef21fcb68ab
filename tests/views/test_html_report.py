"""`llmeval report --html`, in a real browser."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from support.browser import chromium, fits, watched_page
from support.endpoint import Endpoint, last_message, verdict
from support.project import Project, numbered

from pytest_llmeval.views.html.diff import diff

AWKWARD = '3<5 & </td><b>done\nleft | right</script><img src="x.png"> {{ 7*7 }}'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """c0 to c7 broke and c11 was fixed."""
    project = Project(tmp_path_factory.mktemp("report"), endpoint := Endpoint())
    project.policy("gate: {trials: 1}")
    project.dataset(
        [row | {"metadata": {"lang": ["en", "fr"][n % 2]}} for n, row in enumerate(numbered(12))]
    )
    project.eval_of('score(llm.chat(case.input), Contains(), Rubric("Is kind.", needs="contains"))')
    endpoint.judge = lambda request: verdict(reason="<i>kind</i> enough")
    endpoint.app = lambda r: "nothing" if last_message(r) == "q11" else f"It is {last_message(r)}"
    project.update()
    endpoint.app = lambda r: AWKWARD if int(last_message(r)[1:]) < 8 else f"It is {last_message(r)}"
    project.pytest().exits(1)
    yield project
    endpoint.close()


def test_the_page_holds_the_verdict_and_leads_to_the_evidence(project):
    project.llmeval("report", "--html", "out/report.html").exits(0, "Wrote out/report.html")
    address = (project.root / "out/report.html").as_uri()
    with chromium() as browser, watched_page(browser, address) as page:
        page.goto(address)
        expect(page.locator("h1")).to_have_text("Quality gate blocked")
        row = page.locator("tr.metric").first
        expect(row).to_contain_text("33.3%")
        expect(row).to_contain_text("−100.0 to −15.9")
        expect(page.locator(".node.root")).to_contain_text("contains")
        shown = page.locator(".case:visible")
        row.get_by_role("link", name="−58.3").click()
        expect(shown).to_have_count(8)
        page.get_by_label("Slice").select_option("lang=fr")
        expect(shown.locator(".case-id b")).to_have_text(["c1", "c3", "c5", "c7"])

        page.locator("h1").click()
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        assert shown.first.locator(".after .text").inner_text() == AWKWARD
        expect(shown.first.locator(".before del")).to_have_text("It is q1")
        expect(page.locator("img, .case td")).to_have_count(0)

        page.get_by_role("radio", name="Fixed").check()
        shown.locator("summary").first.click()
        shown.get_by_role("link", name="Judge's reply").click()
        expect(shown.locator(".raw .text:visible")).to_have_text(
            verdict(reason="<i>kind</i> enough")
        )
        page.set_viewport_size({"width": 360, "height": 700})
        assert fits(page)
        page.get_by_role("searchbox").fill("no such words")
        expect(page.get_by_text("No case fits")).to_be_visible()


def test_a_limit_keeps_the_worst_cases_and_says_so(project):
    project.llmeval(
        "report", "--html", "r.html", "--max-cases", "3", "--against", "previous"
    ).exits(0)
    page = (project.root / "r.html").read_text()
    assert page.count('<details class="case"') == page.count("<del>It is q") == 3
    assert "9 more are left out" in page


def test_bad_input_leaves_no_page_and_keeps_the_report(project):
    project.write("cut.json", '{"format": 1, "res')
    project.llmeval("report", "--html", "no.html", "cut.json").exits(2, "cut.json:1: is not valid")
    project.llmeval("report", "--html", "no.html", "gone.json").exits(2, "is no report file")
    project.llmeval("report", "--html", ".llmeval/report.json").exits(2, "is the report itself")
    assert not (project.root / "no.html").exists() and project.report()["results"]


@given(*[st.text("ab 東\n.", max_size=60)] * 2, st.sampled_from([1, 200]))
def test_a_diff_loses_no_text_and_leaves_unmarked_only_what_is_shared(before, after, times):
    left, right = diff(before * times, after * times)
    assert ["".join(text for text, _ in side) for side in (left, right)] == [
        before * times,
        after * times,
    ]
    assert "".join(t for t, d in left if not d) == "".join(t for t, d in right if not d)


def test_changed_tool_calls_are_shown_and_a_failed_case_is_no_miss(endpoint, tmp_path):
    agent = Project(tmp_path, endpoint)
    agent.dataset(numbered(3))
    agent.eval_of(
        """
        tool = os.environ.get("TOOL", "look_up")
        assert (tool, case.id) != ("wipe", "c2")
        called = {"name": tool if case.id == "c0" else "look_up", "arguments": "{}"}
        call = {"id": f"for-{tool}", "type": "function", "function": called}
        reply = {"role": "assistant", "content": "On it.", "tool_calls": [call]}
        score(reply, ToolCalls(["look_up"]), Contains("On it", needs="tool_calls"))
        """
    )
    agent.update()
    agent.pytest(TOOL="wipe").exits(1)
    agent.llmeval("report", "--html", "report.html", "--against", "previous").exits(0)
    address = (agent.root / "report.html").as_uri()
    with chromium() as browser, watched_page(browser, address) as page:
        page.goto(address)
        said = ["Root cause1 missed, 1 error", "1 error, 1 not run"]
        expect(page.locator(".node em")).to_have_text(said)
        changed = page.locator(".case", has=page.locator(".calls"))
        expect(changed.locator(".case-id b")).to_have_text(["c0"])  # c1's call has only a new id
        expect(changed.locator(".calls :is(del, ins)")).to_have_text(["look_up", "wipe"])
        expect(changed.locator(".after h3").first).to_contain_text("the same text as in run")
