"""What a run is held against: the policy and baselines on disk, or those of a git ref."""

from dataclasses import dataclass, field
from pathlib import Path

from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.baseline import Baseline, baseline_files, parse_baselines
from pytest_llmeval.gate.policy import Gate, Limits, Policy, PolicyFile, parse_policy
from pytest_llmeval.project import BASELINES, POLICY
from pytest_llmeval.runs.labels import LABELS, Labels, parse_labels, read_labels
from pytest_llmeval.runs.sources import git


@dataclass(frozen=True)
class Reference:
    own: PolicyFile
    baselines: dict[str, Baseline] = field(default_factory=dict)
    ref: str | None = None
    base_policy: Policy | None = None
    base_tests: frozenset[str] = frozenset()  # those whose baseline comes from the ref
    own_baselines: dict[str, Baseline] = field(default_factory=dict)
    own_labels: Labels = field(default_factory=dict)
    base_labels: Labels = field(default_factory=dict)  # with no ref, the same
    updating: bool = False  # the run is to become the baseline
    _limits: dict[tuple[str, str], Limits] = field(default_factory=dict)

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

    def limits(self, test: str, name: str) -> Limits:
        if (test, name) not in self._limits:
            own = self.own.policy.gate.limits(test, name)
            if self.base_policy is not None:
                own = stricter(own, self.base_policy.gate.limits(test, name))
            self._limits[test, name] = own
        return self._limits[test, name]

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
    """With a `ref`, tests that it does not have yet are held against their own baselines."""
    own_baselines, labels = parse_baselines(baseline_files(root)), read_labels(root)
    if not ref:
        return Reference(own, own_baselines, own_labels=labels, base_labels=labels)
    files = _files_at(root, ref)
    policy = files.pop(f"{ref}:{POLICY}", None)
    base_labels = parse_labels(files.pop(f"{ref}:{LABELS}", b""), f"{ref}:{LABELS}")
    base = parse_baselines(files)
    base_policy = Policy() if base else None  # with neither, this change adopts the gate
    if policy is not None:
        base_policy = parse_policy(policy, f"{ref}:{POLICY}").policy
    held = own_baselines | base, ref, base_policy, frozenset(base), own_baselines
    return Reference(own, *held, labels, base_labels)


def _files_at(root: Path, ref: str) -> dict[Path | str, bytes]:
    commit = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if commit is None:
        raise InputError(_why_unknown(root, ref))
    wanted = POLICY, LABELS, f"{BASELINES}/"
    listing = git(root, "ls-tree", "-z", commit.decode().strip(), "--", *wanted)
    if listing is None:
        raise InputError(f"git cannot list the files of {ref!r}. Fetch it again.")
    files: dict[Path | str, bytes] = {}
    for entry in listing.decode().split("\0")[:-1]:
        details, _, name = entry.partition("\t")
        _, kind, blob = details.split()
        if kind == "blob" and (name in wanted or name.endswith(".json")):
            if (content := git(root, "cat-file", "blob", blob)) is None:
                raise InputError(f"git cannot read {name} at {ref!r}. Fetch it again.")
            files[f"{ref}:{name}"] = content
    return files


def _why_unknown(root: Path, ref: str) -> str:
    shallow = git(root, "rev-parse", "--is-shallow-repository")
    if shallow is None:
        return f"--base {ref} needs git and a repository, and {root} is in none."
    branch = ref.removeprefix("refs/remotes/").removeprefix("origin/")
    is_commit = len(ref) == 40 and set(ref) <= set("0123456789abcdef")
    target = f"refs/remotes/origin/{branch}" if branch != ref else branch
    command = f"git fetch {'--depth=1 ' * (shallow.strip() == b'true')}origin "
    command += ref if is_commit else f"{branch}:{target}"
    if set(ref) & set("~^"):
        command = "git fetch --unshallow"
    clone = "this shallow clone" if shallow.strip() == b"true" else "this repository"
    return f"{ref!r} is not in {clone}. Check the name, or run: {command}"
