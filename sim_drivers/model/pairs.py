"""Low-gain SPDC: from a pump spectrum to photons and pairs in the camera's pixels.

The phase matching sinc²(ΔkL/2) is the integral over depth z of 2(1 − z/L) cos(Δk z) / L, and Δk is
a term along rows plus a term along columns. So at each of a few depths everything separates into
small matrix products, and only `pair_rates` ever holds a table of pixel pairs.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from sim_drivers.model.bbo import Crystal
from sim_drivers.model.pump import PumpGrid

ROWS, COLUMNS = 0, 1
# Variance of q₁ − q₂, in pixels², among the pairs that share two given pixels. It lies between
# 1/6 (broad pump) and 1/3 (plane wave); the choice moves a rate by less than 0.2%.
PAIR_SPREAD_PIXELS2 = 0.2


@dataclass(frozen=True)
class Geometry:
    crystal: Crystal
    axis_pixels: Tensor  # (row, column), counted from the centre of the image's first pixel
    pixel_rad_per_um: Tensor
    detuning_rad_per_um: Tensor


class PairOptics:
    """Linear maps from pump spectra (… × samples × samples) to an image of the given shape.

    The unit is the photons in a perfectly phase-matched pixel, before any loss.
    """

    def __init__(self, grid: PumpGrid, geometry: Geometry, shape: tuple[int, int]) -> None:
        self.grid, self.geometry, self.shape = grid, geometry, shape
        crystal, like = geometry.crystal, geometry.pixel_rad_per_um
        self._s = grid.wavevectors_rad_per_um.to(like)
        self._mismatch_on_axis = geometry.detuning_rad_per_um - crystal.walk_off_rad * self._s
        depths, weights = (like.new_tensor(part) for part in _depth_nodes(self._node_count()))
        self._depths_um = depths[:, None, None] * crystal.length_um
        # What depends on the pump's column alone, with each depth's weight: depth × 1 × sample.
        self._walk_off = weights[:, None, None] * _phasor(self._depths_um * self._mismatch_on_axis)

    def mean_field(self, spectrum: Tensor) -> Tensor:
        """Photons in each pixel."""
        return _sandwich(*self._mean_kernels, spectrum)

    def same_pixel_pairs(self, spectrum: Tensor) -> Tensor:
        """Pairs with both photons in one pixel, which make a single click."""
        matching = self._walk_off.real.sum(0)
        return (
            self._overlaps[ROWS][::2] @ spectrum @ (self._overlaps[COLUMNS][::2] * matching).T / 2
        )

    def pair_rates(self, spectrum: Tensor) -> Tensor:
        """Pairs with a photon in each of two pixels: … × pixels × pixels, zero on the diagonal."""
        rows, columns = self.shape
        by_sum = torch.einsum(
            "...as,kbs->...abk",
            (self._overlaps[ROWS] @ spectrum).to(self._walk_off.dtype),
            self._overlaps[COLUMNS] * self._walk_off,
        )
        by_gap = (
            self._gap_phasors(ROWS)[:, :, None] * self._gap_phasors(COLUMNS)[:, None]
        ).flatten(1)
        table = torch.cat([by_sum.real, by_sum.imag], -1) @ torch.cat([by_gap.real, -by_gap.imag])
        index = _pair_index(rows, columns).to(table.device)
        rates = table.flatten(-3).index_select(-1, index).unflatten(-1, (rows * columns, -1))
        return rates - torch.diag_embed(rates.diagonal(dim1=-2, dim2=-1))

    def sum_image(
        self,
        spectrum: Tensor,
        smear_reach: int = 0,
        bins: tuple[slice, slice] = (slice(None), slice(None)),
    ) -> Tensor:
        """Pair rates added up by i + j, each pair once.

        Pairs in one row and at most `smear_reach` columns apart are left out, as in a measurement.
        """

        def kernel(direction: int, max_gap: int) -> Tensor:
            size = self.shape[direction]
            gaps, sums = torch.arange(size), torch.arange(2 * size - 1)[:, None]
            possible = ((sums - gaps) % 2 == 0) & (gaps <= torch.minimum(sums, 2 * size - 2 - sums))
            ways = (possible & (gaps <= max_gap)) * torch.where(gaps == 0, 1, 2)
            phasors = self._gap_phasors(direction)
            totals = phasors @ ways[bins[direction]].T.to(phasors)
            return totals[:, :, None] * self._overlaps[direction][bins[direction]]

        everywhere = max(self.shape)
        along_rows = torch.cat([kernel(ROWS, everywhere), -kernel(ROWS, 0)])
        along_columns = torch.cat(
            [kernel(COLUMNS, reach) * self._walk_off for reach in (everywhere, smear_reach)]
        )
        return _sandwich(along_rows, along_columns, spectrum) / 2

    @cached_property
    def _mean_kernels(self) -> tuple[Tensor, Tensor]:
        def kernel(direction: int) -> Tensor:
            q = self._wavevectors(direction, self.shape[direction], axis_multiple=1)
            return self._diffraction(2 * q[:, None] - self._s, spread_pixels2=1 / 3)

        return kernel(ROWS), kernel(COLUMNS) * self._walk_off

    @cached_property
    def _overlaps(self) -> list[Tensor]:
        """The chance that a pump wavevector puts a pair in pixels of a given i + j: sum × sample.

        This is a triangle, two pixels wide. Its kinks would spoil a plain sum over the samples, so
        it is cut down to the frequencies that a spectrum on this grid can hold, which is exact.
        """
        pixel, extent_um = self.geometry.pixel_rad_per_um, self.grid.extent_um
        lags_um = self.grid.positions_um.to(pixel)
        transform = torch.sinc(lags_um * pixel / (2 * math.pi)).square()
        transform = transform * pixel * extent_um / (2 * math.pi * self.grid.samples)
        overlaps = []
        for direction in (ROWS, COLUMNS):
            sums = self._wavevectors(direction, 2 * self.shape[direction] - 1, axis_multiple=2)
            periodic = (_phasor(sums[:, None] * lags_um) * transform) @ _phasor(
                -lags_um[:, None] * self._s
            )
            in_period = (sums[:, None] - self._s).abs() < -self._s[0]
            overlaps.append(periodic.real * in_period)
        return overlaps

    def _gap_phasors(self, direction: int) -> Tensor:
        """depth × |i − j|."""
        pixel = self.geometry.pixel_rad_per_um
        gaps = torch.arange(self.shape[direction]).to(pixel) * pixel
        return self._diffraction(gaps[None], PAIR_SPREAD_PIXELS2)[:, 0]

    def _diffraction(self, difference: Tensor, spread_pixels2: float) -> Tensor:
        """exp(i z d² / 2k_p) at each depth, averaged over an even spread of d."""
        variance = spread_pixels2 * self.geometry.pixel_rad_per_um**2
        reach = self._depths_um / self.geometry.crystal.pump_rad_per_um
        blur = torch.sinc(reach * difference * (3 * variance).sqrt() / math.pi)
        return blur * _phasor(reach * (difference.square() + variance) / 2)

    def _wavevectors(self, direction: int, count: int, axis_multiple: int) -> Tensor:
        pixel = self.geometry.pixel_rad_per_um
        axis = self.geometry.axis_pixels[direction]
        return (torch.arange(count).to(pixel) - axis_multiple * axis) * pixel

    def _node_count(self) -> int:
        """Enough Gauss-Legendre nodes for the largest phase mismatch in view."""
        geometry, crystal = self.geometry, self.geometry.crystal
        pixel = geometry.pixel_rad_per_um.item()
        difference2 = sum(
            (2 * pixel * max(abs(axis), abs(size - axis)) - self._s[0].item()) ** 2
            for axis, size in zip(geometry.axis_pixels.tolist(), self.shape, strict=True)
        )
        mismatch = self._mismatch_on_axis.abs().max().item()
        mismatch += difference2 / (2 * crystal.pump_rad_per_um)
        return math.ceil(mismatch * crystal.length_um / 4) + 5


def _phasor(phase_rad: Tensor) -> Tensor:
    return torch.complex(phase_rad.cos(), phase_rad.sin())


def _sandwich(along_rows: Tensor, along_columns: Tensor, spectrum: Tensor) -> Tensor:
    """Re Σ_k rows_k · spectrum · columns_kᵀ, in real arithmetic."""
    left = torch.cat([along_rows.real, -along_rows.imag]).permute(1, 2, 0).flatten(1)
    right = torch.cat([along_columns.real, along_columns.imag]).flatten(0, 1)
    return left @ (spectrum @ right.T).reshape(*spectrum.shape[:-2], left.shape[1], -1)


@cache
def _depth_nodes(count: int) -> tuple[list[float], list[float]]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    depths = (nodes + 1) / 2
    return depths.tolist(), (weights * (1 - depths)).tolist()


@cache
def _pair_index(rows: int, columns: int) -> Tensor:
    """Where each pair of pixels sits in a table over (row sum, column sum, row gap, column gap)."""
    row, column = (axis.ravel() for axis in np.indices((rows, columns)))
    sums = (row[:, None] + row, column[:, None] + column)
    gaps = (abs(row[:, None] - row), abs(column[:, None] - column))
    sizes = (2 * rows - 1, 2 * columns - 1, rows, columns)
    return torch.from_numpy(np.ravel_multi_index((*sums, *gaps), sizes).ravel())
