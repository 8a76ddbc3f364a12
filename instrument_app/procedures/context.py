"""What a procedure is given: the bench, its folder, and someone to tell how it is going."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from instrument_app.bench.bench import Bench
from instrument_app.storage.run import Run

Advance = Callable[[float], None]


class Monitor:
    """Listens in the procedure's own thread. This one ignores everything; faces override it."""

    @contextmanager
    def progress(self, description: str, total: float) -> Iterator[Advance]:
        """Yields a function that adds to the work done."""
        yield lambda amount: None

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def publish(self, topic: str, **data: Any) -> None:
        """Live results. A procedure's docstring names its topics."""


@dataclass(frozen=True)
class Context:
    bench: Bench
    run: Run
    monitor: Monitor
