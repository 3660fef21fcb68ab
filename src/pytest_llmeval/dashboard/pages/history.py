"""The lists of versions and runs, and the searches across runs."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from pytest_llmeval.dashboard.pages.frame import render, run_choices, run_or_latest
from pytest_llmeval.dashboard.site import PageNumber, TheHistory
from pytest_llmeval.history import search
from pytest_llmeval.history.store import PAGE
from pytest_llmeval.history.versions import list_versions

router = APIRouter()


@router.get("/versions")
def versions(
    request: Request, history: TheHistory, run: str = "", edit: str = "", page: PageNumber = 1
) -> HTMLResponse:
    found, listed = run_or_latest(history, run), list_versions(history)
    return render(
        request,
        history,
        "versions",
        found={
            "items": listed[(page - 1) * PAGE : page * PAGE],
            "page": page,
            "more": len(listed) > page * PAGE,
        },
        choices=run_choices(history, found),
        chosen=found and found.run,
        edited=next((version for version in listed if version.name == edit), None),
    )


@router.get("/history")
def history_page(
    request: Request, history: TheHistory, verdict: str = "", branch: str = "", page: PageNumber = 1
) -> HTMLResponse:
    found, branches = history.page(page, verdict, branch), history.branches()
    return render(
        request, history, "history", found=found, verdict=verdict, branch=branch, branches=branches
    )


@router.get("/history/scores")
def scores(
    request: Request,
    history: TheHistory,
    q: str = "",
    metric: str = "",
    outcome: str = "miss",
    page: PageNumber = 1,
) -> HTMLResponse:
    return render(
        request,
        history,
        "scores",
        found=search.find_scores(history, q, metric, outcome.removeprefix("any"), page=page),
        metrics=sorted({*(name for _, name in search.metrics(history)), metric} - {""}),
        asked={"q": q, "metric": metric, "outcome": outcome},
    )


@router.get("/history/spans")
def spans(
    request: Request,
    history: TheHistory,
    name: str = "",
    slower: float = 0,
    failed: bool = False,
    page: PageNumber = 1,
) -> HTMLResponse:
    found = search.find_spans(history, name, slower, failed, page=page)
    return render(request, history, "spans", found=found, name=name, slower=slower, failed=failed)
