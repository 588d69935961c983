"""Base classes and field types shared by the config sections."""

from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    ValidationInfo,
)
from pydantic.networks import IPvAnyAddress


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)


def _resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve a relative `path` against the directory of the config file."""
    return ((info.context or {}).get("directory", Path()) / path.expanduser()).absolute()


def _parse_decimal_string(raw: object) -> object:
    return int(raw) if isinstance(raw, str) and raw.strip().isdecimal() else raw


ConfigPath = Annotated[Path, AfterValidator(_resolve_config_path)]
# Accepts 8080 and "8080", but not `true`, which lax validation would coerce to 1.
StrictInteger = Annotated[int, Field(strict=True), BeforeValidator(_parse_decimal_string)]
RegisterNumber = Annotated[StrictInteger, Field(ge=1, le=65535)]  # fits a 16-bit PLC register; 0 means none
Port = Annotated[StrictInteger, Field(ge=1, le=65535)]


class ListenerConfig(ConfigSection):
    enabled: bool = True
    host: IPvAnyAddress = Field(default="127.0.0.1")  # type: ignore[assignment]
    port: Port
    allow: list[IPvAnyNetwork] = Field(default=["127.0.0.0/8", "::1"])  # type: ignore[list-item]

    def _describe_unreachable_host(self) -> str:
        return f"no address in `allow` can reach {self.host}: list the peers' addresses there"
