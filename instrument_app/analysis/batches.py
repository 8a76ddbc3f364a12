"""What the streaming statistics share about batches of frames."""

from numpy.typing import NDArray

MAX_FRAME_PIXELS = 2048 * 2048


def check_batch(batch: NDArray, shape: tuple[int, ...]) -> None:
    if batch.shape[1:] != shape:
        raise ValueError(f"expected frames × {shape[0]} × {shape[1]}, not {batch.shape}")
