"""The review queue, and how well the judges agree with its labels."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from pytest_llmeval.dashboard import site
from pytest_llmeval.dashboard.pages.frame import render, run_choices, run_or_latest
from pytest_llmeval.dashboard.site import TheHistory
from pytest_llmeval.history import reviews
from pytest_llmeval.views.html.attachments import linked
from pytest_llmeval.views.html.evidence import evidence

router = APIRouter()


@router.get("/review")
def review(
    request: Request,
    history: TheHistory,
    run: str = "",
    sample: bool = False,
    skip: Annotated[int, Query(ge=0)] = 0,
) -> HTMLResponse:
    found, queue, case = run_or_latest(history, run), None, None
    if found:
        queue = reviews.queue(history, found, site.labels(history.root), sample, skip)
        if queue.case and queue.item:
            locate = linked(history.root, request.state.base)
            case = evidence(queue.case.row, [queue.item.result], locate)
    return render(
        request,
        history,
        "review",
        stored=found,
        run=found and history.summary(found),
        queue=queue,
        case=case,
        sample=sample,
        choices=run_choices(history, found),
    )


@router.get("/calibration")
def calibration(request: Request, history: TheHistory) -> HTMLResponse:
    stored, recorded = site.calibrations(history)
    return render(request, history, "calibration", stored=stored, recorded=recorded)
