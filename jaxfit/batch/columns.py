"""An argument laid out for mapping over a batch."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfit.numerics.floats import AnyArray

Shape = tuple[int, ...]


def compact(array: AnyArray, rank: int) -> AnyArray:
    """A broadcast NumPy array with length 1 on its repeated batch axes, to work on them once."""
    if not isinstance(array, np.ndarray) or all(array.strides[:rank]):
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides[:rank])]


@dataclass(slots=True)
class Column:
    """An array that leads with the batch's axes, each of full size or 1."""

    data: AnyArray
    rank: int
    """The number of batch axes. The others are what one series sees."""
    dtype: Any
    """What the task is given."""
    sampled: bool = False
    """Whether the last axis runs over the samples, and may be padded with missing ones."""

    @property
    def core(self) -> Shape:
        return tuple(self.data.shape[self.rank :])

    @property
    def shared(self) -> bool:
        """Whether every series has the same value, as with a broadcast array."""
        sizes = self.data.shape[: self.rank]
        if isinstance(self.data, np.ndarray) and not np.ma.isMaskedArray(self.data):
            steps = zip(sizes, self.data.strides, strict=False)
            return all(size == 1 or (size > 0 and stride == 0) for size, stride in steps)
        return math.prod(sizes) == 1

    def first(self) -> AnyArray:
        return self.data[(0,) * self.rank + (...,)]

    def take(self, rows: slice | np.ndarray, batch: Shape) -> np.ndarray:
        """Some series of a host column, by position in the flattened batch; a view if possible."""
        data, sizes = self.data, self.data.shape[: self.rank]
        if sizes == batch and isinstance(data, np.ndarray):
            strides = [(n, step) for n, step in zip(sizes, data.strides, strict=False) if n > 1]
            if all(a[1] == b[0] * b[1] for a, b in itertools.pairwise(strides)):
                return data.reshape(math.prod(batch), *self.core)[rows]
        if isinstance(rows, slice):
            rows = np.arange(rows.start, rows.stop)
        index = np.unravel_index(rows, batch)
        return data[tuple(i % size for i, size in zip(index, sizes, strict=True))]
