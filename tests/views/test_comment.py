"""The comment: as GitHub's own Markdown parser renders it, and as the API takes it."""

import re
import time
from html.parser import HTMLParser
from types import SimpleNamespace

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.endpoint import Http
from support.github import REPOSITORY, Api
from support.runs import TEST, report_of

from pytest_llmeval.ci import github, workflow_commands
from pytest_llmeval.ci.comment import tell_pull
from pytest_llmeval.ci.event import Branch, Pull
from pytest_llmeval.runs.report import Eval
from pytest_llmeval.runs.verdict import CaseChange, Comparison, Verdict
from pytest_llmeval.views.markdown import verdict_markdown

PIECES = [
    *'\\`*_[]()<>|~$&!#@:.-+= \n\r\ta1"',
    *("www.", "x.com", "http://", "mailto:", "```", "<b>", "</td>", "<!--", "&amp;", "[^1]", "1."),
    *("GH-", ":tada:", "[x]", "---", "::error::", "##[", "%0A", "é", "\u202e", "\u2028"),
]
hostile = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.texts = [], []
        options = Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_FOOTNOTES
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, options))

    def handle_starttag(self, tag, attributes):
        if tag != "span":  # it only wraps a dollar sign
            self.tags.append(tag)
            self.texts.append("")

    def handle_data(self, data):
        self.texts[-1] += data.strip("\n")


def blocked(words="words", cases=1):
    report = report_of({"equals": [[0]]})
    report.tests[TEST] = Eval(
        "cases", [], path="datasets/a,b.jsonl", group=words, description=words
    )
    changes = [CaseChange(TEST, f"c{n}", "equals", 1, 0, *[words] * 4, n + 1) for n in range(cases)]
    row = Comparison(TEST, "equals", "blocked", 0, 1, 1, 1)
    report.gate = Verdict("blocked", [words], [words], [words], [row], [], changes, changes)
    return report


@settings(max_examples=200)
@given(hostile)
@example("3<5 & </td><b>done\nleft | right")
@example("$x$ and \\$y$")
@example("_www.x.com a@-x.com")
def test_any_text_is_shown_as_it_is_and_makes_no_markup(words):
    shown = " ".join(words.replace("\u202e", " ").split())
    if not shown or "`a" in words:  # a word between backticks is code in the gate's sentences
        return
    page = Page(verdict_markdown(blocked(words)))
    assert [tag for tag in page.tags if tag != "code"] == Page(verdict_markdown(blocked())).tags
    assert not any(re.search(r"@(?!\u2060)|#\d|GH-\d|:tada:", text) for text in page.texts)
    assert not re.search(r"\$[^<|\n]*\$", verdict_markdown(blocked(words)))
    squeezed = ["".join(text.replace("\u2060", "").split()) for text in page.texts]
    assert squeezed.count("".join(shown.split())) >= 10


@pytest.mark.parametrize("words", ["x" * 500, "|*@" * 500, "語" * 500, "😀" * 5000])
def test_a_huge_verdict_stays_under_the_limit_and_counts_what_it_left_out(words):
    report = blocked(words, cases=200)
    report.gate.reasons *= 300
    report.gate.next_steps *= 300
    report.gate.comparisons *= 3000
    report.gate.base = words
    text = verdict_markdown(report, "https://github.example/run")
    assert len(text.encode()) <= 60_000 and text.startswith("## ❌ Quality gate blocked")
    broke = text[text.index("Broke: 200 cases") : text.index("Fixed: 200 cases")]
    left_out = int(re.search(r"(\d+) more cases are left out", broke)[1])
    assert "| c0 |" in broke and broke.count("\n| c") - 1 + left_out == 200
    assert text.endswith("[the full report](https://github.example/run).\n")


def test_groups_criteria_and_breakdowns_are_shown():
    report = blocked()
    report.gate.comparisons[0].confusion = {"bug": {"bug": 2, "billing": 1}}
    report.tests[TEST].group, report.tests[TEST].description = "Retrieval", "Finds the page"
    text = verdict_markdown(report)
    assert "| **Retrieval** |" in text and "<br><sub>Finds the page</sub>" in text
    page = Page(text)
    assert page.tags.count("table") == 4 and "expected \\ predicted" in page.texts


def test_annotations_are_one_line_each(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    workflow_commands.annotate_verdict(
        blocked("100%0A\r\n::error::x ##[y]", cases=50), tmp_path / "app"
    )
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 10 and all(line.startswith("::error title=") for line in lines)
    assert lines[1].startswith("::error title=Broke%3A c0,file=app/datasets/a%2Cb.jsonl,line=1::")
    assert "100%250A" in lines[1] and "##[" not in lines[1]


@pytest.fixture
def api(monkeypatch):
    server = Api()
    head, base = {"sha": "abc", "ref": "topic"}, {"sha": "def", "ref": "main"}
    server.pull, server.waits = {"number": 7, "head": head, "base": base, "labels": []}, []
    # For that module alone: other threads of this process sleep too.
    monkeypatch.setattr(github, "time", SimpleNamespace(time=time.time, sleep=server.waits.append))
    monkeypatch.setenv("GITHUB_API_URL", server.url)
    monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
    monkeypatch.setenv("LLMEVAL_GITHUB_TOKEN", "write")
    yield server
    server.close()


def tell(name="llmeval", sha="abc", label=None):
    tell_pull(Pull(7, Branch(sha, "topic"), Branch("def", "main"), []), blocked(), name, label)


def spent_until(seconds):
    return {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time()) + seconds}


@pytest.mark.parametrize(
    ("refusal", "waits", "posted"),
    [
        (lambda: Http(429, {}, {"retry-after": "30"}), [30], True),
        (lambda: Http(403, {}, spent_until(20)), [pytest.approx(20.5, abs=5)], True),
        (lambda: Http(403, {"message": "You have exceeded a secondary rate limit."}), [60], True),
        (lambda: Http(502), [1], True),
        (lambda: Http(403, {}, spent_until(3000)), [], False),
        (lambda: Http(403, {"message": "Unable to create comment: issue is locked"}), [], False),
        (lambda: Http(422, {"message": "Validation Failed"}), [], False),
    ],
)
def test_refusals_are_waited_out_or_reported(api, capsys, refusal, waits, posted):
    left = [refusal()]
    api.interfere = lambda method, path: left.pop() if left and method == "POST" else None
    tell()
    assert (api.waits, len(api.comments)) == (waits, posted)
    assert ("was not posted" in capsys.readouterr().out) != posted


def test_a_post_that_failed_but_was_done_is_not_repeated(api):
    def done_all_the_same(method, path):
        if method == "POST":
            api.add_comment("<!-- quality gate: llmeval -->\nhalf")
            return Http(504)
        return None

    api.interfere = done_all_the_same
    tell()
    assert len(api.comments) == 1 and "Quality gate blocked" in api.comments[0]["body"]


@pytest.mark.parametrize(
    "answer",
    [
        Http(500),
        Http(200, {"unexpected": 1}),
        Http(200, [None]),
        Http(200, [], {"link": '<http://127.0.0.1:1/elsewhere>; rel="next"'}),
    ],
)
def test_no_answer_raises(api, capsys, answer):
    api.interfere = lambda method, path: answer if "comments" in path else None
    tell(label="already gone")
    said = capsys.readouterr().out
    assert "The comment was not posted" in said and "label" not in said and len(api.waits) <= 2


def test_whose_comment_it_is(api, monkeypatch):
    monkeypatch.setenv("LLMEVAL_GITHUB_TOKEN", "personal")
    for name in ("llmeval", "llmeval-other", "llmeval"):
        tell(name)
    assert [comment["user"]["login"] for comment in api.comments] == ["owner", "owner"]
    api.calls.clear()
    tell(sha="an older push")
    assert api.calls == [("GET", "pulls/7", None)]
