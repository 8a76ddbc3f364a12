"""Andor SIF and Princeton SPE files. Each library is imported when its format is met."""

import io
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from instrument_app.analysis.readers.stack import (
    Stack,
    stack_shape,
    truncated_error,
    uncompressed_stack,
)
from instrument_app.errors import InputError

SPE_HEADER_BYTES = 4100


class _StopsAtEnd(io.BufferedReader):
    """sif_parser would wait for ever for the rest of a header that was cut."""

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        if size and not content:
            raise EOFError("it ends within its header")
        return content


def read_sif(path: Path) -> Stack:
    import sif_parser

    with _StopsAtEnd(io.FileIO(path)) as file:
        mapped, _ = sif_parser.np_open(file, lazy="memmap")
    shape = stack_shape(path, mapped.shape, mapped.dtype)
    return uncompressed_stack(path, shape, mapped.dtype, mapped.offset)


def read_spe(path: Path) -> Stack:
    import imageio.v3 as iio
    from imageio.plugins.spe import SpePlugin

    with path.open("rb") as file:
        spe: Any = iio.imopen(file, "r", plugin=SpePlugin, check_filesize=False)
        layout = spe.properties(index=...)
        footer = spe.metadata(sdt_control=False).get("__xml")
    shape = stack_shape(path, layout.shape, layout.dtype)
    # Version 3 may put time stamps between the frames, which imageio would read as pixels.
    stride_bytes = None if footer is None else _frame_stride_bytes(path, footer)
    return uncompressed_stack(path, shape, layout.dtype, SPE_HEADER_BYTES, stride_bytes)


def _frame_stride_bytes(path: Path, footer: bytes) -> int:
    frame = footer and ElementTree.fromstring(footer).find("{*}DataFormat/{*}DataBlock")
    if not isinstance(frame, ElementTree.Element):
        raise truncated_error(path, "the description after its frames is missing")
    if len(frame) > 1:
        raise InputError(f"{path} holds {len(frame)} regions of interest. Export one of them.")
    return int(frame.attrib["stride"])
