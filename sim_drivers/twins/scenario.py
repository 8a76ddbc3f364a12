"""Loss and background set outright, in place of the hidden parameters that would lead to them."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chndtr, ndtr

from sim_drivers.twins.truth import Truth

HIGHEST_CLICK_PROBABILITY = 0.999


@dataclass(frozen=True, eq=False)
class Scenario:
    photon_loss: float | None = None  # the share of all photons that make no click
    background: NDArray[np.float64] | None = None  # each pixel's click probability in the dark
    # The settings at which the background gives those probabilities.
    frame_rate_hz: float = 56.0
    em_gain: int = 300
    threshold_sigmas: float = 3.0

    def __str__(self) -> str:
        """What it adds to a bench's serial number."""
        loss = "" if self.photon_loss is None else f"loss {self.photon_loss}"
        return (
            loss if self.background is None else f"{loss} {zlib.crc32(self.background.tobytes())}"
        )

    def stray_electrons_per_s(self, truth: Truth) -> NDArray[np.float64] | None:
        """The light that gives this background. Its map is centred on the sensor, and repeats."""
        if self.background is None:
            return None
        rows, columns = (
            (np.arange(side) - side // 2 + own // 2) % own
            for side, own in zip(truth.sensor_pixels, self.background.shape, strict=True)
        )
        wanted = self.background[np.ix_(rows, columns)].clip(0, HIGHEST_CLICK_PROBABILITY)
        electrons = np.linspace(0, 12, 1200)
        reached = np.interp(wanted, self._click_probability(truth, electrons), electrons)
        return np.maximum(reached - truth.clock_induced_electrons, 0) * self.frame_rate_hz

    def _click_probability(
        self, truth: Truth, electrons: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """A Poisson number of electrons, each amplified exponentially, is a noncentral χ²."""
        sigmas, gain = self.threshold_sigmas, self.em_gain / truth.electrons_per_count
        threshold = sigmas * truth.read_noise_counts / gain
        return np.asarray(
            chndtr(2 * electrons, 2, 2 * threshold) + ndtr(-sigmas) * np.exp(-electrons)
        )
