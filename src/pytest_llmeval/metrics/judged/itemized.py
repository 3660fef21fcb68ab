"""Judging in parts: a verdict for each criterion, passage or claim, and a score from them all."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pytest_llmeval.files import excerpt
from pytest_llmeval.metrics.base import Score
from pytest_llmeval.metrics.judging.asking import Material, Question
from pytest_llmeval.metrics.judging.judge import Judged
from pytest_llmeval.metrics.judging.replies import TEXT, Answer, Schema, fields, list_of, one_of
from pytest_llmeval.metrics.rules.common import padded
from pytest_llmeval.models.reply import BadReply

Item = dict[str, Any]  # item, outcome and reason, with any evidence
PASS_OR_FAIL = fields(reason=TEXT, verdict=one_of("pass", "fail"))
CLAIMS = (
    "List every factual claim of the {0}, each as one short sentence that stands alone. If it "
    "asserts nothing, as a greeting or a refusal does, list its text as the only claim."
)
STATUSES = (
    "supported: the {0} states or entails all of it, names and numbers included. contradicted: "
    "the {0} says otherwise. unverified: the {0} does not settle it; use no knowledge of your "
    "own. no_claim: it asserts nothing."
)
STATUS = one_of("supported", "contradicted", "unverified", "no_claim")
CLAIMS_REPLY = {"claims": list_of(TEXT), "verdicts": list_of(fields(quote=TEXT, verdict=STATUS))}

_MAX_NAMED = 3
_searchable = lru_cache(maxsize=1024)(padded)


class Strict(Judged, frozen=True, kw_only=True):
    """Its value is the share of parts that pass, and by default all of them must."""

    threshold: float = 1.0


class Scaled(Judged, frozen=True, kw_only=True):
    """It is judged from 1 to 5, and by default passes from 4."""

    threshold: float = 0.75


def locate(quote: str, sources: Sequence[str]) -> int | None:
    """The index of the source that holds the quote. Each piece between ellipses must be found."""
    pieces = [piece for piece in map(_searchable, re.split(r"\.{3}|…", quote)) if piece.strip()]
    found = [
        next((n for n, source in enumerate(sources) if piece in _searchable(source)), None)
        for piece in pieces
    ]
    return found[0] if found and None not in found else None


def one_each(answer: Answer, listed: str) -> list[tuple[str, Answer]]:
    """The parts that the judge listed itself, each with its verdict."""
    parts, verdicts = answer[listed], answer["verdicts"]
    if not verdicts:
        raise BadReply("the judge gave no verdicts")
    if len(verdicts) != len(parts):
        raise BadReply(f"the judge gave {len(verdicts)} verdicts for {len(parts)} {listed}")
    return list(zip(parts, verdicts, strict=True))


def checked_claim(claim: str, verdict: Answer, sources: Sequence[str]) -> Item:
    """A judge's word is not enough: a claim is settled only by a quote that is really there."""
    status, quote = verdict["verdict"], verdict["quote"]
    if status == "no_claim":
        return {"item": claim, "outcome": "skip", "reason": "asserts nothing", "status": status}
    where = locate(quote, sources)
    if where is None and status != "unverified":
        reason = f"unverified: the judge's evidence is not in the source: {excerpt(quote, 80)!r}"
        return {"item": claim, "outcome": "miss", "reason": reason, "status": "unverified"}
    shown = f"{status} by {excerpt(quote)!r}" if status != "unverified" else status
    item = {
        "item": claim,
        "outcome": "pass" if status == "supported" else "miss",
        "reason": f"{status}: {verdict['reason']}" if verdict.get("reason") else shown,
        "status": status,
    }
    return item if where is None else item | {"evidence": quote, "passage": sources[where]}


def checked_claims(answer: Answer, sources: Sequence[str]) -> list[Item]:
    return [checked_claim(claim, verdict, sources) for claim, verdict in one_each(answer, "claims")]


def judged_item(item: str, verdict: Answer) -> Item:
    outcome = "pass" if verdict["verdict"] == "pass" else "miss"
    return {"item": item, "outcome": outcome, "reason": verdict["reason"]}


def share(items: list[Item], what: str) -> Score:
    """The share of the items that passed. `what` completes "2 of 3 ..."."""
    counted = [item for item in items if item["outcome"] != "skip"]
    if not counted:
        return Score(None, "skip", "there is no claim to check", details={"items": items})
    missed = [item for item in counted if item["outcome"] == "miss"]
    passed = len(counted) - len(missed)
    named = (f"{excerpt(item['item'], 80)!r}: {item['reason']}" for item in missed[:_MAX_NAMED])
    reason = "; ".join([f"{passed} of {len(counted)} {what}", *named])
    return Score(passed / len(counted), reason=reason, details={"items": items})


def checklist(instructions: str, material: Material, items: list[str], what: str) -> Question:
    """A verdict on each of `items`, which the instructions or the material number."""

    def grade(answer: Answer) -> Score:
        return share(list(map(judged_item, items, answer["verdicts"])), what)

    reply: dict[str, Schema] = {"verdicts": list_of(PASS_OR_FAIL, len(items))}
    return Question(instructions, material, reply, grade)
