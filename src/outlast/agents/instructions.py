"""Which prompt of an agent's catalogue is its instruction."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Instructions:
    key: str | None = None
    """By default the agent's name."""
    variables: Mapping[str, object] = field(default_factory=dict)
    """A value for each placeholder that the prompt may have."""
