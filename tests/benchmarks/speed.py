"""Compute times, each beside the usual alternative where there is one, on one thread.

python -m tests.benchmarks.speed
"""

import os
import tempfile
import timeit
from pathlib import Path

import numpy as np
import torch
from scipy import signal
from threadpoolctl import threadpool_limits

from drivers.camera import Region
from drivers.slm import Panel
from instrument_app import api
from instrument_app.analysis.clicks import ClickStatistics
from instrument_app.bench.config import OpticsTable
from instrument_app.fitting.bench_model import BenchModel, drawn_values, slm_mapping
from instrument_app.learning.belief import Belief
from instrument_app.learning.pump_pattern import PumpPattern
from instrument_app.procedures.monitor import Monitor
from instrument_app.storage.classifiers import load_classifier
from tests.support.reference import BareBench

RNG = np.random.default_rng(0)


def seconds(work):
    work()
    return min(timeit.repeat(work, number=1, repeat=5))


def compare(what, ours, theirs, against):
    mine, other = seconds(ours), seconds(theirs)
    print(f"{what}: {1e3 * mine:.1f} ms; {against} {1e3 * other:.1f} ms; {other / mine:.1f}×")


def raw_frames(frames=20_000):
    bench = BareBench()
    bench.pump.set_power(10)

    def without_pairs():
        charge = RNG.gamma(RNG.poisson(0.425, (frames, 23, 23)), 200)
        return np.rint(500 + charge + RNG.normal(0, 10, charge.shape)).astype(np.uint16)

    compare(f"{frames} raw frames", lambda: bench.counts(frames), without_pairs, "NumPy, no pairs,")


def statistics_of(clicks, covariance):
    statistics = ClickStatistics(clicks.shape[1:], covariance)
    statistics.add(clicks)
    return statistics


def covariance(shots=40_000):
    clicks = RNG.random((shots, 23, 23)) < 0.3
    compare(
        f"covariance of {shots} shots",
        lambda: statistics_of(clicks, True).covariance(),
        lambda: np.cov(clicks.reshape(shots, -1).T),
        "numpy.cov",
    )


def sum_image(side, shots):
    clicks = RNG.random((shots, side, side)) < 0.3
    compare(
        f"sum image of {shots} shots of {side}×{side}",
        lambda: statistics_of(clicks, side < 64).sum_image(),
        lambda: sum(signal.fftconvolve(shot, shot) for shot in clicks.astype(np.float32)),
        "SciPy",
    )


def gradient(side):
    optics = OpticsTable(region_pixels=side)
    values = drawn_values(optics, Panel((1024, 1280), 8, 256, 256, 0.1))
    values |= {"axis_row": side // 2, "axis_column": side // 2, "peak_photons_per_mw": 0.0175}
    model = BenchModel(optics, values, slm_mapping(values), Region(0, 0, side, side))
    pattern, objects = PumpPattern(model, torch.zeros(72, 72)), torch.rand(10, side, side)
    taken_s = seconds(lambda: pattern.light(68)[0].arrivals(objects).square().sum().backward())
    print(f"mean field and its SLM gradient at {side}×{side}: {1e3 * taken_s:.1f} ms")


def deciding(folder):
    result = api.train(sim=True, quick=True, condition="cat,cat2", out=folder, monitor=Monitor())
    shots = RNG.random((20, 23, 23)) < 0.25
    for name in result["conditions"]:
        classifier, _ = load_classifier(api.open_run(folder).classifier_path(name))

        def measure(classifier=classifier):
            belief = Belief(classifier, result["classes"], 1e-9)
            for shot in shots:
                belief.add(shot)

        print(f"{name} decides on one more shot in {1e3 * seconds(measure) / len(shots):.2f} ms")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as os.environ["PHOTONCAT_HOME"]:
        raw_frames()
        covariance()
        for side, shots in ((23, 5000), (128, 200), (512, 20), (512, 200)):
            sum_image(side, shots)
        for side in (23, 64, 128):
            gradient(side)
        deciding(Path(os.environ["PHOTONCAT_HOME"]) / "run")
