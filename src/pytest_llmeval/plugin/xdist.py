"""How xdist's workers tell the controller which eval items each will run."""

import json
from typing import Any

from pytest_llmeval.files import write_atomic
from pytest_llmeval.runs.log import RunLog


def claim_share(
    log: RunLog, worker: dict[str, Any], evals: list[int], problems: list[str]
) -> list[int]:
    """Every n-th of the places in `evals`. A worker that replaces a crashed one has no share."""
    index, count = int(worker["workerid"].removeprefix("gw")), worker["workercount"]
    share = evals[index::count] if worker["llmeval_load_scheduler"] and index < count else []
    write_atomic(log.folder / f"share-{log.writer}.json", json.dumps([share, problems]).encode())
    return share


def read_shares(log: RunLog) -> tuple[dict[str, list[int]], list[str]]:
    """Each worker's share, and the bad input that they found."""
    shares, problems = {}, []
    for path in log.folder.glob("share-*.json"):
        shares[path.stem.removeprefix("share-")], problems = json.loads(path.read_bytes())
    return shares, problems
