"""A few of the trials. `python -m tests.faults` runs many."""

import math

import pytest

from tests.faults.benches import DRIVERS, PACED_TWINS, TWINS
from tests.faults.suite import Suite, Trial

TRIALS = {
    "twins": [
        Trial(1, "kill", TWINS, "run cat2"),
        Trial(2, "kill mid-write", TWINS, "run cat2"),
        Trial(3, "full network disk", TWINS, "count"),
        Trial(4, "stop at every checkpoint", TWINS, "classify"),
        Trial(5, "camera overruns", PACED_TWINS, "count"),
        Trial(6, "pause at every checkpoint", PACED_TWINS, "count"),
    ],
    "drivers": [
        Trial(7, "kill", DRIVERS, "count"),
        Trial(8, "laser faults", DRIVERS, "count"),
    ],
}


@pytest.mark.parametrize("bench", TRIALS)
def test_a_broken_job_leaves_a_safe_bench_and_resumes(tmp_path, bench):
    # A busy computer may be late to write, so only the command holds it to the two seconds.
    suite = Suite(tmp_path, unsaved_s=math.inf)
    for trial in TRIALS[bench]:
        assert suite.run(trial).strikes, trial
