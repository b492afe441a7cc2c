"""The contents of `tailrace.toml`."""

import tomllib
from pathlib import Path

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from tailrace.errors import ConfigError

DEFAULT_PATH = Path("tailrace.toml")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ModelsConfig(Section):
    aliases: dict[str, str] = {}
    context_windows: dict[str, PositiveInt] = {}


class AgentConfig(Section):
    description: str = ""
    model: str | None = None
    instructions: str | None = None
    tools: list[str] = []
    max_steps: PositiveInt = 16
    graph: str | None = None
    resume_after_crash: bool = False


class Config(Section):
    default_agent: str = "agent"
    models: ModelsConfig = ModelsConfig()
    agents: dict[str, AgentConfig] = {
        "agent": AgentConfig(description="Researches questions on the web.", tools=["web"])
    }


def load_config(path: Path | None) -> Config:
    if path is None and not DEFAULT_PATH.exists():
        return Config()
    path = path or DEFAULT_PATH
    try:
        return Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        mistakes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise ConfigError(f"{path}: {'; '.join(mistakes)}") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read as TOML in UTF-8: {error}") from None
