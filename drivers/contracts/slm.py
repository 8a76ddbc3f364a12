"""What an SLM must do."""

from typing import Any

import numpy as np
import pytest

from drivers.contracts.device import DeviceContract
from drivers.errors import RequestRefused
from drivers.slm import Slm


class SlmContract(DeviceContract):
    @pytest.fixture
    def pattern(self, device: Slm) -> Any:
        panel = device.panel
        return np.random.default_rng(0).integers(panel.levels, size=panel.shape, dtype=panel.dtype)

    def test_describes_its_panel(self, device: Slm) -> None:
        panel = device.panel
        assert min(panel.shape) > 0
        assert panel.pitch_um > 0
        assert panel.levels > 1
        assert panel.levels_per_wave > 1
        assert panel.settle_s > 0, "no liquid crystal settles at once"
        if panel.correction_rad is not None:
            assert panel.correction_rad.shape == panel.shape
            assert np.isfinite(panel.correction_rad).all()

    def test_opens_blank(self, device: Slm) -> None:
        assert device.shown().shape == device.panel.shape
        assert not device.shown().any()

    def test_shows_levels_unchanged(self, device: Slm, pattern: Any) -> None:
        for levels in (pattern, pattern[::-1]):
            device.show(levels)
            assert device.shown().dtype == device.panel.dtype
            assert np.array_equal(device.shown(), levels)

    def test_shares_no_memory_with_its_caller(self, device: Slm, pattern: Any) -> None:
        original = pattern.copy()
        device.show(pattern)
        pattern[:] = 0
        earlier = device.shown()
        device.show(pattern)
        assert np.array_equal(earlier, original)

    def test_refuses_what_it_would_misread(self, device: Slm, pattern: Any) -> None:
        device.show(pattern)
        wrong = [pattern[1:], np.pad(pattern, 1), pattern.astype(int), pattern * np.nan]
        if device.panel.levels <= np.iinfo(pattern.dtype).max:
            wrong.append(np.full_like(pattern, device.panel.levels))
        for levels in wrong:
            with pytest.raises(RequestRefused):
                device.show(levels)
        assert np.array_equal(device.shown(), pattern)
