"""A stage as a drawing: its steps in a column, with jumps on the right and loops on the left."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from outlast.blueprints.topology import AgentStep, End, Stage

WIDTH, BOX, HEIGHT, ROW = 520, 180, 34, 70
LEFT = (WIDTH - BOX) // 2


@dataclass(frozen=True)
class Node:
    name: str
    kind: str
    y: int


@dataclass(frozen=True)
class Edge:
    path: str
    label: str
    x: float
    y: float
    anchor: str


@dataclass(frozen=True)
class Drawing:
    stage: Stage[Any]
    nodes: list[Node]
    edges: list[Edge]

    @property
    def height(self) -> int:
        return self.nodes[-1].y + HEIGHT + 2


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
    nodes = [Node(*_described(stage, each), 2 + row * ROW) for row, each in enumerate(order)]
    return Drawing(
        stage, nodes, [_edge(*rows, ", ".join(names)) for rows, names in outcomes.items()]
    )


def _described(stage: Stage[Any], target: str | End) -> tuple[str, str]:
    if not isinstance(target, End):
        return target, "agent" if isinstance(stage.by_name[target], AgentStep) else "code"
    onward = stage.routes.get(target.outcome, "no route")
    return f"{target.outcome} → {'the end' if isinstance(onward, End) else onward}", "end"


def _edge(source: int, target: int, label: str) -> Edge:
    top, bottom = (2 + row * ROW + HEIGHT / 2 for row in (source, target))
    if target == source + 1:
        path = f"M{WIDTH / 2} {top + HEIGHT / 2} V{bottom - HEIGHT / 2 - 2}"
        return Edge(path, label, WIDTH / 2 + 8, (top + bottom) / 2 + 4, "start")
    side, x = (1, LEFT + BOX) if target > source else (-1, LEFT)
    far, top, bottom = x + side * min(24 + 20 * abs(target - source), 120), top + 7, bottom - 7
    path = f"M{x} {top} C{far} {top} {far} {bottom} {x + side * 3} {bottom}"
    return Edge(
        path,
        label,
        x + (far - x) * 0.75 + side * 6,
        (top + bottom) / 2 + 4,
        "start" if side > 0 else "end",
    )
