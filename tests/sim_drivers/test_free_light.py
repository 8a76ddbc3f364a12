import math

import numpy as np
import pytest
import torch

from drivers.camera import Readout, Region
from drivers.errors import RequestRefused
from drivers.free_light import FieldSetting
from sim_drivers import twins
from sim_drivers.model.clicks import click_covariance, click_means
from sim_drivers.model.free_light import (
    IdealPairs,
    hologram_cells,
    hologram_shares,
    mirrored_shares,
    spreading_phase_rad,
)
from sim_drivers.twins.world import FREE_PHOTONS_PER_MW_S

SIDE, REGION = 7, Region(29, 29, 7, 7)
GREY = np.random.default_rng(0).uniform(0.3, 1, (SIDE, SIDE)).astype(np.float32)


def clicks_of(beam, values, photons, shots, loss=0.0, background=0.2):
    """`photons` leave the source, and pass the grey object."""
    scenario = twins.Scenario(loss, np.atleast_2d(background))
    world = twins.World(
        twins.VirtualClock(),
        drawing=twins.Drawing(region_pixels=SIDE),
        objects={"grey": GREY},
        scenario=scenario,
    )
    camera, light = twins.TwinCamera(world), twins.TwinFreeLight(world, beam)
    camera.set_cooling(-80)
    world.clock.sleep(600)
    camera.configure(Readout(REGION, 1, 56.0))
    camera.set_em_gain(300)
    camera.set_shutter(True)
    world.land("grey")
    light.program(FieldSetting(REGION, values.numpy()))
    light.set_power(photons * 56 / FREE_PHOTONS_PER_MW_S)
    light.turn_on(1)
    light.unblock()
    camera.start()
    return (camera.read(shots, 1e6).counts > 530).reshape(shots, -1)


def reduced_chi2(clicks, means):
    means = np.ravel(means)
    return np.mean((clicks.mean(0) - means) ** 2 / (means * (1 - means))) * len(clicks)


def test_a_blazed_grating_moves_the_whole_focus_by_its_order():
    cells = hologram_cells(SIDE)
    turns = torch.arange(cells) * 2 * math.pi * 3 / cells  # a pixel is three orders
    shares = hologram_shares(2 * turns[:, None] - turns)
    assert shares[3 + 2, 3 - 1] > 0.99
    assert shares.sum() <= 1 + 1e-5


def test_untrained_structured_light_covers_the_region():
    shares = hologram_shares(spreading_phase_rad(23))
    assert shares.sum() > 0.8
    assert shares[11, 0] / shares[11, 11] == pytest.approx(math.exp(-2 * (11 / 13.8) ** 2), rel=0.1)


def test_the_structured_twin_gives_the_models_light_and_no_pairs():
    phase = torch.rand((hologram_cells(SIDE),) * 2, generator=torch.Generator().manual_seed(0))
    phase = spreading_phase_rad(SIDE) + 3 * phase
    clicks = clicks_of("structured", phase, 40, 40_000, loss=0.25)
    means = click_means(30 * hologram_shares(phase) * torch.tensor(GREY), 0.2)
    assert reduced_chi2(clicks, means.numpy()) < 1.6
    correlations = np.corrcoef(clicks.T)[np.triu_indices(SIDE**2, 1)]
    assert correlations.std() * len(clicks) ** 0.5 == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("loss", [0.0, 0.6])
def test_the_ideal_twin_gives_the_models_means_and_covariances(loss):
    shares, grey = mirrored_shares(SIDE), torch.tensor(GREY)
    clicks = clicks_of("ideal", shares, 30, 40_000, loss)
    light = IdealPairs(shares, 30 * (1 - loss), 1 - loss)
    means = click_means(light.arrivals(grey), 0.2)
    passing = torch.outer(grey.flatten(), grey.flatten())
    pairs = np.triu_indices(SIDE**2, 1)
    expected = click_covariance(means, light.pair_rates() * passing).numpy()[pairs]
    assert reduced_chi2(clicks, means.numpy()) < 1.6
    slope = np.cov(clicks.T)[pairs] @ expected / (expected @ expected)
    assert slope == pytest.approx(1, abs=0.04)


def test_a_measured_background_is_reproduced_pixel_by_pixel():
    background = np.random.default_rng(1).uniform(0.03, 0.6, (SIDE, SIDE))
    clicks = clicks_of("ideal", mirrored_shares(SIDE), 0, 40_000, background=background)
    assert reduced_chi2(clicks, background) < 1.6


@pytest.mark.parametrize(
    "values", [torch.ones(3, 3), -mirrored_shares(SIDE), mirrored_shares(SIDE) * math.nan]
)
def test_an_impossible_table_of_pairs_is_refused(values):
    with pytest.raises(RequestRefused):
        clicks_of("ideal", values, 1, 1)


def test_the_twin_refuses_a_gain_at_which_pairs_are_not_independent():
    """A mode of a 200 µm pump spans 8π / 200² (rad/µm)², and 10 mW put 68,200 photons/s in one."""
    photons_per_s = 68_200 * 8 * math.pi / 200**2
    truth = twins.Truth(temporal_modes_per_s=photons_per_s / 0.01)
    pump = twins.TwinLight(twins.World(twins.VirtualClock(), truth), "pump")
    pump.set_power(9.9)
    with pytest.raises(RequestRefused, match="independent only up to"):
        pump.set_power(10.1)
    assert pump.status().power_mw == 9.9


def test_loss_and_background_make_another_bench():
    scenarios = [
        twins.Scenario(*parts)
        for parts in ((), (0.0,), (0.5,), (None, np.full((1, 1), 0.1)), (None, np.zeros((1, 1))))
    ]
    worlds = [twins.World(twins.VirtualClock(), scenario=scenario) for scenario in scenarios]
    assert len({world.identity("EMCCD").serial for world in worlds}) == len(worlds)
