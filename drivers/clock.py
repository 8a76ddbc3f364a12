"""Time is injected, so that the simulated bench need not wait."""

import time
from typing import Protocol


class Clock(Protocol):
    def now_ns(self) -> int:
        """Monotonic time. Whole nanoseconds make differences exact, and so runs repeatable."""

    def sleep(self, duration_s: float) -> None: ...


class RealClock:
    def now_ns(self) -> int:
        return time.perf_counter_ns()

    def sleep(self, duration_s: float) -> None:
        time.sleep(max(duration_s, 0.0))
