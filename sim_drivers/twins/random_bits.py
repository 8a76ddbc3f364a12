"""Random numbers for the twin's hot loops, where a call into NumPy's generator costs too much.

A loop takes one key from NumPy, counts up from it, and splits each hashed word into several
16-bit draws. Those index tables of quantiles; the open-ended last quantile is drawn exactly.
"""

import math

import numba
import numpy as np
from scipy.special import ndtri

DRAWS = 2**16
STEP = np.uint64(0x9E3779B97F4A7C15)
_MIDPOINTS = (np.arange(DRAWS) + 0.5) / DRAWS
NORMAL_QUANTILES = ndtri(_MIDPOINTS).astype(np.float32)
EXPONENTIAL_QUANTILES = -np.log(_MIDPOINTS).astype(np.float32)
LAST_NORMAL, LAST_EXPONENTIAL = NORMAL_QUANTILES.max(), EXPONENTIAL_QUANTILES.max()
_NORMAL_TAIL_START = -float(ndtri(1 / DRAWS))


def new_key(rng: np.random.Generator) -> np.uint64:
    return rng.integers(2**64, dtype=np.uint64)


@numba.njit(inline="always")
def word(counter: np.uint64) -> np.uint64:
    """SplitMix64: counters that advance by STEP give independent words."""
    mixed = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@numba.njit(inline="always")
def draw(bits: np.uint64, part: int) -> np.uint64:
    """One of a word's four 16-bit draws."""
    return (bits >> np.uint64(16 * part)) & np.uint64(DRAWS - 1)


@numba.njit(inline="always")
def coarse_uniform(bits: np.uint64, part: int) -> float:
    return (int(np.int64(draw(bits, part))) + 0.5) / DRAWS


@numba.njit(inline="always")
def fine_uniform(bits: np.uint64) -> float:
    """From a word's last two draws."""
    return (int(np.int64(bits >> np.uint64(32))) + 0.5) / DRAWS**2


@numba.njit(cache=True)
def normal_tail(bits: np.uint64) -> float:
    """Stands in for the size of the first and last of NORMAL_QUANTILES (Marsaglia's method)."""
    while True:
        first = word(bits + STEP)
        bits = word(first)
        size = math.sqrt(_NORMAL_TAIL_START**2 - 2 * math.log(fine_uniform(first)))
        if fine_uniform(bits) * size < _NORMAL_TAIL_START:
            return size
