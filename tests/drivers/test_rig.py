"""The simulated bench, seen through the real drivers."""

import numpy as np
import pytest

from drivers.changer import EMPTY_SLOT
from tests.fakes.rig import Rig


def test_light_objects_and_patterns_reach_the_camera(monkeypatch, tmp_path, cleanup):
    images = {"opaque": np.zeros((23, 23), np.float32)}
    rig = cleanup.enter_context(Rig(monkeypatch, tmp_path, images))
    with rig.connect() as bench:
        bench.mount(images)
        bench.prepare(["spdc", "coherent"])

        def mean_counts():
            return bench.grab(bench.whole_sensor, 30).mean()

        dark = mean_counts()
        for source in ("coherent", "spdc"):
            bench.place(EMPTY_SLOT)
            bench.illuminate(source, 10.0)
            light = mean_counts() - dark
            bench.place("opaque")
            assert light > 1
            assert mean_counts() - dark < 0.9 * light
        assert bench.devices.others["power_meter"].read_mw() == pytest.approx(10.0)
        levels = np.full(bench.devices.slm.panel.shape, 9, np.uint8)
        bench.show(levels)
        assert np.array_equal(rig.slm.twin.shown(), levels)
    assert rig.is_safe
    assert rig.camera.cooler_on
