"""Places in a workspace's code where a default may not be what the author wants.

Each place is reported until the code sets the option explicitly.
"""

import ast
from collections.abc import Iterator
from pathlib import Path

from outlast.core import key_prefixes
from outlast.db.transaction import Tx
from outlast.runtime.imports import own_modules
from outlast.runtime.workspace import Workspace
from outlast.services.environment import Environment
from outlast.services.objects import store as objects
from outlast.services.objects.store import BucketKey

_CONNECTING = {"connection", "call_connector", "with_connect", "connect", "connect_headers"}


def unset_variables(workspace: Workspace, environment: Environment) -> Iterator[str]:
    """Name the secrets that the workspace expects in variables, and that are not there."""
    auth, flows = workspace.toml.auth, workspace.workflows.items()
    needed = [
        (auth.secret_env, "[auth]"),
        (auth.studio.client_secret_env if auth.studio else None, "[auth.studio]"),
        *((each.secret_env or each.apprise_env, "[[notify]]") for each in workspace.toml.notify),
        *((f.webhook.secret_env, f"The webhook of '{name}'") for name, f in flows if f.webhook),
    ]
    for variable, user in dict.fromkeys(needed):
        if variable and not environment.variable(variable):
            yield f"{user} needs the variable {variable}, which is not set."


def upgrade_advice(workspace: Workspace) -> Iterator[str]:
    files = {module.__file__ for module in own_modules(workspace.root).values()}
    for file in sorted(Path(file) for file in files if file and file.endswith(".py")):
        for function in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
                for line, advice in _advice_on(function, has_agents=bool(workspace.agents)):
                    yield f"{file.relative_to(workspace.root)}:{line}: {advice}"


def shared_files_advice(tx: Tx, workspace: Workspace) -> list[str]:
    return [
        f"The agent '{name}' has files in its shared folder, which its runs see only with "
        'Agent(files="shared"). Say so, or remove the files under workflows/ in its bucket fs.'
        for name, agent in workspace.agents.items()
        if not agent.shares_files
        and objects.has_folder(tx, BucketKey(name, key_prefixes.FILES), key_prefixes.WORKFLOWS)
    ]


def _advice_on(
    function: ast.FunctionDef | ast.AsyncFunctionDef, *, has_agents: bool
) -> Iterator[tuple[int, str]]:
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    reads_payload = any(
        isinstance(node, ast.Attribute) and node.attr == "payload" for node in nodes
    )
    for call in calls:
        name, stated = _name_of(call), _keywords(call)
        is_detached = ast.unparse(call.func).endswith("approval.request") and "on_decide" in stated
        if (
            is_detached or (name == "request_approval" and reads_payload)
        ) and "editable" not in stated:
            yield call.lineno, "nobody can edit this approval. Give it editable=, even if False."
        is_ours = isinstance(call.func, ast.Name) or "interaction." in ast.unparse(call.func)
        if name in ("ask", "confirm") and is_ours and has_agents and "to" not in stated:
            yield call.lineno, 'only operators see this. Give it to="caller" or to="operator".'
    is_plain = any(
        _name_of(d) == "step" and "effect" not in _keywords(d) for d in function.decorator_list
    )
    if is_plain and any(_name_of(call) in _CONNECTING for call in calls):
        yield (
            function.lineno,
            "once this step sends a write with no key, it is not retried. State its effect=.",
        )


def _name_of(node: ast.expr) -> str:
    called = node.func if isinstance(node, ast.Call) else node
    return str(getattr(called, "id", None) or getattr(called, "attr", ""))


def _keywords(node: ast.expr) -> set[str | None]:
    return {keyword.arg for keyword in node.keywords} if isinstance(node, ast.Call) else set()
