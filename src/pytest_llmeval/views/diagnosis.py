"""What changed since the baseline, in the words that every rendering shares."""

from typing import NamedTuple

from pytest_llmeval.files import excerpt
from pytest_llmeval.runs.verdict import SELDOM_RANDOM, Diagnosis, Difference, Verdict
from pytest_llmeval.runs.wording import count, some
from pytest_llmeval.summary.evals import test_names

TITLE = "What changed"
# What cases do, with {s} for the ending of one. By aspect, then by change or a step's kind.
_DOES = {
    ("model", "changed"): "use{s} another model{within}",
    ("model", "removed"): "no longer use{s} a model{within}",
    ("model", "added"): "use{s} a further model{within}",
    ("served", "changed"): "get{s} another version of {name}{within}",
    ("parameter", "changed"): "send{s} another {name}{within}",
    ("parameter", "removed"): "no longer send{s} {name}{within}",
    ("parameter", "added"): "now send{s} {name}{within}",
    ("prompt", "changed"): "send{s} a changed prompt{within}",
    ("text", "changed"): "send{s} a prompt{within} that differs in its order or its inserted text",
    ("tool", "changed"): "offer{s} the tool {name} with another definition{within}",
    ("tool", "removed"): "no longer offer{s} the tool {name}{within}",
    ("tool", "added"): "now offer{s} the tool {name}{within}",
    ("sequence", "changed"): "make{s} another sequence of tool calls",
    ("arguments", "changed"): "call{s} {step} with other arguments",
    ("result", "changed"): "get{s} another result from {step} for the same arguments",
    ("output", "changed"): "get{s} another result from {step} for the same arguments",
    ("passages", "changed"): "get{s} other passages from {step}",
    ("ranking", "changed"): "get{s} the passages of {step} in another order",
}
_STEPS = {"model": "call{s} a model{within}", "tool": "call{s} {step}"}
_IN_THE_SENTENCE = ("model", "served", "parameter")
_SHORT = 60  # characters of a value there


class Finding(NamedTuple):
    sentence: str  # names stand between backticks
    leads: bool  # it is the first difference of some cases, and does not only follow one
    lines: list[tuple[str, str]]  # each after its sign: - or +
    details: list[str]


class Section(NamedTuple):
    title: str
    findings: list[Finding]
    remarks: list[str]


def sections(verdict: Verdict, most_lines: int | None = None) -> list[Section]:
    names, made = test_names(d.test for d in verdict.diagnoses), []
    shown: dict[tuple[tuple[str, str], ...], str] = {}  # evals often share a prompt
    for diagnosis in verdict.diagnoses:
        name, findings = names[diagnosis.test], []
        for difference in diagnosis.differences:
            found = _finding(diagnosis, difference, most_lines)
            if found.lines and (where := shown.setdefault(tuple(found.lines), name)) != name:
                found = found._replace(lines=[], details=[f"The same lines as in {where}."])
            findings.append(found)
        title = f"{name}, a shared stage" if diagnosis.stage else name
        made.append(Section(title, findings, _remarks(diagnosis)))
    return made


def _finding(diagnosis: Diagnosis, difference: Difference, most: int | None) -> Finding:
    broken, others = diagnosis.broken, diagnosis.others
    number = difference.broken if broken else difference.others
    if diagnosis.stage and broken + others == 1:
        subject = "It"
    else:
        noun = "run" if diagnosis.stage else "case"
        subject = f"{number:,} of {count(broken or others, 'broken ' * bool(broken) + noun)}"
    said, lines, details = f"{subject} {_does(difference, number)}", [], []
    values = difference.removed + difference.added
    if difference.aspect in _IN_THE_SENTENCE and all(len(value) <= _SHORT for value in values):
        sides = (some(side, 3) for side in (difference.removed, difference.added) if side)
        said += f" ({'such as ' * bool(difference.example)}{' → '.join(sides)})"
    else:
        lines = [("-", line) for line in difference.removed[:most]]
        lines += [("+", line) for line in difference.added[:most]]
        if left := len(values) + difference.unlisted - len(lines):
            details.append(f"And {count(left, 'more line')}.")
        if lines and difference.example:
            details.append(f"Shown for {difference.example}.")
    if broken and others:
        said += f"; {difference.others:,} of {count(others, 'other')}"
    if 0 < difference.first < broken:
        more = difference.first - len(listed := difference.cases[:5])
        details.append(f"First in {', '.join(listed)}{f' and {more:,} more' * bool(more)}.")
    return Finding(f"{said}.", bool(difference.first) or not broken, lines, details)


def _does(difference: Difference, number: int) -> str:
    if difference.aspect == "step":
        when = "now" if difference.change == "added" else "no longer"
        words = f"{when} {_STEPS.get(difference.name, 'run{s} {step}')}"
    else:
        words = _DOES[difference.aspect, difference.change]
    step, name = (f"`{excerpt(text, 80)}`" for text in (difference.step, difference.name))
    within = f" in {step}" if difference.step else ""
    if (difference.aspect, difference.name, within) == ("step", "model", ""):
        within = " directly"
    return words.format(s="s" * (number == 1), step=step, name=name, within=within)


def _remarks(diagnosis: Diagnosis) -> list[str]:
    remarks = []
    if diagnosis.unlisted:
        remarks.append(f"And {count(diagnosis.unlisted, 'rarer difference')}.")
    if diagnosis.unexplained:
        cases = f"{diagnosis.unexplained:,} of {count(diagnosis.broken, 'broken case')}"
        remarks.append(f"No difference beyond noise was seen in the traced calls of {cases}.")
    if diagnosis.unrecorded:
        cases = "it" if diagnosis.stage else count(diagnosis.unrecorded, "broken case")
        remarks.append(
            f"The baseline holds no steps for {cases}. `llmeval baseline update --all` adds them."
        )
    if diagnosis.trials == 1 and any(d.aspect not in SELDOM_RANDOM for d in diagnosis.differences):
        remarks.append("A baseline of one trial cannot show which of these vary by chance.")
    if diagnosis.doubtful:
        remarks.append(
            "Differences that may be noise are left out. A baseline of more trials can tell."
        )
    return remarks
