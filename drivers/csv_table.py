"""A CSV file as spreadsheets save it: any usual separator, titles, comments and empty rows."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from drivers.text_file import BadFile, read_text

MAX_TABLE_BYTES = 10_000_000
MAX_TITLE_LINES = 100
_COMMENT = re.compile(r"#(?!\d)")  # "#1" is a name


@dataclass(frozen=True)
class Row:
    place: str  # the file and the line, for messages
    cells: dict[str, str]  # those that are filled in, by column

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def tidy(name: str) -> str:
    """One spelling for names that look alike: macOS splits accents, and spaces come in kinds."""
    return " ".join(unicodedata.normalize("NFC", name.encode(errors="replace").decode()).split())


def read_rows(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """The rows below the first line that names all the `required` columns."""
    lines = [line.rstrip(" ") + "\n" for line in read_text(path, MAX_TABLE_BYTES).split("\n")]
    try:
        title_lines, delimiter, header = _find_header(path, lines, required)
    except csv.Error as error:
        raise BadFile(f"{path} is no table ({error}). Save it as CSV") from error
    if repeated := [name for name in (*required, *optional) if header.count(name) > 1]:
        raise BadFile(f"{path} has two columns named {repeated[0]!r}. Keep one")
    rows = []
    for place, cells in _records(path, lines, title_lines + 1, delimiter):
        if not any(cells) or _COMMENT.match(cells[0]):
            continue
        if any(cells[len(header) :]):
            raise BadFile(
                f"{place} has more cells than the header. Write decimals as 1.5, and put quotes "
                "around a value that contains the separator"
            )
        rows.append(Row(place, {n: cell for n, cell in zip(header, cells, strict=False) if cell}))
    if not rows:
        raise BadFile(f"{path} has no rows below its header. Fill it in")
    return rows


def _find_header(
    path: Path, lines: Sequence[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The header also shows which separator the file uses."""
    for index, line in enumerate(lines[: MAX_TITLE_LINES + 1]):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            # "X (mm)" names the same column as "x_mm".
            header = ["_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells]
            if set(required) <= set(header):
                return index, delimiter, header
    raise BadFile(
        f"{path} needs a header with the columns {', '.join(required)}, separated by commas, "
        "semicolons or tabs"
    )


def _records(
    path: Path, lines: Sequence[str], skipped: int, delimiter: str
) -> Iterator[tuple[str, list[str]]]:
    # Strict, since a quote that is never closed would silently swallow the rows after it.
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"{path}, line {skipped + 1}"
    try:
        for cells in reader:
            yield place, [cell.strip() for cell in cells]
            place = f"{path}, line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise BadFile(f"{place} has a stray quote ({error}). Close it, or remove it") from error
