"""Where each slot lies on a stage: a grid from three corners, or a CSV file."""

import math
from pathlib import Path
from string import ascii_uppercase
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from drivers.csv_table import Row, read_rows, tidy
from drivers.options import Options
from drivers.text_file import BadFile

PointMm = tuple[float, float]


class Grid(Options):
    """Slots are named as on a well plate: rows A, B, C and columns 1, 2, 3."""

    rows: int = Field(ge=1, le=len(ascii_uppercase))
    columns: int = Field(ge=1, le=1000)
    first_mm: PointMm
    """x and y of A1."""
    row_end_mm: PointMm
    """x and y of the last slot of row A."""
    column_end_mm: PointMm
    """x and y of the last slot of column 1."""

    @model_validator(mode="after")
    def _corners_span_the_grid(self) -> Self:
        (ax, ay), (bx, by) = along_row, along_column = self._steps_mm()
        lengths = np.linalg.norm(along_row), np.linalg.norm(along_column)
        if (self.columns > 1 and not lengths[0]) or (self.rows > 1 and not lengths[1]):
            raise ValueError("the corners of the grid coincide")
        if min(self.rows, self.columns) > 1 and abs(ax * by - ay * bx) < 0.5 * math.prod(lengths):
            raise ValueError("row A and column 1 are far from square; check the three corners")
        return self

    def positions_mm(self) -> dict[str, PointMm]:
        along_row, along_column = self._steps_mm()
        positions = {}
        for row, column in np.ndindex(self.rows, self.columns):
            x_mm, y_mm = self.first_mm + column * along_row + row * along_column
            positions[f"{ascii_uppercase[row]}{column + 1}"] = float(x_mm), float(y_mm)
        return positions

    def _steps_mm(self) -> tuple[np.ndarray, np.ndarray]:
        return (
            np.subtract(self.row_end_mm, self.first_mm) / max(self.columns - 1, 1),
            np.subtract(self.column_end_mm, self.first_mm) / max(self.rows - 1, 1),
        )


def read_positions(path: Path) -> dict[str, PointMm]:
    positions: dict[str, PointMm] = {}
    for row in read_rows(path, required=("slot", "x_mm", "y_mm")):
        slot = tidy(row["slot"])
        if not slot or slot in positions:
            raise BadFile(f"{row.place} needs a slot name of its own, not {slot!r}")
        positions[slot] = _millimetres(row, "x_mm"), _millimetres(row, "y_mm")
    return positions


def _millimetres(row: Row, column: str) -> float:
    # No stage travels a metre, so a comma is a decimal mark and never groups thousands.
    try:
        value = float(row[column].removesuffix("mm").replace(",", ".").replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BadFile(f"{row.place} has {row[column]!r} for {column}. Give a number, such as 1.5")
    return value
