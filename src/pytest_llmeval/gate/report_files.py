"""The gate on report files, as `llmeval gate` applies it."""

from dataclasses import replace
from pathlib import Path

from pytest_llmeval.config.policy import load_policy, rule_name
from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.reference import load_reference
from pytest_llmeval.gate.verdict import decide
from pytest_llmeval.project import overtaken_mark, relative
from pytest_llmeval.runs.labels import with_labels
from pytest_llmeval.runs.log import load_report
from pytest_llmeval.runs.merge import merge
from pytest_llmeval.runs.report import Report, unjudged_report
from pytest_llmeval.runs.sources import changed_since
from pytest_llmeval.runs.wording import some


def judge_files(
    root: Path, paths: list[Path], base: str | None = None, ci_label: str | None = None
) -> Report:
    """The merged report, with a fresh verdict. Raises InputError for a bad policy or baseline."""
    reference = replace(load_reference(root, load_policy(root), base), ci_label=ci_label)
    try:
        report = merge([_latest(path, root) for path in dict.fromkeys(paths)])
    except InputError as error:
        absent = [str(path) for path in paths if not path.exists()]
        return unjudged_report(
            f"There is no report at {some(absent)}. Run pytest." if absent else str(error)
        )
    # Labels given or taken back since the run count without another.
    report.results = [with_labels(result, reference.own_labels) for result in report.results]
    gate = reference.own.policy.gate
    names = {*map(rule_name, gate.metrics), *gate.slices}
    if changed := changed_since(report, root):
        report.complete = False
        report.gate = unjudged_report(
            f"The report is stale: {some(changed)} changed after its run. Run pytest again."
        ).gate
    elif unmended := [why for name, why in report.refused.items() if name in names]:
        raise InputError(unmended[0])
    else:
        files = sorted({relative(path, Path.cwd()) for path in paths})
        resume = [word for name in files for word in ("--llmeval-resume", name)]
        report.gate = decide(report, reference, root, resume=resume)
    return report


def _latest(path: Path, root: Path) -> Report:
    report = load_report(path, root)
    if overtaken_mark(path, report.run).exists():
        raise InputError("is from before a run that died as it collected. Run pytest again.", path)
    return report
