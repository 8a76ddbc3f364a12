"""Where each slot lies on a stage: a grid from three corners, or a CSV file."""

import csv
import math
import re
from pathlib import Path
from string import ascii_uppercase
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from drivers.options import Options

PointMm = tuple[float, float]
COLUMNS = ("slot", "x_mm", "y_mm")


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
    """Read the columns slot, x_mm and y_mm. A ValueError says what is wrong, and where."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    header_index, delimiter, header = _find_header(path, lines)
    positions: dict[str, PointMm] = {}
    rows = csv.reader(lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True)
    for row in rows:
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells[0].startswith("#"):
            continue
        place = f"{path}, line {header_index + 1 + rows.line_num}"
        if any(cells[len(header) :]):
            raise ValueError(f"{place} has more values than the header; write decimals as 1.5")
        values = dict(zip(header, cells, strict=False))
        slot, x_text, y_text = (values.get(column, "") for column in COLUMNS)
        if not slot or slot in positions:
            raise ValueError(f"{place} needs a slot name of its own, not {slot!r}")
        positions[slot] = _millimetres(x_text, place), _millimetres(y_text, place)
    return positions


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header may follow a title, and shows which separator the file uses."""
    for index, line in enumerate(lines):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            # "X (mm)" names the same column as "x_mm".
            header = ["_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells]
            if all(header.count(column) == 1 for column in COLUMNS):
                return index, delimiter, header
    raise ValueError(f"{path} needs a header with the columns {', '.join(COLUMNS)}, once each")


def _millimetres(text: str, place: str) -> float:
    # No stage travels a metre, so a comma is a decimal mark and never groups thousands.
    try:
        value = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{place} has {text!r} where a number of millimetres belongs")
    return value
