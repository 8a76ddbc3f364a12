"""List the objects of a real bench from a CSV table of slot, class, split and image."""

import csv
from pathlib import Path, PureWindowsPath

from drivers.changer import EMPTY_SLOT
from instrument_app.errors import InputError
from instrument_app.learning.tasks.listing import SPLIT_NAMES, Entry, Listing, folded, natural_order

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def list_table(table: Path) -> Listing:
    entries: dict[str, Entry] = {}
    for line, row in _read_rows(table):
        where = f"{table}, line {line}"
        if folded(row["slot"]) == EMPTY_SLOT:
            continue
        entry = _entry(row, table.parent, where)
        if folded(entry.slot) in entries:
            raise InputError(f"{where}: the slot {entry.slot!r} is listed twice. Keep one row.")
        entries[folded(entry.slot)] = entry
    return Listing(table.stem, [entries[slot] for slot in sorted(entries, key=natural_order)])


def _entry(row: dict[str, str], folder: Path, where: str) -> Entry:
    for column in ("slot", "class"):
        if not row[column]:
            raise InputError(f"{where}: the {column} is missing. Fill it in, or delete the row.")
    split = folded(row.get("split", "")) or "train"
    if split not in SPLIT_NAMES:
        raise InputError(
            f"{where}: the split is {row['split']!r}. Use train, validation or test, or nothing."
        )
    # A Windows path accepts both kinds of slash, so a table can move between systems.
    path = folder / PureWindowsPath(row["image"]).as_posix() if row.get("image") else None
    return Entry(row["slot"], row["class"], SPLIT_NAMES[split], path)


def _read_rows(table: Path) -> list[tuple[int, dict[str, str]]]:
    try:
        lines = table.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {table}: {error}. Save it as CSV UTF-8.") from error
    for delimiter in ",;\t":
        rows = [[c.strip() for c in row] for row in csv.reader(lines, delimiter=delimiter)]
        for start, cells in enumerate(rows, 1):
            header = [folded(cell) for cell in cells]
            if {"slot", "class"} <= set(header):
                return [
                    (line, dict(zip(header, row + [""] * len(header), strict=False)))
                    for line, row in enumerate(rows[start:], start + 1)
                    if any(row)
                ]
    raise InputError(f"{table} has no header with the columns slot and class. Add one.")
