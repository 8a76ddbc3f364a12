"""The SLM's trainable pattern, and the light that it gives under a fixed photon budget."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import interpolate

from instrument_app.fitting.bench_model import BenchModel
from sim_drivers.model.clicks import Detection

CELLS = 12
CEILING_MARGIN = 1.05
MAX_PAIR_TABLE_PIXELS = 48 * 48
TILT_UNIT_UM = 100.0  # a tilt of 1 is a radian over this distance


class PumpPattern(nn.Module):
    """A smooth phase through coarse cells, and a tilt, on top of the untrained pattern.

    The tilt has its own parameters because it is how the pump opens and closes the ring.
    """

    untrained_rad: Tensor

    def __init__(self, model: BenchModel, untrained_rad: Tensor) -> None:
        super().__init__()
        self.register_buffer("untrained_rad", untrained_rad, persistent=False)
        self.use(model)
        self.cells_rad = nn.Parameter(untrained_rad.new_zeros(CELLS, CELLS))
        self.tilt = nn.Parameter(untrained_rad.new_zeros(2))

    def use(self, model: BenchModel) -> None:
        self.model = model
        self._untrained_photons_per_mw = model.detection(self.untrained_rad).photons().sum()

    def forward(self) -> Tensor:
        grid = self.model.grid
        smooth = interpolate(self.cells_rad[None, None], grid.samples, mode="bicubic")[0, 0]
        return self.untrained_rad + smooth + grid.points_um.to(smooth) @ self.tilt / TILT_UNIT_UM

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam([{"params": [self.cells_rad]}, {"params": [self.tilt]}])

    def light(self, photons: float) -> tuple[Detection, Tensor]:
        """With the pump set to give this many photons in the empty region; and the pattern's yield.

        The yield is the light for a milliwatt, over that of the untrained pattern.
        """
        at_1_mw = self.model.detection(self())
        photons_per_mw = at_1_mw.photons().sum()
        peak_photons = at_1_mw.peak_photons * photons / photons_per_mw
        detection = Detection(at_1_mw.optics, at_1_mw.spectrum, peak_photons, at_1_mw.efficiency)
        return detection, photons_per_mw / self._untrained_photons_per_mw


def ceiling_penalty(relative_yield: Tensor, least_yield: float) -> Tensor:
    """Starts just short of the ceiling, so that steps slide along it instead of being undone."""
    return 30 * (1 - relative_yield / (CEILING_MARGIN * least_yield)).relu().square()


def step_within_ceiling(
    pattern: PumpPattern,
    optimiser: torch.optim.Optimizer,
    rates: tuple[float, float],
    least_yield: float,
) -> None:
    """Step the cells and the tilt at these rates, or as far as the pump's ceiling allows."""
    for group, rate in zip(optimiser.param_groups, rates, strict=True):
        group["lr"] = rate
    before = [parameter.detach().clone() for parameter in pattern.parameters()]
    optimiser.step()
    with torch.no_grad():
        for share_undone in (0.5, 0.5, 1.0):
            if pattern.light(1.0)[1] >= least_yield:
                return
            for parameter, earlier in zip(pattern.parameters(), before, strict=True):
                parameter.lerp_(earlier, share_undone)


@torch.no_grad()
def describe_pattern(
    pattern: PumpPattern, photons: float, transmissions: Tensor
) -> tuple[dict[str, NDArray[np.float32]], dict[str, float]]:
    """Pictures and numbers from the model; what is transmitted is a mean over these objects."""
    detection, relative_yield = pattern.light(photons)
    tilts = pattern.model.grid.wavevectors_rad_per_um / pattern.model.values["pixel_rad_per_um"]
    pictures = {
        "pattern_rad": pattern() - pattern.untrained_rad,
        "pump_spectrum": detection.spectrum,
        "mean_field": detection.photons(),
        "spectrum_extent_pixels": tilts[[0, -1]]
        + torch.tensor([-0.5, 0.5]) * (tilts[1] - tilts[0]),
    }
    numbers = {
        "relative_yield": relative_yield.item(),
        "transmitted_photons": (pictures["mean_field"] * transmissions).sum((1, 2)).mean().item(),
    }
    if transmissions[0].numel() <= MAX_PAIR_TABLE_PIXELS:
        flat = transmissions.flatten(1)
        numbers["transmitted_pairs"] = ((flat @ detection.pair_rates()) * flat).sum(
            1
        ).mean().item() / 2
    return {name: picture.cpu().numpy() for name, picture in pictures.items()}, numbers
