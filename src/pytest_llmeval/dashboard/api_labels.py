"""The JSON API for the review queue, labels and calibrations."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from msgspec.structs import replace
from pydantic import BaseModel, Field

from pytest_llmeval.calibration.labelling import reviewer, save_label, unanswered, value_of
from pytest_llmeval.dashboard import labelled, site
from pytest_llmeval.dashboard.api import answer
from pytest_llmeval.dashboard.site import PageNumber, TheHistory, TheSite
from pytest_llmeval.files import plain
from pytest_llmeval.history import cases, reviews
from pytest_llmeval.history.store import History
from pytest_llmeval.history.versions import Refused
from pytest_llmeval.runs.labels import Label, find_label, remove_label

router = APIRouter(prefix="/api")
Count = Annotated[int, Query(ge=0)]


def _own_history(history: TheHistory, state: TheSite) -> History:
    if history.project not in (state.importer.project, state.history.project):
        raise Refused("the labels of another project belong in its own checkout. Serve from there.")
    return history


OwnHistory = Annotated[History, Depends(_own_history)]


class Answer(BaseModel):
    rating: float  # 1 for pass and 0 for fail, or a point of the metric's scale
    note: str | None = Field(None, max_length=2000)  # left out, an earlier label's note stays


class NewLabel(Answer):
    run: str
    eval: str
    id: str
    metric: str
    trial: int = 0
    sampled: bool = False


@router.get("/runs/{run}/review")
def review(
    history: TheHistory, run: str, sample: bool = False, skip: Count = 0, item: Count = 0
) -> Response:
    queue = reviews.queue(history, history.get(run), site.labels(history.root), sample, skip, item)
    return answer({name: getattr(queue, name) for name in ("total", "left", "number", "item")})


@router.get("/labels")
def label_list(
    history: TheHistory, metric: str = "", q: str = "", disputed: bool = False, page: PageNumber = 1
) -> Response:
    found = labelled.label_page(labelled.golden_set(history), metric, q, disputed, page)
    return answer(replace(found, items=list(map(_with_id, found.items))))


@router.post("/labels")
def add_label(history: OwnHistory, new: NewLabel) -> Response:
    run = history.get(new.run)
    found = cases.get_case(history, run, new.eval, new.id)
    item = reviews.item_of(found, new.trial, new.metric, new.sampled)
    label = unanswered(item, run.run)
    if old := find_label(site.labels(history.root), item.result, new.metric):
        # A corrected label keeps its note, and its place in the random sample.
        label = replace(label, note=old.note, sampled=old.sampled or new.sampled, seed=old.seed)
    return answer(_saved(history, label, new), 201)


@router.patch("/labels")
def correct_label(history: OwnHistory, id: str, given: Answer) -> Response:
    return answer(_saved(history, labelled.get_label(labelled.golden_set(history), id), given))


@router.delete("/labels")
def delete_label(history: OwnHistory, id: str) -> Response:
    labelled.get_label(labelled.golden_set(history), id)
    remove_label(history.root, id)
    return answer({"deleted": id})


def _saved(history: History, label: Label, given: Answer) -> object:
    value, by = value_of(label, given.rating), reviewer(history.root)
    return _with_id(save_label(history.root, label, value, by, given.note))


def _with_id(label: Label) -> object:
    return {"id": label.id} | plain(label)


@router.get("/calibrations")
def calibrations(history: TheHistory) -> Response:
    stored, recorded, _ = labelled.calibrations(history)
    return answer({"stored": stored, "from_labels": recorded})
