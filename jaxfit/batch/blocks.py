"""Cutting NumPy columns into blocks of a few fixed shapes that JAX can take without a copy."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from jaxfit.batch.columns import Column, Shape
from jaxfit.numerics.floats import missing_value
from jaxfit.numerics.sums import RUN

ALIGNMENT = 64
"""JAX reads a host buffer in place only if its address is a multiple of this."""

_LARGE = 1 << 20
"""From this many samples on, less padding is worth more compilations."""

_EXACT = 1 << 24
"""And from this many, a batch is read in place, at the cost of a compilation for its own length."""

_ROW = 16
"""To copy a series costs about as much as to copy this many more of its samples."""


def padded_length(series: int, length: int) -> int:
    """The length to pad to, so that batches of nearly equal lengths share one compilation."""
    if series > 16 and series * (length + _ROW) >= _EXACT:
        return length
    bits = (length - 1).bit_length()
    if length > 2 * RUN:
        step = max(RUN, 1 << (bits - 4))
    elif series * length >= _LARGE:
        step = max(4, 1 << bits >> 2)
    else:
        step = max(16, 1 << bits)
    return max(-(-length // step), 1) * step


def block_rows(series: int, most: int, cost: int) -> int:
    """The series in a block: `most`, or a sixteenth of that for a small batch."""
    # In cheap work, each further block costs more than the empty rows of a large one.
    large = series * (16 if cost <= 2 else 4) > most
    return max(most if large else most // 16, 1)


class Window(NamedTuple):
    """A block inside a flat, aligned buffer. Large NumPy arrays don't start aligned, so the
    buffer starts a little before the block, and the compiled code skips `offset` elements."""

    flat: Any
    offset: Any

    def open(self, shape: Shape) -> Array:
        return lax.dynamic_slice_in_dim(self.flat, self.offset, math.prod(shape)).reshape(shape)


_SPARE: deque[np.ndarray] = deque(maxlen=8)
_SPARE_BYTES = (1 << 23) + 2 * ALIGNMENT


def _aligned(buffer: np.ndarray, size: int) -> np.ndarray:
    return buffer[-buffer.ctypes.data % ALIGNMENT :][:size]


@contextmanager
def scratch() -> Iterator[Callable[[int], np.ndarray]]:
    """A way to borrow aligned bytes. A few buffers are kept for the next block, since touching
    new memory takes longer than filling it."""
    borrowed = []

    def borrow(size: int) -> np.ndarray:
        if not _SPARE_BYTES // 16 < size + ALIGNMENT <= _SPARE_BYTES:
            buffer = np.empty(size + ALIGNMENT, np.uint8)
        else:
            try:
                buffer = _SPARE.pop()
            except IndexError:
                buffer = np.empty(_SPARE_BYTES, np.uint8)
            borrowed.append(buffer)
        return _aligned(buffer, size)

    yield borrow
    _SPARE.extend(borrowed)


def _copy(target: np.ndarray, values: np.ndarray) -> None:
    if values.ndim == 2 and len(values) > 256 and values.strides[1] % 1024 == 0:
        # Samples that lie a power of two apart compete for the same few lines of the cache.
        for start in range(0, values.shape[1], 8):
            np.copyto(target[:, start : start + 8], values[:, start : start + 8], casting="unsafe")
    else:
        np.copyto(target, values, casting="unsafe")


def fill(target: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Copy `values` into the leading corner of `target`, and mark the rest as missing."""
    missing = missing_value(target.dtype)
    index: Any = (*map(slice, values.shape), ...)
    corner = target[index]
    _copy(corner, np.ma.getdata(values))
    if np.ma.isMaskedArray(values):
        np.copyto(corner, missing, where=np.ma.getmaskarray(values))
    for axis, size in enumerate(values.shape):
        if size < target.shape[axis]:
            target[(slice(None),) * axis + (slice(size, None),)] = missing
    return target


def whole(column: Column, shape: Shape) -> np.ndarray:
    """A column that all series share, padded to `shape`, so that JAX need not copy it again."""
    size = math.prod(shape) * np.dtype(column.dtype).itemsize
    buffer = _aligned(np.empty(size + ALIGNMENT, np.uint8), size)
    return fill(buffer.view(column.dtype).reshape(shape), column.first())


def window(
    column: Column,
    rows: slice | np.ndarray,
    batch: Shape,
    shape: Shape,
    borrow: Callable[[int], np.ndarray],
) -> Window:
    """The given series of `column`, padded to `shape`; in place where its memory allows."""
    data, width = column.data, np.dtype(column.dtype).itemsize
    spare = ALIGNMENT // width
    size = math.prod(shape)
    if (
        isinstance(rows, slice)
        and isinstance(data, np.ndarray)
        and data.shape == (*batch, *shape[1:])
        and data.dtype == column.dtype
        and data.flags.c_contiguous
        and not np.ma.isMaskedArray(data)
    ):
        start = rows.start * (size // shape[0])
        offset = (data.ctypes.data // width + start) % spare
        if offset <= start and start - offset + size + spare <= data.size:
            return Window(data.reshape(-1)[start - offset :][: size + spare], np.int32(offset))
    flat = borrow((size + spare) * width).view(column.dtype)
    fill(flat[:size].reshape(shape), column.take(rows, batch))
    return Window(flat, np.int32(0))
