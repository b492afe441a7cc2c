"""Reads a skill in the Agent Skills format: a folder with `SKILL.md` and its reference files."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.config.file import SKILL_NAME, SKILL_NAME_RULE
from tailrace.errors import ConfigError
from tailrace.jsontext import well_formed

MAIN_FILE = "SKILL.md"
MAX_DESCRIPTION_LENGTH = 1024
MAX_FILES = 500
MAX_BYTES = 5 * 2**20
_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass
class SkillFolder:
    name: str
    description: str
    files: dict[str, str]  # by relative path; SKILL.md is without its front matter
    warnings: list[str] = field(default_factory=list)


def read_skill(path: Path) -> SkillFolder:
    """`path` is the folder, or its SKILL.md."""
    main = path / MAIN_FILE if path.is_dir() else path
    try:
        if main.name != MAIN_FILE or not main.is_file():
            raise ConfigError(f"{path} is not a skill. Name a folder that has a {MAIN_FILE}.")
        skill = _parse(main)
        _add_references(skill, main.parent.resolve())
    except OSError as error:
        raise ConfigError(f"{error.filename} cannot be read: {error.strerror}.") from None
    if (folder := main.parent.resolve().name) != skill.name:
        skill.warnings.append(f"Its folder is called {folder!r}, but its name is {skill.name!r}.")
    return skill


def _parse(main: Path) -> SkillFolder:
    if (text := _text_of(main)) is None:
        raise ConfigError(f"{main} is not UTF-8 text of at most 5 MB. Save it as UTF-8.")
    if not (found := _FRONT_MATTER.match(text)):
        raise ConfigError(f"{main} must start with `name` and `description` between two --- lines.")
    fields = _fields(main, found[1])
    name, description = fields.get("name", ""), " ".join(fields.get("description", "").split())
    if not SKILL_NAME.fullmatch(name):
        raise ConfigError(f"{main}: name: {name!r} cannot be a skill's name. {SKILL_NAME_RULE}")
    if not 0 < len(description) <= MAX_DESCRIPTION_LENGTH:
        raise ConfigError(
            f"{main}: description: Say when to use the skill, "
            f"in 1 to {MAX_DESCRIPTION_LENGTH} characters."
        )
    return SkillFolder(name, well_formed(description), {MAIN_FILE: text[found.end() :].strip()})


def _fields(main: Path, front_matter: str) -> dict[str, str]:
    import yaml

    try:
        # This loader builds no objects, and leaves `no` and `2024` as text.
        fields = yaml.load(front_matter.replace("\xa0", " "), yaml.BaseLoader)
    except yaml.reader.ReaderError:
        raise ConfigError(f"{main}: Its front matter has a control character. Remove it.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ConfigError(
            f"{main}{f', line {mark.line + 1}' if mark else ''}: This is not valid YAML. "
            "Put quotes around a value that has a colon, and indent with spaces."
        ) from None
    pairs = fields.items() if isinstance(fields, dict) else ()
    return {key: value.strip() for key, value in pairs if isinstance(value, str)}


def _add_references(skill: SkillFolder, folder: Path) -> None:
    size = 0
    for file in sorted(folder.rglob("*")):
        relative = file.relative_to(folder)
        hidden = any(part.startswith((".", "__pycache__")) for part in relative.parts)
        if hidden or not file.is_file() or relative == Path(MAIN_FILE):
            continue
        if not file.resolve().is_relative_to(folder):
            skill.warnings.append(f"{relative} is left out: it links to outside the folder.")
        elif (text := _text_of(file)) is None:
            skill.warnings.append(f"{relative} is left out: it is not UTF-8 text of at most 5 MB.")
        else:
            skill.files[well_formed(relative.as_posix())] = text
            size += file.stat().st_size
        if len(skill.files) > MAX_FILES or size > MAX_BYTES:
            raise ConfigError(f"{folder} is too large. A skill has up to {MAX_FILES} files, 5 MB.")


def _text_of(file: Path) -> str | None:
    try:
        text = file.read_text(encoding="utf-8-sig") if file.stat().st_size <= MAX_BYTES else None
    except UnicodeDecodeError:
        return None
    return None if text is None or "\0" in text else text
