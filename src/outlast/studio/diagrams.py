"""A stage as a drawing: its steps in a column, with jumps on the right and loops on the left."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from outlast.blueprints.topology import AgentStep, End, Stage

BOX, HEIGHT, GAP = 220, 34, 36
LINE, EDGE_GAP, LETTER = 18, 12, 7.5
"""The height of a label, the gap between two routes, and about the width of a letter."""
MAX_LABEL = 24


@dataclass(frozen=True)
class Node:
    """A box in the diagram: a step, or an end of the stage."""

    name: str
    kind: str
    y: int
    height: int


@dataclass(frozen=True)
class Edge:
    """An arrow in the diagram, as an SVG path with a label."""

    path: str
    label: str
    x: float
    y: float
    anchor: str


@dataclass(frozen=True)
class Drawing:
    """The layout of one stage's diagram."""

    stage: Stage[Any]
    nodes: list[Node]
    edges: list[Edge]
    left: float
    right: float

    @property
    def view(self) -> str:
        last = self.nodes[-1]
        return f"{self.left} 0 {self.right - self.left} {last.y + last.height + 2}"


def draw(stage: Stage[Any]) -> Drawing:
    order: list[str | End] = [stage.entry]
    for name in order:
        order += dict.fromkeys(
            t
            for t in stage.by_name[str(name)].routes.values()
            if isinstance(t, str) and t not in order
        )
    order += [name for name in stage.by_name if name not in order]
    order += dict.fromkeys(
        t for step in stage.steps for t in step.routes.values() if isinstance(t, End)
    )
    outcomes = defaultdict(list)
    for step in stage.steps:
        for outcome, target in step.routes.items():
            outcomes[order.index(step.name), order.index(target)].append(outcome)
    labels = {rows: _short(", ".join(names)) for rows, names in outcomes.items()}
    jumps = {rows: label for rows, label in labels.items() if rows[1] > rows[0] + 1}
    loops = {rows: label for rows, label in labels.items() if rows[1] <= rows[0]}
    nodes, y = [], 2
    for row, each in enumerate(order):
        leaving = max(sum(source == row for source, _ in side) for side in (jumps, loops))
        nodes.append(Node(*_described(stage, each), y, max(HEIGHT, LINE * (leaving + 1) + 6)))
        y += nodes[-1].height + GAP
    onward = [_down(nodes[s], label) for (s, t), label in labels.items() if t == s + 1]
    (left, back), (right, ahead) = _beside(nodes, loops, -1), _beside(nodes, jumps, 1)
    return Drawing(stage, nodes, onward + back + ahead, min(left, -130), max(right, BOX + 130))


def _short(label: str) -> str:
    return label if len(label) <= MAX_LABEL else f"{label[: MAX_LABEL - 1]}…"


def _described(stage: Stage[Any], target: str | End) -> tuple[str, str]:
    if not isinstance(target, End):
        return target, "agent" if isinstance(stage.by_name[target], AgentStep) else "code"
    onward = stage.routes.get(target.outcome, "no route")
    return f"{target.outcome} → {'the end' if isinstance(onward, End) else onward}", "end"


def _down(source: Node, label: str) -> Edge:
    top = source.y + source.height
    return Edge(f"M{BOX / 2} {top} v{GAP - 2}", label, BOX / 2 + 8, top + GAP / 2 + 4, "start")


def _beside(
    nodes: list[Node], routes: dict[tuple[int, int], str], side: int
) -> tuple[float, list[Edge]]:
    """Lay out the routes on one side. Return their outermost x coordinate and their edges.

    Each route has its own vertical line, and its label is at its start.
    """
    rim = BOX if side > 0 else 0
    x = rim + side * LETTER * max(map(len, routes.values()), default=0)
    edges, used = [], Counter[int]()
    for source, target in sorted(routes, key=lambda rows: abs(rows[0] - rows[1])):
        x, used[source] = x + side * EDGE_GAP, used[source] + 1
        start = nodes[source].y + nodes[source].height - 4 - LINE * (used[source] - 1)
        path = f"M{rim} {start} H{x} V{nodes[target].y + 6} H{rim + side * 3}"
        anchor = "start" if side > 0 else "end"
        edges.append(Edge(path, routes[source, target], rim + side * 6, start - 4, anchor))
    return x + side * EDGE_GAP, edges
