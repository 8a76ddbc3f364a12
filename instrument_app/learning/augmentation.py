"""Objects that the bench never showed: each real one misplaced, turned and mirrored."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

TURNS = 7  # the other ways to lay a square down


@dataclass(frozen=True)
class Misplacement:
    """About which point objects lie, in the region's pixels, and by how much (1σ) they miss.

    They are also scaled and rotated by as much as moves their rim half that far.
    """

    centre_pixels: tuple[float, float]
    shift_pixels: float = 0.35


def nudged(transmissions: Tensor, misplacement: Misplacement) -> Tensor:
    """objects × 4 ways × (forward, back) × rows × columns."""
    shift = misplacement.shift_pixels
    scale = angle = shift / transmissions.shape[-1]
    ways = torch.tensor(
        [
            [[0, 0, shift], [0, 0, 0]],
            [[0, 0, 0], [0, 0, shift]],
            [[scale, 0, 0], [0, scale, 0]],
            [[0, -angle, 0], [angle, 0, 0]],
        ]
    )
    maps = torch.eye(2, 3) + torch.stack([ways, -ways], 1).flatten(0, 1)
    return _mapped(transmissions, maps, misplacement.centre_pixels).unflatten(1, (len(ways), 2))


def turned(transmissions: Tensor, centre_pixels: tuple[float, float]) -> Tensor:
    """objects × TURNS × rows × columns: quarter turns, with and without a mirror."""
    maps = [
        [[cos, -sin * flip, 0], [sin, cos * flip, 0]]
        for flip, quarter in itertools.product((1, -1), range(4))
        for cos, sin in [(math.cos(quarter * math.pi / 2), math.sin(quarter * math.pi / 2))]
    ]
    return _mapped(transmissions, torch.tensor(maps[1:]), centre_pixels)


def _mapped(transmissions: Tensor, maps: Tensor, centre_pixels: tuple[float, float]) -> Tensor:
    """Each object through each affine map (maps × 2 × 3) of (row, column) about the centre."""
    side, centre = transmissions.shape[-1], torch.tensor(centre_pixels).float()
    pixels = torch.cartesian_prod(torch.arange(side), torch.arange(side)) - centre
    sources = pixels @ maps[:, :, :2].mT + maps[:, None, :, 2] + centre
    where = ((2 * sources + 1) / side - 1).flip(-1)
    sampled = grid_sample(
        transmissions[None], where[None], "bicubic", "border", align_corners=False
    )
    return sampled[0].clamp(0, 1).unflatten(-1, (side, side))
