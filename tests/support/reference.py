"""The reference bench as a model, and as twins with no application around them."""

import numpy as np
import torch

from drivers.camera import Readout, Region
from sim_drivers import twins
from sim_drivers.model.bbo import Crystal
from sim_drivers.model.clicks import Detection
from sim_drivers.model.pairs import Geometry, PairOptics
from sim_drivers.model.pump import Pump, PumpGrid, pump_spectrum

PIXEL = 0.017
GRID = PumpGrid.covering(200, PIXEL)
REGION = Region(21, 21, 23, 23)
BACKGROUND = 111.9 / 529
THRESHOLD_COUNTS = 530


def perfect_pump():
    return Pump(torch.tensor(200.0), torch.zeros(12), torch.tensor(0.0), torch.zeros(3))


def optics(shape=(23, 23), axis=(11.0, 11.0), detuning=0.0):
    geometry = Geometry(
        Crystal(1000), torch.tensor(axis), torch.tensor(PIXEL), torch.tensor(detuning)
    )
    return PairOptics(GRID, geometry, shape)


def tilt(rows, columns):
    return GRID.points_um @ torch.tensor([rows * PIXEL, columns * PIXEL])


def detection(phase_rad, flat_photons=68.2, efficiency=0.5):
    """At the pump power at which the flat pattern gives that many photons."""
    region = optics()
    flat = region.mean_field(pump_spectrum(GRID, perfect_pump(), tilt(0, 0))).sum()
    spectrum = pump_spectrum(GRID, perfect_pump(), phase_rad)
    return Detection(region, spectrum, flat_photons / flat, torch.tensor(efficiency))


class BareBench:
    """Cold, at the counting gain, with the pump ready at 0 mW."""

    def __init__(self, seed=0, objects=None, **truth):
        self.clock = twins.VirtualClock()
        self.world = twins.World(self.clock, twins.Truth(**truth), seed=seed, objects=objects)
        self.camera, self.slm = twins.TwinCamera(self.world), twins.TwinSlm(self.world)
        self.changer = twins.TwinChanger(self.world)
        self.pump, self.reference = (twins.TwinLight(self.world, b) for b in ("pump", "reference"))
        self.camera.set_cooling(-80)
        self.clock.sleep(300)
        self.camera.configure(Readout(REGION, 1, 56.0))
        self.camera.set_em_gain(300)
        self.camera.set_shutter(True)
        for light in (self.pump, self.reference):
            light.turn_on(1)
            light.unblock()

    def show(self, phase_of, wait_s=0.2):
        """`phase_of(rows_um, columns_um)` is the phase at the crystal."""
        rows, columns = np.indices((1024, 1280))
        phase_rad = phase_of((rows - 511.5) * 0.8, (columns - 639.5) * 0.8)
        self.slm.show((np.rint(phase_rad / (2 * np.pi) * 256) % 256).astype(np.uint8))
        self.clock.sleep(wait_s)

    def counts(self, frames):
        self.camera.start()
        parts = []
        while frames:
            parts.append(self.camera.read(frames, 1e6).counts)
            frames -= len(parts[-1])
        self.camera.stop()
        return np.concatenate(parts)

    def clicks(self, frames):
        return self.counts(frames) > THRESHOLD_COUNTS
