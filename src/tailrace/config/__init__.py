from tailrace.config.file import AgentConfig, Config, load_config
from tailrace.config.settings import Settings

__all__ = ["AgentConfig", "Config", "Settings", "load_config"]
