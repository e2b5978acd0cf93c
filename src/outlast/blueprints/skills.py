"""Skills: folders with a `SKILL.md`. A model sees only a skill's description until it loads it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from outlast.agents.tools import AnyTool, tool
from outlast.core.errors import FatalError, UsageError

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)


class Skill:
    """Instructions and files that the model of an agent step can load when it needs them.

    Args:
        folder: A folder with a `SKILL.md`. That file starts with YAML front matter that has a
            `description`, and optionally a `name`. The default name is the folder's name.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        import yaml

        self.folder = Path(folder).resolve()
        try:
            found = _FRONT_MATTER.match((self.folder / "SKILL.md").read_text(encoding="utf-8-sig"))
            about = dict(yaml.load(found[1] if found else "{}", yaml.BaseLoader))
            self.name = str(about.get("name", self.folder.name))
            self.description = str(about["description"])
        except KeyError:
            raise UsageError(
                f"{self.folder}/SKILL.md has no description in its front matter."
            ) from None
        except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
            raise UsageError(f"{self.folder}/SKILL.md cannot be read: {error}") from None


def skill_tools(skills: Sequence[Skill]) -> list[AnyTool]:
    by_name = {skill.name: skill for skill in skills}

    async def load_skill(name: str, path: str = "SKILL.md") -> str:
        from outlast.projects.folder import ProjectFolder

        if name not in by_name:
            raise FatalError(f"The skills are: {', '.join(by_name)}.")
        text = await (folder := ProjectFolder(by_name[name].folder)).read(path)
        assets = [file.path for file in await folder.snapshot() if file.path != "SKILL.md"]
        return (
            f"{text}\n\n[Its other files: {', '.join(assets)}]"
            if assets and path == "SKILL.md"
            else text
        )

    listed = "".join(f"\n- {skill.name}: {skill.description}" for skill in skills)
    load_skill.__doc__ = f"Read a skill before doing what it is about, or one of its files.{listed}"
    return [tool(effect="read")(load_skill)] if skills else []
