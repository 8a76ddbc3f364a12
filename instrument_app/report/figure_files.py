"""The report's figures as pictures of their own: in files, or dark for a screen."""

import re
from pathlib import Path

from matplotlib.colors import same_color
from matplotlib.figure import Figure
from matplotlib.text import Text

from instrument_app.errors import InputError
from instrument_app.report.page import figure_png
from instrument_app.report.run_page import report_sections
from instrument_app.storage.run import Run

PRINT_DPI = 200


def export_figures(run: Run, parent: Path) -> list[Path]:
    """As PNG files, in a new folder inside `parent`."""
    figures = {
        f"{re.sub(r'[^a-z0-9]+', '-', section.title.lower())}-{number}.png": figure
        for section in report_sections(run, run.result)
        for number, figure in enumerate(section.figures, 1)
    }
    folder = parent / f"{run.folder.resolve().name}-figures"
    if not figures:
        raise InputError(f"{run.folder} has no figures. Export its data instead.")
    if folder.exists():
        raise InputError(f"{folder} already exists. Choose another folder, or remove it.")
    folder.mkdir(parents=True)
    for name, figure in figures.items():
        if run.record["simulated"]:
            figure.suptitle("SIMULATED", x=0.995, ha="right", fontsize=9, color="grey")
        (folder / name).write_bytes(figure_png(figure, PRINT_DPI))
    return [folder / name for name in figures]


def dark_png(figure: Figure, width_pixels: int, paper: str, ink: str) -> bytes:
    """Recoloured piece by piece: a style is global, and a report may be under way elsewhere."""
    figure.set_facecolor(paper)
    for axes in figure.axes:
        axes.set_facecolor(paper)
        axes.tick_params(which="both", colors=ink)
        for spine in axes.spines.values():
            spine.set_edgecolor(ink)
    for text in figure.findobj(Text):
        if same_color(text.get_color(), "black"):
            text.set_color(ink)
    return figure_png(figure, min(width_pixels / figure.get_figwidth(), 110))
