"""The light's switch, on the Devices page and beside the live view."""

from PySide6.QtWidgets import QWidget

from instrument_app.gui.form import Form
from instrument_app.gui.pages.page import Page
from instrument_app.gui.widgets import column, row
from instrument_app.procedures.live.settings import ManualLight


class LightControls(QWidget):
    def __init__(self, page: Page, with_live_view: bool) -> None:
        super().__init__()
        self._station, self._with_live_view = page.station, with_live_view
        self.form = Form(ManualLight.model_fields)
        self.on = page.button(
            "Light on", lambda: self.switch(True), "Shine at this power.", key="F6"
        )
        self.off = page.button(
            "Light off", lambda: self.switch(False), "Block the light.", key="F7"
        )
        self.setLayout(column(self.form, row(self.on, self.off), gap=6))

    def switch(self, is_on: bool) -> None:
        if not is_on:
            self._station.darken()
            return
        self._station.shine(ManualLight.model_validate(self.form.entries()))
        if self._with_live_view:
            self._station.watch(True)

    def refresh(self) -> None:
        connection = self._station.connection
        self.setEnabled(self._station.is_free)
        self.on.say("Apply" if connection and connection.controls.light else "Light on")
