from tailrace.config.file import AgentConfig, Config, check_agent_name
from tailrace.config.loading import load_config
from tailrace.config.settings import Settings

__all__ = ["AgentConfig", "Config", "Settings", "check_agent_name", "load_config"]
