"""Whatever puts objects into the beam: a stage, or a person."""

from collections.abc import Sequence
from typing import Protocol

from drivers.device import Device
from drivers.errors import RequestRefused

EMPTY_SLOT = "empty"


class ObjectChanger(Device, Protocol):
    @property
    def slots(self) -> Sequence[str]:
        """Names of the slots, EMPTY_SLOT among them."""

    @property
    def needs_operator(self) -> bool: ...

    @property
    def change_s(self) -> float:
        """The usual duration of a change, for planning."""

    def slot(self) -> str | None:
        """The slot in the beam, or None when that is not known."""

    def move_to(self, slot: str, timeout_s: float) -> None:
        """Return once the slot is at rest in the beam. An unknown slot is refused."""


def check_slot(slot: str, slots: Sequence[str]) -> None:
    if slot not in slots:
        some = ", ".join(slots[:8]) + (", …" if len(slots) > 8 else "")
        raise RequestRefused(f"The changer has no slot {slot!r}. Use one of its slots: {some}.")
