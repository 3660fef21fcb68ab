"""The JSON API for the review queue, labels and calibrations."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from pytest_llmeval.calibration.review import Item, reviewer, save_label
from pytest_llmeval.dashboard import site
from pytest_llmeval.dashboard.api import answer
from pytest_llmeval.dashboard.site import TheHistory, TheSite
from pytest_llmeval.history import cases, reviews
from pytest_llmeval.history.versions import Refused
from pytest_llmeval.runs.labels import find_label

router = APIRouter(prefix="/api")


@router.get("/runs/{run}/review")
def review(
    history: TheHistory, run: str, sample: bool = False, skip: Annotated[int, Query(ge=0)] = 0
) -> Response:
    queue = reviews.queue(history, history.get(run), site.labels(history.root), sample, skip)
    return answer({"total": queue.total, "left": queue.left, "item": queue.item})


class NewLabel(BaseModel):
    run: str
    eval: str
    id: str
    metric: str
    trial: int = 0
    rating: float  # 0 or 1, or a point of the metric's scale
    note: str = Field("", max_length=2000)
    sampled: bool = False


@router.post("/labels")
def add_label(history: TheHistory, state: TheSite, new: NewLabel) -> Response:
    if history.project not in (state.importer.project, state.history.project):
        raise Refused("the labels of another project belong in its own checkout. Serve from there.")
    found = cases.get_case(history, history.get(new.run), new.eval, new.id)
    item = reviews.item_of(found, new.trial, new.metric, new.sampled)
    if earlier := find_label(site.labels(history.root), item.result, new.metric):
        # A corrected label keeps its place in the random sample.
        item = Item(item.result, item.score, earlier.sampled or new.sampled, earlier.seed)
    value = item.value_of(new.rating)
    return answer(save_label(history.root, item, value, reviewer(history.root), new.note), 201)


@router.get("/calibrations")
def calibrations(history: TheHistory) -> Response:
    stored, recorded = site.calibrations(history)
    return answer({"stored": stored, "from_labels": recorded})
