"""Reduces a shot to the few numbers in which objects differ, with white noise of unit variance."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from instrument_app.learning import augmentation
from instrument_app.learning.moments import Features, Moments, centred_products

MAX_DIRECTIONS = 128
OBJECTS_FOR_DIRECTIONS = 300
OBJECTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Embedding:
    usual: Tensor
    pairs: Tensor
    centres: Tensor
    weights: Tensor

    @classmethod
    def spanning(cls, usual: Moments, varied: Moments) -> "Embedding":
        """For the noise of the `usual` objects, along the ways in which the `varied` differ."""
        features = Features.around(usual)
        expected = features.expected(varied)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            directions = torch.pca_lowrank(expected, min(MAX_DIRECTIONS, *expected.shape), niter=4)[
                2
            ]
        weights = features.raw_weights(directions).contiguous()
        return cls(features.usual, features.pairs, features.centres, weights)

    def __call__(self, clicks: Tensor, covariances: Tensor | float = 0.0) -> Tensor:
        """… × pixels to … × directions."""
        products = centred_products(clicks, self.pairs, self.centres) + covariances
        return torch.cat([clicks - self.usual, products], -1) @ self.weights

    def expected(self, moments: Moments) -> Tensor:
        return self(moments.means, moments.covariances)


@dataclass(frozen=True)
class Examples:
    """Where objects are expected to land in an embedding."""

    objects: Tensor  # objects × directions
    turned: Tensor  # objects × turns × directions
    nudges: Tensor  # objects × ways × directions: the change when an object sits 1σ off
    labels: Tensor
    empty: Tensor
    opaque: Tensor

    def of(self, chosen: Tensor) -> "Examples":
        some = {
            name: getattr(self, name)[chosen] for name in ("objects", "turned", "nudges", "labels")
        }
        return replace(self, **some)


def embed_modelled(
    moments_of: Callable[[Tensor], Moments],
    transmissions: Tensor,
    labels: Tensor,
    misplacement: augmentation.Misplacement,
) -> tuple[Embedding, Examples]:
    """From a model, which gives the moments of any transmission: real objects and made-up ones."""
    turned = augmentation.turned(transmissions, misplacement.centre_pixels)
    nudged = augmentation.nudged(transmissions, misplacement)
    extremes = torch.stack([torch.ones_like(transmissions[0]), torch.zeros_like(transmissions[0])])
    some = torch.linspace(0, len(labels) - 1, min(len(labels), OBJECTS_FOR_DIRECTIONS)).long()
    # Upright objects count three times, as they are what will mostly be seen.
    varied = [transmissions[some].repeat(3, 1, 1), turned[some], nudged[some, :, 0], extremes]
    embedding = Embedding.spanning(
        moments_of(transmissions[some]),
        moments_of(torch.cat([part.flatten(0, -3) for part in varied])),
    )

    def place(images: Tensor) -> Tensor:
        parts = images.flatten(0, -3).split(OBJECTS_AT_ONCE)
        points = torch.cat([embedding.expected(moments_of(part)) for part in parts])
        return points.unflatten(0, images.shape[:-2])

    forward, back = place(nudged).unbind(2)
    return embedding, Examples(
        place(transmissions), place(turned), (forward - back) / 2, labels, *place(extremes)
    )


def embed_measured(
    means: Tensor, labels: Tensor, empty: Tensor, opaque: Tensor
) -> tuple[Embedding, Examples]:
    """From mean clicks alone (… × pixels), for a decoder that has no model of its objects."""
    everything = Moments.uncorrelated(torch.cat([means, empty[None], opaque[None]]))
    embedding = Embedding.spanning(Moments.uncorrelated(means), everything)
    points = embedding.expected(everything)
    none = points.new_zeros(len(means), 0, points.shape[1])
    return embedding, Examples(points[:-2], none, none, labels, points[-2], points[-1])
