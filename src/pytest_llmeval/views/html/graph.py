"""The `needs` graph, laid out in columns from the checks that need nothing."""

from collections import Counter
from dataclasses import dataclass, field

from pytest_llmeval.runs.causes import nearest
from pytest_llmeval.summary.evals import whole_metrics
from pytest_llmeval.summary.run import RunSummary, Tally

Key = tuple[str, str]  # test and metric
WIDTH, GAP, HEIGHT = 244, 56, 92  # at their usual size: the page stretches the whole to fit


@dataclass
class Node:
    test: str
    metric: str
    scored: bool = False  # a check on a marker is not
    score: float | None = None
    misses: int = 0
    stopped: int = 0  # of the misses, those not run because of a need
    explains: int = 0  # misses further on that began here
    needs: list[Key] = field(default_factory=list)
    column: int = 0
    row: int = 0
    errors: int = 0  # of the misses, those that failed or were not measured

    @property
    def state(self) -> str:
        if self.explains:
            return "root"
        return "stopped" if self.stopped else "miss" if self.misses else "pass"


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    edges: list[tuple[str, bool]]  # an SVG path, and whether misses passed along it
    columns: list[int]  # the width of each, and of the gaps between them
    height: int

    @property
    def roots(self) -> list[Node]:
        return sorted((node for node in self.nodes if node.explains), key=lambda n: -n.explains)


def graph(summary: RunSummary) -> Graph:
    nodes: dict[Key, Node] = {}
    tallies = {(tally.test, tally.metric): tally for tally in summary.tallies}
    means = whole_metrics(summary.gate.comparisons)
    began = {(t.test, need): test for t in summary.tallies for need, test in t.origins.items()}
    has_stages = any(info.shared for info in summary.tests.values())

    def node(key: Key) -> Node:
        if key not in nodes:
            score = means[key].now if key in means else None
            tally = tallies.get(key) or Tally(*key)
            nodes[key] = Node(*key, key in tallies, score, tally.misses, errors=tally.errors)
        return nodes[key]

    def source(test: str, need: str) -> Key:
        others = (other for other, metric in tallies if metric == need and has_stages)
        return began.get((test, need)) or nearest(test, others), need

    for test, info in sorted(summary.tests.items()):
        for metric, needs in sorted(info.needs.items()):
            for key in (source(test, need) for need in dict.fromkeys(needs) if need != metric):
                node((test, metric)).needs.append(key)
                node(key)
    for key, tally in tallies.items():
        for cause, number in tally.causes.items():
            node(key).stopped += number
            root = node(source(tally.test, cause))
            root.explains += number
            if not root.scored:
                root.misses = max(root.misses, number)
    _place(nodes)
    edges = [
        (_curve(nodes[key], later), bool(later.stopped and nodes[key].misses))
        for later in nodes.values()
        for key in later.needs
    ]
    return Graph(
        sorted(nodes.values(), key=lambda n: (n.row, n.column)),
        sorted(edges, key=lambda edge: edge[1]),
        [WIDTH] + [GAP, WIDTH] * max((n.column for n in nodes.values()), default=0),
        max((n.row + 1 for n in nodes.values()), default=0) * HEIGHT,
    )


def _place(nodes: dict[Key, Node]) -> None:
    """Each node goes right of all that it needs, and no higher than the first of them."""
    column: dict[Key, int] = {}
    free: Counter[int] = Counter()  # each column's first free row
    later: dict[Key, list[Key]] = {key: [] for key in nodes}
    for key, node in nodes.items():
        for need in node.needs:
            later[need].append(key)
    for start in sorted(nodes, key=lambda key: (bool(nodes[key].needs), not nodes[key].explains)):
        stack = [(start, max(free.values(), default=0))]
        while stack:
            key, row = stack.pop()
            needs = nodes[key].needs
            if key in column or (key != start and any(need not in column for need in needs)):
                continue
            column[key] = max((column.get(need, -1) for need in needs), default=-1) + 1
            row = max(row, free[column[key]])
            free[column[key]] = row + 1
            nodes[key].column, nodes[key].row = column[key], row
            stack += [(after, row) for after in reversed(later[key])]


def _curve(start: Node, end: Node) -> str:
    left, right = start.column * (WIDTH + GAP) + WIDTH, end.column * (WIDTH + GAP)
    top, bottom = (n.row * HEIGHT + HEIGHT // 2 for n in (start, end))
    turn, middle = right - GAP, right - GAP // 2
    bend = f"C{middle} {top} {middle} {bottom} {right - 8} {bottom}"
    return f"M{left} {top}H{turn}{bend}h6m-5 -4l5 4l-5 4"  # it ends in an arrowhead
