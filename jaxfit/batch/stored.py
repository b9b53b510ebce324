"""An array on disk, which is read a part at a time."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxfit.batch.cf_encoding import Encoding
from jaxfit.interop.libraries import library


@dataclass(frozen=True)
class Stored:
    """A memory-mapped or Zarr array with its axes in another order."""

    source: Any
    axes: tuple[int, ...]
    encoding: Encoding | None = None

    @classmethod
    def from_source(cls, source: Any) -> "Stored":
        encoding = Encoding.from_zarr(source) if library(source) == "zarr" else None
        return cls(source, tuple(range(source.ndim)), encoding)

    def _decode_values(self, stored: np.ndarray) -> np.ndarray:
        return stored if self.encoding is None else self.encoding.decode_values(stored)

    @property
    def dtype(self) -> Any:
        return self._decode_values(np.empty(0, self.source.dtype)).dtype

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.source.shape[axis] for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of the largest block that can only be read as a whole."""
        sizes = getattr(self.source, "read_chunk_sizes", ((1,),) * self.ndim)
        return tuple(max(sizes[axis]) for axis in self.axes)

    def transpose(self, order: list[int]) -> "Stored":
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def reshape(self, shape: tuple[int, ...]) -> np.ndarray:
        return self[()].reshape(shape)

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        parts = dict(zip(self.axes, box, strict=False))
        index = tuple(parts.get(axis, slice(None)) for axis in range(self.ndim))
        return self._decode_values(np.asarray(self.source[index])).transpose(self.axes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Integers with gaps are a masked array, which only `np.asanyarray` preserves."""
        return np.array(self[()], dtype, copy=copy, subok=True)
