"""Waiting with a deadline."""

from collections.abc import Callable

from drivers.clock import Clock


def wait_until(
    is_done: Callable[[], bool], clock: Clock, timeout_s: float, poll_s: float = 0.05
) -> bool:
    """Whether `is_done` came true in time. It is asked once more at the deadline."""
    deadline_ns = clock.now_ns() + round(timeout_s * 1e9)
    while not is_done():
        left_ns = deadline_ns - clock.now_ns()
        if left_ns <= 0:
            return False
        # The floor keeps a rounded sleep from stopping just short of the deadline for ever.
        clock.sleep(min(poll_s, max(left_ns / 1e9, 1e-6)))
    return True
