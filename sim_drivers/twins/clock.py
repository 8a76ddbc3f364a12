"""Clocks on which waiting is free, and still adds up."""

import time


class VirtualClock:
    def __init__(self) -> None:
        self._now_ns = 0

    def now_ns(self) -> int:
        return self._now_ns

    def sleep(self, duration_s: float) -> None:
        self._now_ns += max(round(duration_s * 1e9), 0)


class SwitchableClock:
    """Virtual, or at the wall's pace, as told. It never jumps at a switch."""

    def __init__(self) -> None:
        # One tuple, so that another thread never reads half of a switch.
        self._state: tuple[int, bool] = (0, False)

    def now_ns(self) -> int:
        offset_ns, real_time = self._state
        return offset_ns + real_time * time.perf_counter_ns()

    def sleep(self, duration_s: float) -> None:
        offset_ns, real_time = self._state
        if real_time:
            time.sleep(max(duration_s, 0.0))
        else:
            self._state = (offset_ns + max(round(duration_s * 1e9), 0), False)

    def run_in_real_time(self, real_time: bool) -> None:
        self._state = (self.now_ns() - real_time * time.perf_counter_ns(), real_time)
