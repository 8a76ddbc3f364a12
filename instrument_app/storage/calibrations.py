"""Calibrations on disk, each with the devices and the settings that it depends on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from instrument_app.bench.cost import Cost
from instrument_app.storage.files import Arrays, read_arrays, write_arrays

Verdict = Literal["good", "warning", "bad"]


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True, kw_only=True, eq=False)
class Calibration:
    """One step's findings. The step fills in the first five fields, and the runner the rest."""

    values: dict[str, float]
    errors: dict[str, float]  # standard errors, for those values that have one
    arrays: Arrays
    verdict: Verdict
    advice: str
    step: str = ""
    simulated: bool = False
    taken: str = ""
    version: str = ""
    cost: Cost = field(default_factory=Cost)
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def age_hours(self) -> float:
        return (
            datetime.now().astimezone() - datetime.fromisoformat(self.taken)
        ).total_seconds() / 3600

    def save(self, path: Path) -> None:
        record = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "arrays"}
        write_arrays(path, record | {"cost": asdict(self.cost)}, self.arrays)


def load_calibration(path: Path) -> Calibration:
    record, arrays = read_arrays(path)
    return Calibration(cost=Cost(**record.pop("cost")), arrays=arrays, **record)


def load_calibrations(folder: Path) -> dict[str, Calibration]:
    return {path.stem: load_calibration(path) for path in sorted(folder.glob("[a-z]*.h5"))}
