"""Parametric amplification, slice by slice through the crystal.

    da(q₁)/dz = Σ ν(q₁ + q₂) exp(iΔk z) a†(q₂) / L,     −L/2 < z < L/2

Since |q₁ − q₂|² = 2|q₁|² + 2|q₂|² − |s|², Δk is a term for the pump plus one for each photon. So
a thin layer squeezes each point of the beam on its own, and between layers each wavevector only
turns its phase. Both steps are exactly symplectic, and an FFT leads from one to the other.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from sim_drivers.model.pairs import Geometry
from sim_drivers.model.pump import PumpGrid

MAX_GAIN = 10.0
SLICE_RAD = 4.0
BATCH_SAMPLES = 2**15  # a batch of beams stays in the processor's cache

# The six layers of a slice, by Blanes and Moan's splitting S6. Its error falls as the fourth power
# of the slice's thickness, where that of evenly spaced layers falls as the square.
_GAPS = (0.0792036964311957, 0.353172906049774, -0.0420650803577195)
_THICKNESSES = (0.209515106613362, -0.143851773179818, 0.434336666566456)
_DEPTHS = tuple(itertools.accumulate(_GAPS))
LAYER_DEPTHS = (*_DEPTHS, *(1 - depth for depth in reversed(_DEPTHS)))
LAYER_THICKNESSES = (*_THICKNESSES, *reversed(_THICKNESSES))


class BeyondLimit(ValueError):
    """The request is outside what the model computes. The message names the remedy."""


def pump_field(grid: PumpGrid, waist_um: Tensor | float, phase_rad: Tensor) -> Tensor:
    """A Gaussian pump under a pattern, with an amplitude of 1 at the beam's centre."""
    amplitude = torch.exp(-grid.points_um.to(phase_rad).square().sum(-1) / waist_um**2)
    return torch.complex(amplitude * phase_rad.cos(), amplitude * phase_rad.sin())


def angular_spectrum(field: Tensor) -> Tensor:
    """ν on the wavevectors of the field's grid, such that the field is Σ ν(s) exp(i s·x)."""
    samples = len(field)
    steps = torch.arange(samples, dtype=torch.float64) - samples // 2
    centring = torch.exp(1j * math.pi * steps * (samples - 1) / samples).to(field)
    return torch.fft.fftshift(torch.fft.fft2(field, norm="forward")) * centring[:, None] * centring


def peak_gain(field: Tensor) -> float:
    gain = field.abs().max().item()
    if not gain <= MAX_GAIN * (1 + 1e-6):
        raise BeyondLimit(f"The gain goes up to {MAX_GAIN:g}, and {gain:g} was asked for.")
    return gain


@dataclass(frozen=True)
class Amplifier:
    """A pumped crystal that acts on beams: 2 × beams × samples × samples, for a and a†.

    A beam lies around a wavevector q of its own. Its sample at the grid's wavevector κ stands for
    a(q + κ) and for a†(carrier − q − κ), so the grid has to hold only the pump's bandwidth.
    """

    grid: PumpGrid
    geometry: Geometry
    spectrum: Tensor  # gain × ν, at carrier + κ
    carrier_rad_per_um: Tensor
    slices: int

    @property
    def batch(self) -> int:
        """How many beams to pass at a time."""
        return math.ceil(BATCH_SAMPLES / self.grid.samples**2)

    def amplify(self, beams: Tensor, centres_rad_per_um: Tensor, adjoint: bool = False) -> Tensor:
        """Apply [[C, S], [S*, C*]], or its conjugate transpose."""
        rates = self._diffraction_rad_per_um(centres_rad_per_um)

        def travel(beams: Tensor, distance_um: float) -> Tensor:
            rows, columns = torch.exp(-1j * distance_um * rates)
            return beams * (rows[..., :, None] * columns[..., None, :])

        reached_um = 0.0
        for depth_um, cosh, sinh in self.layers[:: -1 if adjoint else 1]:
            near_field = torch.fft.ifft2(travel(beams, depth_um - reached_um))
            beams = torch.fft.fft2(torch.addcmul(near_field * cosh, near_field.flip(0), sinh))
            reached_um = depth_um
        return travel(beams, -reached_um)

    def slices_needed(self, centres_rad_per_um: Tensor, gain: float) -> int:
        """Enough that neither the phase mismatch nor the gain is large within one."""
        diffraction = self._diffraction_rad_per_um(centres_rad_per_um).abs().amax((2, 3)).sum()
        mismatch = self._pump_mismatch_rad_per_um.abs().max() + diffraction
        mismatch_rad = mismatch.item() * self.geometry.crystal.length_um
        return max(math.ceil(math.hypot(mismatch_rad, 2 * gain) / SLICE_RAD), 1)

    @cached_property
    def layers(self) -> list[tuple[float, Tensor, Tensor]]:
        """Each one's depth, and the cosh and sinh by which it mixes a and a† at each point."""
        layers = []
        for index in range(self.slices):
            for depth, thickness in zip(LAYER_DEPTHS, LAYER_THICKNESSES, strict=True):
                depth_um = ((index + depth) / self.slices - 0.5) * self.geometry.crystal.length_um
                spectrum = self.spectrum * torch.exp(1j * depth_um * self._pump_mismatch_rad_per_um)
                field = torch.fft.ifft2(torch.fft.ifftshift(spectrum), norm="forward")
                field = field * (thickness / self.slices)
                # The floor keeps the gradient finite where the pump is dark.
                squeezing = (field.real.square() + field.imag.square() + 1e-20).sqrt()
                sinh = field * (squeezing.sinh() / squeezing)
                both = torch.stack([sinh, sinh.conj()])[:, None]
                layers.append((depth_um, squeezing.cosh().to(field), both))
        return layers

    @cached_property
    def _pump_mismatch_rad_per_um(self) -> Tensor:
        crystal = self.geometry.crystal
        rows, columns = self.carrier_rad_per_um[:, None] + self._offsets_rad_per_um
        diffraction = (rows[:, None].square() + columns.square()) / (2 * crystal.pump_rad_per_um)
        return self.geometry.detuning_rad_per_um - crystal.walk_off_rad * columns - diffraction

    @cached_property
    def _offsets_rad_per_um(self) -> Tensor:
        return self.grid.wavevectors_rad_per_um.to(self.carrier_rad_per_um)

    def _diffraction_rad_per_um(self, centres_rad_per_um: Tensor) -> Tensor:
        """(rows, columns) × (a, a†) × beams × samples."""
        signal = centres_rad_per_um.T[..., None] + self._offsets_rad_per_um
        idler = self.carrier_rad_per_um[:, None, None] - signal
        squares = torch.stack([signal.square(), -idler.square()], 1)
        return squares / self.geometry.crystal.pump_rad_per_um
