"""python -m tests.faults [--trials N] [--seed FIRST] [--fault kill] [--bench twins] [--job run]"""

import argparse
import os
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

COLUMNS = ("trials", "struck", "resumes", "with gaps", "compared", "failed")
KINDS = ("fault", "bench", "job")
SEEDS_A_TRIAL = 2000  # enough to find any combination that there is


def main():
    parser = argparse.ArgumentParser(description="Break jobs at random moments, and resume them.")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    for kind in KINDS:
        parser.add_argument(f"--{kind}", default="", help=f"only a {kind} whose name starts so")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads
    from tests.faults.suite import Suite, Trial

    seeds = range(options.seed, options.seed + SEEDS_A_TRIAL * options.trials)
    chosen = (
        trial
        for trial in map(Trial.drawn, seeds)
        if all(getattr(trial, kind).startswith(getattr(options, kind)) for kind in KINDS)
    )
    tallies = [defaultdict(Counter) for _ in range(4)]
    with tempfile.TemporaryDirectory() as folder:
        suite = Suite(Path(folder))
        for trial in islice(chosen, options.trials):
            counts = Counter(trials=1)
            try:
                outcome = suite.run(trial)
            except AssertionError as failure:
                counts["failed"] = 1
                print(f"{trial} FAILED: {failure}", file=sys.stderr)
            else:
                counts["struck"] = int(outcome.strikes > 0)
                counts["resumes"] = outcome.interruptions
                counts["with gaps"] = int(outcome.lost_frames > 0)
                counts["compared"] = int(outcome.is_compared)
                print(trial, outcome, file=sys.stderr)
            kinds = trial.fault, trial.bench, trial.job, "all"
            for tally, kind in zip(tallies, kinds, strict=True):
                tally[kind].update(counts)

    print(" " * 26, *(f"{column:>9}" for column in COLUMNS))
    for tally in tallies:
        for kind, counts in tally.items():
            print(f"{kind:26}", *(f"{counts[column]:9}" for column in COLUMNS))
        print()
    return bool(tallies[-1]["all"]["failed"])


if __name__ == "__main__":
    sys.exit(main())
