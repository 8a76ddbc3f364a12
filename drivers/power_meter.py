"""A power meter that watches the pump."""

from typing import Protocol

from drivers.device import Device


class PowerMeter(Device, Protocol):
    def read_mw(self) -> float:
        """A fresh reading. Over range it is an error, never a number."""
