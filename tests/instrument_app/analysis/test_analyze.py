import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from instrument_app.errors import InputError
from instrument_app.procedures.analyze import analyze
from instrument_app.procedures.parameters import AnalyzeParameters
from instrument_app.report.page import Section, write_page
from instrument_app.report.panels import panel_grid
from tests.instrument_app.analysis.synthetic import emccd_counts, pair_clicks
from tests.instrument_app.analysis.test_readers import DATA, needs_data


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def analyzed(file, **options):
    result = analyze(AnalyzeParameters(file=file, **options))
    return json.loads(json.dumps(result, allow_nan=False))


def save_stacks(shape, axis, shots=300):
    rng = np.random.default_rng(0)
    light = emccd_counts(rng, pair_clicks(rng, shots, shape, axis, 30, background=0.05))
    np.save("light.npy", light)
    np.save("dark.npy", emccd_counts(rng, rng.poisson(0.05, (100, *shape))))
    return light


@pytest.mark.parametrize("region", [(), (20, 30, 25, 27)])
def test_clicks_and_pairs_with_dark_frames(region):
    light = save_stacks((70, 80), (31.2, 42.6))
    result = analyzed("light.npy", dark="dark.npy", region=region)
    assert (result["shape"], result["sum"]) == ([300, 70, 80], light.sum())
    assert result["pair_centre"] == pytest.approx([31.2, 42.6], abs=0.05)
    inside = light[:, 20:45, 30:57] if region else light
    assert result["clicks_per_shot"] == pytest.approx((inside > 530).sum() / 300, rel=0.005)
    assert result["notes"] == []
    report = Path(result["report"])
    assert report.read_text(encoding="utf-8").count("data:image/png") == 2
    with h5py.File(report.with_name("analysis.h5")) as arrays:
        assert arrays["mean"][()].sum() == pytest.approx(result["clicks_per_shot"])


def test_cosmic_rays_among_sparse_clicks_are_no_pairs():
    rng = np.random.default_rng(1)
    electrons = rng.poisson(0.003, (1000, 40, 40))
    for frame, row, column in rng.integers(30, size=(20, 3)) * (30, 1, 1):
        electrons[frame, row : row + 6, column : column + 2] += 300
    np.save("rays.npy", emccd_counts(rng, electrons))
    result = analyzed("rays.npy", dark="rays.npy")
    assert result["pair_centre"] is None
    assert result["gain"] == pytest.approx(200, rel=0.05)
    assert any("Cosmic rays" in note for note in result["notes"])


def test_one_frame_still_gives_its_clicks():
    light = save_stacks((40, 40), (20, 20), shots=1)
    result = analyzed("light.npy", dark="dark.npy")
    assert result["clicks_per_shot"] == (light > 530).sum()
    assert result["pair_centre"] is None
    assert "Too few frames" in result["notes"][-1]


def test_too_few_dark_frames_still_give_shape_and_sum():
    np.save("tiny.npy", np.arange(36).reshape(2, 3, 6))
    result = analyzed("tiny.npy", dark="tiny.npy", out="here")
    assert (result["sum"], result["bias"], result["clicks_per_shot"]) == (630, None, None)
    assert "Too few frames" in result["notes"][0]
    with pytest.raises(InputError, match="never overwritten"):
        analyzed("tiny.npy", out="here")


def test_mistakes_are_refused_before_a_folder_is_made():
    np.save("a.npy", np.zeros((2, 8, 8)))
    np.save("b.npy", np.zeros((2, 8, 9)))
    with pytest.raises(InputError, match="another shape: 8×9"):
        analyzed("a.npy", dark="b.npy")
    with pytest.raises(InputError, match="outside"):
        analyzed("a.npy", region="4,4,5,5")
    assert not Path("runs").exists()


@needs_data
def test_dark_frames_from_an_independent_simulator():
    result = analyzed(DATA / "emccd/simulated_dark.tif")
    assert result["bias"] == pytest.approx(499.5, abs=0.05)
    measured = [result[key] for key in ("read_noise", "gain", "background_electrons")]
    assert measured == pytest.approx([10, 200, 0.02], rel=0.02)


@needs_data
def test_real_bias_frames_without_em_gain():
    result = analyzed(DATA / "emccd/proem_bias.spe")
    assert result["bias"] == pytest.approx(601, abs=0.5)
    assert result["read_noise"] == pytest.approx(2.73, rel=0.02)
    assert result["gain"] is None
    assert any("No EM tail" in note for note in result["notes"])


def test_page_shows_users_text_as_it_is():
    figure, (axes,) = panel_grid(1)
    axes.bar(["$^$", r"$\nothing$"], [1, 2])
    sections = [Section("<b>", figures=[figure], table=[["a"], ["<i>"]], verdict="bad")]
    for simulated in (True, False):
        write_page(Path("page.html"), "Title", simulated, sections)
        page = Path("page.html").read_text(encoding="utf-8")
        assert "&lt;b&gt;" in page
        assert "&lt;i&gt;" in page
        assert ("SIMULATED" in page) == simulated
