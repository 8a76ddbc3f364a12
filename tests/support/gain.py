"""Small set-ups for the model at any gain, in double precision."""

import numpy as np
import torch

from sim_drivers.model.bbo import Crystal
from sim_drivers.model.gain_pixels import Resolution
from sim_drivers.model.gain_slices import pump_field
from sim_drivers.model.pairs import Geometry
from tests.support.reference import PIXEL


def geometry(axis=0.0, detuning=0.0, length_um=1000, dtype=torch.float64):
    axis, pixel, detuning = (torch.as_tensor(v, dtype=dtype) for v in (axis, PIXEL, detuning))
    return Geometry(Crystal(length_um), axis.expand(2), pixel, detuning)


def pattern_on(grid, tilt=(0, 0), ripple_rad=0.0, waist_um=200):
    points_um = grid.points_um.double()
    ripple = torch.sin(points_um @ points_um.new_tensor([1, 2]) / waist_um + 0.7)
    return points_um @ points_um.new_tensor(tilt) * PIXEL + ripple_rad * ripple


def field_on(grid, gain, tilt=(0, 0), ripple_rad=0.0, waist_um=200):
    return gain * pump_field(grid, waist_um, pattern_on(grid, tilt, ripple_rad, waist_um))


def quadrature_covariance(c, s):
    """Of vacuum sent through C and S, as thewalrus takes it: all x, then all p, with ħ = 2."""
    plus, minus = (c + s).numpy(), (c - s).numpy()
    symplectic = np.block([[plus.real, -minus.imag], [plus.imag, minus.real]])
    return symplectic @ symplectic.T


def refined(resolution):
    slices, probes, samples, margin = vars(resolution).values()
    return Resolution(2 * slices, 2 * probes, 3 * samples // 2, margin + 8)


def differences(moments, exact):
    """Of the mean and of the correlations: the largest, as a share of the largest value."""
    pairs = ((moments.mean, exact.mean), (moments.correlations, exact.correlations))
    return [((ours - truth).abs().max() / truth.max()).item() for ours, truth in pairs]
