"""Accuracy against the number of shots, with intervals that respect how few objects there are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instrument_app.learning.classifier import Classifier
from instrument_app.learning.likelihood import OTHER_OUTCOMES
from instrument_app.learning.stopping import MAX_SHOTS, Curve, Trial, stopping_outcomes

SHOT_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 70, 100)
CONFUSION_SHOTS = 10
MOST_SETS_A_VISIT = 100
RUN_STARTS_APART = 50  # few runs last longer than this, so they are nearly independent
RUNS_AT_ONCE = 400
RESAMPLES = 2000

_Stops = tuple[
    NDArray[np.int64], ...
]  # each run's object, and its outcomes and shots for each doubt


def in_sets(shots: Tensor, size: int) -> Tensor:
    """Consecutive shots, cut into as many sets as they fill."""
    return shots[: len(shots) // size * size].unflatten(0, (-1, size))


class Scores:
    def __init__(self, classifier: Classifier, labels: Sequence[int], classes: int) -> None:
        self._classifier, self.labels = classifier, np.array(labels)
        # How often each object was given each class: objects × SHOT_COUNTS × classes.
        self.votes = np.zeros((len(labels), len(SHOT_COUNTS), classes), np.int64)
        self._waiting: list[tuple[int, Tensor]] = []
        self._stops: list[_Stops] = []

    def add(self, index: int, clicks: NDArray[np.bool_]) -> None:
        """Score the shots of one visit to one object."""
        embedded = self._classifier.embed(torch.from_numpy(clicks).flatten(1))
        for column, shots in enumerate(SHOT_COUNTS):
            guesses = self._classifier.class_logits(
                in_sets(embedded, shots)[:MOST_SETS_A_VISIT]
            ).argmax(1)
            self.votes[index, column] += np.bincount(guesses, minlength=self.votes.shape[2])
        for start in range(0, len(embedded), RUN_STARTS_APART):
            self._waiting.append((index, embedded[(start + np.arange(MAX_SHOTS)) % len(embedded)]))
        if len(self._waiting) >= RUNS_AT_ONCE:
            self._stop_waiting_runs()

    def summary(self, rule: Curve, wanted_accuracy: float) -> dict[str, Any]:
        """`rule` is the stopping curve from validation."""
        shares = self.votes / self.votes.sum(axis=2, keepdims=True)
        by_object = shares[np.arange(len(self.labels)), :, self.labels]
        accuracy = by_object.mean(axis=0)
        members = np.eye(shares.shape[2])[self.labels].T
        tested = members.sum(axis=1)
        balanced = (members @ by_object)[tested > 0] / tested[tested > 0, None]
        confusion = members @ shares[:, SHOT_COUNTS.index(CONFUSION_SHOTS)]
        return {
            "accuracy": _by_shots(accuracy),
            "accuracy_interval": _by_shots(_interval(by_object)),
            "balanced_accuracy": _by_shots(balanced.mean(axis=0)),
            "shots_to_90": shots_to_reach(0.9, SHOT_COUNTS, accuracy),
            "confusion": (confusion / np.maximum(tested, 1)[:, None]).tolist(),
        } | self._stopping_summary(rule, wanted_accuracy)

    def _stopping_summary(self, rule: Curve, wanted_accuracy: float) -> dict[str, Any]:
        self._stop_waiting_runs()
        objects, outcomes, taken = (np.concatenate(part) for part in zip(*self._stops, strict=True))
        right = outcomes == self.labels[objects, None]
        accuracy, mean_shots = right.mean(axis=0), taken.mean(axis=0)
        index = rule.index_for(wanted_accuracy)
        chosen = -1 if index is None else index
        by_object = np.bincount(objects, right[:, chosen]) / np.bincount(objects)
        others = np.bincount(
            outcomes[:, chosen], minlength=self.votes.shape[2] + len(OTHER_OUTCOMES)
        )
        return {
            "mean_shots_to_90": shots_to_reach(0.9, mean_shots, accuracy),
            "early_stopping": {
                "wanted_accuracy": wanted_accuracy,
                "reached_on_validation": index is not None,
                "accuracy": float(accuracy[chosen]),
                "accuracy_interval": _interval(by_object).tolist(),
                "mean_shots": float(mean_shots[chosen]),
                "called_no_class": float(others[self.votes.shape[2] :].sum() / len(objects)),
                "curve": {"accuracy": accuracy.tolist(), "mean_shots": mean_shots.tolist()},
            },
        }

    def _stop_waiting_runs(self) -> None:
        if self._waiting:
            objects = np.array([index for index, _ in self._waiting])
            runs = torch.stack([run for _, run in self._waiting])
            trial = Trial(self._classifier, runs, torch.from_numpy(self.labels[objects]))
            self._stops.append((objects, *stopping_outcomes(trial)))
            self._waiting.clear()


def shots_to_reach(
    target: float, shots: Sequence[float] | NDArray[Any], accuracy: NDArray[np.float64]
) -> float | None:
    """Interpolated at the first crossing, or None if there is none."""
    reached = np.flatnonzero(accuracy >= target)
    if not len(reached):
        return None
    around = slice(max(reached[0] - 1, 0), reached[0] + 1)
    return float(np.interp(target, accuracy[around], shots[around]))


def _interval(by_object: NDArray[np.float64]) -> NDArray[np.float64]:
    """95%. Sets of one object are not independent, so whole objects are resampled."""
    objects = len(by_object)
    picks = np.random.default_rng(0).multinomial(objects, np.ones(objects) / objects, RESAMPLES)
    return np.asarray(np.quantile(picks @ by_object / objects, [0.025, 0.975], axis=0).T)


def _by_shots(values: NDArray[np.float64]) -> dict[str, Any]:
    return dict(zip(map(str, SHOT_COUNTS), values.tolist(), strict=True))
