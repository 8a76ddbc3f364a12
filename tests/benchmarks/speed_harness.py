"""Timing two sides fairly, and watching a fresh process."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
POLL_S = 0.01


def best_seconds(*sides, rounds=5, clock=time.perf_counter, tidy=lambda: None):
    """Each side's least time. They take turns, so that a busy spell hits them alike."""
    taken = [[] for _ in sides]
    for _ in range(rounds):
        for work, times in zip(sides, taken, strict=True):
            started = clock()
            work()
            times.append(clock() - started)
            tidy()
    return [min(times) for times in taken]


class Watched(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str


def watch_python(*arguments):
    """Run Python on one thread, and sample its resident memory."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        started, peak_bytes, cpu_s = time.perf_counter(), 0, 0.0
        process = psutil.Popen(
            command, stdout=output, stderr=subprocess.STDOUT, env=os.environ | ONE_THREAD
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                cpu_s = sum(process.cpu_times()[:2])
            time.sleep(POLL_S)
        seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{text}")
    return Watched(seconds, cpu_s, peak_bytes, text)


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.{3 if seconds < 999 * size else 4}g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def choose_rows(parser, usual, when_named):
    """The parsed options, and the functions that the command line names."""
    rows = {measure.__name__: measure for measure in (*usual, *when_named)}
    slow = ", ".join(measure.__name__ for measure in when_named)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(rows)}; by default all but {slow}")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in rows]:
        parser.error(f"there is no row {unknown[0]}; choose among {', '.join(rows)}")
    return options, [rows[name] for name in options.rows] or usual


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")
