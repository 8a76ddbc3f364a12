"""Cobolt (Hübner) lasers."""

from contextlib import suppress

from drivers.device import Identity
from drivers.lights.head import MAX_PLAUSIBLE_W, CommandRejected, HeadState
from drivers.lights.remote_laser import RemoteLaserOptions
from drivers.text_line import BadReply, TextLine, parse_flag, parse_number, parse_text

FAULTS = {1: "temperature", 3: "interlock", 4: "power regulation"}
MODE_OFF, MODE_AWAITING_KEY, MODE_FAULT, MODE_ABORTED = 0, 1, 5, 6
REJECTION = "Syntax error"


class CoboltOptions(RemoteLaserOptions):
    """A Cobolt laser on a serial port."""

    make = "Cobolt"
    terminator = "\r"

    def connect_head(self, line: TextLine) -> "CoboltHead":
        return CoboltHead(line)


class CoboltHead:
    min_power_mw = 0.0
    start_advice = "In autostart mode it waits for its key to be turned off and on again."

    def __init__(self, line: TextLine) -> None:
        self._line = line
        self._command("?")
        # The model is the marker because, unlike the serial number, it cannot pass for a reading.
        model = parse_text(self._exchange("glm?"))
        line.set_marker("glm?", model + "\r\n")
        firmware = self._ask_if_known("gfv?")
        self.identity = Identity(
            model="Cobolt" if model.startswith(REJECTION) else f"Cobolt {model}",
            serial=parse_text(self._ask_if_known("gsn?") or self._ask("sn?")),
            versions={"firmware": parse_text(firmware)} if firmware else {},
        )
        # This one query answers in mW.
        self.rated_power_mw = parse_number(self._ask("gmlp?"), 1e-3, MAX_PLAUSIBLE_W * 1000)
        self._reports_key = self._ask_if_known("@cobasks?") is not None
        self.set_setpoint(0.0)
        with suppress(CommandRejected):  # some models have no other mode
            self._command("cp")

    def state(self) -> HeadState:
        is_on = parse_flag(self._ask("l?"))
        mode = self._code("gom?")
        fault = self._code("f?")
        is_running = mode not in (MODE_OFF, MODE_AWAITING_KEY, MODE_FAULT, MODE_ABORTED)
        return HeadState(
            emitting=is_on and mode != MODE_AWAITING_KEY,
            warming_up=is_running and not is_on,
            key_on=(
                parse_flag(self._ask("@cobasks?"))
                if self._reports_key
                else mode != MODE_AWAITING_KEY
            ),
            interlock_closed=not parse_flag(self._ask("ilk?")),
            fault=FAULTS.get(fault, f"code {fault}") if fault or mode == MODE_FAULT else None,
        )

    def setpoint_mw(self) -> float:
        return self._power_mw("p?")

    def measured_mw(self) -> float:
        return self._power_mw("pa?")

    def set_setpoint(self, power_mw: float) -> None:
        self._command(f"p {power_mw / 1000:.7f}")

    def start(self) -> None:
        # Autostart is a safety setting: follow it, and never change it.
        self._command("@cob1" if parse_flag(self._ask("@cobas?")) else "l1")

    def stop(self) -> None:
        self._command("l0")

    def _power_mw(self, query: str) -> float:
        reply = self._ask(query)
        if reply == "1":  # a known stray answer; a real watt is written with decimals
            raise BadReply(reply)
        rated_w = self.rated_power_mw / 1000
        return 1000 * parse_number(reply, -0.1 * rated_w, 2 * rated_w)

    def _code(self, query: str) -> int:
        reply = self._ask(query)
        if not reply.isdecimal():
            raise BadReply(reply)
        return int(reply)

    def _command(self, command: str) -> None:
        if (reply := self._ask(command)) != "OK":
            raise BadReply(reply)

    def _ask_if_known(self, query: str) -> str | None:
        reply = self._exchange(query)
        return None if reply.startswith(REJECTION) else reply

    def _ask(self, command: str) -> str:
        reply = self._exchange(command)
        if reply.startswith(REJECTION):
            raise CommandRejected(
                f"The {self._line.label} rejected {command!r}: {reply}. "
                "Check in Cobolt's own software that this model takes remote commands."
            )
        return reply

    def _exchange(self, command: str) -> str:
        self._line.write(command)
        return self._line.read_until("\n").strip()
