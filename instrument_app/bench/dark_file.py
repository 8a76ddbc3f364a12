"""A measured background for the simulated bench."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from instrument_app.errors import InputError
from instrument_app.storage.files import read_arrays

IN_A_RUN = ("calibrations/dark.h5", "analysis.h5")


def read_background(path: Path) -> NDArray[np.float64]:
    """Each pixel's click probability, from a dark calibration or a run's folder that holds one."""
    file = next((file for file in (path, *map(path.joinpath, IN_A_RUN)) if file.is_file()), None)
    arrays = read_arrays(file, ("background",))[1] if file else {}
    if "background" not in arrays:
        raise InputError(
            f"{path} holds no dark calibration. Name the folder that `photoncat calibrate dark` "
            "wrote, or that `photoncat analyze` wrote for dark frames."
        )
    return arrays["background"]
