"""The review queue, the labels given, and how well the judges agree with them."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from pytest_llmeval.calibration.asking import judge_calls, metric_spans
from pytest_llmeval.calibration.labelling import unanswered
from pytest_llmeval.calibration.review import Item
from pytest_llmeval.dashboard import labelled, site
from pytest_llmeval.dashboard.pages.frame import render, run_choices, run_or_latest
from pytest_llmeval.dashboard.site import PageNumber, TheHistory
from pytest_llmeval.history import reviews
from pytest_llmeval.history.store import History
from pytest_llmeval.runs.labels import Label, find_label, metric_name
from pytest_llmeval.views.calibration import outdated, scale_words
from pytest_llmeval.views.html.attachments import linked, shown_in
from pytest_llmeval.views.model_call import model_call
from pytest_llmeval.views.review import material

router = APIRouter()


@router.get("/review")
def review(
    request: Request,
    history: TheHistory,
    run: str = "",
    sample: bool = False,
    item: Annotated[int, Query(ge=0)] = 0,
) -> HTMLResponse:
    found = run_or_latest(history, run)
    labels, queue = site.labels(history.root), None
    shown: dict[str, Any] = {}
    if found and (queue := reviews.queue(history, found, labels, sample, number=item)).item:
        label = unanswered(queue.item, found.run)
        info = None if label.question else history.summary(found).tests.get(label.test)
        shown = _to_label(request, history, label, queue.item) | {
            "given": find_label(labels, queue.item.result, label.metric),
            "description": info and info.description,
        }
    choices = run_choices(history, found)
    return render(
        request, history, "review", run=found, queue=queue, sample=sample, choices=choices, **shown
    )


@router.get("/review/labels")
def label_list(
    request: Request,
    history: TheHistory,
    metric: str = "",
    q: str = "",
    disputed: bool = False,
    page: PageNumber = 1,
) -> HTMLResponse:
    golden = labelled.golden_set(history)
    names = {metric_name(label.function, label.metric) for label in golden.labels.values()}
    return render(
        request,
        history,
        "labels",
        found=labelled.label_page(golden, metric, q, disputed, page),
        any_label=bool(names),
        metrics=sorted({*names, metric} - {""}),
        asked={"metric": metric, "q": q, "disputed": disputed},
    )


@router.get("/review/label")
def label_page(request: Request, history: TheHistory, id: str) -> HTMLResponse:
    """It needs only labels.jsonl: the run that the label was given in may be long gone."""
    golden = labelled.golden_set(history)
    label, item = labelled.get_label(golden, id), golden.items.get(id)
    shown = _to_label(request, history, label, item)
    return render(request, history, "label", run=golden.run, item=item, **shown)


def _to_label(
    request: Request, history: History, label: Label, item: Item | None
) -> dict[str, Any]:
    locate = linked(history.root, request.state.base)
    # A later call may hold an earlier one's verdict, as an arbiter's does.
    first = judge_calls(metric_spans(item.result, label.metric))[:1] if item else []
    return {
        "label": label,
        "material": [(name, v, shown_in(v, locate)) for name, v in material(label).items()],
        "messages": [message for call in first for message in model_call(call).messages],
    }


@router.get("/calibration")
def calibration(request: Request, history: TheHistory, earlier: bool = False) -> HTMLResponse:
    stored, recorded, golden = labelled.calibrations(history)
    # A result that is newer than the last run may be of a judge that has yet to be used.
    last = history.find("latest")
    old = [
        found
        for found in stored
        if found.current is False and last and found.created < datetime.fromisoformat(last.created)
    ]
    shown = [*(found for found in stored if found not in old), *recorded]
    return render(
        request,
        history,
        "calibration",
        found=old if old and (earlier or not shown) else shown,
        earlier=earlier and bool(old),
        old=len(old) if shown else 0,
        golden=golden,
        outdated=outdated,
        scale_words=scale_words,
    )
