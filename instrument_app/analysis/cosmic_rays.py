"""Finding cosmic rays. Among sparse clicks, the pixels of one track would pass for pairs."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from instrument_app.analysis.dark import DarkFit

RAY_ELECTRONS = 25
RIM_PIXELS = 2
MAX_STEADY_ELECTRONS = 3


def cosmic_ray_mask(counts: NDArray, fit: DarkFit) -> NDArray[np.bool_]:
    """The pixels on or beside a track, in frames × rows × columns of counts."""
    if fit.gain is None:
        return np.zeros(counts.shape, bool)
    tracks = counts > fit.bias + RAY_ELECTRONS * fit.gain
    struck = np.flatnonzero(tracks.any(axis=(1, 2)))
    if len(struck):
        # A pixel that is bright in most frames sees light, not rays.
        steady = np.median(counts, axis=0) > fit.bias + MAX_STEADY_ELECTRONS * fit.gain
        size = 2 * RIM_PIXELS + 1
        tracks[struck] = ndimage.maximum_filter(tracks[struck] & ~steady, size, axes=(1, 2))
    return tracks
