"""What all devices share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Identity:
    """Which device this is. Calibrations belong to the model, serial number and `simulated`."""

    model: str
    serial: str
    simulated: bool = False
    versions: Mapping[str, str] = field(default_factory=dict)


class Device(Protocol):
    @property
    def identity(self) -> Identity: ...

    def close(self) -> None:
        """Leave the device safe and release it. Closing twice does no harm."""
