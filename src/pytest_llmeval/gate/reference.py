"""What a run is held against: the policy and baselines on disk, or those of a git ref."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pytest_llmeval.config.policy import Gate, Limits, Policy, PolicyFile, parse_policy
from pytest_llmeval.gate.baseline import Baseline, baseline_files, parse_baselines
from pytest_llmeval.project import POLICY
from pytest_llmeval.runs.labels import LABELS, Labels, parse_labels, read_labels

T = TypeVar("T")


@dataclass(frozen=True)
class Reference:
    own: PolicyFile
    baselines: dict[str, Baseline] = field(default_factory=dict)
    ref: str | None = None
    base_policy: Policy | None = None
    base_baselines: dict[str, Baseline] = field(default_factory=dict)  # as the ref has them
    own_baselines: dict[str, Baseline] = field(default_factory=dict)
    own_labels: Labels = field(default_factory=dict)
    base_labels: Labels = field(default_factory=dict)  # with no ref, the same
    behind: bool = False  # the ref has a policy or baselines that the branch has not merged
    updating: bool = False  # the run is to become the baseline
    ci_label: str | None = None  # in CI, the pull request's label that accepts a change
    _limits: dict[tuple[str, str, bool], Limits] = field(default_factory=dict)

    @property
    def gate(self) -> Gate:
        """The stricter of the two policies in each setting, apart from `metrics`."""
        own = self.own.policy.gate
        if self.base_policy is None:
            return own
        base = self.base_policy.gate
        return Gate(
            tolerance=min(own.tolerance, base.tolerance),
            false_alarms=max(own.false_alarms, base.false_alarms),
            trials=max(own.trials, base.trials),
            max_errors=min(own.max_errors, base.max_errors),
            undecided="block" if "block" in (own.undecided, base.undecided) else "pass",
            evidence=base.evidence,
            slices=list(dict.fromkeys([*base.slices, *own.slices])),
            calibration_days=min(own.calibration_days, base.calibration_days),
            metrics=base.metrics | own.metrics,
        )

    def limits(self, test: str, name: str, higher_is_better: bool = True) -> Limits:
        if (key := (test, name, higher_is_better)) not in self._limits:
            own = self.own.policy.gate.limits(*key)
            if self.base_policy is not None:
                own = stricter(own, self.base_policy.gate.limits(*key))
            self._limits[key] = own
        return self._limits[key]

    def guards(self, test: str, metric: str) -> bool:
        """Whether the gate decides on this metric's misses. If not, each one fails its test."""
        baseline = self.baselines.get(test)
        if self.updating or (baseline is not None and metric in baseline.metrics):
            return True
        return self.limits(test, metric).floor is not None


def stricter(one: Limits, other: Limits) -> Limits:
    def given(*values: float | None) -> list[float]:
        return [value for value in values if value is not None]

    return Limits(
        floor=max(given(one.floor, other.floor), default=None),
        tolerance=min(one.tolerance, other.tolerance),
        ceiling=min(given(one.ceiling, other.ceiling), default=None),
        max_rise=min(given(one.max_rise, other.max_rise), default=None),
        min_kappa=max(given(one.min_kappa, other.min_kappa), default=None),
    )


def load_reference(root: Path, own: PolicyFile, ref: str | None = None) -> Reference:
    """With a `ref`, tests and metrics that it does not have yet keep their own baselines."""
    own_baselines, labels = parse_baselines(baseline_files(root)), read_labels(root)
    if ref is None:
        return Reference(own, own_baselines, own_labels=labels, base_labels=labels)
    from pytest_llmeval.gate.git_ref import files_at, has_moved_on

    files: dict[Path | str, bytes] = {f"{ref}:{n}": data for n, data in files_at(root, ref).items()}
    policy = files.pop(f"{ref}:{POLICY}", None)
    base_labels = parse_labels(files.pop(f"{ref}:{LABELS}", b""), f"{ref}:{LABELS}")
    base = parse_baselines(files)
    base_policy = Policy() if base else None  # with neither, this change adopts the gate
    if policy is not None:
        base_policy = parse_policy(policy, f"{ref}:{POLICY}").policy
    held = {test: _with_new_metrics(b, own_baselines.get(test, b)) for test, b in base.items()}
    baselines, behind = own_baselines | held, has_moved_on(root, ref)
    return Reference(
        own, baselines, ref, base_policy, base, own_baselines, labels, base_labels, behind
    )


def _with_new_metrics(base: Baseline, own: Baseline) -> Baseline:
    def added(values: dict[str, T]) -> dict[str, T]:
        return {name: value for name, value in values.items() if name not in base.metrics}

    if not added(own.metrics):
        return base
    ours = {(case.id, case.fingerprint): case for case in own.cases}
    cases = [
        replace(
            case,
            scores=case.scores | added(new.scores),
            metrics=case.metrics | added(new.metrics),
            predicted=case.predicted | added(new.predicted),
        )
        for case in base.cases
        for new in [ours.get((case.id, case.fingerprint), case)]
    ]
    lower = base.lower_is_better + [m for m in own.lower_is_better if m not in base.metrics]
    metrics = base.metrics | added(own.metrics)
    return replace(base, metrics=metrics, lower_is_better=lower, cases=cases)
