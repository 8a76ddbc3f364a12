"""Stateful emulators of the instruments that speak text."""

from tests.fakes.beam import Beam
from tests.fakes.loopback import LoopbackInstrument


class LaserEmulator(LoopbackInstrument):
    def __init__(self, clock, beam=None, *, warm_up_s=30.0, rated_mw=100.0):
        self.clock, self.beam = clock, beam or Beam()
        self.warm_up_s, self.rated_mw = warm_up_s, rated_mw
        self.key_on = self.interlock_closed = True
        self.fault = 0
        self.setpoint_mw = 0.8 * rated_mw  # as its last user left it
        self.floor_mw = 0.0  # what it gives even at a setpoint of zero
        self.unknown = set()  # the commands that this firmware lacks
        self.ready_ns = None  # when emission starts; None while it is off
        super().__init__()

    @property
    def emitting(self):
        return self.ready_ns is not None and self.clock.now_ns() >= self.ready_ns

    @property
    def output_mw(self):
        return max(self.setpoint_mw, self.floor_mw) * self.emitting

    def start(self, delay_s):
        self.ready_ns = self.clock.now_ns() + round(delay_s * 1e9)
        self.beam.update(source_mw=self.output_mw)

    def answer(self, command):
        if self.fault or not (self.key_on and self.interlock_closed):
            self.ready_ns = None
        word, _, argument = command.partition(" ")
        reply = self.obey("unknown" if word in self.unknown else word, argument)
        self.beam.update(source_mw=self.output_mw)
        return reply


class CoboltEmulator(LaserEmulator):
    autostart = True
    needs_key_cycle = False
    _awaiting_key = False

    def obey(self, word, argument):
        return f"{self._value(word, argument)}\r\n"

    def _value(self, word, argument):
        match word:
            case "p" if 0 <= float(argument) * 1000 <= self.rated_mw:
                self.setpoint_mw = float(argument) * 1000
            case "@cob1" if self.needs_key_cycle:
                self._awaiting_key = True
            case "@cob1":
                self.start(self.warm_up_s)
            case "l1" if not self.autostart:
                self.start(0.0)
            case "l0":
                self.ready_ns, self._awaiting_key = None, False
            case "?" | "cp":
                pass
            case _:
                return self._readings().get(word, "Syntax error: illegal command")
        return "OK"

    def _readings(self):
        mode = 5 if self.fault else 1 if self._awaiting_key else 0 if self.ready_ns is None else 2
        return {
            "glm?": "0355-05-01-0100-700",
            "gsn?": 4711,
            "sn?": 4711,
            "gfv?": "9.001",
            "gmlp?": f"{self.rated_mw:.1f}",
            "l?": int(self.emitting),
            "p?": f"{self.setpoint_mw / 1000:.6f}",
            "pa?": f"{self.output_mw / 1000:.4f}",
            "ilk?": int(not self.interlock_closed),
            "f?": self.fault,
            "gom?": mode,
            "@cobas?": int(self.autostart),
            "@cobasks?": int(self.key_on),
        }


class ObisEmulator(LaserEmulator):
    """It warms up from when it is made, and a start asked for meanwhile is queued."""

    emission_delay_s = 5.0

    def __init__(self, clock, beam=None, *, min_mw=0.0, handshake=True, prompt=False, **options):
        self.min_mw, self.handshake, self.prompt = min_mw, handshake, prompt
        super().__init__(clock, beam, **options)
        self.warm_ns = clock.now_ns() + round(self.warm_up_s * 1e9)

    def obey(self, word, argument):
        value = self._value(word, argument)
        lines = [] if value is None else [str(value)]
        if value == "ERR-100":
            lines = lines if self.handshake else []
        elif self.handshake:
            lines.append("OK")
        return "".join(f"{line}\r\n" for line in lines) + ("> " if self.prompt else "")

    def _value(self, word, argument):
        match word:
            case "SYST:COMM:HAND":
                self.handshake = argument == "ON"
            case "SYST:COMM:PROM":
                self.prompt = argument == "ON"
            case "SOUR:POW:LEV:IMM:AMPL" if self.min_mw <= float(argument) * 1000 <= self.rated_mw:
                self.setpoint_mw = float(argument) * 1000
            case "SOUR:AM:STAT" if argument == "OFF":
                self.ready_ns = None
            case "SOUR:AM:STAT":
                warming_s = max(self.warm_ns - self.clock.now_ns(), 0) / 1e9
                self.start(warming_s + self.emission_delay_s)
            case "SYST:ERR:CLE":
                pass
            case _:
                return self._readings().get(word, "ERR-100")
        return None

    def _readings(self):
        is_started, is_warming = self.ready_ns is not None, self.clock.now_ns() < self.warm_ns
        status = bool(self.fault) | 0x2 * is_started | 0x100 * is_warming
        status |= 0x10 * (is_started and not self.emitting)
        return {
            "SYST:INF:MOD?": "OBIS LG 355-100",
            "SYST:INF:SNUM?": "LG0815",
            "SYST:INF:WAV?": 355,
            "SOUR:POW:LIM:LOW?": f"{self.min_mw / 1000:.5f}",
            "SOUR:POW:LIM:HIGH?": f"{self.rated_mw / 1000:.5f}",
            "SOUR:POW:LEV:IMM:AMPL?": f"{self.setpoint_mw / 1000:.5f}",
            "SOUR:POW:LEV?": f"{self.output_mw / 1000:.5f}",
            "SYST:STAT?": f"{status:08X}",
            "SYST:FAUL?": f"{self.fault:08X}",
            "?KSW": int(self.key_on),
            "?INT": int(self.interlock_closed),
        }


class Sc10Emulator(LoopbackInstrument):
    def __init__(self, beam=None, *, enabled=False):
        self.beam = beam or Beam()
        self.enabled = enabled
        self.interlock_tripped = self.jammed = False
        self.beam.update(shutter_open=enabled)
        super().__init__()

    def answer(self, command):
        if command == "ens":
            self.enabled = not self.enabled
        if not self.jammed:
            self.beam.update(shutter_open=self.enabled and not self.interlock_tripped)
        value = {
            "ens": None,
            "mode=1": None,
            "id?": "THORLABS SC10 VERSION 1.07",
            "ens?": int(self.enabled),
            "closed?": int(not self.beam.shutter_open),
            "interlock?": int(self.interlock_tripped),
        }.get(command, "Command error CMD_NOT_DEFINED")
        return f"{command}\r" + ("" if value is None else f"{value}\r") + "> "


class Pm100Emulator(LoopbackInstrument):
    terminator = b"\n"

    def __init__(self, beam=None):
        self.beam = beam or Beam(source_mw=12.5)
        self.sensor, self.shortest_nm = "S120VC", 200
        self.wavelength_nm = 1064
        super().__init__()

    def answer(self, command):
        word, _, argument = command.partition(" ")
        if word == "SENS:CORR:WAV" and float(argument) >= self.shortest_nm:
            self.wavelength_nm = float(argument)
        power_w = self.beam.power_mw / 1000 if self.beam.power_mw <= 50 else 9.9e37
        value = {
            "*IDN?": "Thorlabs,PM100D,P0001234,2.8.0",
            "SYST:SENS:IDN?": f"{self.sensor},190001,01-Jan-2024,1,18,289",
            "SENS:CORR:WAV?": f"{self.wavelength_nm:E}",
            "READ?": f"{power_w:E}",
        }.get(word)
        return "" if value is None else f"{value}\n"
