"""A to-do list, which clients find in the shared state."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from outlast.agents.tool_context import session_state
from outlast.agents.tools import tool

KEY = "todos"
MAX_TODOS = 200


@dataclass
class Todo:
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


@tool(effect="idempotent")
async def write_todos(todos: Annotated[list[Todo], Field(max_length=MAX_TODOS)]) -> str:
    """Plan work that has several steps, and update the plan as you go. Replaces the list."""
    await session_state.set(KEY, todos)
    return f"{sum(todo.status == 'completed' for todo in todos)} of {len(todos)} are completed."
