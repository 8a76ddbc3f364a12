"""Multi-page, ImageJ, OME and BigTIFF files, through tifffile."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from instrument_app.analysis.readers.stack import (
    Stack,
    colour_error,
    joined,
    regrouped,
    stack_shape,
    truncated_error,
    uncompressed_stack,
)
from instrument_app.errors import InputError


def read_tiff(path: Path) -> Stack:
    with _complaints_as_errors(path), _opened(path) as tiff:
        # Walking the chain of pages shows a cut. A half-copied file's chain ends in zero bytes.
        if len(tiff.pages) and not tiff.pages[-1].aspage().tags:
            raise truncated_error(path, "its last page is blank")
        if tiff.is_ome and len(tiff.series) > 1:
            raise InputError(
                f"{path} holds {len(tiff.series)} separate images. Export one of them."
            )
        parts = [
            (f"series {number + 1} of {path}", _series_stack(path, series))
            for number, series in enumerate(tiff.series)
            if not series.keyframe.is_reduced
        ]
    if not parts:
        raise truncated_error(path, "it holds no image")
    return joined(parts)


def _opened(path: Path) -> tifffile.TiffFile:
    # Each file of a set describes the whole set. Read that way, a folder would repeat its frames.
    tiff = tifffile.TiffFile(path, is_mmstack=False, is_ndtiff=False)
    if len(set(re.findall('FileName="(.*?)"', tiff.ome_metadata or ""))) < 2:
        return tiff
    tiff.close()
    return tifffile.TiffFile(path, is_mmstack=False, is_ndtiff=False, is_ome=False)


@contextmanager
def _complaints_as_errors(path: Path) -> Iterator[None]:
    """Of a cut file tifffile only logs an error, and goes on with the pages that it found."""
    complaints = BufferingHandler(capacity=2**31)
    tifffile.logger().addHandler(complaints)
    try:
        yield
    finally:
        tifffile.logger().removeHandler(complaints)
    if any(record.levelno >= logging.ERROR for record in complaints.buffer):
        raise truncated_error(path, "some of its pages are missing")


def _series_stack(path: Path, series: tifffile.TiffPageSeries) -> Stack:
    keyframe = series.keyframe
    # tifffile saves a stack of three or four frames as the planes of one colour image.
    planes_are_frames = (
        series.kind == "shaped" and series.axes == "SYX" and series.dtype != np.uint8
    )
    if keyframe.samplesperpixel > 1 and not planes_are_frames:
        raise colour_error(path)
    full_shape = series.shape
    if series.axes[-2:] != "YX":
        full_shape = (series.size // keyframe.size, keyframe.imagelength, keyframe.imagewidth)
    shape = stack_shape(path, full_shape, series.dtype)
    if series.dataoffset is not None:
        dtype = series.dtype.newbyteorder(keyframe.parent.byteorder)
        return uncompressed_stack(path, shape, dtype, series.dataoffset)

    numbers: list[int] = []
    for page in series:
        if page is None:
            raise truncated_error(path, "some of its frames are missing")
        if page.dataoffsets[-1] + page.databytecounts[-1] > page.parent.filehandle.size:
            raise truncated_error(path, f"it ends within frame {len(numbers) + 1}")
        numbers.append(page.index)

    def frames() -> Iterator[NDArray]:
        with tifffile.TiffFile(path) as tiff:
            for number in numbers:
                yield tiff.pages[number].asarray().reshape(-1, *shape[1:])

    return Stack(shape, lambda: regrouped(frames()))
