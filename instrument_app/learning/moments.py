"""What a shot can tell: each object's click means and covariances, in units of the shot's noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sim_drivers.model.clicks import Detection, click_means

PAIRS_A_PIXEL = 3  # the strongest pixel pairs that are followed; they hold nearly all of Σg²
LEAST_VARIANCE = 1e-4


@dataclass(frozen=True)
class Moments:
    means: Tensor  # objects × pixels
    pairs: Tensor  # 2 × pairs, of pixels
    covariances: Tensor  # objects × pairs

    @classmethod
    def uncorrelated(cls, means: Tensor) -> "Moments":
        return cls(means, torch.zeros(2, 0, dtype=torch.long), means[:, :0])


class MomentModel:
    """Exact, differentiable moments of any transmission under one light."""

    def __init__(self, detection: Detection, background: Tensor, usual: Tensor | None) -> None:
        """Follows the pixel pairs that the `usual` objects pass most photon pairs to, or none."""
        self._detection, self._background = detection, background
        self._pairs, self._rates = torch.zeros(2, 0, dtype=torch.long), torch.zeros(0)
        if usual is not None:
            rates, flat = detection.pair_rates(), usual.flatten(1)
            passed = (rates.detach() * (flat.T @ flat)).triu(1).flatten()
            best = passed.topk(PAIRS_A_PIXEL * len(rates), sorted=False).indices.sort().values
            self._pairs = torch.stack([best // len(rates), best % len(rates)])
            self._rates = rates.flatten()[best]

    def __call__(self, transmissions: Tensor) -> Moments:
        means = click_means(self._detection.arrivals(transmissions), self._background).flatten(1)
        passed = self._rates * centred_products(transmissions.flatten(1), self._pairs)
        both_silent = centred_products(1 - means, self._pairs)
        return Moments(means, self._pairs, both_silent * torch.expm1(passed))


@dataclass(frozen=True)
class Features:
    """A shot's clicks and its coincidences, made uncorrelated and of unit variance.

    A pair's coincidence partly repeats what its two clicks already say. Each is therefore centred
    on the values that leave only the new part, which is all that photon pairs add.
    """

    usual: Tensor  # pixels
    root: Tensor  # Cholesky factor of the clicks' covariance
    pairs: Tensor
    centres: Tensor  # 2 × pairs
    spreads: Tensor  # pairs

    @classmethod
    def around(cls, moments: Moments) -> "Features":
        """For the noise of the average object."""
        first, second = pairs = moments.pairs
        usual, shared = moments.means.mean(0), moments.covariances.mean(0)
        variances = (moments.means * (1 - moments.means)).mean(0) + LEAST_VARIANCE
        lower = torch.diag(variances).index_put((second, first), shared)
        root = torch.linalg.cholesky(lower + lower.tril(-1).T)

        own, skews = variances[pairs], (1 - 2 * usual[pairs])
        overlap = skews * shared  # the covariance of the coincidence with each of its clicks
        slopes = (overlap * own.flip(0) - overlap.flip(0) * shared) / (own.prod(0) - shared**2)
        left = own[0] * own[1] + (skews[0] * skews[1] - shared) * shared - (slopes * overlap).sum(0)
        return cls(usual, root, pairs, usual[pairs] + slopes.flip(0), left.clamp(min=1e-8).sqrt())

    def expected(self, moments: Moments) -> Tensor:
        """objects × features. Distances between rows are what one shot tells objects apart by."""
        clicks = torch.linalg.solve_triangular(
            self.root, (moments.means - self.usual).T, upper=False
        )
        coincidences = moments.covariances + centred_products(
            moments.means, self.pairs, self.centres
        )
        return torch.cat([clicks.T, coincidences / self.spreads], 1)

    def raw_weights(self, directions: Tensor) -> Tensor:
        """Directions among the features, as weights on (clicks − usual, centred products)."""
        on_clicks, on_pairs = directions.split([len(self.usual), len(self.spreads)])
        on_clicks = torch.linalg.solve_triangular(self.root.T, on_clicks, upper=True)
        return torch.cat([on_clicks, on_pairs / self.spreads[:, None]])


def centred_products(
    clicks: Tensor, pairs: Tensor, centres: Tensor | tuple[int, int] = (0, 0)
) -> Tensor:
    first, second = (clicks.index_select(-1, pixels) for pixels in pairs)
    return (first - centres[0]) * (second - centres[1])
