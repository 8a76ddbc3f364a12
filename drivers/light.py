"""A light source: the 355 nm pump laser or the coherent 710 nm reference."""

from dataclasses import dataclass
from typing import Protocol

from drivers.device import Device
from drivers.errors import RequestRefused


@dataclass(frozen=True)
class LightStatus:
    """As read back from the device."""

    emitting: bool
    blocked: bool
    power_mw: float  # the setpoint
    key_on: bool = True
    interlock_closed: bool = True
    warming_up: bool = False
    fault: str | None = None

    @property
    def shining(self) -> bool:
        return self.emitting and not self.blocked


class LightSource(Device, Protocol):
    """Opens blocked. Light reaches the bench only after both `turn_on` and `unblock`."""

    @property
    def max_power_mw(self) -> float:
        """The ceiling."""

    def status(self) -> LightStatus: ...

    def set_power(self, power_mw: float) -> None:
        """Change the setpoint, without unblocking. Above the ceiling it is refused, not clipped."""

    def turn_on(self, timeout_s: float) -> None:
        """Start emission and wait out the warm-up. Needs the key and a closed interlock."""

    def turn_off(self) -> None: ...

    def block(self) -> None:
        """Stop the beam quickly. Any thread may call this, whatever else the source is doing."""

    def unblock(self) -> None: ...


def least_power_mw(light: LightSource) -> float:
    """A source that cannot be dimmed all the way to zero says so with a `min_power_mw`."""
    return float(getattr(light, "min_power_mw", 0.0))


def check_power(name: str, power_mw: float, max_power_mw: float) -> None:
    """Refuse a power that is negative, not a number, or above the ceiling."""
    if not 0 <= power_mw <= max_power_mw:
        raise RequestRefused(
            f"The {name} was asked for {power_mw:g} mW, outside 0 to {max_power_mw:g} mW. "
            "Ask for less light, or raise max_power_mw if the bench can take it."
        )
