"""What has been asked of a light source."""

from dataclasses import dataclass


@dataclass
class Gate:
    """Any thread may close it. Whoever lets light out looks at it again, holding the line."""

    turned_on: bool = False
    unblocked: bool = False

    def is_open(self) -> bool:
        return self.turned_on and self.unblocked
