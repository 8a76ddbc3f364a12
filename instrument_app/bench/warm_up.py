"""`photoncat warm-up`. It needs the camera alone, so it works with the rest switched off."""

from contextlib import closing
from typing import Any

from drivers.clock import Clock
from instrument_app.bench import cooling
from instrument_app.bench.config import BenchConfig
from instrument_app.bench.connect import Connection


def warm_up_camera(config: BenchConfig, clock: Clock | None = None) -> dict[str, Any]:
    connection = Connection(config, ["camera"], clock)
    connection.close_unless_complete()
    with closing(connection):
        camera = connection.devices["camera"]
        temperature_c = cooling.warm_up(camera, connection.clock)
        return {"simulated": camera.identity.simulated, "temperature_c": temperature_c}
