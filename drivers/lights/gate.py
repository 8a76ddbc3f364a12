"""What has been asked of a light source."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass


@dataclass
class Gate:
    """Any thread may close it. Whoever lets light out looks at it again, holding the line."""

    turned_on: bool = False
    unblocked: bool = False
    released: bool = False  # no command can reach the source any more

    def is_open(self) -> bool:
        return self.turned_on and self.unblocked

    def release(self, *steps: Callable[[], None]) -> None:
        """Close the source, once. Each step is taken in turn, even after one has failed."""
        if not self.released:
            with ExitStack() as pending:
                pending.callback(setattr, self, "released", True)
                for step in reversed(steps):
                    pending.callback(step)
