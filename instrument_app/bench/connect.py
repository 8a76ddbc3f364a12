"""The one place that builds devices from a configuration."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from pydantic import ValidationError

from drivers.clock import Clock, RealClock
from drivers.errors import DeviceError
from instrument_app.bench import registry
from instrument_app.bench.bench import LIGHT_TABLES, Bench, Devices, Images
from instrument_app.bench.config import SIM_DRIVER, BenchConfig, DeviceTable, explain
from instrument_app.errors import InputError
from sim_drivers import twins


def check_config(config: BenchConfig) -> None:
    """Find every mistake that can be found without touching a device."""
    for name, table in config.devices.items():
        if table.driver != SIM_DRIVER:
            registry.check_table(name, table)
        elif table.options:
            raise InputError(f"{name}.{next(iter(table.options))}: the twin has no such key.")
    _truth(config)


def needs_operator(config: BenchConfig, *names: str) -> list[str]:
    """Those of these devices that a person has to work."""
    return [
        name
        for name, table in config.devices.items()
        if name in names and table.driver != SIM_DRIVER and registry.needs_operator(name, table)
    ]


def nobody_to_ask(request: str) -> None:
    raise DeviceError(f"Nobody is there to answer this: {request} Run it from a terminal.")


def connect(
    config: BenchConfig,
    *,
    real_time: bool = False,
    ask_operator: Callable[[str], None] = nobody_to_ask,
    clock: Clock | None = None,
) -> Bench:
    """Open every device, turning nothing on. Twins alone run on a virtual clock by default."""
    check_config(config)
    if clock is None:
        real_time = real_time or not config.all_simulated
        clock = RealClock() if real_time else twins.VirtualClock()
    has_twins = any(table.driver == SIM_DRIVER for table in config.devices.values())
    world = _world(config, clock) if has_twins else None

    def open_device(name: str, table: DeviceTable, slots: tuple[str, ...] = ()) -> Any:
        if world and table.driver == SIM_DRIVER:
            return _twin(name, config, world)
        return registry.open_device(
            name, table, clock=clock, ask_operator=ask_operator, slots=slots
        )

    opened, problems = {}, []
    with ExitStack() as undo:
        for name, table in config.devices.items():
            try:
                opened[name] = open_device(name, table)
                undo.callback(opened[name].close)
            except DeviceError as error:
                problems.append(f"[{name}] {error}")
        if problems:
            raise DeviceError("\n".join(problems))
        undo.pop_all()

    lights = {source: opened.pop(name) for source, name in LIGHT_TABLES.items() if name in opened}
    devices = Devices(
        opened.pop("camera"), opened.pop("slm"), lights, opened.pop("changer", None), opened
    )

    def load_objects(images: Images) -> None:
        if world and config.changer and config.changer.driver == SIM_DRIVER:
            world.objects = {slot: image for slot, image in images.items() if image is not None}
        elif config.changer and needs_operator(config, "changer"):
            devices.changer = open_device("changer", config.changer, tuple(images))

    return Bench(
        config, devices, clock, real_time=real_time, simulation=world, load_objects=load_objects
    )


def _truth(config: BenchConfig) -> twins.Truth:
    drawn = twins.Truth() if config.sim.flawless else twins.draw_truth(config.sim.seed)
    try:
        return twins.Truth.model_validate(drawn.model_dump() | config.sim.truth)
    except ValidationError as error:
        raise InputError(f"In the configuration, {explain(error, 'sim.truth')}.") from error


def _world(config: BenchConfig, clock: Clock) -> twins.World:
    drawing = twins.Drawing(**config.optics.model_dump(), binning=config.camera.binning)
    return twins.World(clock, _truth(config), drawing, config.sim.seed)


def _twin(name: str, config: BenchConfig, world: twins.World) -> Any:
    match name:
        case "camera":
            return twins.TwinCamera(world)
        case "slm":
            return twins.TwinSlm(world)
        case "laser":
            return twins.TwinLight(world, "pump", config.laser.max_power_mw)
        case "reference" if config.reference:
            return twins.TwinLight(world, "reference", config.reference.max_power_mw)
        case "changer":
            return twins.TwinChanger(world)
    raise InputError(f"[{name}] has no simulated twin. Name a real driver, or remove the table.")
