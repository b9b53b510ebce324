"""Lining arguments up with y: which axis holds the samples, and which the series."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxfit.batch.arrays import Ragged, Values, load_values
from jaxfit.batch.columns import Column, Shape
from jaxfit.batch.grouping import Groups
from jaxfit.batch.options import whole_number
from jaxfit.numerics.floats import AnyArray, namespace


def _move(array: AnyArray, source: int, destination: int) -> AnyArray:
    order = list(range(array.ndim))
    order.insert(destination % array.ndim, order.pop(source))
    return array if order == sorted(order) else array.transpose(order)


@dataclass(frozen=True)
class Layout:
    """The shape of y, taken apart."""

    batch: Shape
    length: int
    axis: int
    """Where the samples run, counted from the end, so that it holds under an outer `vmap`."""
    lengths: np.ndarray | None = None
    """Of each series, in a ragged batch."""
    groups: Groups | None = None
    table: "Layout | None" = None
    """With `groups`, how y itself is laid out: its samples are the rows of a long table."""

    @classmethod
    def of(cls, y: Values, axis: int | None) -> "Layout":
        if isinstance(y, Ragged):
            if y.values.ndim != 1 or axis not in (None, -1, 1):
                raise ValueError("A ragged y is a list of 1-D series, and takes no other axis.")
            return cls((len(y.lengths),), int(y.lengths.max()), -1, y.lengths)
        if y.ndim == 0:
            raise ValueError("y is a scalar, but a series needs an axis of samples.")
        name = f"axis, for y of shape {y.shape},"
        axis = -1 if axis is None else whole_number(name, axis, -y.ndim, y.ndim - 1)
        axis = axis % y.ndim
        return cls(y.shape[:axis] + y.shape[axis + 1 :], y.shape[axis], axis - y.ndim)

    def grouped(self, groups: Groups) -> "Layout":
        """The batch gains a first axis, with a series for each group of the samples."""
        lengths = groups.lengths
        batch = (len(lengths), *self.batch)
        return Layout(batch, int(lengths.max(initial=0)), -1, lengths, groups, self)

    @property
    def given_axis(self) -> int:
        """Where the samples run in the arguments."""
        return (self.table or self).axis

    @property
    def shape(self) -> Shape:
        cut = len(self.batch) + 1 + self.axis
        return (*self.batch[:cut], self.length, *self.batch[cut:])

    def batch_of(self, columns: Any) -> Shape:
        """The batch of a pytree of columns, which may stretch an axis that has length 1 in y."""
        if 1 not in self.batch or self.lengths is not None:
            return self.batch
        return np.broadcast_shapes(*(c.data.shape[: c.rank] for c in jax.tree.leaves(columns)))

    def restore(self, array: AnyArray) -> AnyArray:
        """An array of (*batch, samples), or a ragged one, with its samples where y had them."""
        if self.groups is not None:
            return _move(self.groups.restore(array.values), 0, self.given_axis)
        if isinstance(array, Ragged):
            return list(namespace(array.values).split(array.values, array.starts[1:]))
        return _move(array, -1, self.axis)

    def sampled(
        self,
        name: str,
        values: Values,
        dtype: Any,
        *,
        stretch: bool = True,
        variables: bool = False,
    ) -> Column:
        """An argument with a value for each sample, as (*batch, samples).

        With `stretch`, one value may serve all of a series' samples. With `variables`, the
        argument has one more axis at its end, and becomes (*batch, variables, samples).
        """
        rank = len(self.batch)
        if self.table is not None and self.groups is not None:
            values = load_values(values)
            flat = self.table.sampled(name, values, dtype, stretch=stretch, variables=variables)
            if not flat.sampled:
                return Column(flat.data[None], rank, dtype)
            rows = Ragged(_move(flat.data, -1, 0), self.groups.lengths, self.groups.order)
            return Column(rows, rank, dtype, sampled=True)
        if isinstance(values, Ragged):
            if self.lengths is None or not np.array_equal(values.lengths, self.lengths):
                raise self._ragged_mismatch(name, values.lengths)
            if values.values.ndim != 1 + variables:
                raise ValueError(f"Each series of {name} must be {1 + variables}-D.")
            return Column(values, 1, dtype, sampled=True)

        shape = values.shape[:-1] if variables else values.shape
        if len(shape) <= 1:
            data = values.reshape((1,) * rank + (shape or (1,)) + values.shape[len(shape) :])
        elif len(shape) == rank + 1:
            data = _move(values, rank + 1 + self.axis, rank)
        else:
            raise self._mismatch(name, values.shape, shape)
        length = data.shape[rank]
        one_value = stretch and length == 1
        if self.lengths is not None and not one_value:
            raise self._ragged_mismatch(name, np.full(data.shape[0], length))
        clash = any(
            1 not in (a, b) and a != b for a, b in zip(data.shape, self.batch, strict=False)
        )
        if clash or (length != self.length and not one_value):
            raise self._mismatch(name, values.shape, shape)
        return Column(_move(data, rank, -1), rank, dtype, sampled=not one_value)

    def per_series(self, name: str, values: Values, dtype: Any, core: int = 0) -> Column:
        """An argument with one value, or one for each series. A value has `core` axes."""
        rank = len(self.batch)
        if not isinstance(values, Ragged) and values.ndim >= core:
            if not core and values.ndim == rank + 1 and values.shape[self.axis] == 1:
                values = values.squeeze(self.axis)
            shape = (1,) * (rank + core - values.ndim) + values.shape
            pairs = zip(shape, self.batch, strict=False)
            if len(shape) == rank + core and all(size in (1, full) for size, full in pairs):
                return Column(values.reshape(shape), rank, dtype)
        found = "is ragged" if isinstance(values, Ragged) else f"has shape {values.shape}"
        raise ValueError(
            f"{name} {found}, but must be the same for all series, or lead with the shape of the"
            f" batch, {self.batch}."
        )

    def _mismatch(self, name: str, given: Shape, shape: Shape) -> ValueError:
        if len(shape) == 1 and shape[0] in self.batch:
            cure = (
                f"If the samples run along axis {self.shape.index(shape[0])}, pass that as axis=."
            )
        elif len(shape) == 2 and 1 in shape and self.length in shape:
            cure = f"Flatten {name} to one axis of samples."
        else:
            cure = f"It must have {self.length} samples, as one axis or with y's own axes."
        return ValueError(
            f"{name} has shape {given}, which doesn't match y of shape {self.shape} with"
            f" {self.length} samples on axis {self.axis}. {cure}"
        )

    def _ragged_mismatch(self, name: str, lengths: np.ndarray) -> ValueError:
        wanted = np.full(self.batch[:1], self.length) if self.lengths is None else self.lengths
        found, expected = (np.array2string(a, threshold=8) for a in (lengths, wanted))
        return ValueError(
            f"The series of {name} have lengths {found}, but those of y have {expected}."
            " In a ragged batch, give each argument as a list of arrays with y's lengths."
        )
