"""The `needs` graph, laid out in columns from the checks that need nothing."""

from collections import Counter
from dataclasses import dataclass, field

from pytest_llmeval.config.policy import names_test
from pytest_llmeval.summary.run import RunSummary

Key = tuple[str, str]  # test and metric
WIDTH, HEIGHT, GAP_X, GAP_Y = 244, 78, 72, 14


@dataclass
class Node:
    test: str
    metric: str
    score: float | None = None
    misses: int = 0
    stopped: int = 0  # of the misses, those not run because of a need
    explains: int = 0  # misses further on that began here
    needs: list[Key] = field(default_factory=list)
    x: int = 0
    y: int = 0

    @property
    def state(self) -> str:
        if self.explains:
            return "root"
        return "stopped" if self.stopped else "miss" if self.misses else "pass"


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    edges: list[tuple[str, bool]]  # an SVG path, and whether misses passed along it
    width: int
    height: int

    @property
    def roots(self) -> list[Node]:
        return sorted((node for node in self.nodes if node.explains), key=lambda n: -n.explains)


def graph(summary: RunSummary) -> Graph:
    nodes: dict[Key, Node] = {}

    def node(key: Key) -> Node:
        return nodes.setdefault(key, Node(*key))

    for test, info in sorted(summary.tests.items()):
        for metric, needs in sorted(info.needs.items()):
            for need in needs:
                node((test, metric)).needs.append(key := _resolve(summary, test, need))
                node(key)
    for tally in summary.tallies:
        for cause, number in tally.causes.items():
            node((tally.test, tally.metric)).stopped += number
            node(_resolve(summary, tally.test, cause)).explains += number
    for tally in summary.tallies:
        if found := nodes.get((tally.test, tally.metric)):
            found.misses = tally.misses
    for comparison in summary.gate.comparisons:
        if not comparison.slice and (found := nodes.get((comparison.test, comparison.metric))):
            found.score = comparison.now
    _place(nodes)
    edges = [
        (_curve(nodes[key], later), bool(later.stopped and nodes[key].misses))
        for later in nodes.values()
        for key in later.needs
    ]
    return Graph(
        list(nodes.values()),
        sorted(edges, key=lambda edge: edge[1]),
        max((n.x + WIDTH for n in nodes.values()), default=0),
        max((n.y + HEIGHT for n in nodes.values()), default=0),
    )


def _resolve(summary: RunSummary, test: str, need: str) -> Key:
    """A need is the test's own metric, or else another's: first one with the same parameters."""
    which, _, metric = need.rpartition("::")
    having = [t.test for t in summary.tallies if t.metric == metric]
    fitting = [other for other in having if not which or names_test(which, other)]
    own = test.partition("[")[2]
    fitting.sort(key=lambda other: (other != test, other.partition("[")[2] != own))
    return fitting[0] if fitting else which or test, metric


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
            nodes[key].x, nodes[key].y = column[key] * (WIDTH + GAP_X), row * (HEIGHT + GAP_Y)
            stack += [(after, row) for after in reversed(later[key])]


def _curve(start: Node, end: Node) -> str:
    left, top, bottom = start.x + WIDTH, start.y + HEIGHT // 2, end.y + HEIGHT // 2
    turn, middle = end.x - GAP_X, end.x - GAP_X // 2
    bend = f"C{middle} {top} {middle} {bottom} {end.x - 8} {bottom}"
    return f"M{left} {top}H{turn}{bend}h6m-5 -4l5 4l-5 4"  # it ends in an arrowhead
