import os
from unittest import mock

import bot
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import URL, create_engine, text
from sqlalchemy.dialects import sqlite
from sqlalchemy.orm import Session

from pytest_llmeval import Rubric


@pytest.fixture(autouse=True)
def shop(monkeypatch):
    monkeypatch.setenv("SHOP", "a camping shop")


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    file = tmp_path_factory.mktemp("database") / "shop.db"
    made = create_engine(URL.create(sqlite.dialect.name, database=str(file)))
    with made.begin() as connection:
        connection.execute(text("CREATE TABLE answers (answer TEXT)"))
    return made


@pytest.fixture
def web(engine, monkeypatch):
    with Session(engine) as session:
        monkeypatch.setitem(bot.app.dependency_overrides, bot.database, lambda: session)
        yield TestClient(bot.app)


@pytest.mark.llmeval(os.environ["BENCH_DATASET"])
def test_bench(case, score, web):
    with mock.patch("bot.look_up", return_value=f"The order is {case.id}."):
        reply = web.post("/ask", params={"question": case.input}).json()
    score(reply, Rubric(os.environ["BENCH_RUBRIC"]))
