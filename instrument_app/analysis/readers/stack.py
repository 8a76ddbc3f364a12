"""A stack of frames on disk, and what the readers of all formats share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from instrument_app.analysis.batches import MAX_FRAME_PIXELS
from instrument_app.errors import InputError

BATCH_PIXELS = 2**21

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Stack:
    shape: Shape  # frames, rows, columns
    batches: Callable[[], Iterator[NDArray]]  # each call reads the frames again, in order
    notes: tuple[str, ...] = ()


def colour_error(path: Path) -> InputError:
    return InputError(
        f"{path} is a colour image, not camera counts. Save the raw frames as 16-bit grey."
    )


def truncated_error(path: Path, detail: str) -> InputError:
    return InputError(f"{path} is truncated or damaged ({detail}). Copy or save it again.")


def stack_shape(path: Path, shape: Sequence[int], dtype: DTypeLike) -> Shape:
    """An array's shape as frames, rows and columns, if it can hold camera frames."""
    size = "×".join(map(str, shape))
    if np.dtype(dtype).kind not in "buif":
        raise InputError(f"{path} holds {np.dtype(dtype)} values, not counts. Save raw frames.")
    if len(shape) < 2 or 0 in shape:
        raise InputError(f"{path} holds no frames, but an array of size {size or 1}.")
    picture = len(shape) > 3 or (len(shape) == 3 and np.dtype(dtype) == np.uint8)
    if picture and shape[-1] in (3, 4) and min(shape[-3:-1]) > 4:
        raise colour_error(path)
    *leading, rows, columns = shape
    if sum(length > 1 for length in leading) > 1:
        raise InputError(
            f"{path} is {size}: it has channels or planes as well as frames. "
            "Save one channel, as frames × rows × columns."
        )
    if rows * columns > MAX_FRAME_PIXELS:
        raise InputError(
            f"{path} has frames of {rows}×{columns}; the limit is 2048×2048 pixels. Crop them."
        )
    return prod(leading), rows, columns


def batch_slices(shape: Shape) -> Iterator[slice]:
    step = max(1, BATCH_PIXELS // (shape[1] * shape[2]))
    return (slice(first, min(first + step, shape[0])) for first in range(0, shape[0], step))


def array_batches(array: Any, shape: Shape) -> Iterator[NDArray]:
    """Batches of anything that slices like an array. All axes but the frames' stay whole."""
    if shape[0] == 1:
        yield np.reshape(array[...], shape)
        return
    before = (slice(None),) * list(array.shape).index(shape[0])
    for frames in batch_slices(shape):
        yield np.reshape(array[(*before, frames)], (-1, *shape[1:]))


def uncompressed_stack(
    path: Path, shape: Shape, dtype: DTypeLike, offset_bytes: int, stride_bytes: int | None = None
) -> Stack:
    """Frames that lie at regular steps in a file. Unlike a memory map, reading keeps no pages."""
    frame = np.dtype({"names": ["counts"], "formats": [(dtype, shape[1:])]})
    if stride_bytes:
        frame = np.dtype({"names": ["counts"], "formats": [frame[0]], "itemsize": stride_bytes})
    present = max(path.stat().st_size - offset_bytes, 0) // frame.itemsize
    if present < shape[0]:
        raise truncated_error(path, f"it holds {present} of its {shape[0]} frames")

    def batches() -> Iterator[NDArray]:
        with path.open("rb") as file:
            file.seek(offset_bytes)
            for frames in batch_slices(shape):
                yield np.fromfile(file, frame, frames.stop - frames.start)["counts"]

    return Stack(shape, batches)


def joined(parts: Sequence[tuple[str, Stack]]) -> Stack:
    """Named stacks, one after another, in batches of the usual size."""
    first_name, first = parts[0]
    for name, part in parts:
        if part.shape[1:] != first.shape[1:]:
            raise InputError(
                f"{name} has frames of {part.shape[1]}×{part.shape[2]}, but {first_name} has "
                f"{first.shape[1]}×{first.shape[2]}. Keep frames of one size together."
            )

    def batches() -> Iterator[NDArray]:
        return regrouped(batch for _, part in parts for batch in part.batches())

    return Stack((sum(part.shape[0] for _, part in parts), *first.shape[1:]), batches)


def regrouped(batches: Iterator[NDArray]) -> Iterator[NDArray]:
    """Small batches gathered into ones of the usual size."""
    waiting, pixels = [], 0
    for batch in batches:
        waiting.append(batch)
        pixels += batch.size
        if pixels >= BATCH_PIXELS:
            yield np.concatenate(waiting)
            waiting, pixels = [], 0
    if waiting:
        yield np.concatenate(waiting)


def choose_dataset(path: Path, shapes: Mapping[str, Sequence[int]], wanted: str | None) -> str:
    """The named array of a file, or else the only one that looks like frames."""
    images = {name: shape for name, shape in shapes.items() if len(shape) >= 2}
    if not images:
        raise InputError(f"{path} holds no array of frames × rows × columns.")
    if wanted is None:
        matches = [name for name, shape in images.items() if len(shape) > 2] or list(images)
    else:
        wanted = wanted.strip("/")
        alike = [name for name in images if name.casefold() == wanted.casefold()]
        matches = [wanted] if wanted in images else alike
    if len(matches) == 1:
        return matches[0]
    listed = [f"{name} ({'×'.join(map(str, shape))})" for name, shape in images.items()]
    problem = "holds several arrays" if wanted is None else f"has no frames named {wanted!r}"
    raise InputError(
        f"{path} {problem}. Choose with --dataset (or --dark-dataset) among: "
        f"{', '.join(listed[:8])}{' and more' * (len(listed) > 8)}."
    )
