"""A decoder that knows the noise: each object is a template, widened by its class's variety.

The mean of n embedded shots of an object is Gaussian, with a covariance of 1/n plus that by which
unseen objects differ from the templates.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from instrument_app.learning.embedding import Examples

# Outcomes after the classes, with their prior probabilities.
OTHER_OUTCOMES = {"empty slot": 0.005, "none of the classes": 0.005}
# How far an unseen object may lie from a template: shares of its own class's covariance, of the
# average class's, and of that one spread evenly over all directions.
OWN_VARIETY, SHARED_VARIETY, EVEN_VARIETY = 0.15, 0.1, 0.2
STRANGER_VARIETY = 1.5  # of all known objects' covariance
EMPTY_LIGHT_ERROR = 0.03
IMPOSSIBLE = -1e9  # as a log prior


@dataclass(frozen=True)
class Templates:
    """A Gaussian mixture for each outcome. Each has its own axes, along which it is diagonal."""

    axes: Tensor  # directions × (outcomes · directions)
    variances: Tensor  # outcomes × directions
    centres: Tensor  # outcomes × directions × templates, along those axes
    log_priors: Tensor  # outcomes × templates; IMPOSSIBLE pads the smaller classes

    def log_joint(self, mean: Tensor, shots: int) -> Tensor:
        """sets × outcomes: likelihood times prior, for the mean embedded shot of each set."""
        along = (mean @ self.axes).unflatten(1, self.variances.shape).transpose(0, 1)
        precisions = 1 / (self.variances + 1 / shots)
        weighted = along * precisions[:, None]
        offsets = torch.baddbmm(self.log_priors[:, None], precisions[:, None], self._half_squares)
        scores = torch.baddbmm(offsets, weighted, self.centres)
        best = scores.amax(2, keepdim=True)
        # Clamped, because exponentials that underflow take several times as long.
        matches = scores.sub_(best).clamp_(min=-40).exp_().sum(2).log_() + best[..., 0]
        rest = precisions.log().sum(1, keepdim=True) - (weighted * along).sum(2)
        return (matches + rest / 2).T

    @cached_property
    def _half_squares(self) -> Tensor:
        return -self.centres.square() / 2


def build_templates(examples: Examples, classes: int, turned_share: float = 0.0) -> Templates:
    """`turned_share` is the prior probability that an object lies turned or mirrored."""
    objects, size = examples.objects, examples.objects.shape[1]
    members = [examples.labels == label for label in range(classes)]
    middles = torch.stack(
        [objects[member].sum(0) / member.sum().clamp(min=1) for member in members]
    )
    offsets = objects - middles[examples.labels]
    within = _covariance(offsets)
    shared = SHARED_VARIETY * within + EVEN_VARIETY * within.trace() / size * torch.eye(size)
    an_object = (1 - sum(OTHER_OUTCOMES.values())) / len(objects)

    mixtures: list[tuple[Tensor, Tensor, Tensor]] = []  # centres, their priors, covariance
    for member, middle in zip(members, middles, strict=True):
        # Templates shrink inward by as much as they are widened, so the class keeps its size.
        upright = middle + math.sqrt(1 - OWN_VARIETY) * offsets[member]
        turned = examples.turned[member].flatten(0, 1)
        shares = [1 - turned_share] * len(upright)
        shares += [turned_share / max(examples.turned.shape[1], 1)] * len(turned)
        misplaced = _covariance(examples.nudges[member].flatten(0, 1)) * examples.nudges.shape[1]
        covariance = OWN_VARIETY * _covariance(offsets[member]) + shared + misplaced
        mixtures.append(
            (torch.cat([upright, turned]), an_object * torch.tensor(shares), covariance)
        )

    empty_prior, stranger_prior = OTHER_OUTCOMES.values()
    light = _covariance((examples.empty - examples.opaque)[None])
    mixtures.append(
        (examples.empty[None], torch.tensor([empty_prior]), EMPTY_LIGHT_ERROR**2 * light)
    )
    known = torch.cat([objects, examples.turned.flatten(0, 1)])
    overall = STRANGER_VARIETY * _covariance(known - known.mean(0))
    strange = overall + overall.trace() / size * torch.eye(size) + light / 50
    strangers = torch.stack([known.mean(0), examples.opaque])
    mixtures.append((strangers, torch.full((2,), stranger_prior / 2), strange))

    points, priors, covariances = zip(*mixtures, strict=True)
    variances, axes = torch.linalg.eigh(torch.stack(covariances))
    return Templates(
        axes.transpose(0, 1).flatten(1),
        variances.clamp(min=0),
        (pad_sequence(list(points), batch_first=True) @ axes).mT.contiguous(),
        pad_sequence(list(priors), batch_first=True).log().clamp(min=IMPOSSIBLE),
    )


def _covariance(offsets: Tensor) -> Tensor:
    return offsets.T @ offsets / max(len(offsets), 1)
