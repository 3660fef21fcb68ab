from typing import TYPE_CHECKING, Annotated

import typer

from pytest_llmeval.cli import selecting
from pytest_llmeval.cli.output import print_json, print_lines, project_root, width
from pytest_llmeval.errors import InputError, suggestion

if TYPE_CHECKING:
    from pytest_llmeval.runs.records import MetricScore, Result


def explain(
    case: Annotated[str, typer.Argument(help="The case's id.")],
    test: selecting.TestName = None,
    metric: selecting.MetricName = None,
    trial: Annotated[
        int | None, typer.Option(min=0, help="The trial to show. [default: the worst]")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Cut nothing; show requests and replies as JSON.")
    ] = False,
    report: selecting.ReportFile = None,
    json: selecting.Json = False,
) -> None:
    """Show why a case scored as it did, from the verdict down to each request and reply."""
    from pytest_llmeval.config.policy import applies, load_policy, names_test
    from pytest_llmeval.gate.reference import load_reference
    from pytest_llmeval.runs.wording import count
    from pytest_llmeval.views.explain import Evidence, explain_lines

    root = project_root()
    run = selecting.last_report(root, report)
    selecting.check_names(run, metric, test)
    results = [r for r in run.results if not test or names_test(test, r.test)]
    tests: dict[str, list[Result]] = {}
    for result in results:
        if result.case == case:
            tests.setdefault(result.test, []).append(result)
    if not tests:
        hint = suggestion(case, {result.case for result in results})
        raise InputError(f"the run has no case {case!r}. {hint}")

    def scores(result: "Result") -> list["MetricScore"]:
        return [s for s in result.scores if applies(metric or "*", result.test, s.metric)]

    def worst_first(result: "Result") -> tuple[bool, int, float]:
        bad = sum(score.outcome in ("miss", "error") for score in scores(result))
        return result.status == "ran", -bad, sum(score.quality for score in scores(result))

    base = run.gate.base_ref or run.gate.base
    found, baselines = [], load_reference(root, load_policy(root), base).baselines
    for name, trials in tests.items():
        if chosen := [result for result in trials if trial in (None, result.trial)]:
            shown, known = min(chosen, key=worst_first), baselines.get(name)
            old = next((old for old in known.cases if old.id == case), None) if known else None
            if scores(shown) or not metric:
                found.append(Evidence(shown, trials, scores(shown), old))
    if not found:
        most = count(max(map(len, tests.values())), "trial")
        raise InputError(f"{case} has no such trial or score. It ran {most}, counted from 0.")
    if json:
        cases = [
            {"baseline": each.baseline, "result": each.shown.with_whole_trace()} for each in found
        ]
        print_json({"verdict": run.gate.verdict, "reasons": run.gate.reasons, "cases": cases})
    else:
        print_lines(explain_lines(run, found, width(), full))


def register(app: typer.Typer) -> None:
    app.command()(explain)
