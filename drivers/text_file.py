"""A text file that a person saved, with Notepad, Excel or PowerShell."""

import json
import re
from pathlib import Path


class BadFile(ValueError):
    """Names the file, the fault and the remedy. As in pydantic, the caller adds the full stop."""


def read_text(path: Path, max_bytes: int) -> str:
    """UTF-8 or UTF-16, with every kind of line end as "\\n"."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise BadFile(f"photoncat cannot read {path} ({error.strerror}). Check it") from error
    if len(content) > max_bytes:
        raise BadFile(f"{path} is over the limit of {max_bytes / 1e6:g} MB. Name the right file")
    if content.startswith(b"PK\x03\x04"):
        raise BadFile(f"{path} is a workbook or an archive, not text. Save it as text or CSV")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        # A code page ("ANSI") is not guessed: the file does not say which one it is in.
        line = content.count(b"\n", 0, error.start) + 1
        raise BadFile(
            f"{path}, line {line} is not UTF-8 text. Save it as UTF-8 (in Excel, CSV UTF-8)"
        ) from error
    if "\0" in text:
        raise BadFile(f"{path} is half copied, or not text. Copy or save it again")
    return re.sub("\r+\n?", "\n", text)
