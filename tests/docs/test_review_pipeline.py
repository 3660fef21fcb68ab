"""examples/review_pipeline: its recordings, and a planted defect for each of its evals.

The defects are planted in a simulated pipeline model, and its judge is a word search.
"""

import hashlib
import json
import re
import shutil
import sqlite3
import sys

import pytest
from support.endpoint import Endpoint, Http, completion, last_message, verdict
from support.project import REPOSITORY, Project

QUALITY = [
    "schema",
    "specific",
    "relevant",
    "sentiment",
    "plausible",
    "distinct",
    "sums",
    "ranking",
    "actionable",
    "coverage",
    "traced",
    "consistent",
    "trends",
    "complete",
    "backed",
    "depth",
]


def copy_of_example(root, endpoint):
    junk = shutil.ignore_patterns(".*", "__pycache__")
    project = Project(root, endpoint)
    shutil.copytree(REPOSITORY / "examples/review_pipeline", root, ignore=junk, dirs_exist_ok=True)
    return project


def test_a_copy_replays_with_no_key_and_reports_every_eval(tmp_path, endpoint):
    project = copy_of_example(tmp_path, endpoint)
    done = project.pytest("--llmeval-replay", OPENAI_API_KEY=None).exits(0, "Quality gate passed")
    done.says("1 Monthly", "2 App", "3 Cross-app", "4 System", "5 Business", "4 to review")
    gate = project.report()["gate"]
    assert {c["metric"] for c in gate["comparisons"]} == {*QUALITY, "useful"}
    system = {b["name"] for b in gate["budgets"] if b["test"].endswith("::pipeline")}
    assert system >= {"tokens", "cost", "latency", "latency:monthly", "retry_rate"}
    project.pytest("--llmeval-replay", VERSION="v2", OPENAI_API_KEY=None).exits(
        1, "It sends a changed prompt in `monthly`. - You analyse", "+ Summarise the themes"
    )
    (stage,) = project.report()["gate"]["diagnoses"]
    assert len(stage["differences"]) == 1
    assert endpoint.requests == []


def monthly(text):
    reviews = re.findall(r"\((\d) stars\) (.*)", text)
    groups = {
        "positive": [t for s, t in reviews if s > "3"],
        "negative": [t for s, t in reviews if s < "3"],
    }
    names = {"positive": "praised features", "negative": "faulty screens"}
    return {
        "themes": [
            {"name": names[s], "sentiment": s, "count": len(g), "excerpts": g[:1]}
            for s, g in groups.items()
            if g
        ]
    }


def app(text):
    themes = {}
    for name, sentiment, count, excerpt in re.findall(
        r': (.*) \((\w+), count (\d+)\), "(.*)"', text
    ):
        blank = {
            "name": name,
            "merges": [name],
            "sentiment": sentiment,
            "count": 0,
            "excerpts": [excerpt],
        }
        themes.setdefault(name, blank)["count"] += int(count)
    return {
        "themes": sorted(themes.values(), key=lambda theme: -theme["count"]),
        "summary": "Fix the screens.",
    }


def market(text):
    apps = []
    for name, first, last in re.findall(r"(\w+)\. Positive mentions: \S+ (\d+)%, \S+ (\d+)%", text):
        change = int(last) - int(first)
        trend = "rising" if change > 10 else "falling" if change < -10 else "flat"
        apps.append({"app": name, "sentiment": "mixed", "trend": trend})
    claims = [{"app": apps[0]["app"], "theme": "praised features"}]
    return {
        "apps": apps,
        "differentiators": claims,
        "summary": "One leads because of its features.",
    }


def judge(request):
    bad = "NONSENSE" in last_message(request)
    answer = json.loads(verdict("fail" if bad else "pass"))
    return json.dumps(answer | {"contradictions": []})


def simulate(endpoint, stage=None, plant=None):
    def answer(request):
        name = request["response_format"]["json_schema"]["name"]
        document = {"monthly": monthly, "app": app, "market": market}[name](last_message(request))
        if name == stage:
            plant(document)
        tokens = len(str(request["messages"])) // 4, 50
        return completion(json.dumps(document), tokens=tokens)

    endpoint.app, endpoint.judge = answer, judge


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """The example with its hosted policy, and the baseline of a pipeline with no defect."""
    endpoint = Endpoint()
    project = copy_of_example(tmp_path_factory.mktemp("example"), endpoint)
    shutil.rmtree(project.root / "baselines", ignore_errors=True)
    policy = (project.root / "policies/hosted.yaml").read_text()
    policy = policy.replace("concurrency: 16", "concurrency: 2")  # the stand-in answers at once
    project.write("quality_gate.yaml", policy.replace("gate:\n", "gate:\n  trials: 1\n"))
    project.env["PIPELINE_MODEL"] = "gpt-4o-mini"
    simulate(endpoint)
    project.update("--llmeval-record")
    assert {
        c["now"] for c in project.report()["gate"]["comparisons"] if c["metric"] in QUALITY
    } == {1}
    assert len(endpoint.app_requests) == 6 + 3 + 1  # each stage ran once for all the evals
    yield project
    endpoint.close()


def test_a_change_to_the_last_prompt_calls_nothing_upstream(sound):
    simulate(sound.endpoint)
    sound.endpoint.requests.clear()
    sound.pytest("--llmeval-replay-unchanged").exits(0)
    assert sound.endpoint.requests == []
    prompt = (sound.root / (name := "prompts/v1/market.md")).read_bytes()
    try:
        sound.write(name, prompt + b"Be brief.")
        sound.pytest("--llmeval-replay-unchanged").exits(0)
    finally:
        sound.write(name, prompt)
    asked = [r["response_format"]["json_schema"]["name"] for r in sound.endpoint.app_requests]
    assert asked == ["market"]


def first(**changes):
    return lambda document: document["themes"][0].update(changes)


DEFECTS = {
    "specific": ("monthly", first(name="good app")),
    "relevant": ("monthly", first(name="NONSENSE topic")),
    "sentiment": ("monthly", first(sentiment="mixed")),
    "plausible": ("monthly", first(count=50)),
    "distinct": ("app", lambda d: d["themes"].insert(0, d["themes"][0])),
    "sums": ("app", first(count=99)),
    "ranking": ("app", lambda d: d["themes"].reverse()),
    "actionable": ("app", lambda d: d.update(summary="NONSENSE")),
    "coverage": ("app", lambda d: d["themes"].pop()),
    "traced": ("app", first(excerpts=["Nobody wrote this."])),
    "consistent": ("app", first(name="NONSENSE")),
    "trends": ("market", lambda d: d["apps"][0].update(trend="falling")),
    "complete": ("market", lambda d: d["apps"].pop()),
    "backed": ("market", lambda d: d["differentiators"][0].update(theme="free gold")),
    "depth": ("market", lambda d: d.update(summary="NONSENSE")),
}


def blocked(project):
    gate = project.report()["gate"]
    assert "weakened" not in gate
    return {
        e.get("metric") or e["name"]
        for e in gate["comparisons"] + gate["budgets"]
        if e["standing"] == "blocked"
    }


@pytest.mark.parametrize("metric", DEFECTS)
def test_each_eval_catches_its_defect(sound, metric):
    simulate(sound.endpoint, *DEFECTS[metric])
    sound.pytest().exits(1)
    assert metric in blocked(sound) and len(blocked(sound)) <= 3


def test_a_broken_schema_is_the_one_root_cause(sound):
    simulate(sound.endpoint, "monthly", first(count="many"))
    sound.endpoint.app = (
        lambda answer: lambda r: answer(r) if "Positive" not in last_message(r) else "{}"
    )(sound.endpoint.app)
    sound.endpoint.requests.clear()
    sound.pytest().exits(1)
    (reason,) = sound.report()["gate"]["reasons"]
    assert reason.startswith("test_schema::schema") and "root cause of 15 other drops" in reason
    assert sound.endpoint.judge_requests == []


def test_the_system_evals_catch_a_doubled_prompt_slowness_and_retries(sound):
    simulate(sound.endpoint)
    answer, failures = sound.endpoint.app, [Http(500, "", {"retry-after": "1"})]
    sound.endpoint.app = lambda request: failures.pop() if failures else answer(request)
    files = {
        name: (sound.root / name).read_text()
        for name in ("prompts/v1/monthly.md", "quality_gate.yaml")
    }
    sound.write("prompts/v1/monthly.md", files["prompts/v1/monthly.md"] * 2)
    sound.write(
        "quality_gate.yaml",
        re.sub(r"ceiling: (120|60)", "ceiling: 0.9", files["quality_gate.yaml"]),
    )
    try:
        sound.pytest().exits(1)
        assert blocked(sound) == {"tokens", "cost", "retry_rate", "latency", "latency:monthly"}
    finally:
        for name, text in files.items():
            sound.write(name, text)


def test_a_database_is_read_unchanged_while_another_version_is_being_written(sound):
    simulate(sound.endpoint)
    sound.run(sys.executable, "-m", "pipeline").exits(0, "differentiators")
    path = sound.root / "pipeline.db"
    before = hashlib.sha256(path.read_bytes()).digest()
    writer = sqlite3.connect(path)
    writer.execute("INSERT INTO replies VALUES ('v2', 'monthly', 'a', 'b', 0, '')")
    sound.endpoint.requests.clear()
    sound.pytest(DATABASE=path).exits(0)
    writer.close()
    assert hashlib.sha256(path.read_bytes()).digest() == before
    assert sound.endpoint.app_requests == []


def test_a_bad_csv_is_placed(sound):
    sound.write("own.csv", "App;Date;Rating;Text\nMine;03/04/2026;5;Fine")
    sound.run(sys.executable, "-m", "pipeline", "--reviews=own.csv").exits(
        2, "own.csv:2", "Write dates as"
    )
    sound.pytest(REVIEWS="own.csv").exits(2, "own.csv:2")
