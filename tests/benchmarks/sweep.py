"""Times the same sweep with two workers and with one, each from no calibration at all.

python -m tests.benchmarks.sweep
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

PLAN = """
[settings]
sim = true
classes = "ring,star,cross"
condition = "cat2"
quick = true
[grid]
seed = {seeds}
"""


def seconds_with(workers, points):
    """The whole command, with its imports."""
    with TemporaryDirectory() as scratch:
        Path(scratch, "plan.toml").write_text(PLAN.format(seeds=list(range(1, points + 1))))
        command = ["sweep", Path(scratch, "plan.toml"), "--out", Path(scratch, "out")]
        started_s = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "instrument_app", *command, "--workers", str(workers)],
            env=os.environ | {"PHOTONCAT_HOME": str(Path(scratch, "home"))},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - started_s


def two_workers_against_one(points=6):
    """Seconds with two workers, and seconds with one."""
    return seconds_with(2, points), seconds_with(1, points)


if __name__ == "__main__":
    two_s, one_s = two_workers_against_one()
    print(f"Two workers: {two_s:.1f} s. One: {one_s:.1f} s, or {one_s / two_s:.2f} times as long.")
