import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import block_diag

from sim_drivers.model.gain import Moments, green_functions, mode_moments
from sim_drivers.model.gain_pixels import choose_resolution, pixel_moments
from sim_drivers.model.gain_slices import BeyondLimit, pump_field
from sim_drivers.model.pump import PumpGrid, pump_spectrum
from tests.support.gain import (
    differences,
    field_on,
    geometry,
    pattern_on,
    quadrature_covariance,
    refined,
)
from tests.support.reference import GRID, PIXEL, optics, perfect_pump

SMALL = PumpGrid(120, 5)


def small_green_functions(gain=1.5, grid=SMALL, **options):
    field = field_on(grid, gain, (1, -2), ripple_rad=1, waist_um=40)
    return green_functions(grid, geometry(detuning=-0.001), field, **options)


def wavevectors(grid):
    return torch.cartesian_prod(*[grid.wavevectors_rad_per_um.double()] * 2).numpy()


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(0, 4), st.integers(3, 6), st.integers(1, 4))
def test_green_functions_are_symplectic(gain, side, slices):
    c, s = small_green_functions(gain, PumpGrid(120, side), slices=slices)
    identity = np.eye(side**2)
    np.testing.assert_allclose(c @ c.mH - s @ s.mH, identity, atol=1e-10)
    np.testing.assert_allclose(c.mH @ c - s.T @ s.conj(), identity, atol=1e-10)
    np.testing.assert_allclose(c @ s.T, s @ c.T, atol=1e-10)


@pytest.mark.parametrize("gain", [0.1, 1.0, 5.0])
@pytest.mark.parametrize("side", [4, 5])
def test_a_plane_wave_makes_two_mode_squeezers(gain, side):
    grid, place = PumpGrid(120, side), geometry()
    field = torch.full((side, side), gain, dtype=torch.complex128)
    moments = mode_moments(*green_functions(grid, place, field))
    q = wavevectors(grid)
    half_mismatch = 1000 * (q**2).sum(1) / place.crystal.pump_rad_per_um
    rate = np.sqrt(gain**2 - half_mismatch**2 + 0j)
    photons = abs(gain * np.sinh(rate) / rate) ** 2
    on_axis = (side + 1) * (side // 2)
    assert moments.mean[on_axis].item() == pytest.approx(math.sinh(gain) ** 2, rel=1e-9)
    np.testing.assert_allclose(moments.mean, photons, rtol=1e-3)
    twins = np.isclose(np.exp(1j * (q[:, None] + q) * 120 / side), 1, atol=1e-4).all(-1)
    expected = photons * (photons + 1) * (np.eye(side**2) + twins)
    np.testing.assert_allclose(moments.covariance, expected, rtol=2e-3, atol=1e-9)


def test_slices_converge_to_the_equation_of_motion():
    """Against Runge-Kutta on the matrix K(z), written out from Δk and a plain Fourier sum."""
    gain, crystal, q = 3.0, geometry().crystal, wavevectors(SMALL)
    period = 2 * math.pi * 5 / 120
    sums = q[:, None] + q
    s = sums - period * np.rint(sums / period)
    field = field_on(SMALL, gain, (1, -2), ripple_rad=1, waist_um=40).flatten().numpy()
    spectrum = np.exp(-1j * s @ SMALL.points_um.reshape(-1, 2).numpy().T) @ field / 25
    # Where s wraps around the grid, |d|² is continued as 2|q₁|² + 2|q₂|² − |s|².
    d2 = ((q[:, None] - q) ** 2 + sums**2 - s**2).sum(-1)
    mismatch = -0.001 - crystal.walk_off_rad * s[..., 1] + d2 / (2 * crystal.pump_rad_per_um)

    def slope(depth, state):
        coupling = spectrum * np.exp(1000j * mismatch * depth)
        return (coupling @ state.reshape(2, 25, 25)[::-1].conj()).ravel()

    start = np.stack([np.eye(25), np.zeros((25, 25))]).astype(complex).ravel()
    exact = solve_ivp(slope, (-0.5, 0.5), start, rtol=1e-10, atol=1e-10).y[:, -1]

    def error(slices):
        ours = torch.stack(small_green_functions(gain, slices=slices)).numpy().ravel()
        return np.linalg.norm(ours - exact) / np.linalg.norm(exact)

    assert error(None) < 2e-4
    assert error(4) / error(8) == pytest.approx(16, rel=0.25)


def test_moments_with_loss_and_temporal_modes_agree_with_thewalrus():
    from thewalrus.quantum import photon_number_covmat, photon_number_mean_vector

    c, s = small_green_functions(grid=PumpGrid(120, 4))
    transmission = np.random.default_rng(0).uniform(size=16)
    for copies, shares in ((1, np.ones(16)), (3, transmission)):
        whole = (torch.tensor(block_diag(*[part.numpy()] * copies)) for part in (c, s))
        kept = np.tile(shares, 2 * copies)
        state = quadrature_covariance(*whole) * np.sqrt(np.outer(kept, kept)) + np.diag(1 - kept)
        adding, vacuum = np.tile(np.eye(16), copies), np.zeros(len(state))
        ours = mode_moments(c, s).transmitted(torch.tensor(shares)).over_temporal_modes(copies)
        np.testing.assert_allclose(ours.mean, adding @ photon_number_mean_vector(vacuum, state))
        theirs = adding @ photon_number_covmat(vacuum, state) @ adding.T
        np.testing.assert_allclose(ours.covariance, theirs, atol=1e-12)


@pytest.mark.parametrize(
    ("tilt", "ripple_rad", "detuning"), [((0, 0), 0, 0), ((0, -3), 0, 0), ((1.3, 2), 0.7, -0.002)]
)
def test_low_gain_gives_the_independent_pair_model(tilt, ripple_rad, detuning):
    shape, axis, gain = (9, 12), (4.3, 6.0), 1e-3
    field = field_on(GRID, gain, tilt, ripple_rad).to(torch.complex64)
    ours = pixel_moments(GRID, geometry(axis, detuning, dtype=torch.float32), shape, field)
    pairs = optics(shape, axis, float(detuning))
    spectrum = pump_spectrum(GRID, perfect_pump(), pattern_on(GRID, tilt, ripple_rad).float())
    peak_photons = (gain * 200 * PIXEL) ** 2 / (8 * math.pi)
    rates = pairs.pair_rates(spectrum) + 2 * pairs.same_pixel_pairs(spectrum).flatten().diag()
    expected = Moments(peak_photons * pairs.mean_field(spectrum).flatten(), peak_photons * rates)
    assert max(differences(ours, expected)) < 0.003


def test_pixels_at_strong_gain_are_sums_of_modes():
    """Whole C and S, with 3×3 modes a pixel, which a narrow pump's broad spectrum allows."""
    grid, place = PumpGrid(3 * 2 * math.pi / 0.05, 39), geometry(2.0, -0.001, 300, torch.float32)
    place = replace(place, pixel_rad_per_um=torch.tensor(0.05))
    field = field_on(grid, 2, (1, -2), ripple_rad=0.5, waist_um=40).to(torch.complex64)
    c, s = green_functions(grid, place, field, slices=1)
    in_view = torch.arange(39**2).reshape(39, 39)[12:27, 12:27].flatten()
    modes = mode_moments(c[in_view], s[in_view])
    adding = torch.kron(*[torch.eye(5).repeat_interleave(3, 1)] * 2)
    summed = Moments(adding @ modes.mean, adding @ modes.correlations @ adding.T)
    mean, correlations = differences(pixel_moments(grid, place, (5, 5), field), summed)
    assert mean < 0.003
    assert correlations < 0.03  # the error of the plain sum, which falls as 1 / modes a pixel


@pytest.mark.parametrize(
    ("gain", "tilt", "ripple_rad", "waist_um", "length_um", "axis"),
    [
        (0.1, (0, 0), 0, 200, 1000, 11.0),
        (10, (0, 0), 0, 200, 1000, 1.0),
        (3, (0, -3), 0, 200, 1000, 1.0),
        (2, (4, 8), 1, 200, 1000, -5.0),
        (2, (0, 0), 0, 2000, 1000, 1.0),
        (2, (0, 0), 0, 30, 500, 1.0),
        (2, (0, 1), 0, 200, 4000, 2.0),
    ],
)
def test_the_default_resolution_is_converged(gain, tilt, ripple_rad, waist_um, length_um, axis):
    grid = PumpGrid.covering(waist_um, PIXEL)
    field = field_on(grid, gain, tilt, ripple_rad, waist_um).to(torch.complex64)
    problem = (grid, geometry(axis, 0, length_um, torch.float32), (3, 3), field)
    finer = pixel_moments(*problem, refined(choose_resolution(*problem)))
    assert max(differences(pixel_moments(*problem), finer)) < 0.005


def test_gradients_match_finite_differences():
    grid, weights = PumpGrid(1200, 24), torch.linspace(0, 1, 25, dtype=torch.float64)
    resolution = choose_resolution(grid, geometry(0.5), (2, 2), field_on(grid, 1))

    def numbers(values):
        gain, waist, ripple, detuning, axis, pixel, transmission = values
        place = replace(geometry(axis, detuning / 1000), pixel_rad_per_um=pixel * PIXEL)
        field = gain * pump_field(grid, 200 * waist, pattern_on(grid, ripple_rad=ripple))
        pixels = pixel_moments(grid, place, (2, 2), field, resolution).transmitted(transmission)
        field = gain * pump_field(SMALL, 40 * waist, pattern_on(SMALL, (0, 0), ripple, 40))
        modes = mode_moments(*green_functions(SMALL, place, field, slices=1))
        return weights[-4:] @ pixels.covariance[0] + weights @ modes.covariance @ weights

    values = torch.tensor([1, 1, 0.3, -1, 0.4, 1, 0.7], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(numbers, values, eps=1e-6, rtol=1e-4)


def test_a_dark_pump_gives_vacuum_and_a_finite_gradient():
    field = torch.zeros(GRID.samples, GRID.samples, dtype=torch.complex128, requires_grad=True)
    covariance = pixel_moments(GRID, geometry(), (2, 2), field).covariance
    covariance.sum().backward()
    assert not covariance.any()
    assert field.grad.isfinite().all()


def test_problems_beyond_the_limits_are_refused():
    field = field_on(GRID, 1)
    with pytest.raises(BeyondLimit, match="up to 10"):
        pixel_moments(GRID, geometry(), (3, 3), 11 * field)
    with pytest.raises(BeyondLimit, match="4096 pixels"):
        pixel_moments(GRID, geometry(), (65, 65), field)
    with pytest.raises(BeyondLimit, match="shorter crystal"):
        pixel_moments(GRID, geometry(11.0, length_um=10_000), (23, 23), field)
    with pytest.raises(BeyondLimit, match="pixel_moments"):
        green_functions(PumpGrid(1200, 73), geometry(), torch.zeros(73, 73))
