"""`llmeval metrics`, and the pages that must keep up with the registry."""

import json
import re

from support.project import REPOSITORY

import pytest_llmeval


def test_the_reference_page_is_current(project):
    page = project.llmeval("metrics", "--markdown").exits(0).out
    remedy = "run: llmeval metrics --markdown > docs/reference/metrics.md"
    assert (REPOSITORY / "docs/reference/metrics.md").read_text(encoding="utf-8") == page, remedy


def test_other_packages_add_metrics_through_an_entry_point(project):
    project.write("site/extra-1.dist-info/METADATA", "Name: extra\nVersion: 1\n")
    project.write("site/extra-1.dist-info/entry_points.txt", "[llmeval.metrics]\nextra = extra\n")
    source = '''
        from pytest_llmeval import Metric

        class Rhymes(Metric, frozen=True):
            """It rhymes."""
            requires = ("verse",)
            def measure(self, sample): return True
    '''
    project.write("site/extra.py", source)
    project.env["PYTHONPATH"] = str(project.root / "site")
    project.llmeval("metrics").exits(0, "rhymes verse It rhymes.", "faithfulness judge, context")
    (entry,) = json.loads(project.llmeval("metrics", "Rhymes", "--json").exits(0).out)
    assert (entry["package"], entry["requires"]) == ("extra", ["verse"])
    project.llmeval("metrics", "rhyme").exits(2, "Did you mean 'rhymes'?")
    project.write("site/extra.py", "import nothing_of_the_kind")
    project.llmeval("metrics").exits(2, "the metrics of extra", "Upgrade or remove")


def test_the_switching_page_names_only_metrics_that_exist():
    page = (REPOSITORY / "docs/guides/switching.md").read_text(encoding="utf-8")
    ours = [line.split("|")[2] for line in page.split("\n") if line.startswith("| `")]
    named = {name for cell in ours for name in re.findall(r"[`(]([A-Z]\w+)\(", cell)}
    assert len(named) > 40 and named <= set(pytest_llmeval.__all__)
