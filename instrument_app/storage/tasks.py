"""A run's own copy of its task, so that it does not depend on a folder that may change."""

from pathlib import Path

import numpy as np

from instrument_app.learning.tasks import Task, TaskObject
from instrument_app.storage.files import read_arrays, write_arrays


def save_task(path: Path, task: Task) -> None:
    objects = [
        {"slot": o.slot, "label": o.label, "split": o.split, "has_image": o.image is not None}
        for o in task.objects
    ]
    images = np.array([item.image for item in task.objects if item.image is not None], np.float32)
    write_arrays(path, vars(task) | {"objects": objects}, {"images": images})


def load_stored_task(path: Path) -> Task:
    record, arrays = read_arrays(path)
    images = iter(arrays["images"])
    objects = tuple(
        TaskObject(
            item["slot"], item["label"], item["split"], next(images) if item["has_image"] else None
        )
        for item in record["objects"]
    )
    classes, passed_over, notes = (
        tuple(record[key]) for key in ("classes", "passed_over", "notes")
    )
    return Task(record["name"], classes, objects, passed_over, notes)
