"""Aligning labeled arguments with the axes of y, or with those of a fit."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxfit.batch.arrays import Values
from jaxfit.batch.ragged import Ragged
from jaxfit.interop.conversion import LabeledArray, convert_argument
from jaxfit.interop.labels import Index, find_positions, have_same_labels, list_labels
from jaxfit.interop.libraries import LABELED_LIBRARIES, adapter, library


def split_core_axis(
    array: LabeledArray, loop_dims: Sequence[Hashable] | None, loop_rank: int
) -> tuple[LabeledArray, Index]:
    """Move the axis that enumerates predictors or breaks to the end, and return its labels too.

    It is the last axis that is not among `loop_dims`. If there is none, or the array has at most
    `loop_rank` axes, an axis of length 1 is appended.
    """
    values, indexes, dims = array[:3]
    if indexes is None:
        return array, None
    if isinstance(values, Ragged):
        return array._replace(indexes=indexes[:2]), indexes[2] if len(indexes) > 2 else None
    axes = list(range(len(indexes)))
    candidates = axes if len(axes) > loop_rank else []
    if dims is not None and loop_dims is not None:
        candidates = [axis for axis in candidates if dims[axis] not in loop_dims]
    if not candidates:
        return array._replace(values=values[..., None]), None
    core_axis = candidates[-1]
    axes.remove(core_axis)
    return array._replace(
        values=values.transpose(*axes, core_axis),
        indexes=tuple(indexes[axis] for axis in axes),
        dims=None if dims is None else tuple(dims[axis] for axis in axes),
        nested=array.nested and len(axes) > 1,
    ), indexes[core_axis]


def align_predictors(
    data: Any, loop_dims: Sequence[Hashable] | None, loop_rank: int, names: Index = None
) -> tuple[Any, Index]:
    """Put the predictors on the last axis, in the order of `names` if given, and name them.

    In a list of tables, each is put in the order of the first.
    """
    if has_labeled_rows(data) and all(len(getattr(table, "shape", ())) == 2 for table in data):
        tables = []
        for table in data:
            table, names = align_predictors(table, loop_dims, 1, names)
            tables.append(table)
        return tables, names
    if library(data) not in LABELED_LIBRARIES and not isinstance(data, LabeledArray):
        return data, names
    array = convert_argument("predictors", data)
    array, own_names = split_core_axis(
        array, loop_dims, loop_rank if array.nested else min(loop_rank, 1)
    )
    order = find_order("predictors", own_names, "the fit's", names)
    if isinstance(array.values, Ragged):
        values = Ragged(reorder_axis(array.values.values, 1, order), array.values.lengths)
    else:
        values = reorder_axis(array.values, array.values.ndim - 1, order)
    return array._replace(values=values), own_names if names is None else names


def move_samples_first(array: LabeledArray) -> LabeledArray:
    """Transpose a nested column, to match a table whose rows are the samples."""
    if not array.nested or array.indexes is None or isinstance(array.values, Ragged):
        return array
    indexes = array.indexes[1], array.indexes[0], *array.indexes[2:]
    return array._replace(values=array.values.swapaxes(0, 1), indexes=indexes, nested=False)


def _format_labels(labels: Index) -> str:
    return ", ".join([*map(repr, list_labels(labels[:3])), *["…"] * (len(labels) > 3)])


def find_order(name: str, index: Index, owner: str, expected: Index) -> np.ndarray | None:
    """The position in `name` of each label of `owner`; None if no reordering is needed."""
    if index is None or expected is None or have_same_labels(index, expected):
        return None
    hint = f"Give {name} the same labels, or pass a NumPy array to pair them by position."
    if not getattr(index, "is_unique", True):
        raise ValueError(
            f"The labels of {name} differ from those of {owner}, and can't be aligned because"
            f" some repeat: {_format_labels(index[index.duplicated()])}. {hint}"
        )
    order = find_positions(index, expected)
    if (order < 0).any():
        raise ValueError(
            f"{name} can't be aligned with {owner}: it lacks the labels"
            f" {_format_labels(expected[order < 0])}, and has {_format_labels(index)}. {hint}"
        )
    return order


def reorder_axis(values: Values, axis: int, order: np.ndarray | None) -> Values:
    if order is None:
        return values
    if isinstance(values, Ragged):
        return values.take_series(order)
    return values[(*[slice(None)] * axis, order) if axis else order]


def contains_labels(index: Index, expected: Index) -> bool:
    """Whether `index` has each of the `expected` labels, once."""
    if index is None or expected is None or not getattr(index, "is_unique", True):
        return False
    return bool((find_positions(index, expected) >= 0).all())


class Frame:
    """The axes that arguments are aligned with.

    On an axis where `owner` has no labels, arguments pair by position and must have equal labels.
    """

    def __init__(
        self,
        owner: str,
        indexes: Sequence[Index],
        dims: Sequence[Hashable] | None = None,
        coords: Any = None,
    ) -> None:
        self.owner, self.indexes, self.dims, self.coords = owner, list(indexes), dims, coords
        self.seen_indexes: dict[int, tuple[str, Index]] = {}
        self.seen_dims: dict[int, tuple[str, Hashable]] = {}

    def get_index(self, axis: int) -> Index:
        """The labels of an axis: the owner's, or else those of an argument."""
        return self.seen_indexes[axis][1] if axis in self.seen_indexes else self.indexes[axis]

    def align_axes(self, name: str, array: LabeledArray, axes: Sequence[Any]) -> Values:
        """The values of an argument whose leading axes correspond to the frame's `axes`."""
        values = array.values
        for own_axis, (axis, index) in enumerate(zip(axes, array.indexes or (), strict=False)):
            if (expected := self.indexes[axis]) is not None:
                order = find_order(name, index, self.owner, expected)
                values = reorder_axis(values, own_axis, order)
            elif index is not None:
                other, expected = self.seen_indexes.setdefault(axis, (name, index))
                self._check_match(name, other, have_same_labels(index, expected), "labels")
            if array.dims is not None:
                other, dim = self.seen_dims.setdefault(axis, (name, array.dims[own_axis]))
                self._check_match(name, other, dim == array.dims[own_axis], "dimensions")
        return values

    def _check_match(self, name: str, other: str, matches: bool, aspect: str) -> None:
        if not matches:
            raise ValueError(
                f"The {aspect} of {name} and {other} differ, and {self.owner} has none to align"
                f" them with. Put both in the order of {self.owner}."
            )

    def match_axes(self, array: LabeledArray, sample_axis: int) -> list[int | None]:
        """The frame's axis for each axis of an argument."""
        if self.dims is not None and array.dims is not None:
            return [self.dims.index(dim) if dim in self.dims else None for dim in array.dims]
        ndim = len(array.indexes or ())
        # `Layout` rejects any other number of axes, with a message that gives the shapes.
        return (
            [sample_axis] if ndim == 1 else list(range(ndim)) if ndim == len(self.indexes) else []
        )

    def _broadcast_axes(self, name: str, array: LabeledArray, axes: Sequence[Any]) -> Values:
        """The aligned values with all the frame's axes, of length 1 where they had none."""
        if None in axes:
            raise ValueError(
                f"{name} has the dimensions {array.dims}, but {self.owner} has only"
                f" {tuple(self.dims or ())}. Rename, select or broadcast, so that they match."
            )
        if self.coords is not None and array.coords is not None:
            adapter("xarray").check_auxiliary_indexes(name, array.coords, self.owner, self.coords)
        values = self.align_axes(name, array, axes)
        order = sorted(range(len(axes)), key=axes.__getitem__)
        values = values.transpose(*order, *range(len(axes), values.ndim))
        return values[
            (*(slice(None) if a in axes else None for a in range(len(self.indexes))), ...)
        ]

    def align_samples(self, name: str, array: LabeledArray, sample_axis: int) -> Values:
        """Align an argument that has a value for each sample."""
        if array.indexes is None:
            return array.values
        by_name = self.dims is not None and array.dims is not None
        align = self._broadcast_axes if by_name else self.align_axes
        return align(name, array, self.match_axes(array, sample_axis))

    def align_listed_series(self, name: str, data: Any, sample_axis: int) -> Any:
        """Align each labeled series of a list with the frame's samples, if those have labels."""
        if sample_axis != 1 or self.indexes[sample_axis] is None or not has_labeled_rows(data):
            return data
        rows = [convert_argument(f"{name}[{i}]", row) for i, row in enumerate(data)]
        return [
            row._replace(values=self.align_axes(f"{name}[{i}]", row, [sample_axis]))
            if len(row.indexes or ()) == 1
            else row
            for i, row in enumerate(rows)
        ]

    def align_series(self, name: str, data: Any) -> Values:
        """Convert and align an argument that has a value for each series of this batch."""
        array = convert_argument(name, data)
        if array.indexes is None or isinstance(array.values, Ragged):
            return array.values
        if self.dims is not None and array.dims is not None:
            return self._broadcast_axes(name, array, self.match_axes(array, 0))
        ndim, rank = len(array.indexes), len(self.indexes)
        if not 0 < ndim <= rank:
            return array.values
        is_leading = ndim < rank and contains_labels(array.indexes[0], self.indexes[0])
        axes = range(ndim) if is_leading else range(rank - ndim, rank)
        return self._broadcast_axes(name, array, axes)


def has_labeled_rows(data: Any) -> bool:
    """Whether `data` is a list in which some series have labels of their own."""
    return isinstance(data, list | tuple) and any(library(row) in LABELED_LIBRARIES for row in data)


def align_rows(name: str, data: Any, y: Any) -> Any:
    """Align an argument with each series of a list y, which has labels of its own."""
    if isinstance(data, LabeledArray) or library(data) in LABELED_LIBRARIES:
        data = convert_argument(name, data)
        if len(data.indexes or ()) != 1:
            return data
        data = [data] * len(y)
    if not isinstance(data, list | tuple) or len(data) != len(y):
        return data
    rows = []
    for i, (row, series) in enumerate(zip(data, y, strict=True)):
        if isinstance(row, LabeledArray) or library(row) in LABELED_LIBRARIES:
            row = convert_argument(f"{name}[{i}]", row)
            if library(series) in LABELED_LIBRARIES:
                frame = Frame(f"y[{i}]", convert_argument(f"y[{i}]", series).indexes or ())
                row = row._replace(values=frame.align_axes(f"{name}[{i}]", row, [0]))
        rows.append(row)
    return rows
