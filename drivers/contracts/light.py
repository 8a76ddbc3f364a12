"""What a light source must do. These tests make light, at up to half of the ceiling."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from drivers.contracts.device import DeviceContract
from drivers.errors import RequestRefused
from drivers.light import LightSource


class LightContract(DeviceContract):
    warm_up_timeout_s = 600.0

    @pytest.fixture
    def shining(self, device: LightSource) -> LightSource:
        device.set_power(device.max_power_mw / 4)
        device.turn_on(self.warm_up_timeout_s)
        device.unblock()
        assert device.status().shining
        return device

    def test_opens_blocked_and_below_its_ceiling(self, device: LightSource) -> None:
        status = device.status()
        assert status.blocked
        assert 0 <= status.power_mw <= device.max_power_mw < math.inf

    def test_a_new_power_lets_no_light_out(self, device: LightSource) -> None:
        device.set_power(device.max_power_mw / 2)
        assert device.status().power_mw == pytest.approx(device.max_power_mw / 2, rel=0.02)
        assert not device.status().shining

    def test_refuses_a_power_out_of_range(self, device: LightSource) -> None:
        device.set_power(device.max_power_mw / 4)
        before_mw = device.status().power_mw
        for power_mw in (device.max_power_mw * 1.001, -1.0, math.nan, math.inf):
            with pytest.raises(RequestRefused):
                device.set_power(power_mw)
        assert device.status().power_mw == before_mw

    def test_turning_on_leaves_it_blocked(self, device: LightSource) -> None:
        device.set_power(device.max_power_mw / 4)
        device.turn_on(self.warm_up_timeout_s)
        status = device.status()
        assert status.emitting
        assert status.blocked
        assert not status.warming_up

    def test_unblocking_does_not_turn_it_on(self, device: LightSource) -> None:
        device.turn_off()
        device.set_power(device.max_power_mw / 4)
        device.unblock()
        assert not device.status().shining

    def test_changes_power_while_shining(self, shining: LightSource) -> None:
        shining.set_power(shining.max_power_mw / 2)
        assert shining.status().shining
        assert shining.status().power_mw == pytest.approx(shining.max_power_mw / 2, rel=0.02)

    def test_blocking_keeps_it_on_and_is_no_toggle(self, shining: LightSource) -> None:
        shining.block()
        shining.block()
        shining.set_power(shining.max_power_mw / 2)
        assert shining.status().blocked
        assert shining.status().emitting
        shining.unblock()
        shining.unblock()
        assert shining.status().shining
        assert shining.status().power_mw == pytest.approx(shining.max_power_mw / 2, rel=0.02)

    def test_another_thread_can_block_it_while_it_is_busy(self, shining: LightSource) -> None:
        with ThreadPoolExecutor(1) as other_thread:
            blocking = other_thread.submit(shining.block)
            for share in (0.3, 0.4, 0.5):
                shining.set_power(share * shining.max_power_mw)
            blocking.result(timeout=30)
        assert shining.status().blocked

    def test_turns_off(self, shining: LightSource) -> None:
        shining.turn_off()
        shining.turn_off()
        assert not shining.status().emitting
