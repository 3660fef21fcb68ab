"""The JSON API. The pages read the same data, and make their changes through it."""

import codecs

from fastapi import APIRouter, Response

from pytest_llmeval.dashboard import site
from pytest_llmeval.dashboard.site import PageNumber, SideNames, TheFilter, TheHistory, TheSite
from pytest_llmeval.files import to_json
from pytest_llmeval.history import cases, search, versions
from pytest_llmeval.views.comparison import comparison_csv
from pytest_llmeval.views.html.graph import graph

router = APIRouter(prefix="/api")


def answer(value: object, status: int = 200) -> Response:
    return Response(to_json(value), status, media_type="application/json")


@router.get("/projects")
def projects(history: TheHistory) -> Response:
    return answer(history.projects())


@router.get("/runs")
def runs(
    history: TheHistory, page: PageNumber = 1, verdict: str = "", branch: str = ""
) -> Response:
    return answer(history.page(page, verdict, branch))


@router.get("/trends")
def trends(history: TheHistory, branch: str = "") -> Response:
    return answer(site.trend(history, branch))


@router.get("/runs/{run}")
def summary(history: TheHistory, run: str) -> Response:
    return answer(history.summary(history.get(run)))


@router.delete("/runs/{run}")
def delete_run(history: TheHistory, run: str) -> Response:
    found = history.get(run)
    versions.delete_run(history, found)
    return answer({"deleted": found.run})


@router.get("/runs/{run}/report")
def report(history: TheHistory, run: str) -> Response:
    return answer(cases.load(history, history.get(run)))


@router.get("/runs/{run}/cases")
def case_list(history: TheHistory, run: str, asked: TheFilter, page: PageNumber = 1) -> Response:
    return answer(cases.list_cases(history, history.get(run), asked, page))


@router.get("/runs/{run}/case")
def case(history: TheHistory, run: str, eval: str, id: str) -> Response:
    found = cases.get_case(history, history.get(run), eval, id)
    found.results = [result.with_whole_trace() for result in found.results]
    return answer(found)


@router.get("/runs/{run}/dependencies")
def dependencies(history: TheHistory, run: str) -> Response:
    return answer(graph(history.summary(history.get(run))).nodes)


@router.get("/compare")
def compare(history: TheHistory, side: SideNames = None, run: str = "") -> Response:
    return answer(site.comparison(history, side or [], run, None))


@router.get("/compare.csv")
def compare_csv(history: TheHistory, side: SideNames = None, run: str = "") -> Response:
    table = codecs.BOM_UTF8 + comparison_csv(site.comparison(history, side or [], run, 0))
    attached = {"content-disposition": 'attachment; filename="comparison.csv"'}
    return Response(table, media_type="text/csv", headers=attached)


@router.get("/scores")
def scores(
    history: TheHistory,
    q: str = "",
    metric: str = "",
    outcome: str = "",
    run: str = "",
    page: PageNumber = 1,
) -> Response:
    only = history.get(run) if run else None
    return answer(search.find_scores(history, q, metric, outcome, only, page))


@router.get("/spans")
def spans(
    history: TheHistory,
    name: str = "",
    slower: float = 0,
    failed: bool = False,
    run: str = "",
    page: PageNumber = 1,
) -> Response:
    only = history.get(run) if run else None
    return answer(search.find_spans(history, name, slower, failed, only, page))


@router.get("/import")
def importing(state: TheSite) -> Response:
    return answer({"importing": state.importer.is_going})


@router.get("/job")
def progress(state: TheSite) -> Response:
    return answer(state.job.progress())


@router.post("/job")
def run_all(state: TheSite) -> Response:
    return answer(state.job.start(), 202)


@router.delete("/job")
def cancel(state: TheSite) -> Response:
    return answer(state.job.cancel())
