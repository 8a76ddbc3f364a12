"""The twin of each light source."""

from dataclasses import replace
from typing import Any

from drivers.free_light import FieldSetting
from drivers.light import LightStatus, check_power
from sim_drivers.twins.world import Beam, World

DEFAULT_CEILING_MW = 50.0


class TwinLight:
    def __init__(self, world: World, beam: Beam, max_power_mw: float | None = None) -> None:
        self._world, self._beam = world, beam
        self.identity = world.identity(f"{beam} laser")
        self.max_power_mw = max_power_mw or DEFAULT_CEILING_MW
        self._status = LightStatus(emitting=False, blocked=True, power_mw=0.0)

    def status(self) -> LightStatus:
        return self._status

    def set_power(self, power_mw: float) -> None:
        check_power(f"{self._beam} laser", power_mw, self.max_power_mw)
        if self._beam == "pump":
            self._world.check_low_gain(power_mw)
        self._change(power_mw=power_mw)

    def turn_on(self, timeout_s: float) -> None:
        self._change(emitting=True)

    def turn_off(self) -> None:
        self._change(emitting=False)

    def block(self) -> None:
        self._change(blocked=True)

    def unblock(self) -> None:
        self._change(blocked=False)

    def close(self) -> None:
        self._change(emitting=False, blocked=True)

    def _change(self, **changes: Any) -> None:
        with self._world.changing():
            self._status = replace(self._status, **changes)
            self._world.power_mw[self._beam] = self._status.power_mw * self._status.shining


class TwinFreeLight(TwinLight):
    def program(self, setting: FieldSetting) -> None:
        self._world.program(self._beam, setting)
