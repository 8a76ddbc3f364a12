"""A job is a procedure with all its inputs checked, before any device is touched."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from drivers.changer import EMPTY_SLOT
from instrument_app.bench.config import SIM_DRIVER, BenchConfig
from instrument_app.bench.connect import check_config, needs_operator
from instrument_app.bench.devices import LIGHT_TABLES
from instrument_app.errors import InputError
from instrument_app.learning.conditions import choose_conditions
from instrument_app.learning.pump_pattern import MAX_PAIR_TABLE_PIXELS
from instrument_app.learning.tasks import Task, load_task
from instrument_app.procedures import parameters as p
from instrument_app.procedures.calibration.steps import STEPS, sources_of, with_prerequisites
from instrument_app.procedures.count import steps_for_count
from instrument_app.procedures.train import USUAL_CHANGE_S, plans_for, shots_to_test, steps_to_train
from instrument_app.procedures.trained import steps_to_shine, trained_conditions
from instrument_app.storage.run import Run, check_disk, check_out_folder

BenchParameters = (
    p.CalibrateParameters
    | p.CountParameters
    | p.TrainParameters
    | p.EvaluateParameters
    | p.ClassifyParameters
)
COMMANDS: dict[str, type[BenchParameters]] = {
    "calibrate": p.CalibrateParameters,
    "count": p.CountParameters,
    "train": p.TrainParameters,
    "run": p.RunParameters,
    "evaluate": p.EvaluateParameters,
    "classify": p.ClassifyParameters,
}
MAX_POOL_BYTES = 8 * 2**30


@dataclass(frozen=True)
class Estimate:
    """What a job takes beyond its calibrations, and what those take if none is fresh."""

    frames: int
    bench_s: float
    disk_bytes: int
    calibration_frames: int


@dataclass(frozen=True)
class Job:
    parameters: BenchParameters
    config: BenchConfig
    task: Task | None
    steps: list[str]  # the calibrations that it needs
    estimate: Estimate
    resumes: Run | None = None
    config_file: Path | None = None

    @property
    def command(self) -> str:
        return next(name for name, kind in COMMANDS.items() if type(self.parameters) is kind)

    def prompting_devices(self) -> list[str]:
        """Those for which it would ask a person."""
        lights = [LIGHT_TABLES[source] for source in sources_of(self.steps)]
        return needs_operator(self.config, *lights, *["changer"] * bool(lights))


def new_job(parameters: BenchParameters, bench: p.BenchChoice | BenchConfig) -> Job:
    check_out_folder(parameters.out)
    if isinstance(parameters, p.EvaluateParameters | p.ClassifyParameters):
        source = Run(parameters.run)
        trained_conditions(source)
        parameters = parameters.model_copy(update={"run": source.folder.resolve()})
        config = _config_of(source, bench)
        task = source.task()
    else:
        config = bench if isinstance(bench, BenchConfig) else bench.resolve(parameters.seed)
        task = _task(parameters, config)
    job = _checked(parameters, config, task)
    check_disk(parameters.out, job.estimate.disk_bytes)
    if isinstance(bench, BenchConfig) or config.all_simulated:
        return job
    return replace(job, config_file=(bench.config or p.DEFAULT_CONFIG).absolute())


def resumed_job(folder: Path | str, bench: p.BenchChoice | BenchConfig) -> Job:
    run = Run(folder)
    record = run.record
    if record["command"] not in COMMANDS:
        raise InputError(f"`photoncat {record['command']}` cannot be resumed. Run it again.")
    parameters = COMMANDS[record["command"]].model_validate(record["parameters"])
    return _checked(parameters, _config_of(run, bench), run.task(), run)


def _config_of(run: Run, bench: p.BenchChoice | BenchConfig) -> BenchConfig:
    """A real bench comes from its file as that is today, since a ceiling may have been lowered."""
    if isinstance(bench, BenchConfig):
        return bench
    record = run.record
    if bench.config is None and (file := record.get("config_file")) and Path(file).is_file():
        bench = bench.model_copy(update={"config": Path(file)})
    return bench.resolve(stored=BenchConfig.model_validate(record["config"]))


def _task(
    parameters: p.CalibrateParameters | p.CountParameters | p.TrainParameters, config: BenchConfig
) -> Task | None:
    objects = parameters.objects
    if isinstance(parameters, p.CountParameters) and (
        parameters.slot == EMPTY_SLOT or not _has_twin_changer(config)
    ):
        return None
    if not objects:
        if not _has_twin_changer(config):
            return None
        objects = "shapes"
    task = load_task(objects, parameters.classes or None, parameters.transmit, parameters.framing)
    if _has_twin_changer(config) and (
        blank := [item.slot for item in task.objects if item.image is None]
    ):
        raise InputError(
            f"The simulated bench makes objects from images, and {blank[0]!r} has none."
        )
    return task


def _checked(
    parameters: BenchParameters, config: BenchConfig, task: Task | None, resumes: Run | None = None
) -> Job:
    check_config(config)
    if isinstance(parameters, p.Compute):
        _check_device(parameters.device)
        if config.changer is None:
            raise InputError("Objects need a [changer] in bench.toml: a stage, or a prompt.")
    slot = getattr(parameters, "slot", None)
    if (
        task
        and _has_twin_changer(config)
        and slot
        and slot not in (slots := [EMPTY_SLOT, *(item.slot for item in task.objects)])
    ):
        raise InputError(
            f"The task has no slot {slot!r}. It has {', '.join(slots[:6])} and others."
        )

    steps, frames, idle_s, keep_raw = _workload(parameters, config, task)
    if "reference" in steps and config.reference is None:
        raise InputError("Coherent light needs a [reference] in bench.toml.")
    if "objects" in steps and (task is None or config.changer is None):
        raise InputError("Calibrating objects needs --objects, and a [changer] in bench.toml.")
    pixels = config.optics.region_pixels**2
    estimate = Estimate(
        frames,
        frames / config.camera.frame_rate_hz + idle_s,
        frames * (math.ceil(pixels / 8) + 2 * pixels * keep_raw),
        sum(STEPS[step].frames(task) for step in with_prerequisites(steps)),
    )
    return Job(parameters, config, task, steps, estimate, resumes)


def _workload(
    parameters: BenchParameters, config: BenchConfig, task: Task | None
) -> tuple[list[str], int, float, bool]:
    """Calibration steps, frames, seconds without frames, and whether raw frames are kept."""
    if isinstance(parameters, p.CalibrateParameters):
        possible = {"objects": task and config.changer, "reference": config.reference}
        steps = [step.lower() for step in parameters.steps] or [
            s for s in STEPS if possible.get(s, True)
        ]
        return steps, 0, 0, False
    if isinstance(parameters, p.CountParameters):
        light = config.devices.get(LIGHT_TABLES[parameters.source])
        ceiling_mw = getattr(light, "max_power_mw", None)
        if parameters.power_mw and ceiling_mw and parameters.power_mw > ceiling_mw:
            raise InputError(
                f"--power-mw {parameters.power_mw:g} is above the ceiling of {ceiling_mw:g} mW."
            )
        if light is None:
            raise InputError("Coherent light needs a [reference] in bench.toml.")
        _check_clicks(parameters.clicks, config)
        return steps_for_count(parameters), parameters.shots, 0, True

    assert task is not None
    tested = len(task.split("test"))
    if isinstance(parameters, p.TrainParameters):
        _check_clicks(parameters.clicks, config)
        conditions = choose_conditions(config, parameters.condition).values()
        if config.optics.region_pixels**2 > MAX_PAIR_TABLE_PIXELS and any(
            one.shapes_on_model or not one.has_network for one in conditions
        ):
            raise InputError(
                f"Conditions that use the model's moments, such as cat2, take a region of at most "
                f"{math.isqrt(MAX_PAIR_TABLE_PIXELS)} pixels a side. Bin the camera, or choose "
                "others with --condition."
            )
        plans = [plan for one in conditions for plan in plans_for(config, task, one, parameters)]
        if max(plan.frames for plan in plans) * config.optics.region_pixels**2 / 8 > MAX_POOL_BYTES:
            raise InputError(
                "That many frames would not fit in memory. Give fewer --bench-minutes."
            )
        frames = sum(plan.frames for plan in plans)
        idle_s = sum(plan.bench_s for plan in plans) - frames / config.camera.frame_rate_hz
        if isinstance(parameters, p.RunParameters):
            frames += len(conditions) * tested * shots_to_test(parameters)
            idle_s += len(conditions) * tested * USUAL_CHANGE_S
        steps = [step for condition in conditions for step in steps_to_train(condition)]
        return steps, frames, idle_s, parameters.save_raw

    if isinstance(parameters, p.ClassifyParameters):
        names = (parameters.condition,) if parameters.condition else ()
        condition = list(trained_conditions(Run(parameters.run), names).values())[-1]
        return steps_to_shine(condition), parameters.shots, 0, True
    conditions = trained_conditions(Run(parameters.run), parameters.condition).values()
    steps = [step for condition in conditions for step in steps_to_shine(condition)]
    visits = len(conditions) * tested
    return steps, visits * parameters.test_shots, visits * USUAL_CHANGE_S, parameters.save_raw


def _has_twin_changer(config: BenchConfig) -> bool:
    return config.changer is not None and config.changer.driver == SIM_DRIVER


def _check_clicks(clicks: float, config: BenchConfig) -> None:
    if clicks >= (pixels := config.optics.region_pixels**2):
        raise InputError(f"--clicks {clicks:g} cannot be reached: the region has {pixels} pixels.")


def _check_device(device: str) -> None:
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"torch finds no {device} here. Install torch with CUDA, or start with --device cpu."
        )
