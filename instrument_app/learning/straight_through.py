"""The paper's SLM step: measured frames forward, the model's mean field backward."""

import math

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from instrument_app.learning.pump_pattern import PumpPattern, ceiling_penalty, step_within_ceiling
from sim_drivers.model.clicks import click_means

SET_SHOTS = 10
CELL_RATE_RAD = 0.05
TILT_RATE = 0.14


class StraightThrough:
    def __init__(
        self, pattern: PumpPattern, background: Tensor, photons: float, least_yield: float
    ) -> None:
        self.pattern, self._background = pattern, background
        self._photons, self._least_yield = photons, least_yield
        self.optimiser = pattern.optimiser()

    def step(
        self, decoder: nn.Module, clicks: Tensor, transmissions: Tensor, labels: Tensor, done: float
    ) -> float:
        """`clicks` is objects × shots × pixels, as measured under the present pattern.

        `done` runs from 0 to 1 over all SLM epochs. Returns the loss.
        """
        detection, relative_yield = self.pattern.light(self._photons)
        means = click_means(detection.arrivals(transmissions), self._background).flatten(1)
        # The values stay the measured ones; the gradient passes as if sampling were the identity.
        shots = clicks + (means - means.detach())[:, None]
        sets_each = clicks.shape[1] // SET_SHOTS
        sets = shots[:, : sets_each * SET_SHOTS].reshape(-1, SET_SHOTS, clicks.shape[2])
        loss = cross_entropy(decoder(sets), labels.repeat_interleave(sets_each))
        penalty = ceiling_penalty(relative_yield, self._least_yield)

        self.optimiser.zero_grad()
        (loss + penalty).backward(inputs=list(self.pattern.parameters()))
        ease = math.cos(math.pi / 2 * done)
        rates = (ease * CELL_RATE_RAD, ease * TILT_RATE)
        step_within_ceiling(self.pattern, self.optimiser, rates, self._least_yield)
        return loss.item()
