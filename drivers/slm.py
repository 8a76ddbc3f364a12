"""A phase-only spatial light modulator, driven in raw grey levels."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from drivers.device import Device
from drivers.errors import RequestRefused

GreyLevels = NDArray[np.uint8] | NDArray[np.uint16]


@dataclass(frozen=True, eq=False)
class Panel:
    """The data sheet of an SLM."""

    shape: tuple[int, int]  # rows, columns
    pitch_um: float
    levels: int  # 256 for 8 bits
    levels_per_wave: float  # the nominal number of grey levels in 2π at the pump's wavelength
    settle_s: float
    # The maker's flatness correction, as a phase that grows with the grey level. The driver never
    # applies it: the application adds it to each pattern before that becomes grey levels.
    correction_rad: NDArray[np.float32] | None = None

    @property
    def dtype(self) -> type[np.uint8] | type[np.uint16]:
        return np.uint8 if self.levels <= 256 else np.uint16

    def check(self, levels: GreyLevels) -> None:
        """Refuse an image that the panel would crop, wrap or misread."""
        if levels.shape != self.shape or levels.dtype != self.dtype or levels.max() >= self.levels:
            raise RequestRefused(
                f"The SLM takes {self.shape[0]}×{self.shape[1]} grey levels below {self.levels} "
                f"as {np.dtype(self.dtype)}, not {levels.dtype} of shape {levels.shape} "
                f"reaching {levels.max()}."
            )


class Slm(Device, Protocol):
    @property
    def panel(self) -> Panel: ...

    def show(self, levels: GreyLevels) -> None:
        """Write these levels unchanged. Returns at once: the liquid crystal has yet to settle."""

    def shown(self) -> GreyLevels:
        """The levels last written. An SLM opens showing level 0."""
