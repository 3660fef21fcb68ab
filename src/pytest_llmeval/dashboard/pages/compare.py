"""Versions, runs or models side by side."""

from collections.abc import Mapping

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from pytest_llmeval.compare.comparison import MAX_VARIANTS, Row
from pytest_llmeval.dashboard import site
from pytest_llmeval.dashboard.pages.frame import link, render, run_choices
from pytest_llmeval.dashboard.site import TheHistory, VariantNames
from pytest_llmeval.errors import InputError
from pytest_llmeval.history.store import History
from pytest_llmeval.history.versions import list_versions
from pytest_llmeval.views.html.plot import layout

router = APIRouter()
MOVES = 60  # broken cases listed for each metric and side of a comparison, and as many fixed


@router.get("/compare")
def compare(
    request: Request, history: TheHistory, side: VariantNames = None, run: str = ""
) -> HTMLResponse:
    names, models = [name for name in side or () if name], history.models()
    versions = [version.name for version in list_versions(history)]
    if not names:
        names = _first_comparison(history) or (models[1][:MAX_VARIANTS] if models else [])
    found, problem = None, ""
    try:
        found = site.comparison(history, names, run, MOVES) if len(names) > 1 else None
    except InputError as error:
        problem = site.sentence(error)

    def case_link(row: Row, n: int, case: str) -> str:
        first, cell = row.cells[0], row.cells[n]
        assert found and first and cell
        against = {"against": found.variants[0].run, "against_eval": first.test}
        path = f"{request.state.base}/runs/{found.variants[n].run}/case"
        return link(path, eval=cell.test, id=case, **against)

    groups: dict[str, Mapping[str, object]] = {
        "Versions": {name: name for name in versions},
        "Models": {name: name for name in models[1]} if models else {},
        "Runs": run_choices(history),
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
        most=MAX_VARIANTS,
        compared=found,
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
