"""The EPC's settings: the model's defaults, then `epc.toml`, then `--set`."""

from typing import Annotated

import msgspec

from epc_server.folder.dashboard_settings import DashboardSettings
from fleetlink.config.address import BrokerAddress
from fleetlink.config.fleet import FleetSettings
from fleetlink.config.settings import Positive, Section
from fleetlink.transport import topics


class Broker(Section, frozen=True):
    address: str = "mqtts://127.0.0.1:8883"
    """What the cars dial. A [clustered broker](cluster.md) is `mqtts+cluster://HOST,HOST,HOST:PORT`."""
    embedded: bool = True
    """Whether `epc-server start` runs the broker itself."""
    bind: str = "127.0.0.1"
    """The address on which the broker listens. `0.0.0.0` is every interface."""

    def __post_init__(self) -> None:
        if BrokerAddress.parse(self.address).nodes and self.embedded:
            raise ValueError("the embedded broker is no cluster. Set embedded = false")


class Storage(Section, frozen=True):
    history_mb: Positive = 512.0
    """The size of the old versions that are kept for `rollback` and `export`."""
    log_mb: Positive = 500.0
    """The size of the event log. Its older half is compressed, and beyond this size the oldest lines go."""


class Intake(Section, frozen=True):
    workers: Annotated[int, msgspec.Meta(ge=0, le=len(topics.INTAKE_WORKERS))] = 0
    """How many [intake workers](scale.md) to start on this machine. With 0 the EPC's process does it all.
    With `cluster`, how many of its workers to use, and 0 is all."""
    cluster: str = ""
    """The scheduler of a running Dask cluster, as `tls://HOST:PORT`. Its key is `keys/cluster.key`."""

    @property
    def has_workers(self) -> bool:
        return bool(self.workers or self.cluster.strip())


class EpcSettings(FleetSettings, frozen=True):
    broker: Broker = Broker()
    intake: Intake = Intake()
    storage: Storage = Storage()
    dashboard: DashboardSettings = DashboardSettings()

    def for_cars(self) -> FleetSettings:
        return FleetSettings(
            **{field.name: getattr(self, field.name) for field in msgspec.structs.fields(FleetSettings)}
        )
