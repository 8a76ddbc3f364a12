"""Two sources with more freedom than SPDC, both aligned to the camera's pixels.

Structured light is a Gaussian beam behind a phase-only SLM, seen in the Fourier plane. The ideal
source has a free Green's function S at low gain, so |S_ij|² is any table over pairs of pixels.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

# The SLM has as many cells as its far field has samples, and that reaches beyond the region.
SAMPLES_A_PIXEL = 3
MARGIN_PIXELS = 4
BEAM_WAIST = 0.3  # of the SLM's side; the focus then has a radius of a third of a pixel
SPREAD_RADIUS = 0.6  # of the region's side: the 1/e² radius of untrained structured light
UNMIRRORED_SHARE = 0.1  # of untrained ideal pairs; a table can only grow where it is not zero


def hologram_cells(side: int) -> int:
    return SAMPLES_A_PIXEL * (side + 2 * MARGIN_PIXELS)


def _cell_positions(cells: int) -> Tensor:
    """As shares of the SLM's side."""
    return (torch.arange(cells) - (cells - 1) / 2) / cells


def spreading_phase_rad(side: int) -> Tensor:
    """A lens that spreads structured light over the region."""
    x2 = _cell_positions(hologram_cells(side)).square()
    return math.pi * SPREAD_RADIUS * side * SAMPLES_A_PIXEL / BEAM_WAIST * (x2[:, None] + x2)


def hologram_shares(phase_rad: Tensor) -> Tensor:
    """The share of the beam that lands in each pixel of the region."""
    cells = len(phase_rad)
    x = _cell_positions(cells).to(phase_rad)
    beam = torch.exp(-((x / BEAM_WAIST) ** 2))
    # This ramp moves the undeflected beam to the far field's centre.
    ramp_rad = math.pi * (cells - 1) * x
    field = torch.polar(beam[:, None] * beam, phase_rad + ramp_rad[:, None] + ramp_rad)
    far = torch.fft.fft2(field, norm="ortho")
    shares = (far.real.square() + far.imag.square()) / beam.square().sum() ** 2
    inside = slice(MARGIN_PIXELS, -MARGIN_PIXELS)
    return avg_pool2d(shares[None], SAMPLES_A_PIXEL, divisor_override=1)[0, inside, inside]


def mirrored_shares(side: int) -> Tensor:
    """The untrained ideal source: even light, with most pairs mirrored as SPDC's are."""
    pixels = side * side
    shares = (1 - UNMIRRORED_SHARE) * torch.eye(pixels).flip(0) + UNMIRRORED_SHARE / pixels
    return shares.fill_diagonal_(0) / shares.sum()


@dataclass(frozen=True)
class CoherentLight:
    field_photons: Tensor  # detected in each pixel, with no object

    def photons(self) -> Tensor:
        return self.field_photons

    def arrivals(self, transmission: Tensor | float = 1.0) -> Tensor:
        return transmission * self.field_photons

    def pair_rates(self) -> Tensor:
        return self.field_photons.new_zeros(2 * (self.field_photons.numel(),))


@dataclass(frozen=True)
class IdealPairs:
    shares: Tensor  # pixels × pixels: symmetric, zero on the diagonal, summing to 1
    total_photons: float  # detected in one shot, with no object
    efficiency: float

    def photons(self) -> Tensor:
        return self.total_photons * self.shares.sum(1).unflatten(
            0, (math.isqrt(len(self.shares)), -1)
        )

    def arrivals(self, transmission: Tensor | float = 1.0) -> Tensor:
        return transmission * self.photons()

    def pair_rates(self) -> Tensor:
        return self.total_photons * self.efficiency * self.shares
