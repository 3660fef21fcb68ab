"""Images and PDFs, from a case to the application, the judge, the store and the pages."""

import base64
import json

import pytest
from playwright.sync_api import expect
from support import in_process
from support.browser import chromium, watched_page
from support.dashboard import serving
from support.endpoint import Endpoint, is_judge, verdict
from support.project import Project
from support.providers import MODELS, error, point_at_loopback, reply

import pytest_llmeval as m
from pytest_llmeval.cases.datasets import load
from pytest_llmeval.errors import InputError
from pytest_llmeval.masking import Masker
from pytest_llmeval.models.prompts import Prompts

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5E"
# What follows its end has, in base64, the shape of an AWS key.
ENCODED = PIXEL + "rkJggg/AKIA0123456789ABCDEF/"
PNG, PDF = base64.b64decode(ENCODED), b"%PDF-1.4 an invoice"
URL = f"data:image/png;base64,{ENCODED}"


def asking(url):
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}]
    return [{"role": "user", "content": parts}]


ROWS = {
    "path": {"input": "cat.png"},
    "record": {"input": {"question": "What?", "image": "file://datasets/cat.png"}},
    "part": {"input": asking("cat.png")},
    "inline": {"input": asking(URL)},
    "column": {"input": "What?", "file": "cat.png"},
    "pdf": {"input": "Total?", "file": "bill.pdf"},
}


def prepare(project):
    project.write("datasets/cat.png", PNG)
    project.write("datasets/bill.pdf", PDF)
    project.dataset([{"id": name} | row for name, row in ROWS.items()])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    prepare(project := Project(tmp_path_factory.mktemp("files"), endpoint := Endpoint()))
    endpoint.app = lambda request: "<think>A dog?</think>A cat"
    project.write("prompts/look.md", "{{ input }}\n{{ file }}\nBe brief.")
    body = """
        said = llm.prompt("look", **case.variables()) if "file" in case else llm.chat(case.input)
        score(open("datasets/cat.png", "rb").read() if case.id == "path" else said, Rubric("Fits."))
    """
    project.eval_of(body)
    project.pytest("--llmeval-record", "--llmeval-trials=2").exits(0)
    yield project
    endpoint.close()


def test_the_application_and_the_judge_get_real_parts(recorded):
    requests = recorded.endpoint.requests
    assert {is_judge(request) for request in requests} == {True, False}
    for request in requests:
        parts = request["messages"][-1]["content"]
        (file,) = (part for part in parts if part["type"] != "text")
        pdf = {
            "filename": "bill.pdf",
            "file_data": f"data:application/pdf;base64,{base64.b64encode(PDF).decode()}",
        }
        assert file in (
            {"type": "image_url", "image_url": {"url": URL}},
            {"type": "file", "file": pdf},
        )
        assert "base64" not in "".join(part.get("text", "") for part in parts)


def test_each_file_is_stored_once_and_a_replay_finds_its_requests(recorded):
    stored = recorded.root.glob(".llmeval/attachments/*")
    assert sorted(path.read_bytes() for path in stored) == [PDF, PNG]
    written = [*recorded.root.glob("recordings/**/*.*"), *recorded.root.glob(".llmeval/**/*.json*")]
    assert len(written) > 2
    assert not [
        path for path in written if PIXEL in path.read_text() or "[masked]" in path.read_text()
    ]
    sent = len(recorded.endpoint.requests)
    recorded.pytest("--llmeval-replay", "--llmeval-trials=2").exits(0)
    assert len(recorded.endpoint.requests) == sent


def test_masking_leaves_a_file_alone():
    held = {"url": URL, "data": ENCODED, "text": f"see {ENCODED}"}
    assert Masker().value(held) == held | {"text": f"see {PIXEL}rkJggg/[masked]/"}


def test_the_pages_show_them(recorded):
    recorded.llmeval("report", "--html", "report.html").exits(0)
    assert (recorded.root / "report.html").read_text().count(PIXEL) == 1
    address = (recorded.root / "report.html").as_uri()
    with chromium() as browser:
        with watched_page(browser, address) as page:
            page.goto(address)
            page.evaluate("document.querySelectorAll('.case').forEach((c) => (c.open = true))")
            expect(images := page.locator(".files img")).to_have_count(6)
            for image in images.all():
                image.scroll_into_view_if_needed()
                expect(image).to_have_js_property("naturalWidth", 1)
            with page.expect_download() as download:
                page.get_by_role("link", name="bill.pdf").click()
            assert download.value.path().read_bytes() == PDF
        with serving(recorded) as server, watched_page(browser, server.home) as page:
            page.goto(server.address)
            case = f"{server.pages}/runs/latest/case?eval=test_evals.py::test_it&id="
            page.goto(case + "column")
            expect(page.locator(".files img")).to_have_js_property("naturalWidth", 1)
            expect(page.locator(".block.after .text")).to_have_text("A cat")
            expect(page.locator(".more", has_text="Reasoning")).to_contain_text("A dog?")
            page.goto(case + "pdf")
            link = page.locator(".files a").get_attribute("href").removeprefix(server.base)
            got = server.ask("GET", link)
            assert got.content == PDF and got.headers["content-disposition"].startswith(
                "attachment"
            )
            assert server.ask("GET", link, token=False).status_code == 401
            assert server.ask("GET", "/attachments/quality_gate.yaml").status_code == 404


def test_a_replaced_file_is_an_edited_case(project):
    prepare(project)
    before = load("cases", project.root).cases
    project.write("datasets/cat.png", PNG + b"more")
    after = load("cases", project.root).cases
    edited = {
        old.id
        for old, new in zip(before, after, strict=True)
        if old.fingerprint() != new.fingerprint()
    }
    assert edited == {"path", "record", "part", "column"}
    assert after[0].input == "cat.png" and after[0].input.read_bytes() == PNG + b"more"
    part = after[2].for_trial(0).input[0]["content"][1]
    assert json.loads(json.dumps(part))["image_url"]["url"].startswith(URL)


def test_a_path_must_name_a_file_of_the_project(project):
    (project.root.parent / "private.png").write_bytes(PNG)
    for path in ("gone.png", "../private.png", str(project.root.parent / "private.png")):
        project.dataset([{"input": "a" * 300 + ".png"}, {"input": path}])
        assert not any(isinstance(c.input, m.Attachment) for c in load("cases", project.root).cases)
        project.dataset([{"input": "q"}, {"input": asking(path)}])
        with pytest.raises(InputError, match=r"cases.jsonl:2.* is no file"):
            load("cases", project.root)


def test_a_system_message_takes_no_file(project):
    project.write("prompts/p.md", "---\nsystem: See {{ image }}\n---\nHi")
    with pytest.raises(InputError, match="system message takes no image"):
        Prompts(project.root / "prompts").get("p").messages({"image": PNG})


@pytest.mark.parametrize("provider", ["anthropic", "google", "bedrock"])
def test_a_judge_gets_its_providers_own_form(project, endpoint, provider):
    point_at_loopback(project)
    project.policy(f"models: {{app: {{provider: {provider}, name: '{MODELS[provider]}'}}}}")
    endpoint.any = lambda path, request: reply(path, verdict())
    rows = {"one": {"input": asking(URL), "output": "A cat", "metric": "TaskCompletion()"}}
    assert in_process.score_each(project, rows)["one"]["outcome"] == "pass"
    sent = json.dumps(endpoint.requests)
    assert sent.count(ENCODED) == 1 and f'"{ENCODED}"' in sent


def test_a_judge_that_cannot_take_them_gives_an_error(project, endpoint):
    def judge(path, request):
        refused = error(path, 400, "Invalid content type. image_url is an unsupported format.")
        return refused if "image_url" in str(request) else reply(path, verdict())

    endpoint.any = judge
    sound = {"type": "input_audio", "input_audio": {"data": "data:audio/wav;base64,AAAA"}}
    rubric = {"output": "A cat", "metric": "Rubric('Fits.')"}
    rows = {
        "image": rubric | {"input": asking(URL)},
        "audio": rubric | {"input": [{"role": "user", "content": [sound]}]},
        "quotes": {"output": "A cat", "context": URL, "metric": "Faithfulness()"},
        "text": rubric,
    }
    scores = in_process.score_each(project, rows, 1)
    assert [score["outcome"] for score in scores.values()] == ["error"] * 3 + ["pass"]
    assert "image_url" in scores["image"]["reason"] and "audio/wav" in scores["audio"]["reason"]
    assert endpoint.requests[-1]["response_format"]["type"] == "json_schema"


def test_a_stored_output_is_judged_again_with_its_file(recorded):
    """As `llmeval calibrate` does with a label."""
    (result, *_) = (r for r in recorded.report()["results"] if r["case"] == "path")
    lost = f"attachment:{'0' * 32}/lost.png"
    rubric = {"metric": "Rubric('Again.')"}
    rows = {"kept": rubric | {"output": result["output"]}, "lost": rubric | {"output": lost}}
    scores = in_process.score_each(recorded, rows, 1)
    assert scores["kept"]["outcome"] == "pass" and URL in json.dumps(recorded.endpoint.requests[-1])
    assert "lost.png is not in .llmeval/attachments" in scores["lost"]["reason"]
