"""The Compare page, in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect
from support.browser import chromium, fits, watched_page
from support.dashboard import serving
from support.endpoint import Endpoint
from support.project import Project, numbered

LONG = "a_name_that_goes_on_" * 4
EVALS = f"""
    @pytest.mark.llmeval("cases")
    def test_it(case, score):
        assert case.id not in os.environ.get("CRASH", "")
        score(case.input if case.id > "c2" else "no", Equals(), HumanRating("Is it kind?"))

    @pytest.mark.llmeval("cases", variants={{"baseline": 0, "<i>new</i>": 10, "{LONG}": 1}})
    def test_prompts(case, variant, score):
        score(case.input if int(case.id[1:]) < variant else f"<b>not</b> {{variant}}", Equals())
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its runs have equal outputs, but for a crash."""
    project = Project(tmp_path_factory.mktemp("compare"), endpoint := Endpoint())
    project.dataset(numbered(10))
    project.evals(EVALS)
    runs = {}

    def run(name, *arguments, **env):
        project.pytest(*arguments, **env)
        runs[name] = project.report()["run"]

    run("whole")
    run("crashed", "-k", "test_it", CRASH="c0 c9")  # c0 had the worst score already
    run("some", "-k", "test_it and (c0 or c1 or c2 or c3)")
    labels = [("c5", "equals", 0), ("c6", "human_rating", 0.25)]
    rows = (
        {"format": 1, "case": case, "metric": metric, "output": f"q{case[1]}", "value": value}
        for case, metric, value in labels
    )
    project.write("labels.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    run("labelled", "-k", "test_it")
    with serving(project) as server:
        server.runs = runs
        server.get("runs")  # which waits for the import
        yield server
    endpoint.close()


@pytest.fixture(scope="module")
def page(server):
    with chromium() as browser, watched_page(browser, server.home) as page:
        page.goto(server.address)
        yield page


@pytest.mark.parametrize(
    ("other", "qualities", "reason"),
    [
        (
            "crashed",
            ["70.0%", "60.0%"],
            "failed, which counts as the worst score, on 2 cases (c0, c9)",
        ),
        ("some", ["25.0%", "25.0%"], "did not run 6 of the cases"),
        ("labelled", ["42.5%", "42.5%"], "another side's labels also count"),
    ],
)
def test_runs_are_compared_like_with_like(page, server, other, qualities, reason):
    page.goto(f"{server.pages}/compare?side={server.runs['whole']}&side={server.runs[other]}")
    expect(page.locator(".totals td:nth-child(2) b")).to_have_text(qualities)
    expect(page.locator("main")).to_contain_text(reason)
    expect(page.locator("main")).not_to_contain_text("another metric or judge")
    expect(page.locator(".best")).not_to_contain_text(server.runs[other])  # but only its end
    moved = page.locator(".moved .chip.broke")
    expect(moved).to_have_text(["c9 100% to failed", "c0 0% to failed"] * (other == "crashed"))
    expect(page.locator(".moved .chip")).to_have_count(moved.count())


def test_variants_have_a_verdict_and_a_grid_whose_cells_open_the_case(page, server):
    page.goto(f"{server.pages}/compare")
    page.get_by_role("link", name="Compare the 3 variants").click()
    expect(page.locator("#best")).to_contain_text("<i>new</i> is ahead of every other side")
    grid = page.locator(".case-grid")
    expect(grid.locator("thead span:not(.side)")).to_have_text(["baseline", "<i>new</i>", LONG])
    cells = grid.get_by_role("row").filter(has_text="c0").get_by_role("link")
    expect(cells).to_have_text([re.compile(t, re.S) for t in ("^.0%.*<b>not</b> 0", "q0", "100%")])
    page.set_viewport_size({"width": 375, "height": 700})
    assert fits(page)
    cells.nth(1).click()
    expect(page.locator(".before")).to_contain_text("<b>not</b> 0")
    expect(page.locator(".after")).to_contain_text("q0")


def test_the_menus_agree_with_the_address_after_back_and_reload(page, server):
    def shown(*names):
        expect(page.locator(".totals .named b")).to_have_text(names)
        for menu, name in zip(page.locator(".sides select").all(), [*names, ""], strict=True):
            expect(menu).to_have_value(name)

    page.goto(f"{server.pages}/compare?side=baseline&side={LONG}&run={server.runs['whole']}")
    page.get_by_label("Side B").select_option("<i>new</i>")
    shown("baseline", "<i>new</i>")
    page.get_by_label("Side C").select_option(LONG)
    shown("baseline", "<i>new</i>", LONG)
    page.go_back()
    shown("baseline", "<i>new</i>")
    page.go_back()
    shown("baseline", LONG)
    page.reload()
    shown("baseline", LONG)
    page.go_forward()
    shown("baseline", "<i>new</i>")
