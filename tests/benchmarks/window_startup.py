"""From the start of a new process to the window on the screen, its pages, and its first picture.

python -m tests.benchmarks.window_startup [--repeats 5]
"""

import argparse
import statistics
import subprocess
import sys
import time

CHILD = """
import time
import instrument_app.cli.main
from tests.benchmarks import window_harness as harness

def script(window):
    print(time.time())
    yield lambda: window.workspace.live.frame.item.image is not None
    print(time.time())

def drive(window, script, drive=harness._drive):
    def painted(event):
        del window.paintEvent
        print(time.time())
    window.paintEvent = painted
    drive(window, script)

harness._drive = drive
harness.run_window("usual", script)
"""


def one_start():
    began_s = time.time()
    done = subprocess.run([sys.executable, "-c", CHILD], capture_output=True, text=True, check=True)
    return [float(line) - began_s for line in done.stdout.split()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    starts = [one_start() for _ in range(parser.parse_args().repeats)]
    for name, times_s in zip(
        ("window", "pages", "first picture"), zip(*starts, strict=True), strict=True
    ):
        print(f"{name}: median {statistics.median(times_s):.2f} s, longest {max(times_s):.2f} s")
