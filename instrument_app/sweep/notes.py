"""Notes that are kept for later, so that a sweep tells each only once."""

from instrument_app.procedures.monitor import Monitor


class Notes(Monitor):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, message: str) -> None:
        # Nearly every point reuses calibrations, and each of these notes names another time.
        if not message.startswith("Reusing"):
            self.notes.append(message)
