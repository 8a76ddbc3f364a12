"""Draws the photons of structured light and of ideal pairs, and follows each through the object."""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from drivers.camera import Region
from drivers.errors import RequestRefused
from drivers.free_light import FieldSetting
from sim_drivers.model.free_light import BEAM_WAIST, MARGIN_PIXELS, SAMPLES_A_PIXEL, hologram_cells
from sim_drivers.twins.emission import Screen

PHASE_LEVELS = 256


class CellEmission(NamedTuple):
    """Light over a square of cells. An outcome is one cell, or for pairs two."""

    cumulative: NDArray[np.float64]
    guide: NDArray[np.int64]  # where to start searching `cumulative`
    photons_each: int
    side_cells: int
    top_pixels: float  # of the square's corner, on the sensor
    left_pixels: float
    cell_pixels: float


def even_emission(sensor_shape: tuple[int, int]) -> CellEmission:
    return _emission(np.ones(1), 1, 1, Region(0, 0, *sensor_shape), max(sensor_shape))


def structured_emission(setting: FieldSetting) -> CellEmission:
    cells = hologram_cells(setting.region.rows)
    _check(setting, cells, "structured source")
    levels = np.round(setting.values.astype(float) * PHASE_LEVELS / (2 * np.pi))
    x = np.arange(cells) - (cells - 1) / 2
    beam = np.exp(-((x / (BEAM_WAIST * cells)) ** 2))
    lens = np.exp(-2j * np.pi * np.outer(x, x) / cells) * beam
    intensity = np.abs(lens @ np.exp(2j * np.pi * levels / PHASE_LEVELS) @ lens.T) ** 2
    return _emission(intensity, 1, cells, setting.region, 1 / SAMPLES_A_PIXEL, MARGIN_PIXELS)


def ideal_emission(setting: FieldSetting) -> CellEmission:
    _check(setting, setting.region.rows**2, "ideal source")
    if setting.values.min() < 0 or not setting.values.any():
        raise RequestRefused("The ideal source takes shares that are positive or zero.")
    return _emission(setting.values, 2, setting.region.rows, setting.region, 1.0)


def _check(setting: FieldSetting, side: int, name: str) -> None:
    if setting.values.shape != (side, side) or not np.isfinite(setting.values).all():
        raise RequestRefused(f"For {setting.region}, the {name} takes {side}×{side} numbers.")


def _emission(
    weights: NDArray[np.floating],
    photons_each: int,
    side_cells: int,
    region: Region,
    cell_pixels: float,
    margin_pixels: int = 0,
) -> CellEmission:
    cumulative = np.cumsum(weights, dtype=np.float64)
    cumulative /= cumulative[-1]
    guide = np.searchsorted(cumulative, np.arange(len(cumulative)) / len(cumulative))
    top, left = float(region.top - margin_pixels), float(region.left - margin_pixels)
    return CellEmission(cumulative, guide, photons_each, side_cells, top, left, float(cell_pixels))


@numba.njit(cache=True, nogil=True)
def add_cell_photons(
    rng: np.random.Generator,
    electrons: NDArray[np.int32],
    mean_photons: float,
    emission: CellEmission,
    screen: Screen,
    frame_corner: tuple[float, float],
    frame_pixels_a_pixel: float,
) -> None:
    """`mean_photons` leave the source in a frame. The frame may be binned unlike the emission."""
    side, image, to_object = emission.side_cells, screen.transmission, screen.to_object
    cumulative, guide = emission.cumulative, emission.guide
    rows, columns = electrons.shape[1:]
    for frame in range(len(electrons)):
        for _ in range(rng.poisson(mean_photons / emission.photons_each)):
            chance = rng.random()
            outcome = guide[int(chance * len(guide))]
            while cumulative[outcome] <= chance:
                outcome += 1
            for _ in range(emission.photons_each):
                outcome, cell = divmod(outcome, side * side)
                row = emission.top_pixels + (cell // side + rng.random()) * emission.cell_pixels
                column = emission.left_pixels + (cell % side + rng.random()) * emission.cell_pixels
                row = row * frame_pixels_a_pixel - frame_corner[0]
                column = column * frame_pixels_a_pixel - frame_corner[1]
                q_row = (row - screen.axis_row) / screen.pixels_per_wavevector
                q_column = (column - screen.axis_column) / screen.pixels_per_wavevector
                y = to_object[0, 0] * q_row + to_object[0, 1] * q_column + to_object[0, 2]
                x = to_object[1, 0] * q_row + to_object[1, 1] * q_column + to_object[1, 2]
                on_object = 0 <= y < len(image) and 0 <= x < len(image)
                if on_object and 0 <= row < rows and 0 <= column < columns:
                    survives = rng.random() < screen.efficiency * image[int(y), int(x)]
                    electrons[frame, int(row), int(column)] += survives
