"""Reference light that a person puts into the beam."""

import logging
from dataclasses import replace
from typing import Protocol, runtime_checkable

from drivers.device import Identity
from drivers.light import LightSource, LightStatus, check_power, least_power_mw
from drivers.lights.gate import Gate
from drivers.options import DriverContext, DriverOptions

logger = logging.getLogger(__name__)

TO_REFERENCE = "Switch the beam path to the reference light, with its attenuation in place"
TO_PUMP = "switch the beam path back to the pump"


@runtime_checkable
class HandOperated(Protocol):
    """`block`, `turn_off` and `close` never prompt, since making safe cannot wait for a person."""

    def withdraw(self) -> None:
        """Before another source shines, have this one taken out of the beam path, if it is in."""


class PromptLightOptions(DriverOptions):
    """A reference source with no remote control. A pump cannot be one: it must stop at once."""

    needs_operator = True

    serial: str = "unnamed"
    """Names the source in calibrations."""

    def open(self, context: DriverContext) -> "PromptLight":
        return PromptLight(self, context)


class PromptLight:
    """Asks for light when first unblocked, and for darkness when withdrawn.

    `block` and `turn_off` leave the light as it is, and `status` says so.
    """

    def __init__(self, options: PromptLightOptions, context: DriverContext) -> None:
        self.identity = Identity("Hand-operated light source", options.serial)
        self.max_power_mw = context.max_power_mw
        self._name = context.name
        self._ask = context.ask_operator
        self._gate = Gate()
        self._power_mw = 0.0
        self._shining_mw: float | None = None

    def status(self) -> LightStatus:
        is_shining = self._shining_mw is not None
        return LightStatus(self._gate.turned_on, not is_shining, self._power_mw)

    def set_power(self, power_mw: float) -> None:
        check_power(self._name, power_mw, self.max_power_mw)
        self._power_mw = power_mw
        self._ask_for_light()

    def turn_on(self, timeout_s: float) -> None:
        self._gate.turned_on = True
        self._ask_for_light()

    def turn_off(self) -> None:
        self._gate.unblocked = False
        self._gate.turned_on = self._shining_mw is not None

    def withdraw(self) -> None:
        if self._shining_mw is not None:
            self._ask(f"Stop the reference light, and {TO_PUMP}.")
            self._shining_mw = None
        self.turn_off()

    def block(self) -> None:
        self._gate.unblocked = False

    def unblock(self) -> None:
        self._gate.unblocked = True
        self._ask_for_light()

    def close(self) -> None:
        if self._shining_mw is not None:
            logger.warning("The reference light is still on. Stop it, and %s.", TO_PUMP)
        self._shining_mw = None
        self._gate.turned_on = False

    def _ask_for_light(self) -> None:
        if not self._gate.is_open() or self._shining_mw == self._power_mw:
            return
        setting = f"the reference source to {self._power_mw:.4g} mW."
        self._ask(
            f"{TO_REFERENCE}, and set {setting}" if self._shining_mw is None else f"Set {setting}"
        )
        self._shining_mw = self._power_mw


class HandSwitchedLight:
    """A remotely controlled reference source whose beam path, such as a flip mirror, is manual."""

    def __init__(self, source: LightSource, context: DriverContext) -> None:
        self._source = source
        self._ask = context.ask_operator
        self._in_path = False
        self.identity = source.identity
        self.max_power_mw = source.max_power_mw
        self.min_power_mw = least_power_mw(source)
        self.set_power = source.set_power
        self.turn_off = source.turn_off
        self.block = source.block
        self.unblock = source.unblock

    def status(self) -> LightStatus:
        status = self._source.status()
        # Out of the path it needs `turn_on` again, which is where the person is asked.
        return replace(status, emitting=status.emitting and (self._in_path or status.shining))

    def turn_on(self, timeout_s: float) -> None:
        if not self._in_path:
            self._ask(f"{TO_REFERENCE}.")
            self._in_path = True
        self._source.turn_on(timeout_s)

    def withdraw(self) -> None:
        self._source.block()
        if self._in_path:
            self._ask(f"{TO_PUMP.capitalize()}.")
            self._in_path = False

    def close(self) -> None:
        self._source.close()
        if self._in_path:
            self._in_path = False
            logger.warning("Before the next run, %s.", TO_PUMP)
