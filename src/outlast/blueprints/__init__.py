"""Blueprints: stages of steps, routed by outcomes, in which code and agents take turns."""

from outlast.agents.skills import Skill
from outlast.blueprints.access import Access, SavedWait, ToolAccess, agent_access
from outlast.blueprints.topology import AgentStep, Blueprint, CodeStep, End, Stage
from outlast.core.artifacts import (
    AppendRecord,
    Artifact,
    CreateArtifact,
    RemoveArtifact,
    RemoveRecord,
    ReplaceArtifact,
    StoredRecord,
)

__all__ = [
    "Access",
    "AgentStep",
    "AppendRecord",
    "Artifact",
    "Blueprint",
    "CodeStep",
    "CreateArtifact",
    "End",
    "RemoveArtifact",
    "RemoveRecord",
    "ReplaceArtifact",
    "SavedWait",
    "Skill",
    "Stage",
    "StoredRecord",
    "ToolAccess",
    "agent_access",
]
