"""The `outputs` section: the protocols that deliver verdicts."""

import socket
from importlib.util import find_spec
from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyAddress, PositiveFloat, model_validator

from linesvc.config.base import ConfigPath, ConfigSection, ListenerConfig, Port, StrictInteger
from linesvc.errors import ConfigError

ModbusWord = Annotated[StrictInteger, Field(ge=0, le=0xFFFF)]

LogixTag = Annotated[str, Field(pattern=r"^(Program:[A-Za-z_]\w*\.)?[A-Za-z_]\w*$", max_length=90)]

# By key under `outputs`, which is also the name of the extra.
EXTRA_MODULES = {"opcua": "asyncua", "s7": "snap7", "logix": "pylogix", "mqtt": "paho"}


def require_extra(name: str) -> None:
    if not find_spec(EXTRA_MODULES[name]):
        raise ConfigError(
            f"outputs.{name} needs an extra: run `pip install '.[{name}]'` in linesvc's source directory"
        )


class NetworkOutputConfig(ListenerConfig):
    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"

    @model_validator(mode="after")
    def _validate_allowlist(self) -> Self:
        reachable_networks = [
            network
            for network in self.allow
            if (network.version == self.host.version or str(self.host) == "::")
            and (self.host.is_loopback or self.host.is_unspecified or not network.is_loopback)
        ]
        if self.enabled and not reachable_networks:
            raise ValueError(self._describe_unreachable_host())
        return self


class CurveConfig(ConfigSection):
    secret_key: ConfigPath
    clients: list[ConfigPath] = Field(min_length=1)


class ZeroMqConfig(NetworkOutputConfig):
    port: Port = 5556
    curve: CurveConfig | None = None


class ModbusConfig(NetworkOutputConfig):
    port: Port = 5020
    unit: StrictInteger = Field(default=1, ge=1, le=247)
    plc_timeout_ms: float = Field(default=2000, ge=100)


class AsciiTcpConfig(NetworkOutputConfig):
    enabled: bool = False
    port: Port = 5021
    stream: bool = True


class OpcUaSecurityConfig(ConfigSection):
    certificate: ConfigPath
    private_key: ConfigPath
    clients: list[ConfigPath] = Field(min_length=1)


class OpcUaConfig(NetworkOutputConfig):
    enabled: bool = False
    port: Port = 4840
    security: OpcUaSecurityConfig | None = None

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        if self.enabled and not self.host.is_loopback and not self.security:
            raise ValueError(f"OPC UA on {self.host} needs `security`: see `linesvc keys opcua --help`")
        return self


class PlcClientConfig(ConfigSection):
    enabled: bool = False
    host: IPvAnyAddress | None = None
    port: Port
    poll_ms: float = Field(default=10, ge=1, le=200)
    reply_ms: float = Field(default=400, ge=10, le=500)  # five requests must fit in the supervisor's timeout
    plc_timeout_ms: float = Field(default=2000, ge=100)

    @model_validator(mode="after")
    def _validate_host(self) -> Self:
        if self.enabled and (not self.host or self.host.version != 4):
            raise ValueError("give `host`, the PLC's IPv4 address")
        return self


class S7Config(PlcClientConfig):
    port: Port = 102
    rack: StrictInteger = Field(default=0, ge=0, le=7)
    slot: StrictInteger = Field(default=1, ge=0, le=31)
    db: StrictInteger = Field(default=100, ge=1, le=65535)


class LogixConfig(PlcClientConfig):
    port: Port = 44818
    slot: StrictInteger = Field(default=0, ge=0, le=255)
    command_tag: LogixTag = "Linesvc_Tx"
    status_tag: LogixTag = "Linesvc_Rx"

    @model_validator(mode="after")
    def _validate_distinct_tags(self) -> Self:
        if self.command_tag.lower() == self.status_tag.lower():
            raise ValueError(f"command_tag and status_tag must differ, but both are {self.command_tag}")
        return self


class MqttTlsConfig(ConfigSection):
    ca_certificate: ConfigPath | None = None  # None for the system's trust store
    certificate: ConfigPath | None = None  # of this client
    private_key: ConfigPath | None = None

    @model_validator(mode="after")
    def _validate_key_pair(self) -> Self:
        if self.private_key and not self.certificate:
            raise ValueError("`private_key` requires `certificate`")
        return self


class MqttConfig(ConfigSection):
    enabled: bool = False
    host: str = Field(default="127.0.0.1", pattern=r"^[\w:][\w.:-]*$", max_length=253)
    port: Port | None = None
    line: str = Field(
        default_factory=socket.gethostname,
        pattern=r"^[^/+#\x00-\x1f\x7f-\x9f]+$",
        max_length=100,
        coerce_numbers_to_str=True,
    )
    username: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    password: str | None = Field(default=None, repr=False)
    tls: MqttTlsConfig | bool | None = None
    max_queued: StrictInteger = Field(default=500_000, ge=1, le=100_000_000)

    @property
    def tls_settings(self) -> MqttTlsConfig | None:
        return MqttTlsConfig() if self.tls is True else self.tls or None

    @property
    def broker_port(self) -> int:
        return self.port or (8883 if self.tls else 1883)

    @model_validator(mode="after")
    def _validate_login(self) -> Self:
        if self.password and not self.username:
            raise ValueError("`password` requires `username`")
        if self.password and self.tls is None and self.host not in ("127.0.0.1", "::1", "localhost"):
            raise ValueError(f"a password for {self.host} needs `tls`; `tls: false` sends it unencrypted")
        return self


class RemoteIoConfig(ConfigSection):
    host: IPvAnyAddress
    port: Port = 502
    unit: StrictInteger = Field(default=1, ge=0, le=255)
    pass_coil: ModbusWord
    ready_coil: ModbusWord
    spare_coil: ModbusWord
    readback_offset: ModbusWord = 0  # from a coil's write address to its read address
    watchdog_ms: float = Field(ge=100, le=5000)
    reply_ms: float = Field(default=50, ge=1, le=500)
    setup: list[tuple[ModbusWord, ModbusWord]] = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_distinct_coils(self) -> Self:
        if len({self.pass_coil, self.ready_coil, self.spare_coil}) < 3:
            raise ValueError("pass_coil, ready_coil and spare_coil must all differ")
        if (address := max(self.pass_coil, self.ready_coil, self.spare_coil) + self.readback_offset) > 0xFFFF:
            raise ValueError(f"readback_offset gives the address {address}, maximum 65535")
        return self


class DigitalIoConfig(ConfigSection):
    enabled: bool = False
    through: Literal["camera", "module"] = "camera"
    window_ms: tuple[Annotated[float, Field(ge=0)], PositiveFloat] | None = None
    pulse_ms: float = Field(default=20, ge=1, le=1000)
    module: RemoteIoConfig | None = None

    @model_validator(mode="after")
    def _validate_module_and_window(self) -> Self:
        if not self.enabled:
            return self
        if (self.through == "module") != (self.module is not None):
            raise ValueError("`through: module` requires the `module` section, and vice versa")
        if self.window_ms is None:
            raise ValueError("give `window_ms: [from, to]`, the interval after a trigger for the PASS pulse")
        max_pulse_ms = self.pulse_ms + (self.module.reply_ms if self.module else 0)
        if self.window_ms[1] - self.window_ms[0] <= max_pulse_ms:
            raise ValueError(f"`window_ms` must span more than the {max_pulse_ms:g} ms that a pulse can take")
        return self


class OutputsConfig(ConfigSection):
    zeromq: ZeroMqConfig = Field(default_factory=ZeroMqConfig)
    modbus: ModbusConfig = Field(default_factory=ModbusConfig)
    lines: AsciiTcpConfig = Field(default_factory=AsciiTcpConfig)
    opcua: OpcUaConfig = Field(default_factory=OpcUaConfig)
    wire: DigitalIoConfig = Field(default_factory=DigitalIoConfig)
    s7: S7Config = Field(default_factory=S7Config)
    logix: LogixConfig = Field(default_factory=LogixConfig)
    mqtt: MqttConfig = Field(default_factory=MqttConfig)
    # The PLC's number for each labelled defect kind.
    defect_kinds: dict[str, Annotated[StrictInteger, Field(ge=1, le=0x7FFF)]] = Field(default_factory=dict)

    def check_extras(self) -> None:
        """Raise `ConfigError` if an enabled output's library is not installed."""
        for name in EXTRA_MODULES:
            if getattr(self, name).enabled:
                require_extra(name)
