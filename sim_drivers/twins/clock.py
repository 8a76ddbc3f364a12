"""A clock on which waiting is free, and still adds up."""


class VirtualClock:
    def __init__(self) -> None:
        self._now_ns = 0

    def now_ns(self) -> int:
        return self._now_ns

    def sleep(self, duration_s: float) -> None:
        self._now_ns += max(round(duration_s * 1e9), 0)
