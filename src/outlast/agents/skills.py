"""Skills: folders with a `SKILL.md`. A model sees only a skill's description until it loads it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from outlast.agents.built_in.contents import content_of
from outlast.agents.tool_context import current_folder, require_areas
from outlast.agents.tools import AnyTool, tool
from outlast.core.errors import FatalError, UsageError
from outlast.core.files import File, plain_name
from outlast.core.key_prefixes import SKILLS

MAX_SKILLS = 200

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)


class Skill:
    """Instructions and files that a model can load when it needs them.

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


Skills = Sequence[Skill | str | os.PathLike[str]]


def skills_in(given: Skills, beside: Path) -> list[Skill]:
    """Read skills. A path is a skill's folder or a folder of them, and may begin at `beside`."""
    if not isinstance(given, list | tuple):
        raise UsageError("skills= takes a list of folders.")
    skills: list[Skill] = []
    for each in given:
        if isinstance(each, Skill):
            skills.append(each)
        elif (beside / each / "SKILL.md").is_file():
            skills.append(Skill(beside / each))
        elif inner := sorted((beside / each).glob("*/SKILL.md")):
            skills += (Skill(file.parent) for file in inner)
        else:
            raise UsageError(f"There is no SKILL.md in {beside / each}, or in its folders.")
    return skills


def skill_tools(skills: Sequence[Skill]) -> list[AnyTool]:
    by_name: dict[str, Skill] = {}
    for skill in skills:
        if (first := by_name.setdefault(skill.name, skill)).folder != skill.folder:
            raise UsageError(
                f"{first.folder} and {skill.folder} are both the skill '{skill.name}'."
            )
    if len(by_name) > MAX_SKILLS:
        raise UsageError(f"A model may be given {MAX_SKILLS} skills at most.")

    async def load_skill(name: str, path: str = "SKILL.md") -> str | File:
        if name not in by_name:
            raise FatalError(f"The skills are: {', '.join(by_name)}.")
        return await _loaded(by_name[name], path)

    listed = "".join(f"\n- {name}: {skill.description}" for name, skill in by_name.items())
    load_skill.__doc__ = f"Read a skill before doing what it is about, or one of its files.{listed}"
    return [tool(effect="read")(load_skill)] if skills else []


async def _loaded(skill: Skill, path: str) -> str | File:
    from outlast.projects.folder import MAX_TEXT_BYTES, ProjectFolder

    source = ProjectFolder(skill.folder)
    if any(part.startswith(".") for part in PurePosixPath(path).parts):
        raise FatalError(f"The skill has no file {path!r:.200}.")
    content = await content_of(path, await source._bytes(path))
    if path != "SKILL.md":
        return content
    every = [f for f in await source.snapshot() if f.path != path and "/." not in f"/{f.path}"]
    told = f"\n\n[Its other files: {', '.join(file.path for file in every)}]" * bool(every)
    if every and require_areas("A skill").has_sandbox:  # So that its scripts can be run.
        folder, home = current_folder(), f"{SKILLS}/{plain_name(skill.name)}"
        for file in (each for each in every if each.size <= MAX_TEXT_BYTES):
            await folder.write(f"{home}/{file.path}", [await source._bytes(file.path)])
        told += f"\n[They are also in {home}.]"
    return f"{content}{told}"
