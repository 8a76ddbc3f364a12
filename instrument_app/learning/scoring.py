"""Accuracy against the number of shots, with intervals that respect how few objects there are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

SHOT_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 70, 100)
CONFUSION_SHOTS = 10
RESAMPLES = 2000


@torch.inference_mode()
def logits_of_sets(decoder: nn.Module, clicks: NDArray[np.bool_], shots: int) -> Tensor:
    """Cut consecutive shots into as many sets as they fill: sets × classes."""
    device = next(iter(decoder.buffers())).device
    sets = torch.from_numpy(clicks[: len(clicks) // shots * shots]).to(device, torch.float32)
    logits: Tensor = decoder(sets.reshape(len(clicks) // shots, shots, -1))
    return logits.cpu()


@dataclass
class Scores:
    """How often each object was given each class: objects × SHOT_COUNTS × classes."""

    labels: NDArray[np.int64]
    votes: NDArray[np.int64]

    @classmethod
    def empty(cls, labels: Sequence[int], classes: int) -> "Scores":
        return cls(np.array(labels), np.zeros((len(labels), len(SHOT_COUNTS), classes), np.int64))

    def add(self, index: int, decoder: nn.Module, clicks: NDArray[np.bool_]) -> None:
        """Score the shots of one visit to one object."""
        for column, shots in enumerate(SHOT_COUNTS):
            guesses = logits_of_sets(decoder, clicks, shots).argmax(1).numpy()
            self.votes[index, column] += np.bincount(guesses, minlength=self.votes.shape[2])

    def summary(self) -> dict[str, Any]:
        shares = self.votes / self.votes.sum(axis=2, keepdims=True)
        by_object = shares[np.arange(len(self.labels)), :, self.labels]
        accuracy = by_object.mean(axis=0)
        # Sets of one object are not independent, so whole objects are resampled.
        objects = len(by_object)
        picks = np.random.default_rng(0).multinomial(objects, np.ones(objects) / objects, RESAMPLES)
        intervals = np.quantile(picks @ by_object / objects, [0.025, 0.975], axis=0).T
        members = np.eye(shares.shape[2])[self.labels].T
        tested = members.sum(axis=1)
        balanced = (members @ by_object)[tested > 0] / tested[tested > 0, None]
        confusion = members @ shares[:, SHOT_COUNTS.index(CONFUSION_SHOTS)]
        return {
            "accuracy": _by_shots(accuracy),
            "accuracy_interval": _by_shots(intervals),
            "balanced_accuracy": _by_shots(balanced.mean(axis=0)),
            "shots_to_90": shots_to_reach(0.9, SHOT_COUNTS, accuracy),
            "confusion": (confusion / np.maximum(tested, 1)[:, None]).tolist(),
        }


def shots_to_reach(
    target: float, shots: Sequence[float] | NDArray[Any], accuracy: NDArray[np.float64]
) -> float | None:
    """Interpolated at the first crossing, or None if there is none."""
    reached = np.flatnonzero(accuracy >= target)
    if not len(reached):
        return None
    around = slice(max(reached[0] - 1, 0), reached[0] + 1)
    return float(np.interp(target, accuracy[around], shots[around]))


def _by_shots(values: NDArray[np.float64]) -> dict[str, Any]:
    return dict(zip(map(str, SHOT_COUNTS), values.tolist(), strict=True))
