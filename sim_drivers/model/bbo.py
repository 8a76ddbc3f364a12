"""Degenerate type-I phase matching (e → o + o) in BBO."""

import math
from dataclasses import dataclass

PUMP_WAVELENGTH_UM = 0.355


def ordinary_index(wavelength_um: float) -> float:
    return math.sqrt(2.7359 + 0.01878 / (wavelength_um**2 - 0.01822) - 0.01354 * wavelength_um**2)


def extraordinary_index(wavelength_um: float) -> float:
    return math.sqrt(2.3753 + 0.01224 / (wavelength_um**2 - 0.01667) - 0.01516 * wavelength_um**2)


@dataclass(frozen=True)
class Crystal:
    """A crystal cut for collinear pairs."""

    length_um: float
    pump_wavelength_um: float = PUMP_WAVELENGTH_UM

    @property
    def signal_index(self) -> float:
        return ordinary_index(2 * self.pump_wavelength_um)

    @property
    def pump_rad_per_um(self) -> float:
        return 2 * math.pi * self.signal_index / self.pump_wavelength_um

    @property
    def cut_angle_rad(self) -> float:
        """Between the pump and the optic axis, where the pump's index equals the signal's."""
        offset = self.signal_index**-2 - ordinary_index(self.pump_wavelength_um) ** -2
        return math.asin(math.sqrt(offset / self._birefringence))

    @property
    def walk_off_rad(self) -> float:
        """As a slope, which is how it enters the phase mismatch."""
        return self.signal_index**2 * self._birefringence * math.sin(2 * self.cut_angle_rad) / 2

    def detuning_rad_per_um(self, turn_rad: float) -> float:
        """Δk₀ after a small internal turn away from the cut angle. Below zero a ring opens."""
        return -self.pump_rad_per_um * self.walk_off_rad * turn_rad

    @property
    def _birefringence(self) -> float:
        wavelength_um = self.pump_wavelength_um
        return extraordinary_index(wavelength_um) ** -2 - ordinary_index(wavelength_um) ** -2
