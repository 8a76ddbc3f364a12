"""The devices behind one door. Procedures use this alone, so its safety rules always hold."""

import logging
import math
import threading
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from drivers.camera import Camera, FrameBatch, Readout, Region
from drivers.changer import EMPTY_SLOT, ObjectChanger
from drivers.clock import Clock
from drivers.device import Device
from drivers.light import LightSource, check_power
from drivers.slm import GreyLevels, Slm
from instrument_app.bench.config import BenchConfig, Source
from instrument_app.bench.control import Control
from instrument_app.bench.cost import Cost
from instrument_app.bench.frame_guard import FrameGuard, refuse_blank_frames, steady_excess_counts
from instrument_app.errors import BenchError, InputError

log = logging.getLogger(__name__)

LIGHT_TABLES: dict[Source, Literal["laser", "reference"]] = {
    "spdc": "laser",
    "coherent": "reference",
}
BATCH_S = 0.03  # how long a frame may wait, in real time, before the guard sees it
BATCH_BYTES = 32 * 2**20
FRAME_PATIENCE_S = 5.0
COOLING_PATIENCE_S = 1800.0
WARM_UP_PATIENCE_S = 600.0
CHANGE_PATIENCE_S = 120.0
FIRST_LIGHT_SHARE = 0.2  # of the ceiling
FIRST_LIGHT_FRAMES = 7
GAIN_STEPS = (0, 10, 50)

Images = Mapping[str, NDArray[np.float32] | None]


class Simulation(Protocol):
    """All that the application may do to the simulated bench beyond using its devices."""

    def begin_stage(self, name: str, seed: int, elapsed_s: float) -> None: ...

    def turn_crystal(self, turn_rad: float) -> None: ...


@dataclass
class Devices:
    camera: Camera
    slm: Slm
    lights: dict[Source, LightSource]
    changer: ObjectChanger | None = None
    others: dict[str, Device] = field(default_factory=dict)

    @property
    def by_name(self) -> dict[str, Device]:
        """Light sources first: it is the order in which they are closed."""
        named: dict[str, Device] = {LIGHT_TABLES[s]: light for s, light in self.lights.items()}
        named |= {"camera": self.camera, "slm": self.slm}
        return named | ({"changer": self.changer} if self.changer else {}) | self.others


class Bench:
    def __init__(
        self,
        config: BenchConfig,
        devices: Devices,
        clock: Clock,
        *,
        real_time: bool,
        simulation: Simulation | None,
        load_objects: Callable[[Images], None],
    ) -> None:
        self.config, self.devices, self.clock = config, devices, clock
        self.real_time, self.simulation = real_time, simulation
        self.control = Control()
        self.settle_s = devices.slm.panel.settle_s
        self.lost_frames = 0
        # Sees every batch, in the acquiring thread, and so must return at once.
        self.on_frames: Callable[[FrameBatch], None] = lambda batch: None
        self._load_objects = load_objects
        self._opened_ns = self._settled_ns = clock.now_ns()
        self._frames = self._object_changes = 0
        self._shining: Source | None = None
        self._power_mw: dict[Source, float] = {}
        self._safe_power_mw: dict[Source, float] = {}
        self._bias_counts: float | None = None
        self._must_move = False
        self._unblocking = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def simulated(self) -> bool:
        """Whether any device is a twin, which makes every result a simulated one."""
        return any(device.identity.simulated for device in self.devices.by_name.values())

    @property
    def cost(self) -> Cost:
        """Since connecting."""
        return Cost(self._frames, self.clock.now_ns() - self._opened_ns, self._object_changes)

    @property
    def whole_sensor(self) -> Region:
        rows, columns = self.devices.camera.sensor_shape
        return Region(
            0, 0, rows // self.config.camera.binning, columns // self.config.camera.binning
        )

    def light(self, source: Source) -> LightSource:
        if source not in self.devices.lights:
            raise InputError(f"Coherent light needs a [{LIGHT_TABLES[source]}] in bench.toml.")
        return self.devices.lights[source]

    def begin_stage(self, name: str, seed: int = 0, elapsed_s: float = 0.0) -> None:
        """Start a piece of work whose simulated result does not depend on what came before it."""
        self.darken()
        if self.simulation:
            self.simulation.begin_stage(name, seed, elapsed_s)
            self._must_move = not self.real_time

    def checkpoint(self) -> None:
        """Honour a pause, with the light blocked meanwhile, or a stop."""
        shining = self._shining
        if self.control.paused:
            self.darken()
        self.control.wait()
        if shining and not self._shining:
            self._unblock(shining)

    # Getting ready

    def prepare(self, sources: Iterable[Source] = ()) -> None:
        """Cool the sensor, and prove each source safe at the counting gain."""
        self.cool_down()
        for source in sources:
            if source not in self._safe_power_mw:
                self._take_first_light(source)
        self.set_gain(self.config.camera.em_gain)

    def cool_down(self) -> None:
        camera, target_c = self.devices.camera, self.config.camera.temperature_c
        camera.set_cooling(target_c)
        deadline_ns = self.clock.now_ns() + COOLING_PATIENCE_S * 1e9
        if self.real_time and not camera.cooling().stable:
            log.info("Cooling the sensor to %g °C.", target_c)
        while not (cooling := camera.cooling()).stable:
            if self.clock.now_ns() > deadline_ns:
                raise BenchError(
                    f"The camera is at {cooling.temperature_c:.0f} °C and does not settle at "
                    f"{target_c:g} °C. Check its fan or coolant, or raise camera.temperature_c."
                )
            self.checkpoint()
            self.clock.sleep(0.25)

    def set_gain(self, gain: int) -> None:
        camera, table = self.devices.camera, self.config.camera
        if gain > table.em_gain:
            raise BenchError(f"An EM gain of {gain} is above camera.em_gain, {table.em_gain}.")
        if gain and not camera.cooling().stable:
            raise BenchError("EM gain needs a cold, stable sensor. Let it cool down first.")
        if gain and self._bias_counts is None:
            self._measure_bias()
        if gain != camera.em_gain():
            camera.set_em_gain(gain)

    # Objects and light

    def mount(self, images: Images) -> None:
        """Make these slots available; the simulated bench makes its objects from the images."""
        if self.devices.changer is None:
            raise InputError("Objects need a [changer] in bench.toml: a stage, or a prompt.")
        self._load_objects(images)
        if missing := [slot for slot in images if slot not in self.devices.changer.slots]:
            raise InputError(
                f"The object changer lacks {len(missing)} of the task's slots, such as "
                f"{missing[0]!r}. Name the slots in its position table as the task does."
            )

    def place(self, slot: str) -> None:
        changer = self.devices.changer
        if changer is None:
            if slot != EMPTY_SLOT:
                raise InputError(f"Slot {slot!r} needs a [changer] in bench.toml.")
            return
        if changer.slot() == slot and not self._must_move:
            return
        self.checkpoint()
        shining = self._shining
        if changer.needs_operator:
            self.darken()
            self.set_shutter(False)
        changer.move_to(slot, CHANGE_PATIENCE_S)
        self._object_changes += 1
        self._must_move = False
        if shining and not self._shining:
            self._unblock(shining)

    def illuminate(self, source: Source, power_mw: float, levels: GreyLevels | None = None) -> None:
        """Shine one source, and no other; with `levels`, through that pattern."""
        light = self.light(source)
        check_power(LIGHT_TABLES[source], power_mw, light.max_power_mw)
        if source not in self._safe_power_mw:
            self.prepare([source])
        if power_mw > self._safe_power_mw[source]:
            raise BenchError(
                f"{power_mw:g} mW from the {LIGHT_TABLES[source]} would be too bright for the "
                f"camera at this gain; {self._safe_power_mw[source]:.3g} mW is the most."
            )
        if self._shining != source:
            self.darken()
        if levels is not None:
            # The brighter of two patterns must never meet the higher of two powers.
            self._set_power(source, min(power_mw, self._power_mw.get(source, power_mw)))
            self.show(levels)
            self._wait_until_settled()
        self._set_power(source, power_mw)
        if self._shining != source:
            self._unblock(source)

    def show(self, levels: GreyLevels) -> None:
        """The next stream starts only once this pattern has settled."""
        self.devices.slm.show(levels)
        self._settled_ns = self.clock.now_ns() + round(self.settle_s * 1e9)

    def darken(self) -> None:
        if self._shining:
            source, self._shining = self._shining, None
            self.devices.lights[source].block()

    def set_shutter(self, is_open: bool) -> None:
        if self.devices.camera.shutter_open() != is_open:
            self.devices.camera.set_shutter(is_open)

    # Frames

    def stream(
        self, region: Region, frames: int | None, *, shutter_open: bool = True, settle: bool = True
    ) -> Generator[FrameBatch, None, None]:
        """This many frames, or with None an endless stream. Lost frames are made up for."""
        camera, table = self.devices.camera, self.config.camera
        wanted = Readout(region, table.binning, table.frame_rate_hz)
        if camera.readout() != wanted:
            camera.configure(wanted)
        self.set_shutter(shutter_open)
        if settle:
            self._wait_until_settled()
        batch_frames = max(BATCH_BYTES // (2 * math.prod(region.shape)), 1)
        if self.real_time:
            batch_frames = min(batch_frames, math.ceil(BATCH_S * table.frame_rate_hz))
        left = math.inf if frames is None else frames
        while left > 0:
            self.checkpoint()
            guard = FrameGuard(table.bright_counts)
            camera.start()
            try:
                while left > 0 and not (self.control.paused or self.control.stopping):
                    count = int(min(batch_frames, left))
                    batch = camera.read(count, FRAME_PATIENCE_S + count / table.frame_rate_hz)
                    if self.control.stopping:
                        break  # an emergency stop may have blocked the light during these frames
                    self._vet(batch, guard)
                    left -= len(batch.counts)
                    yield batch
            finally:
                _attempt([camera.stop])

    def grab(self, region: Region, frames: int, **options: bool) -> NDArray[np.uint16]:
        with closing(self.stream(region, frames, **options)) as batches:
            return np.concatenate([batch.counts for batch in batches])

    # Ending

    def emergency_stop(self) -> None:
        """Block all light now, from any thread. None returns until `control.reset()`."""
        self.control.stop()
        blocks = [light.block for light in self.devices.lights.values()]
        _attempt(blocks)
        with self._unblocking:  # an unblock that was already under way
            self._shining = None
            _attempt(blocks)

    def make_safe(self) -> list[Exception]:
        """Light off first, then gain and shutter. Each step is tried; failures are returned."""
        lights, camera = self.devices.lights.values(), self.devices.camera
        self._shining = None
        return _attempt(
            [light.block for light in lights]
            + [light.turn_off for light in lights]
            + [partial(camera.set_em_gain, 0), partial(camera.set_shutter, False)]
        )

    def close(self) -> None:
        self.make_safe()
        _attempt(device.close for device in self.devices.by_name.values())

    # Private

    def _take_first_light(self, source: Source) -> None:
        """Look at a source with the EM gain off, then raise the gain in steps."""
        light, table = self.light(source), self.config.camera
        power_mw = FIRST_LIGHT_SHARE * light.max_power_mw
        changer = self.devices.changer
        slot = changer.slot() if changer else None
        self.darken()
        self.place(EMPTY_SLOT)
        dark_counts = self._measure_bias()
        self._set_power(source, power_mw)
        try:
            self._unblock(source)
            for gain in (*(step for step in GAIN_STEPS if step < table.em_gain), table.em_gain):
                self.set_gain(gain)
                counts = self.grab(self.whole_sensor, FIRST_LIGHT_FRAMES)
                at_full_gain = (
                    steady_excess_counts(counts, dark_counts) * table.em_gain / max(gain, 1)
                )
                if at_full_gain > table.bright_counts:
                    self.make_safe()
                    raise BenchError(
                        f"The {LIGHT_TABLES[source]} at {power_mw:g} mW is too bright for an EM "
                        f"gain of {table.em_gain}. Check the filters and the room's light, add "
                        "attenuation, or lower its max_power_mw."
                    )
        finally:
            self.darken()
        self._safe_power_mw[source] = power_mw * table.bright_counts / max(at_full_gain, 1.0)
        if slot is not None:
            self.place(slot)

    def _measure_bias(self) -> NDArray[np.float64]:
        self.set_gain(0)
        counts = self.grab(self.whole_sensor, FIRST_LIGHT_FRAMES, shutter_open=False)
        self._bias_counts = float(np.median(counts))
        return np.asarray(np.median(counts, axis=0))

    def _vet(self, batch: FrameBatch, guard: FrameGuard) -> None:
        self._frames += len(batch.counts) + batch.lost_before
        self.lost_frames += batch.lost_before
        if self._bias_counts is not None and guard.too_bright(batch.counts, self._bias_counts):
            self.make_safe()
            self._safe_power_mw.clear()
            raise BenchError(
                "The camera saw bright light, so the light is off, the EM gain dropped and the "
                "shutter closed. Check the filters, the attenuation and the room's light."
            )
        refuse_blank_frames(batch.counts)
        self.on_frames(batch)

    def _set_power(self, source: Source, power_mw: float) -> None:
        if self._power_mw.get(source) != power_mw:
            self._power_mw.pop(source, None)
            self.devices.lights[source].set_power(power_mw)
            self._power_mw[source] = power_mw

    def _unblock(self, source: Source) -> None:
        light = self.devices.lights[source]
        self.control.wait()
        if not light.status().emitting:
            light.turn_on(WARM_UP_PATIENCE_S)
        with self._unblocking:
            if not self.control.stopping:
                self._shining = source
                light.unblock()
        self.control.wait()

    def _wait_until_settled(self) -> None:
        self.clock.sleep((self._settled_ns - self.clock.now_ns()) / 1e9)


def _attempt(steps: Iterable[Callable[[], object]]) -> list[Exception]:
    failures = []
    for step in steps:
        try:
            step()
        except Exception as error:
            log.error("While making the bench safe: %s", error)
            failures.append(error)
    return failures
