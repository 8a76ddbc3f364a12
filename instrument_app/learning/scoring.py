"""Accuracy against the number of shots, with intervals that respect how few objects there are."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instrument_app.learning.classifier import Classifier
from instrument_app.learning.stopping import DOUBTS, MAX_SHOTS, Curve, Trial, stopping_outcomes

SHOT_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 70, 100)
CONFUSION_SHOTS = 10
MOST_SETS_A_VISIT = 100
# Runs that stop early are short, so many fit in a visit. Only every tenth is followed to the end.
RUN_STARTS_APART = 10
LAX_DOUBTS = int((DOUBTS > 0.015).sum())
RUNS_AT_ONCE = 500
EMPTY_RUN_SHOTS = 20
RESAMPLES = 2000


def in_sets(shots: Tensor, size: int) -> Tensor:
    """Consecutive shots, cut into as many sets as they fill."""
    return shots[: len(shots) // size * size].unflatten(0, (-1, size))


class Scores:
    def __init__(self, classifier: Classifier, labels: Sequence[int], classes: int) -> None:
        self._classifier, self.labels = classifier, np.array(labels)
        # How often each object was given each class: objects × SHOT_COUNTS × classes.
        self.votes = np.zeros((len(labels), len(SHOT_COUNTS), classes), np.int64)
        # Runs still to be followed: to the end, or through the lax doubts alone.
        self._waiting: dict[int, list[tuple[int, Tensor]]] = {len(DOUBTS): [], LAX_DOUBTS: []}
        # Runs, right answers, shots taken and answers of no class: each objects × DOUBTS.
        self._stops = np.zeros((4, len(labels), len(DOUBTS)))
        self._empty_runs: list[Tensor] = []

    def add(self, index: int, clicks: NDArray[np.bool_]) -> None:
        """Score the shots of one visit to one object."""
        embedded = self._classifier.embed(torch.from_numpy(clicks).flatten(1))
        for column, shots in enumerate(SHOT_COUNTS):
            guesses = self._classifier.class_logits(
                in_sets(embedded, shots)[:MOST_SETS_A_VISIT]
            ).argmax(1)
            self.votes[index, column] += np.bincount(guesses, minlength=self.votes.shape[2])
        for start in range(0, len(embedded), RUN_STARTS_APART):
            run = embedded[(start + np.arange(MAX_SHOTS)) % len(embedded)]
            self._waiting[LAX_DOUBTS if start % MAX_SHOTS else len(DOUBTS)].append((index, run))
        if len(self._waiting[LAX_DOUBTS]) >= RUNS_AT_ONCE:
            self._stop_waiting_runs()

    def add_empty(self, clicks: NDArray[np.bool_]) -> None:
        embedded = self._classifier.embed(torch.from_numpy(clicks).flatten(1))
        self._empty_runs.append(in_sets(embedded, EMPTY_RUN_SHOTS))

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
            "accuracy_interval": _by_shots(object_interval(by_object)),
            "balanced_accuracy": _by_shots(balanced.mean(axis=0)),
            "majority_class_accuracy": float(tested.max() / tested.sum()),
            "shots_to_90": shots_to_reach(0.9, SHOT_COUNTS, accuracy),
            "confusion": (confusion / np.maximum(tested, 1)[:, None]).tolist(),
        } | self._stopping_summary(rule, wanted_accuracy)

    def stopping_by_object(self) -> dict[str, NDArray[np.float64]]:
        """The share of right answers and the mean shots taken: each objects × DOUBTS."""
        right, taken, _ = self._stopping_shares()
        return {"stopping_accuracy": right, "stopping_shots": taken}

    def _stopping_summary(self, rule: Curve, wanted_accuracy: float) -> dict[str, Any]:
        right, taken, no_class = self._stopping_shares()
        accuracy, mean_shots = right.mean(axis=0), taken.mean(axis=0)
        index = rule.index_for(wanted_accuracy)
        chosen = len(DOUBTS) - 1 if index is None else index
        empty_found = None
        if self._empty_runs:
            trial = Trial(self._classifier, torch.cat(self._empty_runs), torch.zeros(0))
            outcomes, _ = stopping_outcomes(trial, DOUBTS[chosen : chosen + 1])
            empty_found = float(np.mean(outcomes == self.votes.shape[2]))
        return {
            "mean_shots_to_90": shots_to_reach(0.9, mean_shots, accuracy),
            "early_stopping": {
                "wanted_accuracy": wanted_accuracy,
                "reached_on_validation": index is not None,
                "accuracy": float(accuracy[chosen]),
                "accuracy_interval": object_interval(right[:, chosen]).tolist(),
                "mean_shots": float(mean_shots[chosen]),
                "mean_shots_interval": object_interval(taken[:, chosen]).tolist(),
                "called_no_class": float(no_class[:, chosen].mean()),
                "empty_slot_found": empty_found,
                "curve": {"accuracy": accuracy.tolist(), "mean_shots": mean_shots.tolist()},
            },
        }

    def _stopping_shares(self) -> NDArray[np.float64]:
        self._stop_waiting_runs()
        return self._stops[1:] / self._stops[0]

    def _stop_waiting_runs(self) -> None:
        for doubts, waiting in self._waiting.items():
            if waiting:
                objects = np.array([index for index, _ in waiting])
                labels, runs = self.labels[objects], torch.stack([run for _, run in waiting])
                trial = Trial(self._classifier, runs, torch.from_numpy(labels))
                outcomes, taken = stopping_outcomes(trial, DOUBTS[:doubts])
                tallies = (
                    taken > 0,
                    outcomes == labels[:, None],
                    taken,
                    outcomes >= self.votes.shape[2],
                )
                for total, tally in zip(self._stops, tallies, strict=True):
                    np.add.at(total[:, :doubts], objects, tally)
                waiting.clear()


def shots_to_reach(
    target: float, shots: Sequence[float] | NDArray[Any], accuracy: NDArray[np.float64]
) -> float | None:
    """Interpolated at the first crossing, or None if there is none."""
    reached = np.flatnonzero(accuracy >= target)
    if not len(reached):
        return None
    around = slice(max(reached[0] - 1, 0), reached[0] + 1)
    return float(np.interp(target, accuracy[around], shots[around]))


def object_interval(by_object: NDArray[np.float64]) -> NDArray[np.float64]:
    """95%. Sets of one object are not independent, so whole objects are resampled."""
    means = object_picks(len(by_object)) @ by_object / len(by_object)
    return np.asarray(np.quantile(means, [0.025, 0.975], axis=0).T)


@lru_cache(maxsize=4)
def object_picks(objects: int) -> NDArray[np.float64]:
    """RESAMPLES × objects: how often each is drawn. Always the same, so results can be paired."""
    chances = np.ones(objects) / objects
    return np.random.default_rng(0).multinomial(objects, chances, RESAMPLES).astype(float)


def _by_shots(values: NDArray[np.float64]) -> dict[str, Any]:
    return dict(zip(map(str, SHOT_COUNTS), values.tolist(), strict=True))
