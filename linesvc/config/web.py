"""The `web` section: the HTTP server of the operator page."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from linesvc.config.base import ConfigPath, ConfigSection, ListenerConfig, Port

HostName = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]*$")]


class TlsConfig(ConfigSection):
    certificate: ConfigPath
    private_key: ConfigPath


class WebConfig(ListenerConfig):
    port: Port = 8080
    tls: TlsConfig | None = None
    proxy: bool = False  # the peers in `allow` are TLS-terminating reverse proxies
    names: list[HostName] = Field(default_factory=list)  # in addition to localhost and IP addresses
    session_hours: float = Field(default=12, gt=0, le=24 * 366)

    @model_validator(mode="after")
    def _validate_remote_access(self) -> Self:
        if self.enabled and not self.host.is_loopback:
            if not (self.tls or self.proxy):
                raise ValueError(f"the page on {self.host} needs `tls`, or `proxy: true` behind a TLS proxy")
            if all(network.is_loopback for network in self.allow):
                raise ValueError(self._describe_unreachable_host())
        return self
