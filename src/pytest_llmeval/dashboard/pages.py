"""The dashboard's pages."""

from dataclasses import asdict
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from pytest_llmeval.calibration.review import items
from pytest_llmeval.dashboard import site
from pytest_llmeval.dashboard.site import PageNumber, Sides, TheFilter, TheHistory
from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.versus import MAX_SIDES, Row
from pytest_llmeval.history import cases, reviews, search
from pytest_llmeval.history.store import PAGE, History, Run
from pytest_llmeval.history.versions import list_versions
from pytest_llmeval.runs.labels import find_label
from pytest_llmeval.views.html.board import board
from pytest_llmeval.views.html.engine import environment, moment, short_run
from pytest_llmeval.views.html.evidence import evidence
from pytest_llmeval.views.html.graph import graph
from pytest_llmeval.views.html.plot import layout

router = APIRouter(include_in_schema=False)
MOVES = 60  # broken cases listed for each metric and side of a comparison, and as many fixed


def link(path: str, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value not in ("", None, [])}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def render(
    request: Request, history: History | None, template: str, /, status: int = 200, **values: Any
) -> HTMLResponse:
    state: site.Site = request.app.state.site
    project = (history or state.history).project
    query = {name: value for name, value in request.query_params.items() if name != "token"}
    frame = {
        "project": project,
        "projects": sorted({project, state.history.project, *history.projects()})
        if history
        else [],
        "folder": state.history.root.resolve().name,
        "problems": list(state.local.problems.values()),
        "running": state.job.progress().state in ("running", "cancelling"),
        "link": link,
        "here": lambda **changes: link(request.url.path, **query | changes),
    }
    page = environment().get_template(f"pages/{template}.html").render(frame | values)
    return HTMLResponse(page, status)


def _name(run: Run) -> str:
    return run.versions[0] if run.versions else f"run {short_run(run.run)}"


def _choices(history: History, *wanted: Run | None) -> dict[str, str]:
    """The recent runs, for a menu."""
    listed = [*history.runs(limit=PAGE), *filter(None, wanted)]
    return {
        run.run: " · ".join(filter(None, [_name(run), run.branch, moment(run.created)]))
        for run in listed
    }


def _run_or_latest(history: History, name: str) -> Run | None:
    return history.get(name) if name else history.find("latest")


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
        board=board(summary),
        unfinished=None if newest.id == latest.id else newest,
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
        board=board(summary),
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
    other = history.get(against) if against else cases.run_before(history, run, eval, id)
    was = other and cases.find_case(history, other, against_eval or eval, id, traces=False)
    summary = history.summary(run)
    called = _name(other) if other else ""
    if against_eval and against_eval != eval:
        called = against_eval.rpartition("::")[2]
    case = evidence(found.row, found.results, was.results if was else None, called, trial)
    labels = site.labels(history.root)
    return render(
        request,
        history,
        "case",
        run=summary,
        test=board(summary).names.get(eval, eval),
        case=case,
        lost=found.lost,
        other=other,
        absent=bool(other and not was),
        choices=_choices(history, other),
        asked=asdict(asked),
        neighbours=cases.neighbours(history, run, asked, found.position),
        items={item.score.metric: item for item in items([case.shown])},
        label_of=lambda metric: find_label(labels, case.shown, metric),
    )


@router.get("/compare")
def compare(
    request: Request, history: TheHistory, side: Sides = None, run: str = ""
) -> HTMLResponse:
    names, models = [name for name in side or () if name], history.models()
    versions = [version.name for version in list_versions(history)]
    if not names:
        names = _first_comparison(history) or (models[1][:MAX_SIDES] if models else [])
    found, problem = None, ""
    try:
        found = site.comparison(history, names, run, MOVES) if len(names) > 1 else None
    except InputError as error:
        problem = site.sentence(error)

    def case_link(row: Row, n: int, case: str) -> str:
        first, cell = row.cells[0], row.cells[n]
        assert found and first and cell
        against = {"against": found.sides[0].run, "against_eval": first.test}
        return link(f"/runs/{found.sides[n].run}/case", eval=cell.test, id=case, **against)

    groups = {
        "Versions": {name: name for name in versions},
        "Models": {name: name for name in models[1]} if models else {},
        "Runs": _choices(history),
    }
    groups["Others"] = {n: n for n in names if not any(n in group for group in groups.values())}
    return render(
        request,
        history,
        "compare",
        names=names,
        source=run,
        groups=groups,
        models=models,
        most=MAX_SIDES,
        versus=found,
        layout=found and layout(found),
        problem=problem,
        case_link=case_link,
    )


def _first_comparison(history: History) -> list[str]:
    """The latest run against the baseline, or else against the run before it."""
    latest = history.find("latest")
    for other in map(history.find, ("baseline", "previous")):
        if latest and other and other.id != latest.id:
            return [next(iter(run.versions), run.run) for run in (other, latest)]
    return []


@router.get("/dependencies")
def dependencies(request: Request, history: TheHistory, run: str = "") -> HTMLResponse:
    found = _run_or_latest(history, run)
    summary = history.summary(found) if found else None
    return render(
        request,
        history,
        "dependencies",
        run=summary,
        graph=summary and graph(summary),
        board=summary and board(summary),
        choices=_choices(history, found),
    )


@router.get("/versions")
def versions(
    request: Request, history: TheHistory, run: str = "", page: PageNumber = 1
) -> HTMLResponse:
    found, listed = _run_or_latest(history, run), list_versions(history)
    return render(
        request,
        history,
        "versions",
        found={
            "items": listed[(page - 1) * PAGE : page * PAGE],
            "page": page,
            "more": len(listed) > page * PAGE,
        },
        choices=_choices(history, found),
        chosen=found and found.run,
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
    latest = history.find("latest")
    metrics = board(history.summary(latest)).metrics if latest else []
    return render(
        request,
        history,
        "scores",
        found=search.find_scores(history, q, metric, outcome.removeprefix("any"), page=page),
        metrics=sorted({*metrics, metric} - {""}),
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


@router.get("/review")
def review(
    request: Request,
    history: TheHistory,
    run: str = "",
    sample: bool = False,
    skip: Annotated[int, Query(ge=0)] = 0,
) -> HTMLResponse:
    found, queue, case = _run_or_latest(history, run), None, None
    if found:
        queue = reviews.queue(history, found, site.labels(history.root), sample, skip)
        if queue.case and queue.item:
            case = evidence(queue.case.row, [queue.item.result])
    return render(
        request,
        history,
        "review",
        stored=found,
        run=found and history.summary(found),
        queue=queue,
        case=case,
        sample=sample,
        choices=_choices(history, found),
    )


@router.get("/calibration")
def calibration(request: Request, history: TheHistory) -> HTMLResponse:
    stored, recorded = site.calibrations(history)
    return render(request, history, "calibration", stored=stored, recorded=recorded)
