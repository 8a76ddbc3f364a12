"""Importing this loads all that an attempt would, once for all the processes that follow."""

import numpy as np
import torch

import tests.faults.attempt  # noqa: F401
from drivers.vendor import import_vendor
from instrument_app.analysis.clicks import ClickStatistics
from instrument_app.bench.connect import connect
from tests.support.tiny_bench import tiny_config

for library in ("pyvisa_py", "pylablib.devices.Thorlabs", "slmsuite.hardware.slms.hamamatsu"):
    import_vendor(library)
torch.optim.Adam([torch.zeros(1, requires_grad=True)])
with connect(tiny_config()) as bench:
    bench.illuminate("spdc", 1.0)
    statistics = ClickStatistics(bench.whole_sensor.shape)
    counts = bench.grab(bench.whole_sensor, 100)
    statistics.add(counts > np.median(counts))
    statistics.sum_image()
