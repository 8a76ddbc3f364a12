"""What sets each make of SLM apart."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FilePath

from drivers.errors import DeviceError
from drivers.slm import GreyLevels
from drivers.slms.adapter import SlmOptions
from drivers.vendor import import_vendor

SCREEN_TIMEOUT_S = 5.0


class StrokeOptions(SlmOptions):
    """For the makes whose full scale need not be one wave of the light on the panel."""

    design_wavelength_nm: float | None = Field(None, ge=100, le=4000)
    """The wavelength at which the full scale of grey levels is 2π; by default wavelength_nm."""
    pitch_um: float = Field(8.0, gt=0)
    """The distance between pixels."""

    def arguments(self, slm_class: Any) -> dict[str, Any]:
        return {
            "wav_design_um": (self.design_wavelength_nm or self.wavelength_nm) / 1000,
            "pitch_um": (self.pitch_um, self.pitch_um),
        }


class ImageCorrectedOptions(StrokeOptions):
    """For the makes whose correction is a greyscale image."""

    correction_levels_per_wave: float | None = Field(None, gt=0)
    """Grey levels in 2π of the correction image; by default as on the panel."""

    def load_correction(self, slm: Any, path: Path) -> NDArray[np.floating] | None:
        from PIL import Image

        # slmsuite would crop or pad another size, and take a palette's indices for levels.
        with Image.open(path) as image:
            if image.mode != "L" or image.size[::-1] != tuple(slm.shape):
                raise ValueError(
                    f"it is {image.width}×{image.height} in mode {image.mode}, "
                    f"not {slm.shape[1]}×{slm.shape[0]} in 8-bit grey"
                )
        correction_rad = super().load_correction(slm, path)
        if correction_rad is None or self.correction_levels_per_wave is None:
            return correction_rad
        panel_levels_per_wave = slm.bitresolution * slm.phase_scaling
        return correction_rad * panel_levels_per_wave / self.correction_levels_per_wave


class ScreenOptions(ImageCorrectedOptions):
    """Any SLM that the computer sees as a monitor, Thorlabs' among them."""

    slmsuite_class = "ScreenMirrored"
    remedy = "Check that the desktop extends onto it, and `display_number`."

    display_number: int = Field(ge=0)
    """Which monitor it is, counted from 0."""

    def arguments(self, slm_class: Any) -> dict[str, Any]:
        for number, _, is_main, *_ in slm_class.info(verbose=False):
            if number == self.display_number and is_main:
                raise DeviceError(
                    f"The SLM's display_number {number} is the main display. {self.remedy}"
                )
        return super().arguments(slm_class) | {"display_number": self.display_number}

    def reported_serial(self, slm: Any) -> str:
        return f"display {self.display_number}"

    def write(self, slm: Any, levels: GreyLevels) -> None:
        # The public way to wait for the window has no deadline.
        slm.set_phase(levels, settle=False, block=False)
        slm._wait(SCREEN_TIMEOUT_S)


class HoloeyeOptions(SlmOptions):
    """A Holoeye SLM. Its SDK scales the levels to the wavelength, and applies the correction."""

    slmsuite_class = "Holoeye"
    remedy = "Check its cables, and that Holoeye's SLM Display SDK 4.0 is installed."

    preselect: str | None = None
    """Holoeye's way to choose among several panels, such as "index:0"."""

    def arguments(self, slm_class: Any) -> dict[str, Any]:
        return {"preselect": self.preselect}

    def reported_serial(self, slm: Any) -> str:
        return self.preselect or "unnamed"

    def load_correction(self, slm: Any, path: Path) -> None:
        slm.load_vendor_phase_correction(str(path))


class HamamatsuOptions(ImageCorrectedOptions):
    """A Hamamatsu LCOS-SLM, over USB."""

    slmsuite_class = "Hamamatsu"
    remedy = "Check its USB cable, and that Hamamatsu's two DLLs are in the working folder."

    pitch_um: float = Field(12.5, gt=0)
    """The distance between pixels."""
    rows: int = Field(1024, gt=0)
    columns: int = Field(1272, gt=0)

    def arguments(self, slm_class: Any) -> dict[str, Any]:
        if import_vendor(slm_class.__module__).Lcoslib is None:
            raise OSError("hpkSLMdaLV.dll and hpkSLMda.dll did not load")
        own = {"serial_number": self.serial, "resolution": (self.columns, self.rows)}
        return super().arguments(slm_class) | own

    def reported_serial(self, slm: Any) -> str:
        return str(slm.serial_number)


class SantecOptions(StrokeOptions):
    """A Santec SLM. Its correction is a CSV file."""

    slmsuite_class = "Santec"
    remedy = "Check its cables, `display_number`, and that SLMFunc.dll is in the working folder."

    slm_number: int = Field(1, ge=1)
    """Which USB controller it is."""
    display_number: int = Field(2, ge=1)
    """Which monitor it is, counted from 1."""

    def arguments(self, slm_class: Any) -> dict[str, Any]:
        own = {"slm_number": self.slm_number, "display_number": self.display_number}
        return super().arguments(slm_class) | own

    def load_correction(self, slm: Any, path: Path) -> NDArray[np.floating] | None:
        phase_rad = slm.load_vendor_phase_correction(str(path))
        return None if phase_rad is None else -phase_rad  # None comes with a logged failure


class MeadowlarkOptions(ImageCorrectedOptions):
    """A Meadowlark SLM, over HDMI or PCIe."""

    slmsuite_class = "Meadowlark"
    remedy = "Check its cables, `lut_file`, and that `sdk_folder` holds the Blink SDK made for it."

    lut_file: FilePath
    """The maker's voltage table for this panel and wavelength. slmsuite would guess one."""
    sdk_folder: Path | None = None
    """Where the Blink SDK is; by default under Program Files."""
    slm_number: int = Field(1, ge=1)
    """Which board it is."""
    pitch_um: float = Field(gt=0)
    """The distance between pixels, which not every model reports."""

    def arguments(self, slm_class: Any) -> dict[str, Any]:
        return super().arguments(slm_class) | {
            "slm_number": self.slm_number,
            "lut_path": str(self.lut_file),
            # slmsuite searches the folder that holds the path it is given.
            "sdk_path": self.sdk_folder and str(self.sdk_folder / "Blink_C_wrapper.dll"),
        }
