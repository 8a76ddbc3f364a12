"""A result on standard output: as JSON, or for a person."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from instrument_app.report.tables import cell_text, conditions_table

SIMULATED_MARK = "SIMULATED bench: these are not measurements."


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(_without_nan(result)))
        return
    rest = dict(result)
    if rest.pop("simulated", False):
        print(SIMULATED_MARK)
    if conditions := rest.pop("conditions", None):
        _print_table(zip(*conditions_table(conditions), strict=True))
    if steps := rest.pop("steps", None):
        _print_table((name, step["verdict"], step["advice"]) for name, step in steps.items())
    _print_table(_rows(rest))


def print_examination(result: Mapping[str, Any], as_json: bool) -> None:
    """Without the problems' texts, which belong on standard error."""
    if as_json:
        print_result(result, as_json)
        return
    if result["simulated"]:
        print(SIMULATED_MARK)
    rows: list[tuple[str, object]] = []
    for name, device in result["devices"].items():
        identity = f", {device['model']}, serial {device['serial']}" if "model" in device else ""
        rows.append(
            (name, f"{'PROBLEM' if device['problem'] else 'ok'}: {device['driver']}{identity}")
        )
        rows += _rows(device.get("versions", {}) | device.get("readings", {}), "  ")
    _print_table([*rows, *_rows({"versions": result["versions"]})])


def print_sweep(result: Mapping[str, Any], as_json: bool) -> None:
    """Without the failures' texts, which standard error has had."""
    if as_json:
        print_result(result, as_json)
        return
    if planned := result.get("planned"):
        header = [key.replace("_", " ") for key in planned[0]]
        _print_table([header, *(list(point.values()) for point in planned)])
        print()
    print_result({k: v for k, v in result.items() if k not in ("planned", "failures")}, as_json)


def _rows(values: Mapping[str, Any], indent: str = "") -> Iterable[tuple[str, object]]:
    for key, value in values.items():
        name = indent + (key if indent else key.replace("_", " "))
        if isinstance(value, Mapping):
            yield name, ""
            yield from _rows(value, indent + "  ")
        elif key == "notes" and not indent:
            yield from (("note", note) for note in value)
        elif isinstance(value, list | tuple):
            yield name, ", ".join(map(cell_text, value))
        else:
            yield name, value


def _print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[cell_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def _without_nan(value: Any) -> Any:
    """JSON has no NaN; it becomes null."""
    if isinstance(value, Mapping):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
