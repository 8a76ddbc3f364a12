"""The bar that is always in view: what each device reads back, and the emergency stop."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QFrame

from drivers.light import LightStatus
from instrument_app.gui import theme
from instrument_app.gui.widgets import Button, Label, column, row, set_tip

if TYPE_CHECKING:
    from instrument_app.procedures.station.connection import Connection

EMERGENCY_KEY = "F12"
# Each reading's share of the width, and its tooltip.
READINGS = {
    "Sensor": (13, "The sensor's temperature. Green once it is cold and stable."),
    "EM gain": (7, "The camera's multiplication."),
    "Shutter": (7, "The camera's shutter."),
    "Pump": (13, "The pump laser's emission and set power, as it reports them."),
    "Reference": (12, "The coherent reference's emission and set power."),
    "Pattern": (10, "What the SLM shows. The Devices page has a picture of it."),
    "Object": (13, "The slot in the beam."),
    "Frames/s": (8, "By the wall's clock: thousands while the simulated bench skips waiting."),
    "Lost frames": (9, "Frames that the camera made and the program missed, since connecting."),
}
NO_ANSWER = ("no answer", theme.BAD)


class StateBar(QFrame):
    def __init__(self, emergency_stop: Callable[[], None]) -> None:
        super().__init__()
        self.setObjectName("bar")
        self.mark = Label("SIMULATED")
        self.mark.setObjectName("simulated")
        set_tip(self.mark, "A device is a twin, so nothing here is a measurement.")
        self.mark.hide()
        self.values = {name: Label("–").shrinkable() for name in READINGS}
        self.emergency = Button(
            f"EMERGENCY STOP  {EMERGENCY_KEY}",
            emergency_stop,
            "Block all light, drop the gain, close the shutter and stop whatever is running.",
        )
        self.emergency.setObjectName("emergency")
        layout = row(self.mark, margin=7, gap=12)
        for name, (share, tip) in READINGS.items():
            title, value = Label(name, "muted").shrinkable(), self.values[name]
            font = value.font()
            font.setPixelSize(15)
            value.setFont(font)
            set_tip(title, tip)
            set_tip(value, tip)
            layout.addLayout(column(title, value, gap=0), share)
        layout.addWidget(self.emergency)
        self.setLayout(layout)

    def show_state(self, connection: "Connection | None") -> None:
        self.mark.setVisible(bool(connection and connection.simulated))
        texts = _texts(connection) if connection else {"Sensor": ("not connected", theme.MUTED)}
        for name, label in self.values.items():
            label.say(*texts.get(name, ("–", theme.DISABLED)))


def _texts(connection: "Connection") -> dict[str, tuple[str, str]]:
    readings, lost = connection.readings, connection.bench.lost_frames
    names = {"spdc": "Pump", "coherent": "Reference"}
    texts = {names[source]: _light_text(status) for source, status in readings.lights.items()}
    texts["Frames/s"] = (f"{readings.frame_rate_hz:,.0f}", theme.TEXT)
    texts["Lost frames"] = (f"{lost:,}", theme.BAD if lost else theme.TEXT)
    if (devices := readings.devices) is None:
        return texts | {"Sensor": NO_ANSWER}
    cooling = devices.cooling
    trend = "stable" if cooling.stable else "idle" if cooling.target_c is None else "cooling"
    temperature = f"{cooling.temperature_c:.0f} °C {trend}".replace("-", "−")
    others = "automatic" if devices.pattern.any() else "blank"
    return texts | {
        "Sensor": (temperature, theme.GOOD if cooling.stable else theme.WARNING),
        "EM gain": (f"×{devices.em_gain}" if devices.em_gain else "off", theme.TEXT),
        "Shutter": ("open" if devices.shutter_open else "closed", theme.TEXT),
        "Pattern": (connection.controls.name_of(devices.pattern) or others, theme.TEXT),
        "Object": (devices.slot or "unknown", theme.TEXT),
    }


def _light_text(status: LightStatus | None) -> tuple[str, str]:
    if status is None:
        return NO_ANSWER
    if status.shining:
        return f"ON {status.power_mw:.3g} mW", theme.WARNING
    if status.fault or not status.interlock_closed:
        return status.fault or "interlock open", theme.BAD
    if status.warming_up or not status.key_on:
        return "warming up" if status.warming_up else "key off", theme.WARNING
    return "blocked" if status.emitting else "off", theme.TEXT
