"""What the environment, `.env` and the command line can set."""

from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    create_model,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from tailrace.config.providers import PROVIDERS


def _trimmed(value: object) -> object:
    return value.strip() or None if isinstance(value, str) else value


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Text = Annotated[str | None, BeforeValidator(_trimmed)]
Key = Annotated[SecretStr | None, BeforeValidator(_trimmed)]
Words = Annotated[list[str], NoDecode, BeforeValidator(_split)]
Networks = Annotated[list[IPv4Network | IPv6Network], NoDecode, BeforeValidator(_split)]


def _unprefixed(*variables: str) -> Any:
    return Field(default=None, validation_alias=AliasChoices(*variables))


def _provider_fields() -> dict[str, Any]:
    fields = {}
    for name, provider in PROVIDERS.items():
        fields[f"{name}_api_key"] = Key, _unprefixed(*provider.key_variables)
        fields[f"{name}_base_url"] = Text, _unprefixed(*provider.address_variables)
    return fields


if TYPE_CHECKING:
    _ProviderSettings = BaseSettings
else:
    _ProviderSettings = create_model("Providers", __base__=BaseSettings, **_provider_fields())


class Settings(_ProviderSettings):
    """A field `name` is read from `TAILRACE_NAME`; keys and base URLs have no prefix."""

    model_config = SettingsConfigDict(
        env_prefix="TAILRACE_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        validate_by_name=True,
    )

    host: str = "127.0.0.1"
    port: int = 8080
    config: Path | None = None
    data: Path = Path("data")
    database_url: Key = None
    database_connections: int = Field(default=5, ge=3)
    model: Text = None
    token: Key = None
    require_token: bool | None = None  # of local callers; by default, once a token exists
    fast_lane: bool = True
    mirror_sessions: bool | None = None
    graphs: dict[str, str] = Field(default_factory=dict)  # by agent name: `file.py:attr`
    cors_origins: Words = Field(default_factory=list)
    log_format: Literal["text", "json"] | None = None
    log_level: Annotated[
        Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)
    ] = "INFO"

    tavily_api_key: Key = _unprefixed("TAVILY_API_KEY")
    tavily_base_url: Text = _unprefixed("TAVILY_BASE_URL")

    heartbeat_seconds: PositiveFloat = 5
    disconnect_grace_seconds: PositiveFloat = 30
    shutdown_grace_seconds: PositiveFloat = 25
    provider_silence_seconds: PositiveFloat = 300
    lease_seconds: PositiveFloat = 15
    log_retention_days: PositiveFloat = 7

    max_body_bytes: PositiveInt = 32 * 2**20
    max_body_values: PositiveInt = 200_000
    max_file_bytes: PositiveInt = 20 * 2**20
    max_owner_file_bytes: PositiveInt = 2**30
    fetch_seconds: PositiveFloat = 20
    fetch_networks: Networks = Field(default_factory=list)  # private ones that URLs may reach
    max_live_runs: PositiveInt = 2000
    max_queued_runs: PositiveInt = 32

    def key_for(self, service: str) -> str | None:
        key: SecretStr | None = getattr(self, f"{service}_api_key")
        return key.get_secret_value() if key else None

    def base_url_for(self, service: str) -> str | None:
        url: str | None = getattr(self, f"{service}_base_url")
        return url
