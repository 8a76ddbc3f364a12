"""What every device must do."""

from drivers.device import Device


class DeviceContract:
    simulated = False

    def test_says_which_device_it_is(self, device: Device) -> None:
        identity = device.identity
        assert identity.model.strip()
        assert identity.serial.strip()
        assert identity.simulated is self.simulated
        assert all(isinstance(version, str) for version in identity.versions.values())

    def test_closes_twice_and_keeps_its_identity(self, device: Device) -> None:
        identity = device.identity
        device.close()
        device.close()
        assert device.identity == identity
