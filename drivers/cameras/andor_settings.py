"""The settings of an Andor iXon."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from drivers.errors import DeviceError
from drivers.options import Options

# Otherwise a gain is a code for a converter, not a multiplication.
TRUE_GAIN_MODE = 3
KEEP_COOLING_AFTER_SHUTDOWN = 1


class AndorSettings(Options):
    index: int = Field(0, ge=0)
    """Which camera, when the computer has several."""
    dll_folder: Path | None = None
    """The folder of the SDK2 library; by default that of Andor Solis or the Andor SDK."""
    fan: Literal["full", "low", "off"] = "full"
    water_cooled: bool = False
    """Coolant flows through the head, so the fan may be off."""
    readout_mhz: float | None = Field(None, gt=0)
    """The EM amplifier's pixel rate; by default the fastest."""
    preamp_gain: float | None = Field(None, gt=0)
    """By default the highest."""
    vertical_shift_us: float | None = Field(None, gt=0)
    """Time to shift one row; by default the fastest that Andor recommends."""
    vertical_clock_boost: int = Field(0, ge=0, le=4)
    """Steps above the normal clock voltage. Fast shifts need them, and they add background."""
    baseline_clamp: bool = True
    """Hold the bias steady."""
    frame_transfer: bool = True
    """Expose during readout. Without it, each period loses the readout time."""
    trigger: Literal["int", "ext", "ext_start", "ext_exp", "software"] = "int"
    """With "ext" and "ext_exp", the pulses must come at frame_rate_hz."""
    shutter_opens_on_high: bool = True
    """The TTL level that opens an external shutter."""
    shutter_time_s: float = Field(0.05, ge=0, le=5)
    """How long the shutter takes to move."""

    @model_validator(mode="after")
    def _heat_has_a_way_out(self) -> Self:
        if self.fan == "off" and not self.water_cooled:
            raise ValueError('fan = "off" overheats the camera unless water_cooled = true')
        return self


def apply_settings(camera: Any, sdk: Any, settings: AndorSettings) -> None:
    """Program a freshly opened pylablib camera. `sdk` has the calls that it does not wrap."""
    # pylablib silently replaces an index that the camera lacks, so modes are chosen by value.
    modes = [mode for mode in camera.get_all_amp_modes() if "multipl" in mode.oamp_kind.lower()]
    if not modes:
        raise DeviceError("The Andor camera has no EM amplifier. Check `index`.")
    rate_mhz = _offered("readout_mhz", settings.readout_mhz, [m.hsspeed_MHz for m in modes])
    modes = [mode for mode in modes if mode.hsspeed_MHz == rate_mhz]
    preamp_gain = _offered("preamp_gain", settings.preamp_gain, [m.preamp_gain for m in modes])
    mode = next(mode for mode in modes if mode.preamp_gain == preamp_gain)
    camera.set_amp_mode(mode.channel, mode.oamp, mode.hsspeed, mode.preamp)
    if settings.vertical_shift_us is not None:
        shifts_us = camera.get_all_vsspeeds()
        shift_us = _offered("vertical_shift_us", settings.vertical_shift_us, shifts_us)
        camera.set_vsspeed(shifts_us.index(shift_us))
    sdk.SetVSAmplitude(settings.vertical_clock_boost)
    sdk.SetBaselineClamp(int(settings.baseline_clamp))
    sdk.SetEMGainMode(TRUE_GAIN_MODE)
    sdk.SetCoolerMode(KEEP_COOLING_AFTER_SHUTDOWN)
    camera.enable_frame_transfer_mode(settings.frame_transfer)
    camera.set_trigger_mode(settings.trigger)
    # By default pylablib flips the rows of a frame, but not those of the region.
    camera.set_image_indexing("rcb")


def _offered(key: str, wanted: float | None, offers: list[float]) -> float:
    """The offer that was asked for, or the largest."""
    if wanted is None:
        return max(offers)
    for offer in offers:
        if math.isclose(offer, wanted, rel_tol=0.02):
            return offer
    listed = ", ".join(f"{offer:.3g}" for offer in sorted(set(offers)))
    raise DeviceError(f"The Andor camera has no {key} of {wanted:g}. Choose from {listed}.")
