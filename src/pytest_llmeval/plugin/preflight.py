"""Mistakes that can be found after collection and before the first model call."""

import re
from collections.abc import Iterator

from pytest_llmeval.config.policy import BUDGETS, rule_name
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.models.prompts import Prompts
from pytest_llmeval.plugin.collect import Collector
from pytest_llmeval.project import DECLARED, PROMPTS
from pytest_llmeval.runs.report import Report


def problems(reference: Reference, collector: Collector, report: Report) -> Iterator[str]:
    prompts, whole = Prompts(collector.root / PROMPTS), not (report.narrowed or report.stopped)
    if prompts.names() or reference.own.policy.gate.metrics:
        files = (collector.root / n for n in report.sources if n.endswith((".py", *DECLARED)))
        code = "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in files)
        yield from _broken_prompts(prompts, code)
        report.refused.update(_misspelt_metrics(reference, code) if whole else ())
    if whole:
        labels = (job.case.labels() for job in collector.jobs.values())
        report.refused |= {key: str(why) for key, why in reference.own.idle_slices(labels).items()}
    yield from report.refused.values()


def _broken_prompts(prompts: Prompts, code: str) -> Iterator[str]:
    # The folder may hold files of the application's own, which need not be Jinja.
    asked = re.findall(r"""\b(?:llm|LLM\(\))\.a?prompt\(\s*["']([^"']+)""", code)
    for name in sorted(set(prompts.names()).intersection(asked)):
        try:
            prompts.get(name)
        except InputError as error:
            yield str(error)


def _misspelt_metrics(reference: Reference, code: str) -> Iterator[tuple[str, str]]:
    """Only a run shows every name, so the gate checks the rules at its end.

    A plain slip is refused here: a name that is nowhere in the project, and nearly one that is.
    """
    import difflib

    from pytest_llmeval.metrics.base import REGISTRY

    if re.search(r"""\bname\s*=(?!=)\s*(?!["'][\w .-]*["']\s*[,)])|__name__\s*=[^=]""", code):
        return  # names are computed
    letters = _letters(code)
    known = {name for name in REGISTRY if _letters(name) in letters}
    known |= {name for baseline in reference.baselines.values() for name in baseline.metrics}
    known |= set(re.findall(r"@metric\b.*\n\s*(?:async )?def (\w+)", code))
    for key in reference.own.policy.gate.metrics:
        name = re.sub(r"(_\d+)?(:.*)?$", "", key.rpartition("::")[2])
        absent = name not in (*known, *BUDGETS, "*") and _letters(name) not in letters
        if absent and difflib.get_close_matches(name, known, cutoff=0.8):
            problem = f"no metric is named {name!r}. {suggestion(name, known)}"
            yield rule_name(key), str(reference.own.error(problem, "gate", "metrics", key))


def _letters(text: str) -> str:
    return text.lower().replace("_", "")
