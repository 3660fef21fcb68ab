"""Scripted judges, and a way to run many metrics in one pytest process."""

import json
import re

from support.endpoint import last_message


def material(request):
    """The fenced parts of a judge's request, by name."""
    parts = re.findall(r"<(\w+)-(\w{12})>\n(.*?)\n</\1-\2>", last_message(request), re.S)
    return {name: text for name, _, text in parts}


def reply(confidence=0.9, **fields):
    return json.dumps(fields | {"confidence": confidence})


def score_each(project, rows, before=""):
    """Score each row's `output` by its `metric`, which is source text. Returns scores by id."""
    project.dataset([{"id": name, "input": name} | row for name, row in rows.items()])
    project.eval_of('score(case["output"], eval(case["metric"]))', before=before)
    done = project.pytest("--llmeval-concurrency=4", "--tb=line")
    results = {result["case"]: result for result in project.report()["results"]}
    assert results.keys() == rows.keys() and all(r["scores"] for r in results.values()), done.out
    return {
        name: result["scores"][0] | {"trace": result["trace"]} for name, result in results.items()
    }
