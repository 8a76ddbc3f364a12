"""What a newcomer should do next, on the way from a cold bench to a trained classifier."""

from collections.abc import Mapping, Sequence

from instrument_app.procedures.calibration.calibrator import Status
from instrument_app.storage.catalogue import RunEntry

BASIC_STEPS = ("model", "power")  # fresh only if all that they need is


def next_step(
    connected: bool, statuses: Mapping[str, Status], runs: Sequence[RunEntry]
) -> tuple[str, str]:
    """The page to go to, and what to do there. `runs` has the newest first."""
    if not connected:
        return "Devices", "connect the bench"
    if (alignment := statuses.get("alignment")) and alignment.state == "failed":
        return "Live", "align until the pair peak shows, then calibrate again"
    if runs and runs[0].can_resume and runs[0].command in ("run", "train"):
        return "Train", "resume the unfinished training"
    if any(name not in statuses or statuses[name].state != "fresh" for name in BASIC_STEPS):
        return "Calibrate", "once the live view shows a pair peak, calibrate"
    if not any(run.trained for run in runs):
        if not any(run.command == "count" for run in runs):
            return "Count", "count pairs, to check the calibrated bench"
        return "Train", "train a classifier"
    if not any(run.command == "classify" for run in runs):
        return "Classify", "classify an object"
    return "Runs", "compare your runs, or open a report"
