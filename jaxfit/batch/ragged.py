"""Series of unequal length, and rectangles cut from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxfit.numerics.floats import AnyArray, is_integer, missing_value


@dataclass(frozen=True)
class Ragged:
    """Series of unequal length, end to end along the first axis of `values`."""

    values: AnyArray
    lengths: np.ndarray
    order: np.ndarray | None = None
    """If given, the series lie end to end in `values[order]`, which is never made as a whole."""

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def runs(self, starts: np.ndarray, length: int) -> np.ndarray:
        """Where `length` samples from each of `starts` lie in `values`, as far as there are any."""
        if self.order is not None and starts.max(initial=0) + length <= len(self.order):
            return sliding_window_view(self.order, length)[starts]
        rows = starts[:, None] + np.arange(length)
        return rows if self.order is None else self.order.take(rows, mode="clip")

    def take_series(self, series: np.ndarray) -> "Ragged":
        """The given series, in the given order."""
        lengths = self.lengths[series]
        shifts = self.starts[series] - (np.cumsum(lengths) - lengths)
        rows = shifts.repeat(lengths) + np.arange(lengths.sum())
        return Ragged(self.in_order().values[rows], lengths)

    def in_order(self) -> "Ragged":
        return self if self.order is None else Ragged(self.values[self.order], self.lengths)


@dataclass(frozen=True)
class Padded:
    """Some series of a ragged batch as (series, ..., length), gathered only when they are read."""

    ragged: Ragged
    series: np.ndarray

    @cached_property
    def shape(self) -> tuple[int, ...]:
        length = int(self.ragged.lengths[self.series].max(initial=0))
        return (len(self.series), *self.ragged.values.shape[1:], length)

    def __getitem__(self, index: tuple[Any, ...]) -> AnyArray:
        """By an array of positions on each leading axis. Missing samples follow a series' end."""
        ragged, series, steps = self.ragged, self.series[index[0]], np.arange(self.shape[-1])
        beyond = steps >= ragged.lengths[series, None]
        values, rows = ragged.values, ragged.runs(ragged.starts[series], len(steps))
        np.copyto(rows, 0, where=beyond)
        # `take` is the faster, but would first copy an array that isn't contiguous.
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.flags.c_contiguous:
            taken = values.take(rows)
        else:
            taken = values[(rows, *(at[:, None] for at in index[1:]))]
        taken = taken.transpose(0, *range(2, taken.ndim), 1)
        beyond = np.broadcast_to(beyond[(slice(None), *[None] * (taken.ndim - 2))], taken.shape)
        if isinstance(taken, jax.Array):
            taken = taken.astype(float) if is_integer(taken) and taken.itemsize < 4 else taken
            return jnp.where(beyond, missing_value(taken.dtype), taken)
        return np.ma.masked_array(taken, beyond)

    def whole(self) -> AnyArray:
        return self[(slice(None),)]


def similar_lengths(lengths: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Groups of series within a factor of two in length, so that padding at most doubles them.

    Also where each series stands once the groups are put end to end.
    """
    octaves = np.ceil(np.log2(np.maximum(lengths, 64)))
    groups = [np.flatnonzero(octaves == octave) for octave in np.unique(octaves)] or [lengths[:0]]
    return groups, np.argsort(np.concatenate(groups))
