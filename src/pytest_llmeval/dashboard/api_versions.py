"""The JSON API for versions."""

from fastapi import APIRouter, Response
from pydantic import BaseModel

from pytest_llmeval.dashboard.api import answer
from pytest_llmeval.dashboard.site import TheHistory
from pytest_llmeval.history import versions

router = APIRouter(prefix="/api")


class NewVersion(BaseModel):
    name: str
    run: str = "latest"
    description: str = ""
    commit: str | None = None
    protected: bool = False


class Protection(BaseModel):
    protected: bool


@router.get("/versions")
def version_list(history: TheHistory) -> Response:
    return answer(versions.list_versions(history))


@router.post("/versions")
def add_version(history: TheHistory, new: NewVersion) -> Response:
    run = history.get(new.run)
    versions.add_version(history, new.name, run, new.description, new.commit, new.protected)
    return answer({"name": new.name, "run": run.run}, 201)


@router.patch("/versions")
def protect(history: TheHistory, name: str, change: Protection) -> Response:
    versions.protect(history, name, change.protected)
    return answer({"name": name, "protected": change.protected})


@router.delete("/versions")
def delete_version(history: TheHistory, name: str) -> Response:
    versions.delete_version(history, name)
    return answer({"deleted": name})
