"""Dark frames in; bias, read noise, gain, background, smear and thresholds out."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, special

from instrument_app.analysis.batches import MAX_FRAME_PIXELS, check_batch
from instrument_app.analysis.dark_histograms import PixelHistograms
from instrument_app.analysis.maps import denoise_map
from instrument_app.analysis.mixture import Mixture, MixtureFit, fit_mixture
from instrument_app.errors import InputError

MIN_SAMPLES = 200
MIN_TAIL_EVENTS = 100
MIN_TAIL_FRACTION = 2e-4  # fewer events than this are cosmic rays, not clock-induced charge
MIN_GAIN_OVER_NOISE = 2.0
TAIL_SIGMAS = 5.0
FIT_RANGE_GAINS = 10.0  # cosmic rays land beyond this
UNMEASURED_SMEAR_ERROR = 0.02
HOT_RATIO = 1.4
HOT_FALSE_ALARMS = 0.01  # in the whole sensor


@dataclass(frozen=True)
class DarkHistogram:
    """All pixels but the hot ones, with the bias pattern taken out."""

    edges_counts: NDArray[np.float64]
    samples: NDArray[np.float64]
    fitted_samples: NDArray[np.float64]

    @property
    def misfit(self) -> float:
        """The fraction of the samples that the fitted curve puts in the wrong bin."""
        return float(np.abs(self.samples - self.fitted_samples).sum() / (2 * self.samples.sum()))


@dataclass(frozen=True)
class DarkFit:
    """Without an EM tail `gain` is None, background and smear are 0, and their errors are NaN."""

    bias: float  # counts
    read_noise: float  # counts
    gain: float | None  # counts an electron
    background_electrons: float  # a pixel a frame, hot pixels left out
    smear: float  # the fraction of a pixel's signal that leaks into the next column
    errors: dict[str, float]
    bias_map: NDArray[np.float64]
    hot_pixels: NDArray[np.bool_]
    histogram: DarkHistogram
    frames: int
    unevenness: float = 0.0  # relative standard deviation of the background over the pixels


class DarkStatistics:
    """Takes dark frames in batches of any size, in constant memory."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = tuple(shape)
        pixels = shape[0] * shape[1]
        if pixels > MAX_FRAME_PIXELS:
            raise InputError(
                f"Frames of {shape[0]}×{shape[1]} exceed the limit of 2048×2048 pixels. Crop them."
            )
        self.frames = 0
        self._warm_up_frames = int(np.clip(2**22 // pixels, 4, 128))
        self._waiting: list[NDArray] = []
        self._histograms: PixelHistograms | None = None

    def add(self, counts: NDArray) -> None:
        """Add frames × rows × columns of raw counts."""
        check_batch(counts, self.shape)
        missing = max(self._warm_up_frames - self.frames, 0)
        self.frames += len(counts)
        if missing:
            self._waiting.append(counts[:missing].copy())
        if missing and self.frames >= self._warm_up_frames:
            # Frames without read noise are refused by `fit`, not in the middle of a stream.
            with suppress(InputError):
                self._histograms = self._from_waiting()
                self._waiting.clear()
        if self._histograms:
            self._histograms.add(counts[missing:])

    def fit(self) -> DarkFit:
        samples = self.frames * self.shape[0] * self.shape[1]
        if samples < MIN_SAMPLES:
            raise InputError(
                f"Too few frames for a dark fit: {self.frames} hold {samples} values, and it takes "
                f"at least {MIN_SAMPLES}. Record more dark frames."
            )
        return _fit_histograms(self._histograms or self._from_waiting())

    def _from_waiting(self) -> PixelHistograms:
        frames = np.concatenate(self._waiting)
        histograms = PixelHistograms(frames)
        histograms.add(frames)
        return histograms


def threshold_map(fit: DarkFit, sigmas: float = 3.0) -> NDArray[np.int32]:
    """A click is `counts > threshold_map(fit)`."""
    return np.rint(fit.bias_map + sigmas * fit.read_noise).astype(np.int32)


def threshold_tradeoff(
    fit: DarkFit, sigmas: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """At each threshold, the chance of a click from one electron, and from read noise alone."""
    if fit.gain is None:
        raise InputError("Without an EM tail single electrons cannot be counted. Use EM gain.")
    # A whole count exceeds the threshold once the signal is half a count above it.
    level = np.asarray(sigmas, dtype=float) + 0.5 / fit.read_noise
    ratio = fit.read_noise / (fit.gain * (1 - fit.smear))
    false_clicks = special.ndtr(-level)
    lifted = np.exp(ratio**2 / 2 - ratio * level) * special.ndtr(level - ratio)
    return false_clicks + lifted, false_clicks


def _fit_histograms(histograms: PixelHistograms) -> DarkFit:
    edges = histograms.edges
    peak = _fit_peak(histograms, histograms.by_pixel.sum(axis=(0, 1), dtype=float)).mixture
    in_tail = edges[:-1] >= peak.bias + TAIL_SIGMAS * peak.read_noise
    tail_events = histograms.weighted_sums(in_tail)
    hot = _find_hot_pixels(tail_events, histograms.frames)
    samples = histograms.by_pixel.sum(axis=(0, 1), dtype=float, where=~hot[..., None])

    with_tail = _fit_with_tail(
        histograms, samples, peak, in_tail, np.ma.array(tail_events, mask=hot)
    )
    fit = with_tail or _fit_peak(histograms, samples)
    mixture = fit.mixture
    offsets, offset_errors = _bias_offsets(histograms, mixture, in_tail, tail_events)
    # What the rough bias map missed of the pattern has widened the histogram.
    pattern_variance = _pattern_variance(histograms, mixture, hot)
    noise_variance = max(mixture.read_noise**2 - pattern_variance, mixture.read_noise**2 / 100)

    level = histograms.reference[~hot].mean()
    bias_map = denoise_map(histograms.reference + offsets, offset_errors, keep_outliers=False)
    bias_map += level + mixture.bias - bias_map[~hot].mean()
    return DarkFit(
        bias=float(level + mixture.bias),
        read_noise=float(np.sqrt(noise_variance)),
        gain=mixture.gain or None,
        background_electrons=mixture.background_electrons,
        smear=mixture.smear,
        errors=dict.fromkeys(("gain", "background_electrons", "smear"), np.nan) | fit.errors,
        bias_map=bias_map,
        hot_pixels=hot,
        histogram=DarkHistogram(level + edges - 0.5, samples, fit.expected),
        frames=histograms.frames,
        unevenness=mixture.unevenness,
    )


def _bins_between(histograms: PixelHistograms, low: float, high: float) -> NDArray[np.bool_]:
    inside = (histograms.centres >= low) & (histograms.centres <= high)
    inside[[0, -1]] = False
    return inside


def _fit_peak(histograms: PixelHistograms, samples: NDArray[np.float64]) -> MixtureFit:
    """A Gaussian through the read-noise peak."""
    reach = 3 * max(histograms.rough_noise, 1)
    start = Mixture(0.0, histograms.rough_noise)
    return fit_mixture(start, histograms.edges, samples, _bins_between(histograms, -reach, reach))


def _find_hot_pixels(tail_events: NDArray[np.float64], frames: int) -> NDArray[np.bool_]:
    """Pixels with clearly more events than their surroundings."""
    # The median of rare events is 0, so the level of the whole sensor is a floor.
    floor = np.minimum(tail_events, np.quantile(tail_events, 0.9) + 3).mean()
    usual = np.maximum(ndimage.median_filter(tail_events, size=5, mode="mirror"), floor)
    chance = special.betainc(tail_events, frames - tail_events + 1, usual / frames)
    return (chance < HOT_FALSE_ALARMS / tail_events.size) & (tail_events > HOT_RATIO * usual)


def _fit_with_tail(
    histograms: PixelHistograms,
    samples: NDArray[np.float64],
    peak: Mixture,
    in_tail: NDArray[np.bool_],
    tail_events: np.ma.MaskedArray,
) -> MixtureFit | None:
    """The whole mixture, or None when there is no EM tail."""
    events = samples[in_tail].sum()
    fraction = events / samples.sum()
    if events < MIN_TAIL_EVENTS or not MIN_TAIL_FRACTION < fraction < 1:
        return None
    tail_edges = histograms.edges[:-1][in_tail]
    median = np.interp(events / 2, np.cumsum(samples[in_tail]) - samples[in_tail], tail_edges)
    mixture = replace(
        peak,
        gain=max(float(median - tail_edges[0]) / np.log(2), peak.read_noise),
        background_electrons=-np.log1p(-fraction),
        unevenness=_unevenness(tail_events, fraction),
    )
    # The highest count may be the converter's ceiling, where the tail piles up.
    unclipped = histograms.edges[1:] <= histograms.highest_count - histograms.reference.max()
    for _ in range(3):
        used = unclipped & _bins_between(
            histograms,
            mixture.bias - TAIL_SIGMAS * mixture.read_noise,
            mixture.bias + TAIL_SIGMAS * mixture.read_noise + FIT_RANGE_GAINS * mixture.gain,
        )
        if (used & in_tail).sum() < 2:
            return None
        smear, smear_error = _measure_smear(histograms, mixture, used & in_tail)
        fit = fit_mixture(replace(mixture, smear=smear), histograms.edges, samples, used)
        mixture = fit.mixture
        if mixture.gain < MIN_GAIN_OVER_NOISE * mixture.read_noise:
            return None
    # Smear moves the peak by its share of the mean signal, so its error adds to the bias's.
    moved = smear_error * mixture.gain * mixture.background_electrons
    errors = {"smear": smear_error, "bias": float(np.hypot(fit.errors["bias"], moved))}
    return replace(fit, errors=fit.errors | errors)


def _unevenness(tail_events: np.ma.MaskedArray, fraction: float) -> float:
    """From the scatter beyond chance or, which shows in a single frame, the likeness of rows."""
    deviations = tail_events / tail_events.mean() - 1
    beyond_chance = (deviations**2).mean() - (1 - fraction) / tail_events.mean()
    alike = np.sum((deviations[1:] * deviations[:-1]).filled(0)) / deviations.size
    return float(np.sqrt(np.clip(max(beyond_chance, alike), 0, 1)))


def _peak_window(histograms: PixelHistograms, mixture: Mixture) -> NDArray[np.float64]:
    """Weights that see the read-noise peak and little of the tail."""
    return np.exp(-(((histograms.centres - mixture.bias) / (2 * mixture.read_noise)) ** 2) / 2)


def _peak_position(histograms: PixelHistograms, mixture: Mixture, window: NDArray) -> float:
    """The mean count that a mixture shows through a window."""
    weights = window * mixture.probabilities(histograms.edges)
    return float(np.average(histograms.centres, weights=weights))


def _bias_from_position(
    histograms: PixelHistograms, mixture: Mixture, window: NDArray, positions: NDArray
) -> NDArray[np.float64]:
    biases = mixture.bias + mixture.read_noise * np.linspace(-6, 6, 25)
    shown = [_peak_position(histograms, replace(mixture, bias=bias), window) for bias in biases]
    return np.interp(positions, shown, biases)


def _measure_smear(
    histograms: PixelHistograms, mixture: Mixture, bright: NDArray[np.bool_]
) -> tuple[float, float]:
    """Smear and its error, from how far the read-noise peak moves after a bright pixel."""
    window = _peak_window(histograms, mixture)
    weights = histograms.by_previous_column @ window
    bright = bright & (weights > 10)
    if bright.sum() < 3:
        return 0.0, UNMEASURED_SMEAR_ERROR
    positions = histograms.by_previous_column[bright] @ (window * histograms.centres)
    shifts = _bias_from_position(
        histograms, replace(mixture, smear=0.0), window, positions / weights[bright]
    )
    # The tail falls across a wide bin, so the bin's mean lies below its centre.
    widths = np.diff(histograms.edges)[bright]
    signals = (
        histograms.edges[:-1][bright] + mixture.gain - widths / np.expm1(widths / mixture.gain)
    )
    (slope, _), covariance = np.polyfit(
        signals, shifts, 1, w=np.sqrt(weights[bright]) / mixture.read_noise, cov="unscaled"
    )
    slope = np.clip(slope, 0, 1)
    return float(slope / (1 + slope)), float(np.sqrt(covariance[0, 0]))


def _pattern_variance(
    histograms: PixelHistograms, mixture: Mixture, hot: NDArray[np.bool_]
) -> float:
    """The variance of the pixels' biases about the rough map: what two frames have in common."""
    if histograms.frames < 2:
        return 0.0

    def over_pairs_of_frames(weights: NDArray[np.float64]) -> float:
        products = histograms.weighted_sums(weights) ** 2 - histograms.weighted_sums(weights**2)
        return float(products[~hot].sum())

    window = _peak_window(histograms, mixture)
    centre = _peak_position(histograms, mixture, window)
    slope = _peak_position(histograms, replace(mixture, bias=mixture.bias + 0.1), window) - centre
    shared = over_pairs_of_frames(window * (histograms.centres - centre))
    return shared / max(over_pairs_of_frames(window), 1) / (slope / 0.1) ** 2


def _bias_offsets(
    histograms: PixelHistograms,
    mixture: Mixture,
    in_tail: NDArray[np.bool_],
    tail_events: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each pixel's bias above the rough map, and its standard error."""
    window = _peak_window(histograms, mixture)
    centre = _peak_position(histograms, mixture, window)
    moments = window * (histograms.centres - centre)
    weights = histograms.weighted_sums(window)
    positions = centre + histograms.weighted_sums(moments) / np.maximum(weights, 0.5)
    if mixture.gain:
        # The foot of a pixel's own tail pulls its peak up, and so does its neighbour's smear.
        levels = [replace(mixture, background_electrons=n) for n in np.linspace(0, 3, 13)]
        fractions = [level.probabilities(histograms.edges)[in_tail].sum() for level in levels]
        both = np.array([_peak_position(histograms, level, window) for level in levels])
        own = [_peak_position(histograms, replace(level, smear=0.0), window) for level in levels]
        seen = tail_events / histograms.frames
        positions -= np.interp(seen, fractions, own) - centre
        positions[:, 1:] -= np.interp(seen[:, :-1], fractions, both - own)

    probabilities = mixture.probabilities(histograms.edges)
    spread = np.sqrt(
        probabilities @ moments**2 / (probabilities @ window) / np.maximum(weights, 0.5)
    )
    offsets, raised = _bias_from_position(
        histograms, mixture, window, np.stack([positions, centre + spread])
    )
    return offsets, raised - mixture.bias
