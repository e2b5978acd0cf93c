"""The sidebar: the pages by job, with those that the workspace does not use set aside."""

from dataclasses import dataclass

from outlast.blueprints.topology import Blueprint
from outlast.runtime import features
from outlast.runtime.runtime import Runtime

GROUPS = {
    "Operate": (
        "overview",
        "inbox",
        "runs",
        "queues",
        "schedules",
        "usage",
        "accounts",
        "analytics",
    ),
    "Build": (
        "playground",
        "agents",
        "blueprints",
        "prompts",
        "evals",
        "documents",
        "connections",
        "storage",
        "config",
    ),
    "Administer": ("workers", "releases", "secrets", "keys", "audit", "settings"),
}


@dataclass(frozen=True)
class Menu:
    groups: dict[str, list[str]]
    unused: list[str]


async def menu_of(runtime: Runtime) -> Menu:
    workspace, unused = runtime.workspace, await runtime.platform.store.read(features.without_data)
    if not workspace.listed("agent"):
        unused.add("agents")
    if not workspace.listed("workflow"):
        unused.add("queues")
    if not any(isinstance(workspace.workflows[n], Blueprint) for n in workspace.listed("workflow")):
        unused.add("blueprints")
    if runtime.platform.config_model:
        unused.discard("config")
    return Menu(
        {title: [page for page in pages if page not in unused] for title, pages in GROUPS.items()},
        [page for pages in GROUPS.values() for page in pages if page in unused],
    )
