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
BATCH_PAIRS = 256
MISSED = -1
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


@numba.njit(cache=True, nogil=True)
def _add_pairs(
    counter: np.uint64,
    electrons: NDArray[np.int32],
    pairs: NDArray[np.int64],
    emission: Emission,
    screen: Screen,
    photons_per_pair: int,
    directions: NDArray[np.float32],
) -> None:
    """Batches pass through short loops, in which the processor works on many pairs at once."""
    bits, drawn = np.empty((3, BATCH_PAIRS), np.uint64), np.empty((5, BATCH_PAIRS))
    cells = np.empty((2, BATCH_PAIRS), np.int32)
    sum_bits, difference_bits, survival_bits = bits[0], bits[1], bits[2]
    for frame in range(len(electrons)):
        for done in range(0, pairs[frame], BATCH_PAIRS):
            count = min(pairs[frame] - done, BATCH_PAIRS)
            for pair in range(count):
                counter += STEP
                sum_bits[pair] = word(counter)
            for pair in range(count):
                difference_bits[pair] = word(sum_bits[pair])
            for pair in range(count):
                survival_bits[pair] = word(difference_bits[pair])
            _draw_pairs(count, sum_bits, difference_bits, emission, directions, drawn)
            for photon in range(photons_per_pair):
                _find_cells(count, drawn, 1 - 2 * photon, screen, electrons.shape[1:], cells)
                _detect(count, cells, survival_bits, photon, screen, electrons[frame].reshape(-1))


@numba.njit(cache=True, fastmath=True)
def _draw_pairs(
    count: int,
    sum_bits: NDArray[np.uint64],
    difference_bits: NDArray[np.uint64],
    emission: Emission,
    directions: NDArray[np.float32],
    drawn: NDArray[np.float64],
) -> None:
    """Fill `drawn` with s and d, row and column each, and the redshift as a share of the band."""
    cumulative, guide, components = emission.cumulative, emission.guide, emission.components
    phase_by_tail, spread = emission.phase_by_tail, emission.spread_rad_per_um
    picks = np.empty(count, np.uint64)
    for pair in range(count):
        chance = fine_uniform(sum_bits[pair])
        pick = np.uint64(guide[np.uint32(chance * len(guide))])
        pick += np.uint64(cumulative[pick] < chance)  # the likeliest step, without a branch
        while cumulative[pick] < chance:
            pick += np.uint64(1)
        picks[pair] = pick
    for pair in range(count):
        pick, s_bits, d_bits = picks[pair], sum_bits[pair], difference_bits[pair]
        drawn[0, pair] = components[pick, 0] + spread * (coarse_uniform(s_bits, 0) - 0.5)
        drawn[1, pair] = components[pick, 1] + spread * (coarse_uniform(s_bits, 1) - 0.5)

        tail = fine_uniform(d_bits) * components[pick, 3] * (TAIL_TABLE_SIZE / math.pi)
        below = np.uint32(tail)
        phase = phase_by_tail[below]
        phase += (tail - below) * (phase_by_tail[below + 1] - phase)
        d = math.sqrt(max(phase - components[pick, 2], 0.0) * emission.difference2_per_rad)
        angle = draw(d_bits, 0) % np.uint64(DIRECTION_COUNT)
        drawn[2, pair], drawn[3, pair] = d * directions[angle, 0], d * directions[angle, 1]
        drawn[4, pair] = coarse_uniform(d_bits, 1) - 0.5


@numba.njit(cache=True, fastmath=True)
def _find_cells(
    count: int,
    drawn: NDArray[np.float64],
    side: int,
    screen: Screen,
    frame_shape: tuple[int, ...],
    cells: NDArray[np.int32],
) -> None:
    """Fill `cells` with the flat index in the frame and in the object, or 0 and MISSED."""
    rows, columns = frame_shape
    size = len(screen.transmission)
    (y_per_row, y_per_column, y_axis), (x_per_row, x_per_column, x_axis) = screen.to_object
    for pair in range(count):
        # A lens places a photon by its angle, so the redder of a pair lands farther out.
        stretch = (1 + side * screen.relative_bandwidth * drawn[4, pair]) / 2
        q_row = (drawn[0, pair] + side * drawn[2, pair]) * stretch
        q_column = (drawn[1, pair] + side * drawn[3, pair]) * stretch
        row = np.floor(screen.axis_row + q_row * screen.pixels_per_wavevector)
        column = np.floor(screen.axis_column + q_column * screen.pixels_per_wavevector)
        y = np.floor(y_per_row * q_row + y_per_column * q_column + y_axis)
        x = np.floor(x_per_row * q_row + x_per_column * q_column + x_axis)
        hits = (min(row, column, y, x) >= 0) & (row < rows) & (column < columns)
        hits &= max(y, x) < size
        cells[0, pair] = np.int32(row * columns + column if hits else 0.0)
        cells[1, pair] = np.int32(y * size + x if hits else MISSED)


@numba.njit(cache=True, fastmath=True)
def _detect(
    count: int,
    cells: NDArray[np.int32],
    survival_bits: NDArray[np.uint64],
    photon: int,
    screen: Screen,
    pixels: NDArray[np.int32],
) -> None:
    transmission = screen.transmission.ravel()
    for pair in range(count):
        chance = screen.efficiency * transmission[np.uint32(max(cells[1, pair], 0))]
        survives = coarse_uniform(survival_bits[pair], photon) < chance
        pixels[np.uint32(cells[0, pair])] += survives & (cells[1, pair] != MISSED)
