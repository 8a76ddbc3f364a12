"""What the pages share."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QWidget

from instrument_app.gui import theme
from instrument_app.gui.failures import failure_text
from instrument_app.gui.link import Link
from instrument_app.gui.widgets import Button, Label, column
from instrument_app.learning.tasks import load_task
from instrument_app.procedures.jobs import BenchParameters, Job, new_job
from instrument_app.report.run_summaries import duration_text, size_text

START_KEY = "F5"
TYPING_PAUSE_MS = 400


class Page(QWidget):
    title = ""
    commands: tuple[str, ...] = ()  # those whose runs it shows

    def __init__(self, link: Link) -> None:
        super().__init__()
        self.link, self.station = link, link.station

    def fill_with(self, content: QWidget) -> None:
        self.setLayout(column(content))

    def button(
        self, text: str, action: Callable[[], object], tip: str, role: str = "", key: str = ""
    ) -> Button:
        """Whose failure shows in the banner."""
        return Button(text, lambda: self.link.attempt(action), tip, role, key)

    def refresh(self) -> None:
        """Ten times a second, while the page is in view."""

    def load(self, settings: Mapping[str, Any]) -> None:
        """Take the settings of an earlier run."""


class Forecast(Label):
    """What a form's job would take, or what is wrong with it, a moment after each edit."""

    def __init__(
        self,
        page: Page,
        parameters: Callable[[], BenchParameters],
        on_job: Callable[[Job], object] = lambda job: None,
    ) -> None:
        super().__init__(wrap=True)
        self._page, self._parameters, self._on_job = page, parameters, on_job
        self.job: Job | None = None
        # A run reads its images afresh; a forecast need not, after each edit of another field.
        self._load_task = lru_cache(maxsize=1)(load_task)
        self._timer = QTimer(self, singleShot=True, interval=TYPING_PAUSE_MS)
        self._timer.timeout.connect(self._reckon)
        page.link.on("connection", self.renew)
        self.renew()

    def renew(self) -> None:
        self.job = None
        self.say(self.text(), theme.DISABLED)
        self._timer.start()

    def _reckon(self) -> None:
        page = self._page
        try:
            config, parameters = page.station.connected().bench.config, self._parameters()
        except Exception as error:
            self._refuse(error)
        else:
            page.link.errand(
                f"forecast {page.title}",
                lambda: new_job(parameters, config, self._load_task),
                self._take,
                self._refuse,
                lane="loading",
            )

    def _take(self, job: Job) -> None:
        if not self._timer.isActive():
            self.job = job
            self.say(estimate_text(job))
            self._on_job(job)

    def _refuse(self, error: BaseException) -> None:
        self.say(failure_text(error), theme.WARNING)


def estimate_text(job: Job) -> str:
    estimate, rate_hz = job.estimate, job.config.camera.frame_rate_hz
    frames = estimate.calibration_frames
    calibration = f"{frames:,} frames ({duration_text(frames / rate_hz)})"
    if job.command == "calibrate":
        return f"All steps take {calibration} of the bench."
    text = (
        f"{estimate.frames:,} frames, {duration_text(estimate.bench_s)} of bench time, "
        f"{size_text(estimate.disk_bytes)} on disk."
    )
    return text if job.command == "classify" else f"{text} Calibrating may add up to {calibration}."
