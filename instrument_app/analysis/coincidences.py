"""Compiled loops over all pairs of pixels. They fill and read upper triangles only."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

MIN_JOINT_BLANKS = 2.0


@intrinsic
def _count_bits(_context: Any, word: Any) -> Any:
    return numba.int64(word), lambda _target, builder, _signature, words: builder.ctpop(words[0])


@numba.njit(cache=True, nogil=True)
def add_coincidences(clicks: NDArray[np.uint8], coincidences: NDArray[np.int64]) -> None:
    """Count the shots in which both pixels of a pair click, 64 shots to a machine word."""
    shots, pixels = clicks.shape
    words = np.zeros(((shots + 63) // 64, pixels), np.uint64)
    for shot in range(shots):
        word, bit = words[shot // 64], np.uint64(shot % 64)
        for i in range(pixels):
            word[i] |= np.uint64(clicks[shot, i]) << bit
    by_pixel = np.ascontiguousarray(words.T)
    for i in range(pixels):
        for j in range(i, pixels):
            both = 0
            for k in range(by_pixel.shape[1]):
                both += _count_bits(by_pixel[i, k] & by_pixel[j, k])  # type: ignore[call-arg]
            coincidences[i, j] += both


@numba.njit(cache=True)
def _harmonic(n: int) -> float:
    """1 + 1/2 + … + 1/n. Of a binomial count it is the logarithm without the logarithm's bias."""
    x = n + 0.5
    return np.log(x) + np.euler_gamma + 1 / (24 * x * x) if n else 0.0


@numba.njit(cache=True, nogil=True)
def _rates_after(
    i: int, coincidences: NDArray, shots: int, singles: NDArray, rates: NDArray
) -> None:
    """g_ij = ln(P(neither clicks) / (u_i u_j)) for j > i; 0 where a pixel nearly always clicks."""
    blanks_i, harmonic_i = singles[0, i], singles[1, i] - _harmonic(shots)
    for j in range(i + 1, len(rates)):
        blanks_j = singles[0, j]
        if blanks_i * blanks_j < MIN_JOINT_BLANKS * shots:
            rates[j] = 0.0
        else:
            neither = blanks_i + blanks_j - shots + coincidences[i, j]
            rates[j] = _harmonic(neither) - harmonic_i - singles[1, j]


@numba.njit(cache=True)
def _singles(coincidences: NDArray[np.int64], shots: int) -> NDArray[np.float64]:
    """Each pixel's shots without a click, and their harmonic number."""
    singles = np.empty((2, len(coincidences)))
    for i in range(len(coincidences)):
        singles[0, i] = shots - coincidences[i, i]
        singles[1, i] = _harmonic(singles[0, i])
    return singles


@numba.njit(cache=True, nogil=True)
def upper_pair_rates(coincidences: NDArray[np.int64], shots: int) -> NDArray[np.float64]:
    singles = _singles(coincidences, shots)
    rates = np.zeros(coincidences.shape)
    for i in range(len(rates)):
        _rates_after(i, coincidences, shots, singles, rates[i])
    return rates


@numba.njit(cache=True, nogil=True)
def summed_pair_rates(
    coincidences: NDArray[np.int64], shots: int, rows: int, columns: int, smear_reach: int
) -> NDArray[np.float64]:
    singles = _singles(coincidences, shots)
    rates = np.zeros(rows * columns)
    sums = np.zeros((2 * rows - 1, 2 * columns - 1))
    for i in range(rows * columns):
        _rates_after(i, coincidences, shots, singles, rates)
        row, column = divmod(i, columns)
        for other_row in range(row, rows):
            for other_column in range(column + smear_reach + 1 if other_row == row else 0, columns):
                rate = rates[other_row * columns + other_column]
                sums[row + other_row, column + other_column] += rate
    return sums
