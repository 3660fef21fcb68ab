"""From the event to what this run has to do. Every job of a run works it out alike."""

from dataclasses import dataclass, field
from pathlib import Path

from pytest_llmeval.ci import acceptance, changed_files
from pytest_llmeval.ci.base_commit import base_commit
from pytest_llmeval.ci.event import Event, Pull
from pytest_llmeval.ci.github import GitHubError, pull_request
from pytest_llmeval.ci.workflow_commands import log
from pytest_llmeval.config.ci import CiSettings
from pytest_llmeval.config.policy import load_policy
from pytest_llmeval.errors import InputError
from pytest_llmeval.gate.reference import Reference, load_reference
from pytest_llmeval.models.recordings import recorded_providers
from pytest_llmeval.models.request import SERVICE
from pytest_llmeval.project import POLICY, RECORDINGS, STATE

KEPT = f"{STATE}/cache/ci"  # the Actions cache hands it on to the same pull request's next run
_NIGHTLY = ("schedule", "workflow_dispatch")
_EVENTS = ("pull_request", "merge_group", "push", *_NIGHTLY)


@dataclass
class Plan:
    reference: Reference
    arguments: list[str]  # for pytest, apart from the base
    label: str
    base: str | None = None  # None where the branch's own baseline and policy count
    relevant: bool = True
    refusal: str | None = None  # why the evals cannot be run
    label_state: acceptance.LabelState = "absent"
    weakened: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def make_plan(root: Path, event: Event) -> Plan:
    if event.name not in _EVENTS:
        # On pull_request_target, say, the checkout is the base branch, which always passes.
        raise InputError(f"the gate cannot judge a {event.name} event. Use {', '.join(_EVENTS)}.")
    now = _as_it_is_now(event.pull) if event.pull else None
    base = base_commit(root, event)
    reference, unreadable = _reference(root, base)
    own = reference.own.policy.ci
    # A pull request does not set the terms on which it is judged.
    adopting = CiSettings() if event.from_fork or unreadable else own
    terms = reference.base_policy.ci if reference.base_policy else adopting
    plan = Plan(reference, _evals(root, reference), terms.accept_label, base)
    if base:
        changed_files.check_paths(root, reference)
        plan.relevant = bool(
            changed_files.watched(root, changed_files.difference(base), reference, own)
        )
        plan.label_state = _label_state(root, event, now, plan)
        if plan.label_state == "accepted":
            plan.base = None
            plan.notes.append(
                f"Accepted by the label {plan.label}: this branch's own baseline and policy were "
                "used. Another push ends the acceptance."
            )
        elif unreadable:
            raise InputError(f"{unreadable} If this change mends it, add the label {plan.label}.")
        else:
            plan.weakened = list(changed_files.loosened(root, reference, terms))
    if event.name in _NIGHTLY:
        plan.arguments += ["--llmeval-full", "--llmeval-cache=off"]
    replay = terms.replay if plan.base or event.from_fork else own.replay
    if replay == "always" or (replay != "never" and event.from_fork):
        plan.arguments.append("--llmeval-replay")
    elif replay == "unchanged" and event.name not in _NIGHTLY:  # which owns the provider's drift
        plan.arguments.append("--llmeval-replay-unchanged")
    if event.from_fork:
        plan.refusal = _fork_refusal(root, plan, replay)
    return plan


def _as_it_is_now(pull: Pull) -> Pull | None:
    """An event can be late, and a run that is started again gets the same payload as before."""
    try:
        now = pull_request(pull.number)
    except GitHubError as error:
        log(f"The pull request could not be read, so it is taken as the event found it: {error}")
        return None
    if not now.is_same_change(pull):
        was, new = (f"{p.head.sha[:7]} into {p.base.ref}" for p in (pull, now))
        raise InputError(f"this run is for {was}, but the pull request is now {new}. See its run.")
    return now


def _evals(root: Path, reference: Reference) -> list[str]:
    """What pytest is given. The default folder need not exist where baselines name other files."""
    ci = reference.own.policy.ci
    found = [path for path in changed_files.eval_paths(reference, ci) if (root / path).exists()]
    absent = [path for path in ci.evals if path not in found]
    if absent and not (found and ci.evals == CiSettings().evals):
        raise InputError(f"there are no evals at {absent[0]!r}. Set `ci.evals` in {POLICY}.")
    return found


def _reference(root: Path, base: str | None) -> tuple[Reference, InputError | None]:
    """A broken file on the base branch must not lock out the pull request that mends it."""
    policy = load_policy(root)
    try:
        return load_reference(root, policy, base), None
    except InputError as error:
        return load_reference(root, policy), error


def _fork_refusal(root: Path, plan: Plan, replay: str) -> str | None:
    if replay == "never":
        return "This pull request comes from a fork, which gets no secrets, so no model was called."
    if plan.base and changed_files.files(root, changed_files.difference(plan.base), RECORDINGS):
        return (
            f"This fork changes {RECORDINGS}/, and nothing shows that a model wrote those "
            f"replies. The label {plan.label} vouches for them."
        )
    if plan.base and replay != "always" and SERVICE in recorded_providers(root):
        return (
            "A fork runs on recordings, and a service's recorded replies say nothing about a "
            f"change to it. The label {plan.label} vouches for this one."
        )
    return None


def _label_state(root: Path, event: Event, now: Pull | None, plan: Plan) -> acceptance.LabelState:
    if event.pull:
        return acceptance.on_pull(event, event.pull, now, plan.label, root / KEPT / "accepted")
    if event.merge_group and plan.relevant:
        try:
            return acceptance.in_queue(event.merge_group, plan.label)
        except GitHubError as error:
            plan.notes.append(f"The pull request's labels could not be read: {error}")
    return "absent"
