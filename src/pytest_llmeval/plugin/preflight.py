"""Mistakes that can be found after collection and before the first model call."""

import re
from collections.abc import Iterator

from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.gate.policy import BUDGETS
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.models.prompts import Prompts
from pytest_llmeval.plugin.collect import Collector
from pytest_llmeval.project import DECLARED, PROMPTS
from pytest_llmeval.runs.report import Report

_COMPUTED_NAME = re.compile(r"""\bname\s*=(?!=)\s*(?!["'][\w .-]*["']\s*[,)])|__name__\s*=[^=]""")


def problems(reference: Reference, collector: Collector, report: Report) -> Iterator[str]:
    prompts, gate = Prompts(collector.root / PROMPTS), reference.own.policy.gate
    if not (prompts.names() or gate.metrics or gate.slices):
        return
    modules = [
        collector.root / name for name in report.sources if name.endswith((".py", *DECLARED))
    ]
    code = "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in modules)
    # The folder may hold files of the application's own, which need not be Jinja.
    for name in prompts.names():
        if re.search(rf"""prompt\(\s*["']{re.escape(name)}["']""", code):
            try:
                prompts.get(name)
            except InputError as error:
                yield str(error)
    if report.narrowed or report.stopped:
        return
    if gate.metrics and not _COMPUTED_NAME.search(code):
        yield from _unknown_metrics(reference, code)
    labels = {
        label for job in collector.jobs.values() if gate.slices for label in job.case.labels()
    }
    for index, key in enumerate(gate.slices):
        if key not in labels:
            problem = f"no case has the metadata {key!r}. {suggestion(key, labels)}"
            yield str(reference.own.error(problem, "gate", "slices", index))


def _unknown_metrics(reference: Reference, code: str) -> Iterator[str]:
    """Only a run shows every name. Here a name is refused if it stands nowhere, and is nearly
    one that does."""
    import difflib

    from pytest_llmeval.metrics.registry import registry

    known = {*registry(), *(name for b in reference.baselines.values() for name in b.metrics)}
    known |= set(re.findall(r"@metric\b.*\n\s*(?:async )?def (\w+)", code))
    known |= set(re.findall(r"""\bname\s*=\s*["']([^"']+)["']""", code))
    for key in reference.own.policy.gate.metrics:
        name = re.sub(r"(_\d+)?(:macro_f1)?$", "", key.rpartition("::")[2])
        if name in known or name == "*" or name.partition(":")[0] in BUDGETS:
            continue
        if not re.search(rf"\b{re.escape(name)}\b", code) and difflib.get_close_matches(
            name, known
        ):
            yield str(reference.own.unknown_metric(key, known))
