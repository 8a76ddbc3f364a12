"""`photoncat export`: a run's shots as one .npy or .tif file."""

from itertools import islice
from typing import Any

import numpy as np
import tifffile

from instrument_app.errors import InputError
from instrument_app.procedures.parameters import ExportParameters
from instrument_app.storage.files import atomically
from instrument_app.storage.run import Run

BIG_TIFF_BYTES = 2**31
TIFF_PAGE_BYTES = 256


def export(parameters: ExportParameters) -> dict[str, Any]:
    """Shots × rows × columns: clicks as 0 and 1 in uint8, or raw counts in uint16."""
    run, path = Run(parameters.run), parameters.file
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".tif", ".tiff"):
        raise InputError(f"{path} must end in .npy or .tif.")
    if path.exists():
        raise InputError(f"{path} already exists. Choose another name, or remove it.")
    name = _stream_name(run, parameters.stream)
    stream = run.frames(name)
    # The run may still be growing, so the file holds what was there at this moment.
    segments = len(stream.segments())
    blocks = stream.blocks(segments)
    shape = (int(blocks["shots"].sum()), *stream.region.shape)
    dtype = np.dtype(np.uint16 if parameters.raw else np.uint8)
    parts = islice(stream.counts() if parameters.raw else stream.clicks(), segments)
    batches = (part.view(dtype) for part in parts)

    with atomically(path) as scratch:
        if suffix == ".npy":
            with scratch.open("wb") as file:
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for batch in batches:
                    batch.tofile(file)
        else:
            is_big = (
                shape[0] * (shape[1] * shape[2] * dtype.itemsize + TIFF_PAGE_BYTES) > BIG_TIFF_BYTES
            )
            frames = (frame for batch in batches for frame in batch)
            tifffile.imwrite(
                scratch, frames, shape=shape, dtype=dtype, photometric="minisblack", bigtiff=is_big
            )
    return {
        "simulated": run.record["simulated"],
        "file": str(path),
        "stream": name,
        "shape": list(shape),
        "lost_frames": int(blocks["lost_before"].sum()),
    }


def _stream_name(run: Run, wanted: str | None) -> str:
    names = run.stream_names()
    if not names:
        raise InputError(f"{run.folder} holds no frames.")
    tests = [name for name in names if name.endswith("/test")]
    if wanted is None:
        if len(names) == 1 or len(tests) == 1:
            return (tests or names)[0]
    elif wanted in names:
        return wanted
    some = ", ".join((tests + [name for name in names if name not in tests])[:6])
    raise InputError(f"Choose one of the run's {len(names)} streams with --stream, such as {some}.")
