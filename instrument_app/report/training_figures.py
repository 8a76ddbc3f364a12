"""Figures of training and of the test."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from numpy.typing import NDArray

from instrument_app.analysis.light import arrivals
from instrument_app.learning.tasks import Task
from instrument_app.report.panels import image_panel, panel_grid, phase_panel
from instrument_app.storage.files import Arrays

MOST_NAMED_CLASSES = 25
SAMPLE_OBJECTS = 3
SHOWN_TILT_PIXELS = 6
SHOWN_PAIRS = 150


def accuracy_figure(conditions: Mapping[str, Mapping[str, Any]]) -> Figure:
    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    for name, summary in conditions.items():
        shots = [int(count) for count in summary["accuracy"]]
        (line,) = axes.semilogx(shots, list(summary["accuracy"].values()), ".-", label=name)
        low, high = np.transpose(list(summary["accuracy_interval"].values()))
        early = summary["early_stopping"]["curve"]
        axes.plot(early["mean_shots"], early["accuracy"], "--", color=line.get_color(), linewidth=1)
        axes.fill_between(shots, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
    axes.plot([], [], "--", color="grey", linewidth=1, label="with early stopping (mean shots)")
    axes.axhline(0.9, color="grey", linestyle=":", linewidth=1)
    axes.set(
        xlabel="shots", ylabel="accuracy on held-out objects", xlim=(1, 100), ylim=(None, 1.005)
    )
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100])
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.legend(frameon=False, loc="lower right")
    return figure


def pattern_figure(arrays: Arrays) -> Figure:
    """What training made of the source, by its model."""
    figure, panels = panel_grid(3 + ("pump_spectrum" in arrays))
    if "pair_shares" in arrays:
        _draw_strongest_pairs(panels[0], arrays["pair_shares"])
    elif "pump_spectrum" in arrays:
        phase_panel(panels[0], arrays["pattern_rad"], "Trained SLM pattern")
        _draw_spectrum(panels[1], arrays)
    else:
        image_panel(
            panels[0],
            arrays["pattern_rad"],
            "Trained SLM pattern",
            "phase (rad)",
            colours="twilight",
            labels=("column (cells)", "row (cells)"),
        )
    limits = (0.0, float(max(arrays["mean_field"].max(), arrays["untrained_mean_field"].max())))
    for axes, key, title in (
        (panels[-2], "mean_field", "Trained mean field (model)"),
        (panels[-1], "untrained_mean_field", "Untrained mean field (model)"),
    ):
        image_panel(axes, arrays[key], title, "photons a shot", limits=limits)
    return figure


def _draw_strongest_pairs(axes: Axes, shares: NDArray[np.float32]) -> None:
    side, upper = math.isqrt(len(shares)), np.triu(shares).ravel()
    strongest = np.argsort(upper)[-SHOWN_PAIRS:]
    ends = np.transpose(np.unravel_index(strongest, (side,) * 4)).reshape(-1, 2, 2)[..., ::-1]
    widths = 2 * upper[strongest] / upper.max()
    axes.add_collection(LineCollection(list(ends), linewidths=widths, alpha=0.6))
    axes.set(xlim=(-0.5, side - 0.5), ylim=(side - 0.5, -0.5), xlabel="column", ylabel="row")
    axes.set(title=f"The {len(strongest)} strongest pixel pairs", aspect="equal")


def _draw_spectrum(axes: Axes, arrays: Arrays) -> None:
    drawn = image_panel(
        axes,
        arrays["pump_spectrum"],
        "Pump spectrum",
        "share of the power",
        labels=("tilt along columns (pixels)", "tilt along rows (pixels)"),
    )
    first, last = arrays["spectrum_extent_pixels"]
    drawn.set_extent((first, last, last, first))
    axes.set(
        xlim=(-SHOWN_TILT_PIXELS, SHOWN_TILT_PIXELS), ylim=(SHOWN_TILT_PIXELS, -SHOWN_TILT_PIXELS)
    )


def history_figure(history: Sequence[Mapping[str, Any]]) -> Figure:
    series = {
        "Loss": {"loss": "training", "validation_loss": "validation"},
        "Validation accuracy": {"validation_accuracy": "10 shots"},
        "Transmitted pairs a shot (model)": {"transmitted_pairs": "training objects"},
    }
    drawn = {
        title: keys
        for title, keys in series.items()
        if any(keys.keys() & entry.keys() for entry in history)
    }
    figure, panels = panel_grid(len(drawn))
    for axes, (title, keys) in zip(panels, drawn.items(), strict=True):
        for key, label in keys.items():
            points = [(epoch, entry[key]) for epoch, entry in enumerate(history, 1) if key in entry]
            if points:
                axes.plot(*np.transpose(points), ".-", markersize=3, linewidth=1, label=label)
        axes.set(title=title, xlabel="epoch")
        axes.legend(frameon=False)
    return figure


def outcome_figure(task: Task, summary: Mapping[str, Any], arrays: Arrays) -> Figure:
    """The light as measured in the empty slot, single shots, and the confusion matrix."""
    figure, panels = panel_grid(3, label_inches=0.6)
    light = arrivals(arrays["empty_mean"], arrays["background"], 2000)
    image_panel(panels[0], light, "Mean field, measured", "photons a shot")
    _draw_samples(panels[1], task, arrays["samples"])
    image_panel(
        panels[2],
        summary["confusion"],
        "Confusion at 10 shots",
        "share of the true class",
        limits=(0, 1),
        colours="Blues",
        labels=("given class", "true class"),
    )
    if len(task.classes) <= MOST_NAMED_CLASSES:
        names = [name[:16] for name in task.classes]
        for axis, turn in ((panels[2].xaxis, 90), (panels[2].yaxis, 0)):
            axis.set_ticks(range(len(names)), names, rotation=turn, fontsize=7, parse_math=False)
    return figure


def _draw_samples(axes: Axes, task: Task, samples: NDArray[np.bool_]) -> None:
    objects, side = task.split("test"), samples.shape[-1]
    chosen = np.unique(np.linspace(0, len(objects) - 1, SAMPLE_OBJECTS).astype(int))
    for row, index in enumerate(chosen):
        for column, picture in enumerate([objects[index].image, *samples[index]]):
            left, top = column * (side + 2), row * (side + 2)
            if picture is not None:
                axes.imshow(
                    picture, cmap="gray", clim=(0, 1), extent=(left, left + side, top + side, top)
                )
    axes.set(xlim=(0, (1 + samples.shape[1]) * (side + 2)), ylim=(len(chosen) * (side + 2), 0))
    axes.set_title("Objects, and three shots of each")
    axes.set_axis_off()
