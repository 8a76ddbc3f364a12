"""Exact statistics of threshold clicks, for a Poisson process of pairs over a background."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from sim_drivers.model.pairs import PairOptics


class Light(Protocol):
    """Any source as the camera sees it. Transmissions are images, with any leading axes."""

    def photons(self) -> Tensor:
        """The mean field: detected photons in each pixel, with no object."""

    def arrivals(self, transmission: Tensor | float = 1.0) -> Tensor:
        """a_i: pairs, or lone photons, of which at least one photon is detected in pixel i."""

    def pair_rates(self) -> Tensor:
        """g_ij: pairs detected in both pixel i and pixel j, with no object."""


@dataclass(frozen=True)
class Detection:
    """The Light of a pump spectrum."""

    optics: PairOptics
    spectrum: Tensor
    peak_photons: Tensor  # detected in a perfectly phase-matched pixel, in one shot
    efficiency: Tensor  # the chance that a photon passes the optics and the threshold

    def photons(self) -> Tensor:
        return self.peak_photons[..., None, None] * self.optics.mean_field(self.spectrum)

    def arrivals(self, transmission: Tensor | float = 1.0) -> Tensor:
        doubles = self._pair_scale * self.optics.same_pixel_pairs(self.spectrum)
        return transmission * (self.photons() - transmission * doubles)

    def pair_rates(self, transmission: Tensor | None = None) -> Tensor:
        rates = self._pair_scale * self.optics.pair_rates(self.spectrum)
        if transmission is None:
            return rates
        flat = transmission.flatten(-2)
        return rates * flat[..., :, None] * flat[..., None, :]

    def sum_image(
        self, smear_reach: int = 0, bins: tuple[slice, slice] = (slice(None), slice(None))
    ) -> Tensor:
        return self._pair_scale * self.optics.sum_image(self.spectrum, smear_reach, bins)

    @property
    def _pair_scale(self) -> Tensor:
        return (self.peak_photons * self.efficiency)[..., None, None]


def click_means(arrivals: Tensor, background: Tensor | float) -> Tensor:
    """The click probability of each pixel, over a background click probability."""
    return 1 - (1 - background) * torch.exp(-arrivals)


def click_covariance(means: Tensor, pair_rates: Tensor) -> Tensor:
    """… × pixels × pixels."""
    silent = 1 - means.flatten(-2)
    between = silent[..., :, None] * silent[..., None, :] * torch.expm1(pair_rates)
    return between + torch.diag_embed(silent * (1 - silent))
