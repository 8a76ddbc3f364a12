"""List the objects of a real bench from a CSV table of slot, class, split and image."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from drivers.changer import EMPTY_SLOT
from instrument_app.errors import InputError
from instrument_app.learning.tasks.csv_rows import Row, read_rows
from instrument_app.learning.tasks.listing import SPLIT_NAMES, Entry, Listing, folded, natural_order

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def list_table(table: Path) -> Listing:
    rows = read_rows(table, required=("slot", "class"))
    _refuse_misnamed_split(rows, table)
    entries: dict[str, Entry] = {}
    for line, row in rows:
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


def _refuse_misnamed_split(rows: Sequence[Row], table: Path) -> None:
    """Ignoring such a column would silently train on the objects meant for the test."""
    if not rows or "split" in rows[0][1]:
        return
    for column in rows[0][1]:
        values = {folded(row[column]) for _, row in rows} - {""}
        if values and values <= SPLIT_NAMES.keys():
            raise InputError(f"{table}: the column {column!r} holds splits. Name it 'split'.")
