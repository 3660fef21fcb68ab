"""quality_gate.yaml: what to call, and what blocks."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from pytest_llmeval.config.ci import AlertSettings, CiSettings
from pytest_llmeval.config.models import CallSettings, IsolationMode, Section
from pytest_llmeval.documents import Yaml
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.files import read_bytes
from pytest_llmeval.masking import pattern_problem
from pytest_llmeval.project import POLICY

Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0)]
BUDGETS = ("cost", "tokens", "latency", "latency_p95", "retry_rate")
MACRO_F1 = ":macro_f1"  # after the name of a metric that predicts a label
DEFAULT_COST_RISE = 0.10


class Rule(Section, frozen=True):
    """`ceiling` and `max_rise` are for budgets, and the others for metrics."""

    floor: Share | None = None
    tolerance: Share | None = None
    ceiling: Amount | None = None
    max_rise: Amount | UnsetType | None = UNSET
    min_kappa: Share | None = None  # of its judge against people, as `llmeval calibrate` stored it


class Gate(Section, frozen=True):
    tolerance: Share = 0.02
    false_alarms: Annotated[float, Meta(gt=0, le=0.5)] = 0.01
    trials: Annotated[int, Meta(ge=1, le=100)] = 5
    max_errors: Share = 0.0
    undecided: Literal["pass", "block"] = "pass"
    evidence: Literal["trials", "cases"] = "trials"
    slices: list[str] = []
    calibration_days: Annotated[int, Meta(ge=0)] = 90  # an older calibration is flagged
    metrics: dict[str, Rule] = {}

    def limits(self, test: str, name: str, higher_is_better: bool = True) -> "Limits":
        """The rules for one metric or budget of one test. The most specific key wins.

        The floor is on a scale where 1 is the best, as a rule for `*` already gives it.
        """
        floor, tolerance, ceiling, min_kappa = None, self.tolerance, None, None
        max_rise = DEFAULT_COST_RISE if name == "cost" else None
        for key in sorted(self.metrics, key=_specificity):
            if applies(key, test, name):
                rule = self.metrics[key]
                if rule.floor is not None:
                    as_given = higher_is_better or key.endswith("*")
                    floor = rule.floor if as_given else round(1 - rule.floor, 12)
                tolerance = tolerance if rule.tolerance is None else rule.tolerance
                ceiling = ceiling if rule.ceiling is None else rule.ceiling
                max_rise = max_rise if rule.max_rise is UNSET else rule.max_rise
                min_kappa = min_kappa if rule.min_kappa is None else rule.min_kappa
        return Limits(floor, tolerance, ceiling, max_rise, min_kappa)


class Policy(CallSettings, frozen=True):
    """quality_gate.yaml"""

    concurrency: Annotated[int, Meta(ge=1, le=4096)] | None = None
    isolation: IsolationMode = "process"
    max_logs_mb: Amount | None = 500  # of run logs and their attachments; null keeps them all
    gate: Gate = Gate()
    ci: CiSettings = CiSettings()
    alerts: AlertSettings = AlertSettings()


@dataclass(frozen=True)
class Limits:
    floor: float | None
    tolerance: float
    ceiling: float | None
    max_rise: float | None
    min_kappa: float | None = None


def applies(key: str, test: str, name: str) -> bool:
    """Whether a key of `gate.metrics` (`name`, `test::name` or `test::*`) covers this."""
    which, _, metric = key.rpartition("::")
    # Macro F1 is gated only where a rule names it.
    fits = metric == name or (metric == "*" and not name.endswith(MACRO_F1))
    return fits and (not which or names_test(which, test))


def rule_name(key: str) -> str:
    """`latency` for the key `test_reply::latency:fetch`."""
    return key.rpartition("::")[2].partition(":")[0]


def _specificity(key: str) -> tuple[bool, bool, int]:
    return not key.endswith("*"), "]::" in key, len(key)


def names_test(which: str, test: str) -> bool:
    """A test goes by the end of its id, with or without its parameters."""
    forms = (test, test.partition("[")[0])
    return any(f"/{form}".endswith((f"::{which}", f"/{which}")) for form in forms)


@dataclass(frozen=True)
class PolicyFile:
    policy: Policy
    document: Yaml | None = None

    def error(self, message: str, *place: str | int) -> InputError:
        return self.document.error(message, *place) if self.document else InputError(message)

    def idle_rules(self, names: dict[str, tuple[set[str], set[str]]]) -> dict[str, InputError]:
        """The rules that cover nothing. `names` has each test's metrics and its budgets."""
        problems = {key: _idle(key, rule, names) for key, rule in self.policy.gate.metrics.items()}
        return {k: self.error(why, "gate", "metrics", k) for k, why in problems.items() if why}

    def idle_slices(self, labels: Iterable[dict[str, Any]]) -> dict[str, InputError]:
        """The slices that hold no case. `labels` has each case's metadata."""
        if not (slices := self.policy.gate.slices):
            return {}
        known = {key for case in labels for key, value in case.items() if value not in (None, [])}
        return {
            key: self.error(
                f"no case has the metadata {key!r}. {suggestion(key, known)}", "gate", "slices", n
            )
            for n, key in enumerate(slices)
            if key not in known
        }


def _idle(key: str, rule: Rule, names: dict[str, tuple[set[str], set[str]]]) -> str | None:
    which, _, name = key.rpartition("::")
    covered = [found for test, found in names.items() if not which or names_test(which, test)]
    if not covered:
        known = (test.rpartition("::")[2].partition("[")[0] for test in names)
        return f"no eval test is named {which!r}. {suggestion(which, known)}"
    metrics, budgets = (set().union(*each) for each in zip(*covered, strict=True))
    if {rule.floor, rule.tolerance, rule.min_kappa} != {None}:
        if name in budgets - metrics:
            return f"{name} is a budget. Give it a ceiling or a max_rise."
        if name not in metrics and not (name == "*" and metrics):
            return f"no metric is named {name!r}. {suggestion(name, metrics)}"
    if (rule.ceiling is not None or rule.max_rise is not UNSET) and name not in budgets:
        return f"no budget is named {name!r}. {suggestion(name, budgets)}"
    return None


def load_policy(root: Path) -> PolicyFile:
    path = root / POLICY
    if path.exists():
        return parse_policy(read_bytes(path), path)
    for other in root.glob("[Qq]uality[-_]gate.y*ml"):
        raise InputError(f"would be ignored under this name. Rename it to {POLICY}.", other)
    return PolicyFile(Policy())


def parse_policy(data: bytes, path: Path | str) -> PolicyFile:
    document = Yaml(data, path)
    policy = document.convert(Policy)
    for key, rule in policy.gate.metrics.items():
        name, place = key.rpartition("::")[2], ("gate", "metrics", key)
        is_budget = name.partition(":")[0] in BUDGETS
        if rule == Rule():
            raise document.error(f"the rule for {key!r} sets nothing. Give it a limit.", *place)
        if rule.min_kappa is not None and (name == "*" or ":" in name):
            raise document.error("min_kappa is for one judged metric. Name it.", *place)
        if not is_budget and (rule.ceiling is not None or rule.max_rise is not UNSET):
            raise document.error(
                f"{name!r} is no budget, so it takes floor and tolerance. Where lower is better, "
                f"floor is the highest mean to accept. For a budget: {suggestion(name, BUDGETS)}",
                *place,
            )
    for name, model in policy.models.items():
        variable = None if isinstance(model, str) else model.api_key_env
        if isinstance(variable, str) and not re.fullmatch(r"[A-Za-z_]\w*", variable):
            problem = "api_key_env takes the name of an environment variable, never the key."
            raise document.error(problem, "models", name, "api_key_env")
    for key in ("mask", "replay_ignore"):
        for index, pattern in enumerate(getattr(policy, key)):
            if fault := pattern_problem(pattern):
                raise document.error(f"the pattern {pattern!r} {fault}", key, index)
    return PolicyFile(policy, document)
