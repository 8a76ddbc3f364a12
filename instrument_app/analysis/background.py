"""Each pixel's click probability in the dark."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from instrument_app.analysis.maps import denoise_map


def background_map(batches: Iterable[NDArray], threshold: NDArray) -> NDArray[np.float64]:
    """From raw dark frames, counted with the very threshold that later frames will meet."""
    clicks, frames = np.zeros(threshold.shape), 0
    for counts in batches:
        clicks += (counts > threshold).sum(axis=0, dtype=np.uint32)
        frames += len(counts)
    chance = (clicks + 0.5) / (frames + 1)
    return denoise_map(clicks / frames, np.sqrt(chance * (1 - chance) / frames)).clip(0, 1)
