"""NumPy, HDF5 and FITS files. Each library is imported when its format is met."""

import warnings
import zipfile
from collections.abc import Iterator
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


def read_npy(path: Path) -> Stack:
    mapped = np.lib.format.open_memmap(path, mode="r")
    shape = stack_shape(path, mapped.shape, mapped.dtype)
    if mapped.flags.c_contiguous:
        return uncompressed_stack(path, shape, mapped.dtype, mapped.offset)
    return Stack(shape, lambda: array_batches(mapped, mapped.shape, shape))


def read_npz(path: Path, dataset: str | None) -> Stack:
    with zipfile.ZipFile(path) as packed:
        if sum(member.file_size for member in packed.infolist()) > MAX_NPZ_BYTES:
            raise InputError(f"{path} unpacks to over 1 GB, the limit for .npz. Save it as .npy.")
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    frames = arrays[choose_dataset(path, {n: np.shape(a) for n, a in arrays.items()}, dataset)]
    shape = stack_shape(path, frames.shape, frames.dtype)
    return Stack(shape, lambda: array_batches(frames, frames.shape, shape))


def read_hdf5(path: Path, dataset: str | None) -> Stack:
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        shapes = {n: file[n].shape or () for n in names if isinstance(file[n], h5py.Dataset)}
        name = choose_dataset(path, shapes, dataset)
        shape = stack_shape(path, shapes[name], file[name].dtype)

    def batches() -> Iterator[NDArray]:
        with h5py.File(path, "r") as file:
            yield from array_batches(file[name], shapes[name], shape)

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
            yield from array_batches(units[numbers[name]].section, shapes[name], shape)

    return Stack(shape, batches)
