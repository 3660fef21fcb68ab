"""Turns a marked test into one pytest item per case."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

import pytest

from pytest_llmeval.cases.case import Case
from pytest_llmeval.cases.datasets import Dataset, load
from pytest_llmeval.cases.sampling import sample
from pytest_llmeval.config.models import IsolationMode
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.gate.dataset_changes import removed, unmeasured
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.metrics.base import Metric
from pytest_llmeval.metrics.coercion import as_metric
from pytest_llmeval.models.recordings import recording_path
from pytest_llmeval.plugin import _compat
from pytest_llmeval.project import nearest_policy, relative
from pytest_llmeval.runs.report import Eval

MODEL = "llmeval_model"  # the parameter that `models=` adds
VARIANT = "llmeval_variant"  # the name, beside the `variant` that the test is given
_SCOPES: "tuple[Any, ...]" = ("function", "class", "module", "package", "session")
_SETTINGS = (
    "dataset",
    "models",
    "variants",
    "sample",
    "concurrency",
    "isolation",
    "columns",
    "group",
    "description",
    "needs",
)


@dataclass
class EvalTest:
    """An eval test with one choice of its other parameters, if it has any."""

    id: str
    info: Eval
    model: str | None
    concurrency: int | None = None
    isolation: IsolationMode | None = None
    needs: tuple[Metric, ...] = ()  # checks that must pass before any of its metrics runs
    variant: str | None = None


class Job(NamedTuple):
    test: EvalTest
    case: Case


@dataclass
class Collector:
    root: Path
    reference: Reference
    full: bool
    problems: list[str] = field(default_factory=list)
    tests: dict[str, EvalTest] = field(default_factory=dict)
    jobs: dict[pytest.Item, Job] = field(default_factory=dict)
    files: set[Path] = field(default_factory=set)
    _functions: dict[tuple[Any, str], tuple[str, Dataset, dict[str, Any]]] = field(
        default_factory=dict
    )
    _datasets: dict[Any, Dataset] = field(default_factory=dict)

    def parametrize(self, metafunc: pytest.Metafunc, marker: pytest.Mark) -> None:
        node = metafunc.definition
        name = f"{relative(node.path, self.root)}::{node.nodeid.partition('::')[2]}"
        try:
            settings = _settings(marker, metafunc)
            dataset = self._dataset(settings["dataset"], node.path.parent, settings.get("columns"))
            if settings.get("sample") is not None:
                dataset, settings["unsampled"] = self._sampled(name, dataset, settings["sample"])
        except InputError as error:
            placed = error if error.path else InputError(str(error), node.path, _line(node))
            if (own := nearest_policy(node.path.parent, self.root)) not in (None, self.root):
                folder = relative(own, Path.cwd())
                remedy = f"Run it by itself: `pytest {folder}`."
                placed = InputError(f"belongs to the project in {folder}. {remedy}", node.path)
            self.problems.append(str(placed))
            return
        self._functions[node.parent, node.name] = name, dataset, settings
        self.files |= {node.path, dataset.path or node.path}
        if variants := settings["variants"]:
            metafunc.fixturenames.append(VARIANT)
            scope = _variant_scope(metafunc)
            metafunc.parametrize(
                [VARIANT, "variant"], list(variants.items()), ids=list(variants), scope=scope
            )
        if models := settings.get("models"):
            metafunc.fixturenames.append(MODEL)
            metafunc.parametrize(MODEL, list(models))
        metafunc.parametrize("case", dataset.cases, ids=[case.id for case in dataset.cases])

    def adopt(self, items: list[Any]) -> None:
        """Find the test and case of each eval item."""
        firsts: dict[tuple[Any, str], Any] = {}
        for item in items:
            function = item.parent, getattr(item, "originalname", "")
            if (found := self._functions.get(function)) is None:
                continue
            # pytest would look the function's file and line up again for each case.
            file, line, title = (first := firsts.setdefault(function, item)).location
            item.location = file, line, title.removesuffix(first.name) + item.name
            name, dataset, settings = found
            spec = item.callspec
            if others := _compat.parameter_ids(item)[:-1]:
                name += f"[{'-'.join(others)}]"
            if name not in self.tests:
                path = relative(dataset.path, self.root) if dataset.path else None
                info = Eval(dataset.name, [case.id for case in dataset.cases], path=path)
                info.group, info.description = settings.get("group"), settings["description"]
                info.unsampled = settings.get("unsampled", [])
                info.model, info.variant = spec.params.get(MODEL), spec.params.get(VARIANT)
                how = settings.get("concurrency"), settings.get("isolation")
                self.tests[name] = EvalTest(
                    name, info, info.model, *how, settings["needs"], info.variant
                )
            self.jobs[item] = Job(self.tests[name], spec.params["case"])

    def dataset_changes(
        self, items: list[pytest.Item], trials: int | None, recording: bool
    ) -> tuple[list[str], set[pytest.Item]]:
        """If any dataset has changed: the tests whose baselines stay, and the items to skip."""
        cases: dict[str, dict[pytest.Item, Case]] = {}
        for item in items:
            if (job := self.jobs.get(item)) and job.test.id in self.reference.baselines:
                cases.setdefault(job.test.id, {})[item] = job.case
        old = {test: self.reference.baselines[test] for test in cases}
        due = {
            test: unmeasured(old[test], cases[test].values())
            for test in cases
            if old[test].trials == trials
            if not recording or recording_path(self.root, test).exists()
        }
        if not any(due[test] or removed(old[test], self.tests[test].info) for test in due):
            return [], set()
        kept = {i for test in due for i, case in cases[test].items() if case.id not in due[test]}
        # A test with nothing to keep is written whole.
        return [test for test in due if not kept.isdisjoint(cases[test])], kept

    def note_selection(self, items: list[pytest.Item]) -> None:
        chosen: dict[str, set[str]] = {name: set() for name in self.tests}
        for item in items:
            if job := self.jobs.get(item):
                chosen[job.test.id].add(job.case.id)
        for name, test in self.tests.items():
            if len(chosen[name]) < len(test.info.cases):
                test.info.selected = [case for case in test.info.cases if case in chosen[name]]

    def notes(self) -> list[str]:
        return [note for dataset in self._datasets.values() for note in dataset.notes()]

    def _dataset(self, source: Any, near: Path, columns: dict[str, str] | None) -> Dataset:
        # An iterator can be read only once, and several tests may share its marker.
        key = (source, near) if isinstance(source, str | Path) else id(source), repr(columns)
        if key not in self._datasets:
            self._datasets[key] = load(source, self.root, near, columns)
        return self._datasets[key]

    def _sampled(self, function: str, dataset: Dataset, size: float) -> tuple[Dataset, list[str]]:
        """The cases to run, and the ids of those outside the sample."""
        own = (b for t, b in self.reference.baselines.items() if t.partition("[")[0] == function)
        known = {case.id: case.unsampled for baseline in own for case in baseline.cases}
        cases = sample(dataset.cases, size, {case for case in known if not known[case]})
        others = sorted({case.id for case in dataset.cases} - {case.id for case in cases})
        # A baseline of the whole dataset stays one.
        whole = self.full or (self.reference.updating and any(known.values()))
        return dataset if whole else Dataset(dataset.name, dataset.path, cases), others


def _line(node: Any) -> int:
    return int(node.location[1] or 0) + 1


def _settings(marker: pytest.Mark, metafunc: pytest.Metafunc) -> dict[str, Any]:
    """A module's or class's marker gives defaults to those of its tests."""
    settings: dict[str, Any] = {"description": first_line(metafunc.function)}
    for mark in reversed(list(metafunc.definition.iter_markers("llmeval"))):
        settings |= dict(zip(_SETTINGS[:1], mark.args, strict=False)) | dict(mark.kwargs)
    for key in settings.keys() - set(_SETTINGS):
        raise InputError(f"llmeval() has no setting {key!r}. {suggestion(key, _SETTINGS)}")
    if "dataset" not in settings or len(marker.args) > 1:
        raise InputError('llmeval() takes one dataset, as in @pytest.mark.llmeval("support").')
    if "case" not in metafunc.fixturenames:
        raise InputError("an eval test needs a `case` argument. Add it.")
    concurrency, models = settings.get("concurrency"), settings.get("models")
    if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
        raise InputError(f"concurrency={concurrency!r} must be a whole number from 1 up.")
    if (isolation := settings.get("isolation")) not in (None, *get_args(IsolationMode)):
        raise InputError(f'isolation={isolation!r} must be "process" or "thread".')
    if models is not None and not (
        isinstance(models, list | tuple) and models and all(isinstance(m, str) for m in models)
    ):
        raise InputError(f"models={models!r} must be a list of model names.")
    settings["variants"] = _variants(settings.get("variants"), models)
    if settings["variants"] and "variant" not in metafunc.fixturenames:
        raise InputError("a test with variants= needs a `variant` argument. Add it.")
    needs = settings.get("needs") or ()
    try:
        settings["needs"] = tuple(
            map(as_metric, needs if isinstance(needs, list | tuple) else [needs])
        )
    except TypeError:
        raise InputError(f"needs={needs!r} must be a metric, or a list of metrics.") from None
    return settings


def _variants(given: Any, models: Sequence[str] | None) -> dict[str, Any]:
    """What the test is given, by name."""
    if given is None:
        return {}
    names = list(given) if isinstance(given, list | tuple | Mapping) else []
    if not names or not all(isinstance(n, str) and n.strip() and n.isprintable() for n in names):
        raise InputError(
            f"variants={given!r:.80} must be a list of names, or a mapping of names to values, "
            'as in {"short": SHORT_PROMPT, "long": LONG_PROMPT}.'
        )
    # Two that had one id would be one test, with one baseline.
    ids = Counter([f"{name}-{model}" for name in names for model in models] if models else names)
    for name in (name for name, uses in ids.items() if uses > 1):
        raise InputError(f"two variants would both be named {name!r}. Rename or remove one.")
    return dict(given) if isinstance(given, Mapping) else {name: name for name in names}


def _variant_scope(metafunc: pytest.Metafunc) -> Any:
    """That of the widest fixture that takes it, which is then set up anew for each variant."""
    fixtures = _compat.fixture_info(metafunc.definition).name2fixturedefs.values()
    scopes = (f.scope for found in fixtures for f in found if "variant" in f.argnames)
    return max(scopes, key=_SCOPES.index, default="function")


def first_line(function: Any) -> str | None:
    return (function.__doc__ or "").strip().partition("\n")[0] or None
