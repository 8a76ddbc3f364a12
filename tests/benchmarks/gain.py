"""The model at any gain: its speed beside thewalrus, and the error of its default resolution.

python -m tests.benchmarks.gain
"""

import math
import time
import timeit

import numpy as np
import torch
from thewalrus.quantum import photon_number_covmat, photon_number_mean_vector
from threadpoolctl import threadpool_limits

from sim_drivers.model.gain import green_functions, mode_moments
from sim_drivers.model.gain_pixels import choose_resolution, pixel_moments
from sim_drivers.model.pump import PumpGrid
from tests.support.gain import differences, field_on, geometry, quadrature_covariance, refined
from tests.support.reference import GRID, PIXEL


def moments_against_thewalrus():
    """Our seconds and theirs for 529 modes, on one thread. Making their input is not timed."""
    grid = PumpGrid(2 * math.pi / PIXEL, 23)
    c, s = green_functions(grid, geometry(), field_on(grid, 1.5, (1, -1), waist_um=60))
    quadratures = quadrature_covariance(c, s)
    vacuum = np.zeros(len(quadratures))

    def ours():
        moments = mode_moments(c, s)
        return moments.mean, moments.covariance

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            our_s = min(timeit.repeat(ours, number=1, repeat=5))
            their_s = math.inf
            for _ in range(3):
                start_s = time.perf_counter()
                covariance = photon_number_covmat(vacuum, quadratures)
                their_s = min(their_s, time.perf_counter() - start_s)
    finally:
        torch.set_num_threads(threads)
    theirs = (photon_number_mean_vector(vacuum, quadratures), covariance)
    for mine, other in zip(ours(), theirs, strict=True):
        np.testing.assert_allclose(mine, other, rtol=1e-9, atol=1e-12)
    return our_s, their_s


def resolution_errors():
    """On the reference bench, the default against a resolution that is finer in every way."""
    place = (GRID, geometry(11.0, dtype=torch.float32), (23, 23))
    for gain, tilt in ((0.1, (0, 0)), (0.1, (0, -3)), (4, (0, 0)), (4, (0, -3))):
        field = field_on(GRID, gain, tilt).to(torch.complex64)
        resolution, start_s = choose_resolution(*place, field), time.process_time()
        default = pixel_moments(*place, field)
        seconds = time.process_time() - start_s
        mean, correlations = differences(default, pixel_moments(*place, field, refined(resolution)))
        print(
            f"g = {gain}, tilt {tilt}: {resolution}, {seconds:.1f} s; the mean field moves by "
            f"{mean:.2%} and the covariance by {correlations:.2%}"
        )


if __name__ == "__main__":
    our_s, their_s = moments_against_thewalrus()
    print(
        f"529 modes: {1e3 * our_s:.0f} ms; thewalrus {1e3 * their_s:.0f} ms; {their_s / our_s:.0f}×"
    )
    resolution_errors()
