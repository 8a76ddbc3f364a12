"""An object changer who is a person."""

from pydantic import Field

from drivers.changer import EMPTY_SLOT, check_slot
from drivers.device import Identity
from drivers.options import DriverContext, DriverOptions


class PromptChangerOptions(DriverOptions):
    """Asks the operator to change the object."""

    needs_operator = True

    change_s: float = Field(20.0, gt=0)
    """How long a change usually takes, for planning."""

    def open(self, context: DriverContext) -> "PromptChanger":
        return PromptChanger(self, context)


class PromptChanger:
    identity = Identity("Operator", "by hand")
    needs_operator = True

    def __init__(self, options: PromptChangerOptions, context: DriverContext) -> None:
        self.slots = tuple(dict.fromkeys([EMPTY_SLOT, *context.slots]))
        self.change_s = options.change_s
        self._ask = context.ask_operator
        self._slot: str | None = None

    def slot(self) -> str | None:
        return self._slot

    def move_to(self, slot: str, timeout_s: float) -> None:
        """A person has no deadline; they can stop the run instead."""
        check_slot(slot, self.slots)
        if slot == self._slot:
            return
        self._slot = None
        self._ask(
            "Take any object out of the beam."
            if slot == EMPTY_SLOT
            else f"Put the object {slot} in the beam."
        )
        self._slot = slot

    def close(self) -> None:
        self._slot = None
