"""Choosing which of an agent's prompts is its instruction."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Instructions:
    """Selects the published prompt that is an agent's instruction, and fills in its variables."""

    key: str | None = None
    """The prompt's key. The default is the name of the agent or subagent."""
    variables: Mapping[str, object] = field(default_factory=dict)
    """A value for each placeholder that the prompt may have."""
