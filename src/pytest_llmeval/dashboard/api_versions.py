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


class Edit(BaseModel):
    name: str | None = None
    description: str | None = None
    protected: bool | None = None


@router.get("/versions")
def version_list(history: TheHistory) -> Response:
    return answer(versions.list_versions(history))


@router.post("/versions")
def add_version(history: TheHistory, new: NewVersion) -> Response:
    run = history.get(new.run)
    versions.add_version(history, new.name, run, new.description, new.commit, new.protected)
    return answer({"name": new.name, "run": run.run}, 201)


@router.patch("/versions")
def edit_version(history: TheHistory, name: str, edit: Edit) -> Response:
    versions.edit_version(history, name, edit.name, edit.description, edit.protected)
    return answer({"name": name} | edit.model_dump(exclude_none=True))


@router.delete("/versions")
def delete_version(history: TheHistory, name: str) -> Response:
    versions.delete_version(history, name)
    return answer({"deleted": name})
