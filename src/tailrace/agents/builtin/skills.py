"""Skills, as the model meets them: a list in its prompt, and a tool that reads one."""

import logging
import posixpath
from collections.abc import Mapping, Sequence
from functools import partial

from tailrace.agents.builtin import prompts
from tailrace.agents.builtin.run_context import RunContext
from tailrace.config.file import LOAD_SKILL
from tailrace.db import Database
from tailrace.db.tables import skills
from tailrace.errors import ToolError
from tailrace.jsontext import Json
from tailrace.tools.skill_folder import MAIN_FILE
from tailrace.tools.tool import Tool

logger = logging.getLogger(__name__)


async def warn_of_unpublished(database: Database, agent: str, names: Sequence[str]) -> None:
    found = await database.read(skills.find, names)
    for name in names:
        if not (name in found and found[name].published):
            logger.warning(
                "The agent %s runs without the skill %s until it is published: "
                "tailrace skill add FOLDER --publish",
                agent,
                name,
            )


async def offer_skills(context: RunContext, names: Sequence[str]) -> None:
    """The versions are chosen now, so publishing one does not change a run that is under way."""
    found = await context.database.read(skills.find, names)
    drafts = context.scope.options.draft_skills
    chosen = {name: v for name, skill in found.items() if (v := skill.in_use(drafts=drafts))}
    if not chosen:
        return
    listed = (f"- {name}: {version.description}" for name, version in chosen.items())
    context.instructions.append("\n".join([prompts.SKILLS, *listed]))
    properties = {
        "name": {"type": "string", "enum": [*chosen]},
        "file": {"type": "string", "description": "Leave it out to get the instructions."},
    }
    context.offer(
        Tool(
            LOAD_SKILL,
            "Read a skill's instructions, or one of the files that they mention.",
            {"type": "object", "properties": properties, "required": ["name"]},
            partial(_load, context.database, chosen),
            idempotent=True,
        )
    )


async def _load(database: Database, chosen: Mapping[str, skills.Version], arguments: Json) -> str:
    if not (version := chosen.get(str(arguments.get("name")))):
        raise ToolError(f"There is no such skill. The skills are: {', '.join(chosen)}.")
    files = await database.read(skills.files, version)
    path = posixpath.normpath(str(arguments.get("file") or MAIN_FILE))
    others = ", ".join(name for name in files if name != MAIN_FILE)
    if path not in files:
        raise ToolError(f"The skill has no such file. Its files are: {others or 'none'}.")
    if path == MAIN_FILE and others:
        return f"{files[path]}\n\n{prompts.SKILL_FILES.format(files=others)}"
    return files[path]
