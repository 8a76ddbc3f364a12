import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sim_drivers.model.bbo import Crystal
from sim_drivers.model.clicks import Detection, click_covariance, click_means
from sim_drivers.model.pairs import Geometry, PairOptics
from sim_drivers.model.pump import Pump, PumpGrid, SlmMapping, hermite_modes, pump_spectrum
from tests.support.reference import BACKGROUND, GRID, PIXEL, detection, optics, perfect_pump, tilt


def test_bbo_constants():
    crystal = Crystal(1000)
    assert crystal.signal_index == pytest.approx(1.66365, abs=1e-5)
    assert math.degrees(crystal.cut_angle_rad) == pytest.approx(33.121, abs=1e-3)
    assert math.degrees(crystal.walk_off_rad) == pytest.approx(4.248, abs=1e-3)
    assert crystal.pump_rad_per_um == pytest.approx(29.445, abs=1e-3)


@pytest.mark.parametrize(
    ("photons", "clicks", "variance", "centre", "corners", "mirrored"),
    [(68.2, 162, 128, 0.335, 0.243, 10.0), (161.2, 220, 153, 0.475, 0.284, 23.6)],
)
def test_check_values_of_the_flat_pump(photons, clicks, variance, centre, corners, mirrored):
    light = detection(tilt(0, 0), photons)
    means, rates = click_means(light.arrivals(), BACKGROUND), light.pair_rates()
    assert means.sum().item() == pytest.approx(clicks, abs=0.2)
    assert click_covariance(means, rates).sum().item() == pytest.approx(variance, abs=0.6)
    assert means[10:13, 10:13].mean().item() == pytest.approx(centre, abs=0.0015)
    assert means[:3, :3].mean().item() == pytest.approx(corners, abs=0.0015)
    assert rates.flip(0).trace().item() / 2 == pytest.approx(mirrored, abs=0.06)


@pytest.mark.parametrize(
    ("pixels", "relative", "contrast"),
    [((0, 0), 1, 1.36), ((0, -3), 0.093, 3.6), ((0, 3), 0.90, 0.42), ((4, 0), 0.98, 1.38)],
)
def test_check_values_of_a_tilted_pump(pixels, relative, contrast):
    photons = detection(tilt(*pixels), flat_photons=1).photons()
    assert photons.sum().item() == pytest.approx(relative, rel=0.01)
    assert (photons[10:13, 10:13].mean() / photons.mean()).item() == pytest.approx(
        contrast, rel=0.015
    )


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(-3, 3), st.floats(-2, 3), st.floats(-0.004, 0.001), st.floats(-0.5, 0.5))
def test_rates_match_the_integral_over_two_pixels(rows, columns, detuning, off_centre):
    """Against a plain sum of |ν|² sinc² over a fine grid in both photons' wavevectors."""
    crystal, axis = Crystal(1000), np.array([11 + off_centre, 10.7])
    model = optics(axis=tuple(axis.tolist()), detuning=detuning)
    rates = model.pair_rates(pump_spectrum(GRID, perfect_pump(), tilt(rows, columns)))
    first = np.array([5, 14])
    second = np.rint(2 * axis + (rows, columns) - first).astype(int)
    inside = np.stack(np.meshgrid(*[(np.arange(24) + 0.5) / 24 - 0.5] * 2), -1).reshape(-1, 2)
    q1, q2 = (first - axis + inside)[:, None] * PIXEL, (second - axis + inside)[None] * PIXEL
    s, d = q1 + q2, q1 - q2
    density = np.exp(-np.square(s - np.array([rows, columns]) * PIXEL).sum(-1) * 200**2 / 2)
    mismatch = detuning - crystal.walk_off_rad * s[..., 1]
    mismatch += np.square(d).sum(-1) / (2 * crystal.pump_rad_per_um)
    expected = (
        (density * np.sinc(mismatch * 500 / np.pi) ** 2).mean() * (200 * PIXEL) ** 2 / (2 * np.pi)
    )
    assert rates[first @ (23, 1), second @ (23, 1)].item() == pytest.approx(
        expected, rel=0.01, abs=5e-4
    )


def test_sum_image_adds_up_the_pair_table():
    rows, columns, reach = 7, 9, 2
    model = optics((rows, columns), axis=(3.2, 4.4))
    spectrum = pump_spectrum(
        GRID, perfect_pump(), tilt(1, 0.5) + 4e-5 * GRID.points_um[..., 0] ** 2
    )
    rates, expected = model.pair_rates(spectrum).numpy(), np.zeros((2 * rows - 1, 2 * columns - 1))
    for i, j in zip(*np.triu_indices(rows * columns, 1), strict=True):
        (row_i, column_i), (row_j, column_j) = divmod(i, columns), divmod(j, columns)
        if row_i != row_j or abs(column_i - column_j) > reach:
            expected[row_i + row_j, column_i + column_j] += rates[i, j]
    np.testing.assert_allclose(model.sum_image(spectrum, reach), expected, atol=1e-4)


def test_each_photon_has_a_partner_somewhere():
    model = optics((25, 25), axis=(12.0, 12.0))
    spectrum = pump_spectrum(GRID, perfect_pump(), tilt(1, 1))
    partners = model.pair_rates(spectrum).sum(1).reshape(25, 25) + 2 * model.same_pixel_pairs(
        spectrum
    )
    inner = (slice(5, 20),) * 2
    np.testing.assert_allclose(partners[inner], model.mean_field(spectrum)[inner], rtol=0.004)


def test_click_moments_match_a_poisson_process():
    rng, shots = np.random.default_rng(0), 400_000
    alone, both, background = np.array([0.3, 0.1]), 0.25, 0.2
    hits = rng.poisson(alone, (shots, 2)) + rng.poisson(both, (shots, 1))
    clicks = (hits > 0) | (rng.random((shots, 2)) < background)
    means = click_means(torch.tensor(alone + both)[None], background)
    covariance = click_covariance(means, torch.tensor([[0, both], [both, 0]]))
    np.testing.assert_allclose(means[0], clicks.mean(0), atol=0.003)
    np.testing.assert_allclose(covariance, np.cov(clicks.T), atol=0.002)


def test_wavefront_modes_are_orthonormal_over_the_beam():
    points_um = PumpGrid(1600, 128).points_um
    modes, weights = (
        hermite_modes(points_um, 200.0),
        torch.exp(-2 * points_um.square().sum(-1) / 200**2),
    )
    products = torch.einsum("yxa,yxb,yx->ab", modes, modes, weights / weights.sum())
    np.testing.assert_allclose(products, np.eye(12), atol=1e-3)


def test_gradients_match_finite_differences_for_every_parameter():
    grid, rng = PumpGrid(1200, 24), np.random.default_rng(1)
    scores = [torch.tensor(rng.normal(size=shape)) for shape in ((5, 5), (25, 25), (9, 9))]

    def double(value):
        return torch.tensor(value, dtype=torch.float64)

    def score(
        cells, axis, pixel, detuning, waist, modes, unmodulated, response, centre, pitch, turn
    ):
        phase = torch.nn.functional.interpolate(cells[None, None], 24, mode="bicubic")[0, 0]
        placed_by = SlmMapping(double([500, 600]), double(0.8), double(0.0), mirrored=True)
        mapping = SlmMapping(100 * centre, pitch, turn, mirrored=True)
        points_um = placed_by.to_crystal_um(mapping.to_pixels(grid.points_um.double()))
        pump = Pump(200 * waist, modes, unmodulated, response)
        spectrum = pump_spectrum(grid, pump, grid.interpolate(phase, points_um))
        model = PairOptics(
            grid, Geometry(Crystal(1000), axis, PIXEL * pixel, detuning / 1000), (5, 5)
        )
        light = Detection(model, spectrum, double(0.3), double(0.5))
        means = click_means(light.arrivals(), 0.2)
        parts = (means, click_covariance(means, light.pair_rates()), light.sum_image(1))
        return sum((part * weights).sum() for part, weights in zip(parts, scores, strict=True))

    values = [
        rng.uniform(2, 4, (3, 3)),
        [2.1, 1.8],
        1.02,
        -0.7,
        0.95,
        rng.normal(0, 0.1, 12),
        0.05,
        [0, 0.2, -0.1],
        [5.03, 5.98],
        0.81,
        0.02,
    ]
    inputs = [double(value).requires_grad_() for value in values]
    assert torch.autograd.gradcheck(score, inputs, atol=1e-6, rtol=1e-3)
    assert all(gradient.abs().max() > 0 for gradient in torch.autograd.grad(score(*inputs), inputs))
