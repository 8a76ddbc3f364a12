"""Scores a finished test again, from its saved frames."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from instrument_app.learning.scoring import MOST_SETS_A_VISIT, in_sets
from instrument_app.storage.classifiers import load_classifier
from instrument_app.storage.frames import unpack_clicks
from instrument_app.storage.run import Run


def accuracy_by_object(
    run: Run, condition: str, shots: Sequence[int], shuffled: bool = False
) -> NDArray[np.float64]:
    """Test objects × `shots`, none of which may be more than the test took of an object.

    `shuffled` puts each pixel's clicks in an order of its own among an object's shots, which keeps
    the mean image and destroys the pairs.
    """
    trained = Run(run.record["parameters"].get("run") or run.folder)
    classifier, _ = load_classifier(trained.classifier_path(condition))
    record, arrays = run.metrics(f"{condition}-test")
    stream, rng = run.frames(f"{condition}/test"), np.random.default_rng(0)
    packed, shape = stream.packed_by_slot(), stream.region.shape
    accuracy = np.empty((len(record["slots"]), len(shots)))
    for row, slot, label in zip(accuracy, record["slots"], arrays["labels"], strict=True):
        clicks = unpack_clicks(packed[slot], shape).reshape(len(packed[slot]), -1)
        if shuffled:
            clicks = rng.permuted(clicks, axis=0)
        embedded = classifier.embed(torch.from_numpy(clicks))
        for column, size in enumerate(shots):
            guesses = classifier.class_logits(in_sets(embedded, size)[:MOST_SETS_A_VISIT]).argmax(1)
            row[column] = (guesses == label).double().mean()
    return accuracy
