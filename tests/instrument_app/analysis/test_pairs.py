import numpy as np
import pytest

from instrument_app.analysis.pairs import find_pair_peak
from tests.instrument_app.analysis.synthetic import counted, flickering_clicks, pair_clicks

ROW, COLUMN = np.indices((23, 23)) - 11
RADIUS = np.hypot(ROW, COLUMN)
LIGHTS = {
    "even": np.full((23, 23), 0.2),
    "ring": 0.5 * np.exp(-((RADIUS - 7) ** 2) / 2),
    "spot": np.exp(-(RADIUS**2) / 4),
    "stripes": 0.4 * (ROW % 4 == 0),
}


def peak_of(clicks, covariance=True):
    return find_pair_peak(counted(clicks, covariance).sum_image())


@pytest.mark.parametrize(
    ("axis", "width"), [((11, 11), 0.3), ((11.13, 10.75), 0.3), ((10.6, 11.4), 1), ((11.2, 11), 2)]
)
def test_centre_width_and_total(axis, width):
    peak = peak_of(
        pair_clicks(np.random.default_rng(0), 20_000, (23, 23), axis, 17, width, spread=4)
    )
    assert peak.centre == pytest.approx(axis, abs=4 * max(peak.centre_error))
    assert max(peak.centre_error) < 0.03 * width
    assert peak.width_pixels == pytest.approx(width, rel=0.12)
    # A few pairs leave the frame, or land too close together to count.
    assert peak.total == pytest.approx(16.4, abs=0.4 + 3 * peak.total_error)


def test_tens_of_frames_are_enough():
    rng = np.random.default_rng(1)
    assert all(peak_of(pair_clicks(rng, 70, (23, 23), (11, 11), pairs=18)) for _ in range(10))


def test_pairs_are_found_under_flicker():
    rng = np.random.default_rng(2)
    flicker = flickering_clicks(rng, rng.normal(1, 0.3, 3000).clip(0), LIGHTS["even"], 0)
    peak = peak_of(flicker | pair_clicks(rng, 3000, (23, 23), (11.2, 10.9)))
    assert peak.centre == pytest.approx((11.2, 10.9), abs=0.05)


def test_full_frames():
    rng = np.random.default_rng(3)
    clicks = pair_clicks(rng, 12, (512, 512), (250.2, 260), 500, background=0.02, spread=60)
    peak = peak_of(clicks, covariance=False)
    assert peak.centre == pytest.approx((250.2, 260), abs=0.03)
    assert peak.total == pytest.approx(500, rel=0.12)
    assert peak_of(rng.permuted(clicks, axis=0), covariance=False) is None


@pytest.mark.parametrize("covariance", [True, False])
@pytest.mark.parametrize("light", LIGHTS)
def test_flicker_makes_no_peak(light, covariance):
    rng = np.random.default_rng(4)
    for shots in (50, 5000):
        for brightness in (rng.normal(1, 0.3, shots).clip(0), 2.0 * rng.integers(2, size=shots)):
            clicks = flickering_clicks(rng, brightness, LIGHTS[light], 0.1 + 0.003 * ROW)
            assert peak_of(clicks, covariance) is None


@pytest.mark.parametrize("probability", [0, 0.002, 0.3, 0.9, 1])
def test_chance_makes_no_peak(probability):
    rng = np.random.default_rng(5)
    for shots in (2, 5, 20, 200) * 5:
        assert peak_of(rng.random((shots, 23, 23)) < probability) is None
