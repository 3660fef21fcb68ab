"""The labels and calibrations, as the pages and the API give them."""

from functools import lru_cache

from pytest_llmeval.calibration.agreement import Options
from pytest_llmeval.calibration.golden import GoldenSet
from pytest_llmeval.calibration.labelling import find_labels
from pytest_llmeval.calibration.recorded import recorded
from pytest_llmeval.dashboard.site import labels_stamp
from pytest_llmeval.history import cases, reviews
from pytest_llmeval.history.store import PAGE, History, NotFound, Page
from pytest_llmeval.runs.calibrations import Calibration, read_calibrations
from pytest_llmeval.runs.labels import LABELS, Label, every_label

MAX_RATED_CASES = 5000  # past this, corrected rates are left to `llmeval calibrate`


def golden_set(history: History, metrics: frozenset[str] = frozenset()) -> GoldenSet:
    """It also knows the last run's judges of these `metrics`."""
    run = history.find("latest")
    return _golden_set(history, run and run.run, metrics, labels_stamp(history.root))


@lru_cache(2)
def _golden_set(
    history: History, run: str | None, metrics: frozenset[str], stamp: object
) -> GoldenSet:
    lines = every_label(history.root)
    wanted = metrics | {label.metric for label in lines}
    if not (run and wanted):
        return GoldenSet(lines)
    return GoldenSet(lines, run, reviews.labelled_results(history, history.get(run), lines, wanted))


def get_label(golden: GoldenSet, id: str) -> Label:
    if id not in golden.labels:
        raise NotFound(f"there is no such label in {LABELS}. It may have been removed.")
    return golden.labels[id]


def label_page(golden: GoldenSet, metric: str, q: str, disputed: bool, page: int) -> Page[Label]:
    found = find_labels(golden.labels.values(), metric, q)
    found = [label for label in found if label.is_disputed or not disputed]
    return Page(found[(page - 1) * PAGE : page * PAGE], page, len(found) > page * PAGE)


def calibrations(history: History) -> tuple[list[Calibration], list[Calibration], GoldenSet]:
    """Those that `llmeval calibrate` stored, and those that the labels so far give."""
    stored = read_calibrations(history.root)
    golden = golden_set(history, frozenset(found.metric for found in stored))
    for found in stored:
        found.current = golden.is_current(found)
    return stored, _recorded(history, golden), golden


@lru_cache(1)
def _recorded(history: History, golden: GoldenSet) -> list[Calibration]:
    sampled = golden.run and any(label.sampled for label in golden.labels.values())
    run = history.get(golden.run) if sampled else None
    report = cases.load(history, run, False) if run and run.cases <= MAX_RATED_CASES else None
    return recorded(golden, report, Options())
