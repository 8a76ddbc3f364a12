"""The building blocks of every figure: a grid of panels, and an image with its colour bar."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy import ndimage

PANEL_INCHES = (4.2, 3.4)
MAX_ASPECT = 4  # longer images are stretched to fill their panel


def panel_grid(columns: int, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, row by row."""
    size = (columns * PANEL_INCHES[0], rows * PANEL_INCHES[1])
    figure = Figure(figsize=size, layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def image_panel(
    axes: Axes,
    image: ArrayLike,
    title: str,
    unit: str,
    *,
    signed: bool = False,
    limits: tuple[float, float] | None = None,
    colours: str = "viridis",
    labels: tuple[str, str] = ("column (pixels)", "row (pixels)"),
    origin: tuple[int, int] = (0, 0),
) -> AxesImage:
    """Draw an image whose first pixel is `origin` (row, column). `signed` puts white at 0."""
    values = np.asarray(image, dtype=float)
    if signed:
        largest = float(np.nanmax(np.abs(values))) or 1.0
        limits, colours = limits or (-largest, largest), "RdBu_r"
    rows, columns = values.shape
    top, left = origin[0] - 0.5, origin[1] - 0.5
    drawn = axes.imshow(
        values,
        cmap=colours,
        clim=limits,
        extent=(left, left + columns, top + rows, top),
        aspect="equal" if max(rows, columns) <= MAX_ASPECT * min(rows, columns) else "auto",
    )
    axes.set(title=title, xlabel=labels[0], ylabel=labels[1])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    clipped = limits is not None and (values > limits[1]).any()
    axes.figure.colorbar(
        drawn, ax=axes, label=unit, shrink=0.85, extend="max" if clipped else "neither"
    )
    return drawn


def phase_panel(axes: Axes, phase_rad: ArrayLike, title: str) -> None:
    """A pattern on the pump's grid, wrapped as the SLM shows it, within 1.5 waists of the beam."""
    phase = np.asarray(phase_rad)
    quarter = len(phase) // 4
    lit = ndimage.zoom(phase[quarter:-quarter, quarter:-quarter], 4, order=1)
    drawn = axes.imshow(
        (lit + np.pi) % (2 * np.pi) - np.pi,
        cmap="twilight_shifted",
        clim=(-np.pi, np.pi),
        extent=(-1.5, 1.5, 1.5, -1.5),
        interpolation="nearest",
    )
    axes.set(title=title, xlabel="along columns (pump waists)", ylabel="along rows (pump waists)")
    axes.figure.colorbar(drawn, ax=axes, label="phase (rad)", shrink=0.85)
