"""Draws photon pairs one by one, and follows each photon through the object to a pixel.

The sum s of a pair's wavevectors is drawn from the pump's spectrum times the crystal's acceptance.
Given s, the phase ΔkL/2 is linear in |d|², so it follows sinc² above its value at d = 0, and the
direction of d is uniform. No table of pixel pairs is needed.
"""

import math
from functools import cache
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.special import sici

from sim_drivers.model.bbo import Crystal

NEGLIGIBLE_SHARE = 1e-9
TAIL_TABLE_SIZE = 2**14
# Spreading s over this much of its grid cell cancels the grid's error at a pixel's edge.
CELL_SPREAD = 2 / 3


class Emission(NamedTuple):
    """A pump spectrum in one crystal, ready to draw from."""

    area_rad2_per_um2: float  # ∫ |ν|² sinc² over the far field: proportional to the pair rate
    cumulative: NDArray[np.float64]
    guide: NDArray[np.int64]  # where to start searching `cumulative`
    components: NDArray[np.float64]  # s row, s column, ΔkL/2 at d = 0, acceptance
    spread_rad_per_um: float
    difference2_per_rad: float
    phase_by_tail: NDArray[np.float64]


class Screen(NamedTuple):
    """The object and the camera, as maps of a photon's wavevector."""

    transmission: NDArray[np.float32]
    to_object: NDArray[np.float64]  # 2 × 3, affine, into the pixels of `transmission`
    efficiency: float
    axis_row: float  # in pixels of the frame, from its corner
    axis_column: float
    pixels_per_wavevector: float
    relative_bandwidth: float


def sinc2_tail(phase_rad: NDArray[np.float64]) -> NDArray[np.float64]:
    """∫ sinc² from the phase to infinity."""
    sinc = np.sinc(phase_rad / math.pi)
    return np.asarray(math.pi / 2 - sici(2 * phase_rad)[0] + phase_rad * sinc**2)


def prepare_emission(
    spectrum: NDArray[np.float32],
    wavevectors_rad_per_um: NDArray[np.float64],
    step_rad_per_um: float,
    crystal: Crystal,
    detuning_rad_per_um: float,
) -> Emission:
    lit = np.flatnonzero(spectrum > NEGLIGIBLE_SHARE)
    s = wavevectors_rad_per_um[lit]
    phase_rad = (detuning_rad_per_um - crystal.walk_off_rad * s[:, 1]) * crystal.length_um / 2
    acceptance = np.interp(phase_rad, *_tail_by_phase())
    cumulative = np.cumsum(spectrum[lit] * acceptance)
    difference2_per_rad = 4 * crystal.pump_rad_per_um / crystal.length_um
    area = cumulative[-1] * math.pi * difference2_per_rad / 4
    cumulative /= cumulative[-1]
    return Emission(
        area,
        cumulative,
        np.searchsorted(cumulative, np.arange(4096) / 4096),
        np.column_stack([s, phase_rad, acceptance]),
        CELL_SPREAD * step_rad_per_um,
        difference2_per_rad,
        _phase_by_tail(),
    )


@cache
def _tail_by_phase() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    phase_rad = np.sinh(np.linspace(-9, 9, 20_001))
    return phase_rad, sinc2_tail(phase_rad)


@cache
def _phase_by_tail() -> NDArray[np.float64]:
    phase_rad, tail = _tail_by_phase()
    tails = np.arange(TAIL_TABLE_SIZE + 1) * math.pi / TAIL_TABLE_SIZE
    return np.asarray(np.interp(tails, tail[::-1], phase_rad[::-1]))


@numba.njit(cache=True, nogil=True, fastmath=True)
def add_photons(
    rng: np.random.Generator,
    electrons: NDArray[np.int32],
    mean_pairs: NDArray[np.float64],
    emission: Emission,
    screen: Screen,
    photons_per_pair: int,
) -> None:
    """Add each frame's detected photons. With one photon a pair the light is uncorrelated."""
    cumulative, guide, components = emission.cumulative, emission.guide, emission.components
    phase_by_tail, to_object, image = emission.phase_by_tail, screen.to_object, screen.transmission
    for frame in range(len(electrons)):
        for _ in range(rng.poisson(mean_pairs[frame])):
            chance = rng.random()
            pick = guide[int(chance * len(guide))]
            while cumulative[pick] < chance:
                pick += 1
            s_row = components[pick, 0] + emission.spread_rad_per_um * (rng.random() - 0.5)
            s_column = components[pick, 1] + emission.spread_rad_per_um * (rng.random() - 0.5)

            tail = rng.random() * components[pick, 3] * (TAIL_TABLE_SIZE / math.pi)
            below = int(tail)
            phase = phase_by_tail[below]
            phase += (tail - below) * (phase_by_tail[below + 1] - phase)
            difference2 = max(phase - components[pick, 2], 0.0) * emission.difference2_per_rad
            norm2 = 2.0
            while not 0 < norm2 < 1:
                d_row, d_column = 2 * rng.random() - 1, 2 * rng.random() - 1
                norm2 = d_row**2 + d_column**2
            length = math.sqrt(difference2 / norm2)

            # A lens places a photon by its angle, so the redder of a pair lands farther out.
            redshift = screen.relative_bandwidth * (rng.random() - 0.5)
            for photon in range(photons_per_pair):
                side = 1 - 2 * photon
                q_row = (s_row + side * length * d_row) * (1 + side * redshift) / 2
                q_column = (s_column + side * length * d_column) * (1 + side * redshift) / 2
                row = screen.axis_row + q_row * screen.pixels_per_wavevector
                column = screen.axis_column + q_column * screen.pixels_per_wavevector
                if not (0 <= row < electrons.shape[1] and 0 <= column < electrons.shape[2]):
                    continue
                y = to_object[0, 0] * q_row + to_object[0, 1] * q_column + to_object[0, 2]
                x = to_object[1, 0] * q_row + to_object[1, 1] * q_column + to_object[1, 2]
                if 0 <= y < image.shape[0] and 0 <= x < image.shape[1]:
                    survives = rng.random() < screen.efficiency * image[int(y), int(x)]
                    electrons[frame, int(row), int(column)] += survives
