"""What the window remembers from one day to the next."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from instrument_app.errors import InputError
from instrument_app.storage.files import home, read_json, write_json

FILE_NAME = "window.json"


class Layout(BaseModel):
    geometry: str = ""  # Qt's own, in base 64
    page: str = "Live"
    shows_log: bool = False
    splitters: dict[str, list[int]] = {}
    run_places: list[Path] = []


def recall_layout() -> Layout:
    """A layout is not worth an error: one that cannot be read gives way to the usual one."""
    try:
        return Layout.model_validate(read_json(home() / FILE_NAME))
    except (OSError, InputError, ValidationError):
        return Layout()


def remember_layout(layout: Layout) -> None:
    write_json(home() / FILE_NAME, layout.model_dump(mode="json"))
