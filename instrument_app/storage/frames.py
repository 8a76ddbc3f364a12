"""A stream of shots on disk: a folder of numbered HDF5 segments that never change once written."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from drivers.camera import FrameBatch, Region
from instrument_app.errors import InputError
from instrument_app.storage.files import Arrays, read_arrays, write_arrays

SEGMENT_S = 1.5
SEGMENT_BYTES = 32 * 2**20
# One row for each run of consecutive frames. A gap ends a block, and the next one counts it.
BLOCK = np.dtype(
    [
        ("shots", "<i8"),
        ("first_number", "<i8"),
        ("lost_before", "<i8"),
        ("slot", "<i4"),
        ("power_mw", "<f8"),
        ("bench_time_s", "<f8"),
    ]
)


def pack_clicks(clicks: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """One row of bytes a shot."""
    return np.packbits(clicks.reshape(len(clicks), -1), axis=1)


def unpack_clicks(packed: NDArray[np.uint8], shape: tuple[int, int]) -> NDArray[np.bool_]:
    bits = np.unpackbits(packed, axis=-1, count=math.prod(shape))
    return bits.view(bool).reshape(*packed.shape[:-1], *shape)


class FrameStream:
    """Reads the segments that exist at the time of each call, also while more are written."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def segments(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.h5"))

    @property
    def region(self) -> Region:
        if not (segments := self.segments()):
            raise InputError(f"{self.folder} holds no frames.")
        return Region(**read_arrays(segments[0], ())[0]["region"])

    def blocks(self, segments: int | None = None) -> NDArray[np.void]:
        """Of all segments, or of the first so many."""
        paths = self.segments()[:segments]
        tables = [read_arrays(path, ("blocks",))[1]["blocks"] for path in paths]
        return np.concatenate([np.empty(0, BLOCK), *tables])

    def last_state(self) -> dict[str, Any] | None:
        """What the writer attached to its newest segment."""
        segments = self.segments()
        return read_arrays(segments[-1], ())[0]["state"] if segments else None

    def clicks(self) -> Iterator[NDArray[np.bool_]]:
        """A segment at a time: shots × rows × columns."""
        for record, arrays in self._read("clicks"):
            yield unpack_clicks(arrays["clicks"], Region(**record["region"]).shape)

    def counts(self) -> Iterator[NDArray[np.uint16]]:
        for _, arrays in self._read("counts"):
            if "counts" not in arrays:
                raise InputError(f"{self.folder} has no raw frames: it was run without --save-raw.")
            yield arrays["counts"]

    def packed_by_slot(self) -> dict[str, NDArray[np.uint8]]:
        parts: dict[str, list[NDArray[np.uint8]]] = {}
        for record, arrays in self._read("clicks", "blocks"):
            blocks = arrays["blocks"]
            pieces = np.split(arrays["clicks"], np.cumsum(blocks["shots"])[:-1])
            for slot, piece in zip(blocks["slot"], pieces, strict=True):
                parts.setdefault(record["slots"][slot], []).append(piece)
        return {slot: np.concatenate(pieces) for slot, pieces in parts.items()}

    def set_aside(self) -> None:
        """Keep the frames of an interrupted attempt, under another name."""
        if self.folder.exists():
            names = (f"{self.folder.name}-interrupted-{n}" for n in itertools.count(1))
            paths = (self.folder.with_name(name) for name in names)
            self.folder.rename(next(path for path in paths if not path.exists()))

    def _read(self, *names: str) -> Iterator[tuple[dict[str, Any], Arrays]]:
        return (read_arrays(path, names) for path in self.segments())


class FrameWriter:
    """Appends to a stream. What it holds is written at least every SEGMENT_S, and on leaving."""

    def __init__(self, stream: FrameStream, region: Region, keep_raw: bool) -> None:
        # Asked, as each segment is written, for what a resumed run needs to go on from there.
        self.state: Callable[[], Mapping[str, Any]] = dict
        self._folder, self._region, self._keep_raw = stream.folder, region, keep_raw
        self._next_segment = len(stream.segments())
        self._begin_segment()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    def add(
        self,
        batch: FrameBatch,
        packed_clicks: NDArray[np.uint8],
        slot: str,
        power_mw: float,
        bench_time_s: float,
    ) -> None:
        """`bench_time_s` is that of the batch's last frame."""
        slot_index = self._slots.setdefault(slot, len(self._slots))
        shots, first, lost = len(batch.counts), batch.first_number, batch.lost_before
        if self._blocks and first and not lost:  # the same stream goes on
            earlier, first, lost, *_ = self._blocks.pop()
            shots += earlier
        self._blocks.append((shots, first, lost, slot_index, power_mw, bench_time_s))
        self._clicks.append(packed_clicks)
        if self._keep_raw:
            self._counts.append(batch.counts)
        self._bytes += packed_clicks.nbytes + self._keep_raw * batch.counts.nbytes
        if self._bytes >= SEGMENT_BYTES or time.monotonic() - self._began_s >= SEGMENT_S:
            self.flush()

    def flush(self) -> None:
        if not self._blocks:
            return
        arrays = {"blocks": np.array(self._blocks, BLOCK), "clicks": np.concatenate(self._clicks)}
        if self._keep_raw:
            arrays["counts"] = np.concatenate(self._counts)
        record = {"region": asdict(self._region), "slots": list(self._slots), "state": self.state()}
        write_arrays(self._folder / f"{self._next_segment:08d}.h5", record, arrays)
        self._next_segment += 1
        self._begin_segment()

    def _begin_segment(self) -> None:
        self._blocks: list[tuple[int, int, int, int, float, float]] = []
        self._slots: dict[str, int] = {}
        self._clicks: list[NDArray[np.uint8]] = []
        self._counts: list[NDArray[np.uint16]] = []
        self._bytes, self._began_s = 0, time.monotonic()
