"""Suites as teams have them, with frameworks and other pytest plugins."""

import json

import pytest
from support.project import ALL_PLUGINS, numbered
from support.workers import MEET

SERVICE = """
import os
from typing import Annotated

import openai
from fastapi import Depends, FastAPI
from sqlalchemy import text
from sqlalchemy.orm import Session

app = FastAPI()

def database(): raise ConnectionError
def look_up(question): raise ConnectionError

@app.post("/ask")
def ask(question: str, session: Annotated[Session, Depends(database)]):
    said = f"{os.environ['SHOP']} {look_up(question)}"
    reply = openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": said}])
    session.execute(text("INSERT INTO answers VALUES (:a)"), {"a": reply.choices[0].message.content})
    return session.scalars(text("SELECT * FROM answers")).all()
"""
FIXTURES = """
from unittest import mock

import httpx2, pytest, pytest_asyncio, service
from fastapi.testclient import TestClient
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    made = create_engine(f"sqlite:///{tmp_path_factory.mktemp('data')}/shop.db")
    with made.begin() as connection:
        connection.execute(text("CREATE TABLE answers (answer TEXT)"))
    return made

@pytest.fixture(autouse=True)
def shop(monkeypatch, engine, case):
    monkeypatch.setenv("SHOP", f"shop-{case.id}")
    found = "nothing" if case.id == "c3" else case.expected
    with Session(engine) as session, mock.patch("service.look_up", return_value=found):
        monkeypatch.setitem(service.app.dependency_overrides, service.database, lambda: session)
        yield

@pytest.fixture
def web():
    with TestClient(service.app) as client:
        yield client

def async_client():
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(service.app), base_url="http://app")

@pytest_asyncio.fixture
async def asyncio_web():
    async with async_client() as client:
        yield client

@pytest.fixture
async def anyio_web():
    async with async_client() as client:
        yield client

@pytest.fixture(scope="session")
def anyio_backend(): return "asyncio"
"""
EVALS = """
pytestmark = pytest.mark.llmeval("cases")

def check(score, case, response):
    score(response.json(), Equals([f"shop-{case.id} {case.expected}"]), Rubric("Is polite."))

def test_sync(case, score, web):
    check(score, case, web.post("/ask", params={"question": case.input}))

@pytest.mark.asyncio
async def test_asyncio(case, score, asyncio_web):
    check(score, case, await asyncio_web.post("/ask", params={"question": case.input}))

@pytest.mark.anyio
async def test_anyio(case, score, anyio_web):
    check(score, case, await anyio_web.post("/ask", params={"question": case.input}))
"""


def test_one_suite_gives_equal_results_serially_in_processes_and_under_xdist(project, endpoint):
    endpoint.latency = 0.1
    project.dataset(numbered(6))
    project.write("service.py", SERVICE)
    project.write("conftest.py", FIXTURES)
    project.evals(EVALS)
    project.env["PYTEST_ADDOPTS"] = "-p no:randomly -p no:rerunfailures"
    found = []
    for policy, options in (
        ("isolation: thread", []),
        ("concurrency: 4", []),
        ("concurrency: 2", ["-n2"]),
    ):
        project.policy(f"{policy}\ncache: off\ngate: {{metrics: {{equals: {{floor: 0.8}}}}}}")
        endpoint.peak = 0
        project.pytest(*options).exits(0, "15 passed, 3 missed")
        assert (endpoint.peak > 1) == ("concurrency" in policy)
        report, fields = (
            project.report(),
            ("test", "case", "output", "scores", "usage", "judge_usage"),
        )
        found.append(
            ([[r[f] for f in fields] for r in report["results"]], report["gate"]["comparisons"])
        )
    assert found[0] == found[1] == found[2]


@pytest.mark.usefixtures("any_start")
@pytest.mark.parametrize("options", [[], ["-n2"]])
def test_pytest_django_gives_each_worker_its_own_database(project, options):
    project.policy(f"concurrency: {2 if options else 4}")
    project.dataset(numbered(4))
    project.write(
        "settings.py",
        """
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "a", "TEST": {"NAME": "test.db"}}}
        INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
        """,
    )
    project.eval_of(
        """
        django_user_model.objects.create(username=case.id)
        meet(case, 4)
        names = [user.username for user in django_user_model.objects.all()]
        assert names == [case.id]
        score(__import__("django.db").db.connection.settings_dict["NAME"], Matches("test.db_gw"))
        """,
        "case, score, transactional_db, django_user_model",
        before=MEET,
    )
    project.pytest("-pdjango", "--ds=settings", *options).exits(0, "4 passed")
    assert len({result["output"] for result in project.report()["results"]}) == 4
    assert not list(project.root.glob("test.db*"))


@pytest.mark.usefixtures("any_start")
@pytest.mark.parametrize("options", [[], ["-n2"]])
def test_pytest_cov_counts_the_lines_of_every_worker(project, options):
    project.policy("concurrency: 3")
    project.dataset(numbered(3))
    branches = "".join(f"    if q == 'q{n}':\n        return 'q{n}'\n" for n in range(4))
    project.write("app.py", f"def answer(q):\n{branches}")
    body = "meet(case, 3)\nscore(app.answer(case.input), Equals())"
    project.eval_of(body, before=f"import app\n{MEET}")
    covered = ("-ppytest_cov", "--cov=app", "--cov-report=json", "--llmeval-trials=2")
    project.pytest(*covered, *options).exits(0, "3 passed")
    assert json.loads((project.root / "coverage.json").read_text())["files"]["app.py"][
        "missing_lines"
    ] == [8, 9]
    assert not list(project.root.glob(".coverage.*"))


@pytest.mark.usefixtures("any_start")
def test_workers_run_beside_every_installed_plugin(project):
    project.policy("concurrency: 2")
    project.dataset(numbered(3))
    project.eval_of("score(__import__('random').random(), lambda sample: True)")
    outputs = []
    for concurrency in ("1", "2"):
        options = ("-p", "no:cacheprovider", "--randomly-seed=7", "--json-report", "--timeout=60")
        project.pytest(*options, "--llmeval-concurrency", concurrency, **ALL_PLUGINS).exits(
            0, "3 passed"
        )
        outputs.append([result["output"] for result in project.report()["results"]])
        assert len(project.report(".report.json")["tests"]) == 3
    assert outputs[0] == outputs[1]


def test_workers_run_under_xdist_beside_every_installed_plugin(project):
    project.dataset(numbered(2))
    project.eval_of("score(llm.chat(case.input), Equals())")
    project.pytest("-n2", **ALL_PLUGINS).exits(0, "2 passed", "Application: 2 calls")
