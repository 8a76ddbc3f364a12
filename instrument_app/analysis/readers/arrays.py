"""NumPy, HDF5 and FITS files. Each library is imported when its format is met."""

import warnings
import zipfile
from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from instrument_app.analysis.readers.stack import (
    Stack,
    array_batches,
    choose_dataset,
    stack_shape,
    truncated_error,
    uncompressed_stack,
)
from instrument_app.errors import InputError

MAX_NPZ_BYTES = 2**30
MAX_CHUNK_CACHE_BYTES = 2**30
CHUNK_CACHE_SLOTS = 100_003  # a prime, as HDF5 advises


def read_npy(path: Path) -> Stack:
    mapped = np.lib.format.open_memmap(path, mode="r")
    shape = stack_shape(path, mapped.shape, mapped.dtype)
    if mapped.flags.c_contiguous:
        return uncompressed_stack(path, shape, mapped.dtype, mapped.offset)
    # Mapped anew for each pass: a folder may hold more files than can be open at once.
    return Stack(shape, lambda: array_batches(np.load(path, mmap_mode="r"), shape))


def read_npz(path: Path, dataset: str | None) -> Stack:
    with zipfile.ZipFile(path) as packed:
        if sum(member.file_size for member in packed.infolist()) > MAX_NPZ_BYTES:
            raise InputError(f"{path} unpacks to over 1 GB, the limit for .npz. Save it as .npy.")
        members = (name for name in packed.namelist() if name.endswith(".npy"))
        headers = {name.removesuffix(".npy"): _npy_header(packed, name) for name in members}
    name = choose_dataset(path, {name: header[0] for name, header in headers.items()}, dataset)
    shape = stack_shape(path, *headers[name])

    def batches() -> Iterator[NDArray]:
        with np.load(path, allow_pickle=False) as archive:
            yield from array_batches(archive[name], shape)

    return Stack(shape, batches)


def _npy_header(packed: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype]:
    npy = np.lib.format
    with packed.open(name) as member:
        is_first_version = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    return shape, dtype


def read_hdf5(path: Path, dataset: str | None) -> Stack:
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        shapes = {n: file[n].shape or () for n in names if isinstance(file[n], h5py.Dataset)}
        name = choose_dataset(path, shapes, dataset)
        shape = stack_shape(path, shapes[name], file[name].dtype)
        chunk = file[name].chunks or ()
        # A chunk may span hundreds of frames. Unless all the chunks across a frame stay in the
        # cache, each is unpacked again for every batch.
        padded = [
            -(-side // step) * step for side, step in zip(shape[1:], chunk[-2:], strict=False)
        ]
        layer_bytes = prod([*chunk[:-2], *padded]) * file[name].dtype.itemsize

    def batches() -> Iterator[NDArray]:
        cache_bytes = min(layer_bytes, MAX_CHUNK_CACHE_BYTES)
        with h5py.File(path, "r", rdcc_nbytes=cache_bytes, rdcc_nslots=CHUNK_CACHE_SLOTS) as file:
            yield from array_batches(file[name], shape)

    return Stack(shape, batches)


def read_fits(path: Path, dataset: str | None) -> Stack:
    from astropy.io import fits

    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        with fits.open(path, memmap=False, lazy_load_hdus=False) as units:
            names = [unit.name for unit in units]
            numbers = {
                name if name and names.count(name) == 1 else str(number): number
                for number, name in enumerate(names)
                if units[number].is_image
            }
            shapes = {name: units[number].shape for name, number in numbers.items()}
    if any("truncated" in str(complaint.message) for complaint in complaints):
        raise truncated_error(path, "it is shorter than its header says")
    name = choose_dataset(path, shapes, dataset)
    shape = stack_shape(path, shapes[name], float)

    def batches() -> Iterator[NDArray]:
        with fits.open(path, memmap=False) as units:
            yield from array_batches(units[numbers[name]].section, shape)

    return Stack(shape, batches)
