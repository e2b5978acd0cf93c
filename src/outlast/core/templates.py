"""Prompt templates: `{{name}}`, and nothing else."""

import re
from collections.abc import Collection, Mapping

from outlast.core.errors import OutlastError

_PLACEHOLDER = re.compile(r"\{\{[ \t]*(\w(?:[\w .|-]{0,62}\w)?)[ \t]*\}\}")
"""Matches anything that looks like a placeholder, even `{{first-name}}`, so none stays unfilled."""


def placeholders(template: str, *, except_for: Collection[str] = ()) -> list[str]:
    return [n for n in dict.fromkeys(_PLACEHOLDER.findall(template)) if n not in except_for]


def render(template: str, variables: Mapping[str, object]) -> str:
    """Fill in the placeholders in one pass, so a value that looks like a placeholder stays text."""
    if missing := placeholders(template, except_for=variables):
        problem = f"The prompt needs a value for {', '.join(map(repr, missing))}."
        raise OutlastError("prompt_variable_missing", problem)
    return _PLACEHOLDER.sub(lambda found: str(variables[found[1]]), template)
