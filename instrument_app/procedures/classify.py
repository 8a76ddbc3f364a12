"""`photoncat classify`: which class the object in the beam belongs to."""

from typing import Any

import numpy as np

from drivers.changer import EMPTY_SLOT
from instrument_app.bench.cost import Cost
from instrument_app.learning.scoring import logits_of_sets
from instrument_app.procedures.calibrate import calibrated_as_in
from instrument_app.procedures.context import Context
from instrument_app.procedures.parameters import ClassifyParameters
from instrument_app.procedures.trained import load_trained, steps_to_shine, trained_conditions
from instrument_app.procedures.visits import fresh_stage
from instrument_app.storage.run import Run


def classify(context: Context, parameters: ClassifyParameters) -> dict[str, Any]:
    """Publishes `belief`, with `shots`, `classes` and `probabilities`, as shots come in."""
    source, task = Run(parameters.run), context.needed_task()
    names = (parameters.condition,) if parameters.condition else ()
    name, condition = list(trained_conditions(source, names).items())[-1]
    slot = parameters.slot or _slot_in_beam(context, parameters.seed)
    calibrated = calibrated_as_in(context, source, steps_to_shine(condition))
    trained = load_trained(source, name, calibrated, parameters.device)

    clicks = np.empty((0, *calibrated.region.shape), bool)
    with fresh_stage(
        calibrated, context.run.frames("classify"), "classify", parameters.seed, Cost(), True
    ) as stage:
        trained.light.shine()
        trained.light.follow_drift(0)
        for batch in stage.batches(slot, parameters.shots, trained.light.power_mw):
            clicks = np.concatenate([clicks, batch])
            probabilities = (
                logits_of_sets(trained.decoder, clicks, len(clicks))[0].softmax(0).tolist()
            )
            context.monitor.publish(
                "belief", shots=len(clicks), classes=task.classes, probabilities=probabilities
            )
    return {
        "condition": name,
        "slot": slot,
        "shots": len(clicks),
        "class": task.classes[int(np.argmax(probabilities))],
        "probabilities": dict(zip(task.classes, probabilities, strict=True)),
    }


def _slot_in_beam(context: Context, seed: int) -> str:
    changer = context.bench.devices.changer
    slot = changer.slot() if changer else None
    if context.bench.config.all_simulated and not context.bench.real_time and slot == EMPTY_SLOT:
        # A simulated bench that was just built has nothing in its beam.
        objects = context.needed_task().split("test")
        return objects[np.random.default_rng(seed).integers(len(objects))].slot
    return slot or EMPTY_SLOT
