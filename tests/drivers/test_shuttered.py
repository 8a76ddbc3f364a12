import pytest

from drivers.contracts.light import LightContract
from drivers.errors import DeviceError, RequestRefused
from tests.fakes.beam import Beam
from tests.fakes.instruments import Sc10Emulator
from tests.fakes.thorlabs import ElliptecMount, KinesisController, Motor, plug_in, turn_plate_in

BRIGHTEST_DEG = 341.0
only_elliptec = pytest.mark.parametrize("model", ["ELL14"])


@pytest.fixture(params=["PRM1-Z8", "ELL14"])
def model(request):
    return request.param


@pytest.fixture
def shutter(cleanup):
    return cleanup.enter_context(Sc10Emulator(Beam(source_mw=100.0), enabled=True))


@pytest.fixture
def mount(model, shutter, clock, monkeypatch):
    mount = ElliptecMount() if model == "ELL14" else Motor(clock, "deg")
    plug_in(monkeypatch, COM91=mount if model == "ELL14" else KinesisController(mount))
    turn_plate_in(shutter.beam, mount, BRIGHTEST_DEG)
    shutter.beam.history_mw.clear()
    return mount


@pytest.fixture
def device(model, mount, shutter, open_driver):
    waveplate = {"mount": model, "port": "COM91", "brightest_deg": BRIGHTEST_DEG}
    keys = {"max_power_mw": 40, "full_power_mw": 100, "reply_timeout_s": 0.25}
    return open_driver("laser", driver="sc10", waveplate=waveplate, **keys | shutter.options)


@pytest.fixture
def shining(device):
    device.set_power(10.0)
    device.turn_on(1.0)
    device.unblock()
    return device


class TestContract(LightContract):
    pass


def test_the_shutter_is_closed_whenever_the_plate_turns(shining, shutter):
    shining.set_power(40.0)
    shining.close()
    assert shutter.beam.history_mw == pytest.approx([0, 10, 0, 40, 0], rel=1e-3)


@only_elliptec
def test_a_toggle_whose_reply_is_late_is_not_sent_twice(shining, shutter):
    toggles = shutter.commands.count("ens")
    shutter.replace_reply("ens?", lambda reply: shutter.delay_reply("ens") or reply)
    shining.block()
    assert shutter.holding.is_set()
    assert shutter.commands.count("ens") == toggles + 1
    assert shutter.beam.power_mw == 0


@only_elliptec
def test_a_tripped_interlock_forbids_light(device, shutter):
    shutter.interlock_tripped = True
    assert not device.status().interlock_closed
    with pytest.raises(RequestRefused, match="interlock"):
        device.turn_on(1.0)


@only_elliptec
@pytest.mark.parametrize(("failure", "slip_deg"), [(0, 0.0), (2, 0.0), (None, 3.0)])
def test_a_plate_that_falls_short_keeps_the_shutter_closed(
    shining, shutter, mount, failure, slip_deg
):
    mount.failure, mount.slip_deg = failure, slip_deg
    with pytest.raises(DeviceError, match="wave plate"):
        shining.set_power(20.0)
    with pytest.raises(RequestRefused, match="power is unknown"):
        shining.unblock()
    assert shutter.beam.power_mw == 0
