"""What an object changer must do. It needs a slot beside the empty one."""

import pytest

from drivers.changer import EMPTY_SLOT, ObjectChanger
from drivers.contracts.device import DeviceContract
from drivers.errors import DeviceTimeout, RequestRefused


class ChangerContract(DeviceContract):
    move_timeout_s = 120.0

    @pytest.fixture
    def slot(self, device: ObjectChanger) -> str:
        return [slot for slot in device.slots if slot != EMPTY_SLOT][-1]

    def test_describes_its_slots(self, device: ObjectChanger) -> None:
        assert EMPTY_SLOT in device.slots
        assert len(set(device.slots)) == len(device.slots)
        assert device.slot() in (None, *device.slots)
        assert device.change_s > 0

    def test_brings_slots_into_the_beam(self, device: ObjectChanger, slot: str) -> None:
        for wanted in (slot, slot, EMPTY_SLOT):
            device.move_to(wanted, self.move_timeout_s)
            assert device.slot() == wanted

    def test_refuses_an_unknown_slot_and_stays(self, device: ObjectChanger, slot: str) -> None:
        device.move_to(slot, self.move_timeout_s)
        with pytest.raises(RequestRefused, match="no such slot"):
            device.move_to("no such slot", self.move_timeout_s)
        assert device.slot() == slot

    def test_claims_no_slot_after_a_move_cut_short(self, device: ObjectChanger, slot: str) -> None:
        if device.needs_operator:
            pytest.skip("a person has no deadline")
        device.move_to(EMPTY_SLOT, self.move_timeout_s)
        with pytest.raises(DeviceTimeout):
            device.move_to(slot, 1e-3)
        assert device.slot() is None
        device.move_to(slot, self.move_timeout_s)
        assert device.slot() == slot
