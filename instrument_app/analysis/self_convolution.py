"""The sum of each shot's convolution with itself.

SciPy transforms along the rows. Down the columns, where two thirds of the work lies, a strip of
columns is transformed in step, which fills the processor's vectors and stays in its cache.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from instrument_app.analysis.sum_image import fft_shape, from_spectrum

STRIP_COLUMNS = 16
CHUNK_PIXELS = 2**16  # keeps a chunk's spectra in the cache


class SelfConvolutions:
    """Kept as a Fourier transform, in which a convolution is a square."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape, self._padded_columns = shape, fft_shape(shape)[1]
        order = np.zeros(1, np.int64)
        while len(order) < 2 * shape[0]:
            order = np.concatenate([2 * order, 2 * order + 1])
        self._order = order  # `_transform` leaves the frequencies with their bits reversed
        self._twiddles = np.exp(-1j * np.pi * order / len(order)).astype(np.complex64)
        strips = math.ceil((self._padded_columns // 2 + 1) / STRIP_COLUMNS)
        self._squares = np.zeros((strips, 2, len(order) * STRIP_COLUMNS))  # real, imaginary

    def add(self, shots: NDArray[np.uint8]) -> None:
        rows, columns = self._shape
        step = max(CHUNK_PIXELS // (rows * columns), 1)
        padded = np.zeros((step, rows, self._padded_columns), np.float32)
        for first in range(0, len(shots), step):
            chunk = shots[first : first + step]
            padded[: len(chunk), :, :columns] = chunk
            _add_squares(fft.rfft(padded[: len(chunk)]), self._twiddles, self._squares)

    def total(self) -> NDArray[np.float64]:
        strips = self._squares[:, 0] + 1j * self._squares[:, 1]
        spectrum = np.hstack(list(strips.reshape(len(strips), -1, STRIP_COLUMNS)))[self._order]
        return from_spectrum(spectrum, self._shape)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_squares(
    along_rows: NDArray[np.complex64], twiddles: NDArray[np.complex64], squares: NDArray[np.float64]
) -> None:
    size = squares.shape[2]
    real, imag = np.empty(size, np.float32), np.empty(size, np.float32)
    for strip in range(len(squares)):
        for shot in range(len(along_rows)):
            real[: size // 2], imag[: size // 2] = 0, 0
            for row in range(along_rows.shape[1]):
                source = along_rows[shot, row, strip * STRIP_COLUMNS : (strip + 1) * STRIP_COLUMNS]
                for column in range(len(source)):
                    at = np.uint64(row * STRIP_COLUMNS + column)
                    real[at], imag[at] = source[column].real, source[column].imag
            _transform(real, imag, twiddles)
            for cell in range(size):
                squares[strip, 0, cell] += real[cell] * real[cell] - imag[cell] * imag[cell]
                squares[strip, 1, cell] += np.float32(2) * real[cell] * imag[cell]


@numba.njit(cache=True, fastmath=True)
def _transform(
    real: NDArray[np.float32], imag: NDArray[np.float32], twiddles: NDArray[np.complex64]
) -> None:
    """A radix-2 FFT of a strip, in place. Its second half is taken as zeros."""
    half = len(real) // 2
    for at in range(half):
        real[np.uint64(half + at)], imag[np.uint64(half + at)] = real[at], imag[at]
    while half > STRIP_COLUMNS:
        half //= 2
        for group in range(len(real) // (2 * half)):
            cos, sin = twiddles[group].real, twiddles[group].imag
            top, bottom = np.uint64(2 * group * half), np.uint64((2 * group + 1) * half)
            for at in range(np.uint64(half)):
                a, b, c, d = real[top + at], imag[top + at], real[bottom + at], imag[bottom + at]
                x, y = cos * c - sin * d, sin * c + cos * d
                real[top + at], imag[top + at] = a + x, b + y
                real[bottom + at], imag[bottom + at] = a - x, b - y
