"""A blueprint as a graph, with a run's way through it. The browser lays the graph out."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from outlast.blueprints.topology import AgentStep, Blueprint, End, Stage
from outlast.core.codec import Json, Record
from outlast.core.runs import Run
from outlast.studio.formatting import tone


class Node(Record):
    id: str
    title: str
    caption: str
    is_end: bool = False
    tone: str = ""
    """Set on the one node where the run is, or where it ended."""
    is_visited: bool = False


class Edge(Record):
    source: str
    target: str
    label: str
    is_visited: bool = False


class Graph(Record):
    nodes: list[Node]
    edges: list[Edge]


def graph_of(blueprint: Blueprint, run: Run | None = None, places: Sequence[Json] = ()) -> Graph:
    """`places` are the values of the run's events that say where it is, in order."""
    way = [f"{place['stage']}.{place['step']}" for place in places]
    if run and run.status == "completed":
        way.append(_end(run.output["outcome"]))
    outcomes = defaultdict(list)
    for stage in blueprint.stages.values():
        for step in stage.steps:
            for outcome, target in step.routes.items():
                pair = f"{stage.name}.{step.name}", _target(blueprint, stage, target)
                outcomes[pair].append(outcome)
    taken = set(itertools.pairwise(way))
    edges = [
        Edge(source=pair[0], target=pair[1], label=", ".join(names), is_visited=pair in taken)
        for pair, names in outcomes.items()
    ]

    def marked(node: Node) -> Node:
        if run and way[-1:] == [node.id]:
            return node.model_copy(update={"tone": tone(run.outcome), "caption": run.outcome})
        return node.model_copy(update={"is_visited": node.id in way})

    return Graph(nodes=[*map(marked, _nodes(blueprint, edges))], edges=edges)


def _nodes(blueprint: Blueprint, edges: Sequence[Edge]) -> Iterator[Node]:
    for stage in sorted(blueprint.stages.values(), key=lambda s: s.name != blueprint.entry):
        for step in sorted(stage.steps, key=lambda step: step.name != stage.entry):
            caption = f"{stage.name} · {'agent' if isinstance(step, AgentStep) else 'code'}"
            yield Node(id=f"{stage.name}.{step.name}", title=step.name, caption=caption)
    for id in dict.fromkeys(edge.target for edge in edges if edge.target.startswith(_end(""))):
        yield Node(id=id, title=id.removeprefix(_end("")), caption="end", is_end=True)


def _target(blueprint: Blueprint, stage: Stage[Any], target: str | End) -> str:
    """A step's route that ends its stage leads to the next stage's first step."""
    if not isinstance(target, End):
        return f"{stage.name}.{target}"
    onward = stage.routes.get(target.outcome, End("no route"))
    if isinstance(onward, End):
        return _end(onward.outcome)
    return f"{onward}.{blueprint.stages[onward].entry}"


def _end(outcome: str) -> str:
    return f"end: {outcome}"
