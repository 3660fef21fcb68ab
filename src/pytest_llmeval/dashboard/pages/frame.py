"""What every page has around its content, and the menu of runs."""

from typing import NamedTuple
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse

from pytest_llmeval.dashboard import site
from pytest_llmeval.dashboard.project_path import project_path
from pytest_llmeval.history.store import PAGE, History, Run
from pytest_llmeval.views.html.engine import environment, short_run


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in ("", None, [])}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def render(
    request: Request, history: History | None, template: str, /, status: int = 200, **values: object
) -> HTMLResponse:
    state: site.Site = request.app.state.site
    own = state.history.project
    project = history.project if history else request.state.project or own
    homes = {
        name: request.state.root + ("/" if name == own else f"{project_path(name)}/")
        for name in sorted({project, own, *(history.projects() if history else ())})
    }
    query = {name: value for name, value in request.query_params.items() if name != "token"}
    frame = {
        "project": project,
        "homes": homes,
        "folder": state.history.root.resolve().name,
        "problems": state.importer.problems,
        "importing": getattr(request.state, "importing", False),
        "base": request.state.base,
        "running": state.job.progress().state in ("running", "cancelling"),
        "link": link,
        "here": lambda **changes: link(request.state.base + request.url.path, **query | changes),
    }
    page = environment().get_template(f"pages/{template}.html").render(frame | values)
    return HTMLResponse(page, status)


def run_name(run: Run) -> str:
    return run.versions[0] if run.versions else f"run {short_run(run.run)}"


class Dated(NamedTuple):
    """An entry of a menu, whose time the page's script puts in the reader's zone."""

    name: str
    created: str


def run_choices(history: History, *wanted: Run | None) -> dict[str, Dated]:
    """The recent runs, for a menu."""
    listed = [*history.runs(limit=PAGE), *filter(None, wanted)]
    return {
        run.run: Dated(" · ".join(filter(None, [run_name(run), run.branch])), run.created)
        for run in listed
    }


def run_or_latest(history: History, name: str) -> Run | None:
    return history.get(name) if name else history.find("latest")
