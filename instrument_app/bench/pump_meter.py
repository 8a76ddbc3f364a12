"""Holds the pump's setpoint against the optional power meter."""

from drivers.power_meter import PowerMeter
from instrument_app.errors import SafetyError

TOLERANCE = 0.2  # of the setpoint
FLOOR = 0.02  # of the ceiling, for the meter's offset and the room's light


def check_pump_power(
    meter: PowerMeter, pump_share: float | None, setpoint_mw: float, ceiling_mw: float
) -> float:
    """Return the reading. With no `pump_share`, only too much light can be told."""
    reading_mw = meter.read_mw()
    excess_mw = reading_mw / (pump_share or 1.0) - setpoint_mw
    if (abs(excess_mw) if pump_share else excess_mw) > TOLERANCE * setpoint_mw + FLOOR * ceiling_mw:
        raise SafetyError(
            f"The power meter shows a pump of {setpoint_mw + excess_mw:.3g} mW where the laser "
            f"should give {setpoint_mw:.3g} mW. Check the laser, its shutter and wave plate, that "
            "the meter sits after them, and power_meter.pump_share."
        )
    return reading_mw
