"""The overview, a run, a case, and a run's dependencies."""

from dataclasses import asdict

import msgspec
from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, HTMLResponse

from pytest_llmeval.calibration.labelling import unanswered
from pytest_llmeval.calibration.review import items
from pytest_llmeval.dashboard import site
from pytest_llmeval.dashboard.pages.frame import render, run_choices, run_name, run_or_latest
from pytest_llmeval.dashboard.site import PageNumber, TheFilter, TheHistory
from pytest_llmeval.history import cases
from pytest_llmeval.history.before import baseline_of, excerpt_in_baseline
from pytest_llmeval.history.store import NotFound
from pytest_llmeval.outputs.attachments import PDF, TYPES
from pytest_llmeval.outputs.store import Store
from pytest_llmeval.runs.labels import find_label
from pytest_llmeval.views.html.attachments import linked
from pytest_llmeval.views.html.eval_list import eval_list
from pytest_llmeval.views.html.evidence import evidence
from pytest_llmeval.views.html.graph import graph

router = APIRouter()


@router.get("/")
def overview(request: Request, history: TheHistory, branch: str = "") -> HTMLResponse:
    newest = next(iter(history.runs(limit=1)), None)
    if newest is None:
        return render(request, history, "welcome")
    latest = history.find("latest") or newest
    summary = history.summary(latest)
    return render(
        request,
        history,
        "overview",
        run=summary,
        evals=eval_list(summary),
        unfinished=None if newest.id == latest.id else newest,
        extent=latest.extent,
        trend=site.trend(history, branch),
        branches=history.branches(),
        branch=branch,
        worst=cases.list_cases(history, latest, cases.Filter("broke")),
    )


@router.get("/runs/{name}")
def run_page(
    request: Request, history: TheHistory, name: str, asked: TheFilter, page: PageNumber = 1
) -> HTMLResponse:
    run = history.get(name)
    summary, found = history.summary(run), cases.list_cases(history, run, asked, page)
    return render(
        request,
        history,
        "run",
        stored=run,
        run=summary,
        evals=eval_list(summary),
        found=found,
        asked=asdict(asked),
    )


@router.get("/runs/{name}/case")
def case_page(
    request: Request,
    history: TheHistory,
    name: str,
    eval: str,
    id: str,
    asked: TheFilter,
    against: str = "",
    against_eval: str = "",
    trial: int | None = None,
) -> HTMLResponse:
    run = history.get(name)
    found = cases.get_case(history, run, eval, id)
    summary = history.summary(run)
    other, was, start = None, None, None
    mark = summary.gate.baselines.get(eval)
    if against:
        other = history.get(against)
        was = cases.find_case(history, other, against_eval or eval, id, traces=False)
    elif held := baseline_of(history, run, found, mark):
        other, was = held
    elif (start := found.row.was) is None:
        start = excerpt_in_baseline(history.root, found, mark)
    called = run_name(other) if other else ""
    if against_eval and against_eval != eval:
        called = against_eval.rpartition("::")[2]
    locate = linked(history.root, request.state.base)
    row = msgspec.structs.replace(found.row, was=start)
    case = evidence(row, found.results, locate, was.results if was else None, called, trial)
    labels = site.labels(history.root)
    return render(
        request,
        history,
        "case",
        run=summary,
        test=eval_list(summary).names.get(eval, eval),
        case=case,
        lost=found.lost,
        against=other.run if other and against else "",
        absent=bool(other and not was),
        choices=run_choices(history, other),
        asked=asdict(asked),
        neighbours=cases.neighbours(history, run, asked, found.position),
        items={item.score.metric: item for item in items([case.shown])},
        unanswered=unanswered,
        label_of=lambda metric: find_label(labels, case.shown, metric),
    )


@router.get("/attachments/{reference:path}")
def attachment(history: TheHistory, reference: str) -> FileResponse:
    path = Store(history.root).path(reference)
    if path is None or not path.is_file():
        raise NotFound("there is no such attachment. Run its case again.")
    # A PDF may hold scripts, so it is saved and never opened as one of our pages.
    name = reference.rpartition("/")[2] if TYPES[path.suffix] == PDF else None
    return FileResponse(path, media_type=TYPES[path.suffix], filename=name)


@router.get("/dependencies")
def dependencies(request: Request, history: TheHistory, run: str = "") -> HTMLResponse:
    found = run_or_latest(history, run)
    summary = history.summary(found) if found else None
    return render(
        request,
        history,
        "dependencies",
        run=summary,
        graph=summary and graph(summary),
        evals=summary and eval_list(summary),
        choices=run_choices(history, found),
    )
