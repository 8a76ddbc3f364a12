"""The rows of a CSV file as spreadsheets save it: any usual separator, titles, empty rows."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from instrument_app.errors import InputError
from instrument_app.learning.tasks.listing import folded

MAX_TABLE_BYTES = 10_000_000

# The line number, and the cells by folded column name.
Row = tuple[int, dict[str, str]]


def read_rows(table: Path, required: Sequence[str]) -> list[Row]:
    """The rows below the first line that names all the `required` columns."""
    try:
        if table.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{table} is over {MAX_TABLE_BYTES:,} bytes. Give a shorter table.")
        text = table.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
            for _, cells in lines:
                header = [folded(cell) for cell in cells]
                if set(required) <= set(header):
                    return _labelled(list(lines), header, table)
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"Cannot read {table}: {error}. Save it as CSV UTF-8.") from error
    raise InputError(f"{table} has no header with the columns {' and '.join(required)}. Add one.")


def _labelled(lines: Sequence[tuple[int, list[str]]], header: list[str], table: Path) -> list[Row]:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{table} has two columns named {repeated[0]!r}. Keep one.")
    rows = []
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(
                f"{table}, line {line} has more cells than the header. "
                "Put quotes around a value that contains the separator."
            )
        if any(cells):
            rows.append((line, dict(zip(header, cells + [""] * len(header), strict=False))))
    return rows
