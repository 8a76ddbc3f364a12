"""The pump at the crystal, and its angular spectrum. Vectors are (row, column)."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

# Powers of (row, column) in the wavefront's modes. Tilt is left out: it cannot be told from an
# axis offset with a detuning.
ABERRATION_ORDERS = tuple((n, order - n) for order in (2, 3, 4) for n in range(order + 1))
GRID_WAISTS = 6
SPECTRUM_REACH_PIXELS = 11


@dataclass(frozen=True)
class PumpGrid:
    """Square samples across the beam at the crystal, and the wavevectors that they resolve."""

    extent_um: float
    samples: int

    @classmethod
    def covering(cls, waist_um: float, pixel_rad_per_um: float) -> Self:
        """Wide enough for the beam, and fine enough for any tilt that still makes pairs."""
        extent_um = GRID_WAISTS * waist_um
        samples = extent_um * SPECTRUM_REACH_PIXELS * pixel_rad_per_um / math.pi
        return cls(extent_um, 8 * min(max(math.ceil(samples / 8), 6), 64))

    @property
    def positions_um(self) -> Tensor:
        return (torch.arange(self.samples) - (self.samples - 1) / 2) * self.extent_um / self.samples

    @property
    def points_um(self) -> Tensor:
        """samples × samples × 2."""
        return torch.stack(torch.meshgrid(self.positions_um, self.positions_um, indexing="ij"), -1)

    @property
    def wavevectors_rad_per_um(self) -> Tensor:
        return (torch.arange(self.samples) - self.samples // 2) * 2 * math.pi / self.extent_um

    def interpolate(self, phase_rad: Tensor, points_um: Tensor) -> Tensor:
        """Unwrapped patterns (… × samples × samples) at other points (rows × columns × 2)."""
        where = points_um.flip(-1)[None] * (2 / self.extent_um)
        patterns = phase_rad.reshape(1, -1, self.samples, self.samples)
        sampled = grid_sample(patterns, where, padding_mode="border", align_corners=False)
        return sampled.reshape(*phase_rad.shape[:-2], *points_um.shape[:2])


@dataclass(frozen=True)
class SlmMapping:
    """How the panel is imaged onto the crystal."""

    centre_pixels: Tensor  # where the beam's centre meets the panel
    um_per_pixel: Tensor
    rotation_rad: Tensor
    mirrored: bool = False  # the panel's columns are reversed before the rotation

    def to_crystal_um(self, pixels: Tensor) -> Tensor:
        return (pixels - self.centre_pixels) @ self.orientation.T * self.um_per_pixel

    def to_pixels(self, crystal_um: Tensor) -> Tensor:
        return crystal_um @ self.orientation / self.um_per_pixel + self.centre_pixels

    @property
    def orientation(self) -> Tensor:
        cos, sin = self.rotation_rad.cos(), self.rotation_rad.sin()
        flip = -1 if self.mirrored else 1
        return torch.stack([cos, -sin * flip, sin, cos * flip]).reshape(2, 2)


@dataclass(frozen=True)
class Pump:
    waist_um: Tensor
    aberrations_rad: Tensor  # one for each of ABERRATION_ORDERS
    unmodulated: Tensor  # the fraction of the power that the SLM leaves alone
    # What the panel gives beyond the phase asked of it, at even steps from 0 to 2π.
    response_error_rad: Tensor


def hermite_modes(points_um: Tensor, waist_um: Tensor | float) -> Tensor:
    """Wavefront modes, orthonormal over the beam's intensity: coefficients add up as an rms."""
    x = 2 * points_um / waist_um
    hermite = [torch.ones_like(x), x]
    for n in range(1, max(map(sum, ABERRATION_ORDERS))):
        hermite.append((x * hermite[n] - math.sqrt(n) * hermite[n - 1]) / math.sqrt(n + 1))
    return torch.stack([hermite[n][..., 0] * hermite[m][..., 1] for n, m in ABERRATION_ORDERS], -1)


def wavefront_rad(points_um: Tensor, pump: Pump) -> Tensor:
    return hermite_modes(points_um, pump.waist_um) @ pump.aberrations_rad


def pump_spectrum(grid: PumpGrid, pump: Pump, phase_rad: Tensor) -> Tensor:
    """|ν(s)|² on the grid's wavevectors, summing to 1, for patterns asked of the SLM."""
    points_um = grid.points_um.to(phase_rad)
    amplitude = torch.exp(-points_um.square().sum(-1) / pump.waist_um**2)
    amplitude = amplitude / (amplitude.norm() * grid.samples)
    wavefront = wavefront_rad(points_um, pump)

    def spectrum(phase: Tensor) -> Tensor:
        field = torch.fft.fft2(torch.complex(amplitude * phase.cos(), amplitude * phase.sin()))
        return field.real.square() + field.imag.square()

    modulated = spectrum(wavefront + phase_rad + _response_error(pump, phase_rad))
    mixed = torch.lerp(modulated, spectrum(wavefront), pump.unmodulated)
    return torch.fft.fftshift(mixed, dim=(-2, -1))


def _response_error(pump: Pump, phase_rad: Tensor) -> Tensor:
    knots = pump.response_error_rad
    position = torch.remainder(phase_rad / (2 * math.pi), 1) * (len(knots) - 1)
    below = position.detach().long().clamp(max=len(knots) - 2)
    return torch.lerp(knots[below], knots[below + 1], position - below)
