"""One point of a sweep: one condition, at one setting, with one seed."""

import hashlib
from pathlib import Path
from typing import Any

from instrument_app.bench.config import BenchConfig, Table
from instrument_app.bench.dark_file import read_background
from instrument_app.procedures.calibration.calibrator import HARMLESS_KEYS
from instrument_app.storage.calibrations import fingerprint
from instrument_app.sweep.keys import dotted


class Point(Table):
    digest: str
    """Of all that decides its result. Points with the same digest are the same point."""
    name: str = ""
    """Of its folder."""
    command: str
    settings: dict[str, Any]
    """As the plan gives them."""
    parameters: dict[str, Any]
    config: BenchConfig
    config_file: Path | None = None
    """Of a real bench."""
    task: str | None = None
    """The digest of its objects."""
    shots: tuple[int, ...] = ()
    """At which the accuracy is wanted."""
    frames: int
    bench_s: float
    disk_bytes: int

    @property
    def condition(self) -> str:
        """A count's source stands for it."""
        names = self.parameters.get("condition") or [self.parameters["source"]]
        return str(names[0])


def point_digest(
    command: str, parameters: dict[str, Any], config: BenchConfig, task: str | None
) -> str:
    """Without unset options, so that a release which adds one redoes no finished point."""
    options = {
        key: value
        for key, value in parameters.items()
        if value is not None and key not in ("out", "objects")
    }
    conditions = config.model_dump(include={"conditions"})
    return fingerprint([command, options, bench_digest(config), conditions, task])


def bench_digest(config: BenchConfig) -> str:
    """A real bench stays the same when a port or a ceiling changes; a twin when a file moves."""
    tables = config.model_dump(mode="json", exclude={"conditions": True, "calibration": {"folder"}})
    keys = {key: value for key, value in dotted(tables) if value is not None}
    if config.all_simulated:
        if file := config.sim.dark_file:
            keys["sim.dark_file"] = hashlib.sha256(read_background(file).tobytes()).hexdigest()
        return fingerprint(keys)
    return fingerprint(
        {
            key: value
            for key, value in keys.items()
            if not (key.startswith("sim.") or HARMLESS_KEYS.fullmatch(key.rpartition(".")[2]))
        }
    )
