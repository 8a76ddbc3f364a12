"""What a power meter must do."""

from drivers.contracts.device import DeviceContract
from drivers.power_meter import PowerMeter


class PowerMeterContract(DeviceContract):
    # A dark sensor can read slightly below zero.
    expected_mw = (-0.1, 20_000.0)

    def test_reads_milliwatts_again_and_again(self, device: PowerMeter) -> None:
        low_mw, high_mw = self.expected_mw
        for _ in range(3):
            assert low_mw <= device.read_mw() <= high_mw
