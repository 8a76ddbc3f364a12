"""Tables that the terminal, the window and the report page share."""

from collections.abc import Mapping
from typing import Any

Table = list[list[object]]
SHOWN_SHOTS = ("2", "10", "100")


def cell_text(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)


def as_csv_text(text: str) -> str:
    """A spreadsheet would take a name such as "-ctrl" or "=G1" for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def conditions_table(conditions: Mapping[str, Mapping[str, Any]]) -> Table:
    """A header, and a row for each condition."""
    rows = [{"condition": name, **_columns(summary)} for name, summary in conditions.items()]
    header = list(dict.fromkeys(column for row in rows for column in row))
    return [list(header), *([row.get(column) for column in header] for row in rows)]


def _columns(summary: Mapping[str, Any]) -> dict[str, object]:
    columns: dict[str, object] = {}
    if "accuracy" in summary:
        for shots in SHOWN_SHOTS:
            low, high = summary["accuracy_interval"][shots]
            columns[f"accuracy, {shots} shots"] = (
                f"{summary['accuracy'][shots]:.3f} ({low:.2f}–{high:.2f})"
            )
        if abs(summary["balanced_accuracy"]["10"] - summary["accuracy"]["10"]) > 1e-9:
            columns["always the largest class"] = f"{summary['majority_class_accuracy']:.3f}"
            for shots in SHOWN_SHOTS[1:]:
                columns[f"balanced accuracy, {shots} shots"] = (
                    f"{summary['balanced_accuracy'][shots]:.3f}"
                )
        early = summary["early_stopping"]
        rule = f"rule fixed beforehand for {early['wanted_accuracy']:g}"
        columns |= {
            "shots to 90%, fixed": _rounded(summary["shots_to_90"]),
            "shots to 90%, stopping early": _rounded(summary["mean_shots_to_90"]),
            rule: f"{early['accuracy']:.3f} in {early['mean_shots']:.1f}",
        }
    else:
        columns["validation accuracy, 10 shots"] = summary["validation_accuracy"]
    if "pattern_kept" in summary:
        columns["pattern"] = "kept" if summary["pattern_kept"] else "dropped"
    return columns | {
        "photons a shot": _rounded(summary["photons_per_shot"]),
        "clicks a shot": _rounded(summary["clicks_per_shot"]),
        "bench frames": f"{summary['bench_frames']:,}",
        "bench minutes": _rounded(summary["bench_seconds"] / 60),
        "object changes": summary["object_changes"],
    }


def _rounded(value: float | None) -> str | None:
    return None if value is None else f"{value:.1f}"
