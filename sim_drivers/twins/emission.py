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
from sim_drivers.twins.random_bits import STEP, coarse_uniform, draw, fine_uniform, new_key, word

NEGLIGIBLE_SHARE = 1e-9
TAIL_TABLE_SIZE = 2**14
# Spreading s over this much of its grid cell cancels the grid's error at a pixel's edge.
CELL_SPREAD = 2 / 3
DIRECTION_COUNT = 2**13
_ANGLES_RAD = (np.arange(DIRECTION_COUNT) + 0.5) * 2 * math.pi / DIRECTION_COUNT
_DIRECTIONS = np.column_stack([np.cos(_ANGLES_RAD), np.sin(_ANGLES_RAD)]).astype(np.float32)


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


def add_photons(
    rng: np.random.Generator,
    electrons: NDArray[np.int32],
    mean_pairs: NDArray[np.float64],
    emission: Emission,
    screen: Screen,
    photons_per_pair: int,
) -> None:
    """Add each frame's detected photons. With one photon a pair the light is uncorrelated."""
    pairs = rng.poisson(mean_pairs)
    _add_pairs(new_key(rng), electrons, pairs, emission, screen, photons_per_pair, _DIRECTIONS)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_pairs(
    counter: np.uint64,
    electrons: NDArray[np.int32],
    pairs: NDArray[np.int64],
    emission: Emission,
    screen: Screen,
    photons_per_pair: int,
    directions: NDArray[np.float32],
) -> None:
    cumulative, guide, components = emission.cumulative, emission.guide, emission.components
    phase_by_tail, to_object, image = emission.phase_by_tail, screen.to_object, screen.transmission
    spread = emission.spread_rad_per_um
    rows, columns = electrons.shape[1:]
    for frame in range(len(electrons)):
        for _ in range(pairs[frame]):
            counter += STEP
            sum_bits = word(counter)
            difference_bits = word(sum_bits)
            survival_bits = word(difference_bits)

            chance = fine_uniform(sum_bits)
            pick = guide[int(chance * len(guide))]
            while cumulative[pick] < chance:
                pick += 1
            s_row = components[pick, 0] + spread * (coarse_uniform(sum_bits, 0) - 0.5)
            s_column = components[pick, 1] + spread * (coarse_uniform(sum_bits, 1) - 0.5)

            tail = fine_uniform(difference_bits) * components[pick, 3] * (TAIL_TABLE_SIZE / math.pi)
            below = int(tail)
            phase = phase_by_tail[below]
            phase += (tail - below) * (phase_by_tail[below + 1] - phase)
            d = math.sqrt(max(phase - components[pick, 2], 0.0) * emission.difference2_per_rad)
            angle = draw(difference_bits, 0) % np.uint64(DIRECTION_COUNT)
            d_row, d_column = d * directions[angle, 0], d * directions[angle, 1]

            # A lens places a photon by its angle, so the redder of a pair lands farther out.
            redshift = screen.relative_bandwidth * (coarse_uniform(difference_bits, 1) - 0.5)
            for photon in range(photons_per_pair):
                side = 1 - 2 * photon
                q_row = (s_row + side * d_row) * (1 + side * redshift) / 2
                q_column = (s_column + side * d_column) * (1 + side * redshift) / 2
                row, on_row = _cell(screen.axis_row + q_row * screen.pixels_per_wavevector, rows)
                column, on_column = _cell(
                    screen.axis_column + q_column * screen.pixels_per_wavevector, columns
                )
                y, on_y = _cell(
                    to_object[0, 0] * q_row + to_object[0, 1] * q_column + to_object[0, 2],
                    len(image),
                )
                x, on_x = _cell(
                    to_object[1, 0] * q_row + to_object[1, 1] * q_column + to_object[1, 2],
                    len(image),
                )
                survives = coarse_uniform(survival_bits, photon) < screen.efficiency * image[y, x]
                electrons[frame, row, column] += survives & on_row & on_column & on_y & on_x


@numba.njit(inline="always")
def _cell(position: float, size: int) -> tuple[np.uint64, bool]:
    """A safe index and whether the position is inside, without a branch to mispredict."""
    index = np.uint64(np.int64(np.floor(position)))
    inside = index < np.uint64(size)
    return index * np.uint64(inside), bool(inside)
