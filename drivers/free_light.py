"""A source whose far field is set freely. Such sources exist as twins only."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from drivers.camera import Region
from drivers.light import LightSource


@dataclass(frozen=True, eq=False)
class FieldSetting:
    """Structured light takes its SLM's phases; ideal pairs take each pixel pair's share."""

    region: Region  # the camera's pixels, to which the source is aligned
    values: NDArray[np.float32]


class FreeLight(LightSource, Protocol):
    def program(self, setting: FieldSetting) -> None:
        """Returns at once, like an SLM. Until the first call the light is even over the sensor."""
