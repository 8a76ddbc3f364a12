"""SPDC at any gain, mode by mode: the Green's functions, and the photon moments that they give.

The gain is the amplitude of the pump's field: under a phase-matched plane wave of amplitude g, a
mode gets sinh²(g) photons.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sim_drivers.model.gain_slices import Amplifier, BeyondLimit, angular_spectrum, peak_gain
from sim_drivers.model.pairs import Geometry
from sim_drivers.model.pump import PumpGrid

MAX_MODES_A_SIDE = 72


@dataclass(frozen=True)
class Moments:
    """Of the photon numbers in modes or pixels, which are counted row by row."""

    mean: Tensor
    correlations: Tensor  # the covariance without its shot noise; zero for coherent light

    @property
    def covariance(self) -> Tensor:
        return self.correlations + torch.diag_embed(self.mean)

    def transmitted(self, transmission: Tensor | float) -> "Moments":
        """Behind a uniform loss, or an object with one transmission for each entry of `mean`."""
        share = torch.ones_like(self.mean) * transmission
        return Moments(
            share * self.mean, share[..., :, None] * self.correlations * share[..., None, :]
        )

    def over_temporal_modes(self, count: Tensor | float) -> "Moments":
        """Added up over that many independent, equally pumped modes."""
        return Moments(count * self.mean, count * self.correlations)


def green_functions(
    grid: PumpGrid, geometry: Geometry, field: Tensor, slices: int | None = None
) -> tuple[Tensor, Tensor]:
    """C and S of a_out = C a_in + S a_in†, for a pump `field` (gain × `pump_field`) on the grid.

    The modes are the grid's wavevectors, row by row, with phases referred to the crystal's middle.
    The grid is periodic: a partner beyond one edge comes back in at the other.
    """
    side = grid.samples
    if side > MAX_MODES_A_SIDE:
        raise BeyondLimit(
            f"C and S go up to {MAX_MODES_A_SIDE}×{MAX_MODES_A_SIDE} modes, and this grid has "
            f"{side}×{side}. Use a coarser one, or pixel_moments, which never holds C and S whole."
        )
    gain, on_axis = peak_gain(field), field.real.new_zeros(1, 2)
    amplifier = Amplifier(grid, geometry, angular_spectrum(field), on_axis[0], 1)
    amplifier = replace(amplifier, slices=slices or amplifier.slices_needed(on_axis, gain))
    mirrored = (2 * (side // 2) - torch.arange(side)) % side
    c_columns, s_columns = [], []
    for modes in torch.arange(side**2, device=field.device).split(amplifier.batch):
        lit = torch.nn.functional.one_hot(modes, side**2).to(field).unflatten(1, (side, side))
        signal, idler = amplifier.amplify(torch.stack([lit, torch.zeros_like(lit)]), on_axis)
        c_columns.append(signal.flatten(1))
        s_columns.append(idler[:, mirrored][..., mirrored].conj().flatten(1))
    return torch.cat(c_columns).T, torch.cat(s_columns).T


def mode_moments(c: Tensor, s: Tensor) -> Moments:
    """With vacuum at the input."""
    bunching, pairing = s.conj() @ s.mT, c @ s.mT  # N = ⟨a†a⟩ and M = ⟨aa⟩
    mean = bunching.diagonal(dim1=-2, dim2=-1).real
    return Moments(mean, squared_modulus(pairing) + squared_modulus(bunching))


def squared_modulus(amplitudes: Tensor) -> Tensor:
    return amplitudes.real.square() + amplitudes.imag.square()
