"""What the Runs page lists: the runs of some folders, and a line for each sweep among them."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from instrument_app.errors import InputError
from instrument_app.storage.catalogue import RunEntry, list_runs
from instrument_app.sweep.folder import SWEEP_NAME, SweepFolder

SWEEP = "sweep"


def list_runs_and_sweeps(places: Sequence[Path]) -> list[RunEntry]:
    """The newest comes first. A place that is itself a sweep stands for the runs of its points."""
    runs = list_runs([*places, *(place / "points" for place in places)])
    sweeps = {path.resolve(): path for place in places for path in place.glob(f"*/{SWEEP_NAME}")}
    entries = runs + [_sweep_entry(path.parent) for path in sweeps.values()]
    return sorted(entries, key=lambda entry: entry.started, reverse=True)


def _sweep_entry(folder: Path) -> RunEntry:
    try:
        sweep = SweepFolder(folder)
        outcomes = [sweep.outcome(point) for point in sweep.points()]
        started = datetime.fromtimestamp((folder / SWEEP_NAME).stat().st_mtime).astimezone()
    except (InputError, OSError) as error:
        return RunEntry(folder, error=str(error))
    finished = sum(outcome.status == "finished" for outcome in outcomes)
    return RunEntry(
        folder,
        SWEEP,
        "finished" if finished == len(outcomes) else "incomplete",
        started.isoformat(timespec="seconds"),
        next((o.simulated for o in outcomes if o.simulated is not None), None),
        result={"points": len(outcomes), "finished_points": finished},
    )
