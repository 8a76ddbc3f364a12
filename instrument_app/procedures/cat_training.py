"""Trains a Set Transformer on the bench, and for a shaped condition the SLM with it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy

from instrument_app.bench.config import Condition
from instrument_app.bench.cost import Cost
from instrument_app.learning.digital import decoder_optimiser, digital_epoch
from instrument_app.learning.plan import DIGITAL_EPOCHS, SLM_BATCH_OBJECTS, Plan
from instrument_app.learning.pump_pattern import PumpPattern, describe_pattern
from instrument_app.learning.scoring import logits_of_sets
from instrument_app.learning.set_transformer import SetTransformer
from instrument_app.learning.shot_pool import ShotPool
from instrument_app.learning.straight_through import SET_SHOTS, StraightThrough
from instrument_app.procedures.calibration.calibrated import CalibratedBench
from instrument_app.procedures.calibration.objects import transmissions_of
from instrument_app.procedures.context import Context
from instrument_app.procedures.light_budget import Drift, LightBudget
from instrument_app.procedures.monitor import Advance
from instrument_app.procedures.parameters import TrainParameters
from instrument_app.procedures.visits import Stage, fresh_stage
from instrument_app.storage.checkpoints import Part, load_checkpoint, save_checkpoint
from instrument_app.storage.frames import FrameStream, pack_clicks, unpack_clicks

Phase = Callable[[np.random.Generator], None]


class CatTraining:
    """Each phase ends in a checkpoint, and its random numbers follow from the seed and its place.

    A resumed training therefore repeats at most one phase, and then matches an unbroken one.
    """

    def __init__(
        self,
        context: Context,
        calibrated: CalibratedBench,
        name: str,
        condition: Condition,
        parameters: TrainParameters,
        plan: Plan,
    ) -> None:
        self._context, self._calibrated, self._name = context, calibrated, name
        self._parameters, self._plan, self._task = parameters, plan, context.needed_task()
        self._objects, device, region = (
            self._task.split("train"),
            parameters.device,
            calibrated.region,
        )
        self.light = LightBudget(calibrated, condition.source, parameters.clicks)
        self.cost, self._phases_done = Cost(), 0
        self.history: list[dict[str, Any]] = []
        self._advance: Advance = lambda amount: None

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(parameters.seed)
            self.decoder = SetTransformer(region.rows, len(self._task.classes)).to(device)
        self._optimiser = decoder_optimiser(self.decoder)
        self._parts: dict[str, Part] = {"decoder": self.decoder, "optimiser": self._optimiser}
        self._pool = ShotPool(self._objects, region.rows, plan.cycles * plan.collected_shots)
        self._validation: dict[str, NDArray[np.uint8]] = {}
        self._shaper = None
        if condition.shaping == "straight_through":
            pattern = PumpPattern(calibrated.model(device), calibrated.untrained_rad.to(device))
            background = torch.tensor(
                calibrated.background(region), dtype=torch.float32, device=device
            )
            self._shaper = StraightThrough(
                pattern, background, self.light.photons, self.light.least_yield
            )
            self._parts |= {"pattern": pattern, "pattern_optimiser": self._shaper.optimiser}
            self._transmissions = transmissions_of(calibrated, self._task, self._objects).to(device)

    @property
    def pattern(self) -> PumpPattern | None:
        return self._shaper.pattern if self._shaper else None

    def run(self) -> None:
        """Publishes `phase` as each begins, `epoch` as each ends, and `pattern`."""
        plan, path = self._plan, self._context.run.checkpoint_path(self._name)
        phases: list[tuple[int, str, Phase]] = []
        for cycle in range(plan.cycles):
            if cycle in plan.slm_cycles:
                phases.append((cycle, "slm", partial(self._slm_epoch, cycle)))
            phases.append((cycle, "collect", partial(self._collect, cycle)))
            phases.append((cycle, "digital", partial(self._digital_epochs, cycle)))
        if path.exists():
            self._restore([(cycle, kind) for cycle, kind, _ in phases])

        with self._context.monitor.progress(f"Training {self._name}", len(phases)) as self._advance:
            self._advance(self._phases_done)
            for cycle, kind, phase in phases[self._phases_done :]:
                self._publish("phase", cycle=cycle, cycles=plan.cycles, phase=kind)
                phase(np.random.default_rng([self._parameters.seed, self._phases_done]))
                self._phases_done += 1
                record = {
                    "phases_done": self._phases_done,
                    "cost": asdict(self.cost),
                    "drift": asdict(self.light.drift),
                    "history": self.history,
                }
                save_checkpoint(path, record, self._parts)

    def _restore(self, phases: list[tuple[int, str]]) -> None:
        checkpoint = load_checkpoint(self._context.run.checkpoint_path(self._name))
        checkpoint.restore(self._parts)
        record = checkpoint.record
        self._phases_done, self.history = record["phases_done"], record["history"]
        self.cost, self.light.drift = Cost(**record["cost"]), Drift(**record["drift"])
        if self.pattern:
            self._choose_pattern()
        for cycle, kind in phases[: self._phases_done]:
            if kind == "slm":
                self._pool.clear()
            elif kind == "collect":
                self._keep(self._stream(cycle, kind).packed_by_slot())

    def _slm_epoch(self, cycle: int, rng: np.random.Generator) -> None:
        """Every batch of objects is measured under the pattern that the last batch led to."""
        assert self._shaper is not None
        plan, device, losses = self._plan, self._parameters.device, []
        order = rng.permutation(len(self._objects))
        batches = np.array_split(order, -(-len(order) // SLM_BATCH_OBJECTS))
        with self._stage(cycle, "slm") as stage:
            for step, batch in enumerate(batches):
                self.light.shine()
                objects = [self._objects[index] for index in batch]
                clicks = np.stack(
                    [stage.visit(o.slot, plan.slm_shots, self.light) for o in objects]
                )
                done = (plan.slm_cycles.index(cycle) + step / len(batches)) / len(plan.slm_cycles)
                loss = self._shaper.step(
                    self.decoder,
                    torch.from_numpy(clicks).to(device, torch.float32).flatten(2),
                    self._transmissions[batch],
                    torch.tensor([item.label for item in objects], device=device),
                    done,
                )
                losses.append(loss)
                self._choose_pattern()
                self._advance(1 / len(batches))
            self.cost = stage.cost
        self.light.doubt_pattern()
        self._pool.clear()
        self._log(cycle, "slm", loss=float(np.mean(losses)), **self._describe_pattern())

    def _collect(self, cycle: int, rng: np.random.Generator) -> None:
        """Visit every object, in random order so that drift cannot tell the label."""
        visits = [(item.slot, self._plan.collected_shots) for item in self._objects]
        visits += [
            (item.slot, self._plan.validation_shots) for item in self._task.split("validation")
        ]
        packed = {}
        with self._stage(cycle, "collect") as stage:
            self.light.shine()
            for index in rng.permutation(len(visits)):
                slot, shots = visits[index]
                packed[slot] = pack_clicks(stage.visit(slot, shots, self.light))
                self._advance(1 / len(visits))
            self.cost = stage.cost
        self._keep(packed)

    def _digital_epochs(self, cycle: int, rng: np.random.Generator) -> None:
        steps = self._plan.steps_an_epoch
        total_steps = self._plan.cycles * DIGITAL_EPOCHS * steps
        if self._pool.shots_per_object == self._plan.collected_shots:  # the light is new
            self.decoder.usual_clicks.copy_(self._pool.mean_clicks())
        for epoch in range(cycle * DIGITAL_EPOCHS, (cycle + 1) * DIGITAL_EPOCHS):
            self._context.bench.checkpoint()
            these = range(epoch * steps, (epoch + 1) * steps)
            loss = digital_epoch(self.decoder, self._optimiser, self._pool, rng, these, total_steps)
            self._log(cycle, "digital", loss=loss, **self._validate())
            self._advance(1 / DIGITAL_EPOCHS)

    def _validate(self) -> dict[str, float]:
        objects, shape = self._task.split("validation"), self._calibrated.region.shape
        if not objects:
            return {}
        clicks = unpack_clicks(np.concatenate([self._validation[o.slot] for o in objects]), shape)
        logits = logits_of_sets(self.decoder, clicks, SET_SHOTS)
        labels = torch.tensor([o.label for o in objects]).repeat_interleave(
            len(logits) // len(objects)
        )
        return {
            "validation_loss": cross_entropy(logits, labels).item(),
            "validation_accuracy": (logits.argmax(1) == labels).double().mean().item(),
        }

    def _keep(self, packed_by_slot: dict[str, NDArray[np.uint8]]) -> None:
        self._pool.add(packed_by_slot)
        self._validation = packed_by_slot

    @torch.no_grad()
    def _choose_pattern(self) -> None:
        assert self.pattern is not None
        levels = self._calibrated.renderer.levels(self.pattern())
        self.light.choose_pattern(levels, self.pattern.light(self.light.photons)[1].item())

    @torch.no_grad()
    def _describe_pattern(self) -> dict[str, float]:
        assert self.pattern is not None
        arrays, numbers = describe_pattern(self.pattern, self.light.photons, self._transmissions)
        self._publish("pattern", **arrays, **numbers)
        return numbers

    def _stream(self, cycle: int, kind: str) -> FrameStream:
        return self._context.run.frames(f"{self._name}/{cycle:03d}-{kind}")

    def _stage(self, cycle: int, kind: str) -> AbstractContextManager[Stage]:
        name, parameters = f"{self._name}/{cycle}/{kind}", self._parameters
        stream = self._stream(cycle, kind)
        return fresh_stage(
            self._calibrated, stream, name, parameters.seed, self.cost, parameters.save_raw
        )

    def _log(self, cycle: int, phase: str, **numbers: float) -> None:
        entry = {"cycle": cycle, "phase": phase, "bench_seconds": self.cost.seconds, **numbers}
        self.history.append(entry)
        self._publish("epoch", **entry)

    def _publish(self, topic: str, **data: Any) -> None:
        self._context.monitor.publish(topic, condition=self._name, **data)
