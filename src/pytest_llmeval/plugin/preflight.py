"""Mistakes that can be found after collection and before the first model call."""

import re
from collections.abc import Iterator

from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.models.prompts import Prompts
from pytest_llmeval.plugin.collect import Collector
from pytest_llmeval.project import PROMPTS
from pytest_llmeval.runs.report import Report


def problems(reference: Reference, collector: Collector, report: Report) -> Iterator[str]:
    """A metric has its name only once a test has run, so the gate checks the rules' names."""
    yield from _broken_prompts(collector, report)
    if not (report.narrowed or report.stopped):
        labels = (job.case.labels() for job in collector.jobs.values())
        yield from map(str, reference.own.idle_slices(labels).values())


def _broken_prompts(collector: Collector, report: Report) -> Iterator[str]:
    prompts = Prompts(collector.root / PROMPTS)
    if not (names := set(prompts.names())):
        return
    # The folder may hold files of the application's own, which need not be Jinja.
    asked = re.compile(r"""\b(?:llm|LLM\(\))\.a?prompt\(\s*["']([^"']+)""")
    for source in report.sources:
        if source.endswith(".py"):
            code = (collector.root / source).read_text(encoding="utf-8", errors="replace")
            for name in sorted(names.intersection(asked.findall(code))):
                try:
                    prompts.get(name)
                except InputError as error:
                    yield str(error)
