"""Versions, runs, variants or models side by side."""

from collections.abc import Mapping

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from pytest_llmeval.compare.sides import MAX_SIDES, column_groups, columns_of_run
from pytest_llmeval.dashboard import site
from pytest_llmeval.dashboard.pages.frame import link, render, run_choices
from pytest_llmeval.dashboard.site import SideNames, TheHistory
from pytest_llmeval.errors import InputError
from pytest_llmeval.history.store import History
from pytest_llmeval.history.versions import list_versions
from pytest_llmeval.views.html.plot import layout

router = APIRouter()
MOVES = 60  # broken cases listed for each metric and side of a comparison, and as many fixed
_KINDS = {"variant": "Variants", "model": "Models", "variant and model": "Variants on models"}


@router.get("/compare")
def compare(
    request: Request, history: TheHistory, side: SideNames = None, run: str = ""
) -> HTMLResponse:
    source = site.run_with_columns(history, run)
    columns, together = (columns_of_run(source), column_groups(source)) if source else ({}, [])
    names = [name for name in side or () if name] or ([] if run else _first_comparison(history))
    if not names and source and together:
        names, run = together[0][:MAX_SIDES], source.run.run
    found, problem = None, ""
    try:
        found = site.comparison(history, names, run, MOVES) if len(names) > 1 else None
    except InputError as error:
        problem = site.sentence(error)

    def case_link(tests: list[str | None], n: int, case: str) -> str:
        """`tests` has the eval's id on each side. Before the case comes the first side's."""
        assert found
        against = {"against": found.sides[0].run, "against_eval": tests[0]}
        path = f"{request.state.base}/runs/{found.sides[n].run}/case"
        return link(path, eval=tests[n], id=case, **against if n and tests[0] else {})

    groups: dict[str, Mapping[str, object]] = {
        "Versions": {version.name: version.name for version in list_versions(history)}
    }
    for kind, title in _KINDS.items():
        groups[title] = {name: name for name, own in columns.items() if own.label == kind}
    groups["Runs"] = run_choices(history)
    groups["Others"] = {n: n for n in names if not any(n in group for group in groups.values())}
    offers = [
        (group, _KINDS[columns[group[0]].label].lower(), source.run.run)
        for group in (group[:MAX_SIDES] for group in together)
        if source and group != names
    ]
    return render(
        request,
        history,
        "compare",
        names=names,
        source=run,
        groups=groups,
        offers=offers,
        most=MAX_SIDES,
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
