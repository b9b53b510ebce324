"""What the series of a batch are called, and which kind of array its results are."""

import datetime
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxfit.interop.libraries import adapter, library
from jaxfit.interop.time_zones import TimeZones, convert_time

Index = Any
"""The labels along one axis: a pandas Index, a NumPy array, or None for an axis with none."""


class Dimension(NamedTuple):
    """An axis of a field, after those of the batch."""

    name: str
    labels: Sequence[Any] | None = None


class TupleIndex(np.ndarray):
    """Tuples of keys with the `names` of their levels: a MultiIndex that needs no pandas."""

    names: tuple[Hashable, ...] = ()

    def __array_finalize__(self, source: Any) -> None:
        self.names = getattr(source, "names", ())

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_tuple_index, (self.tolist(), self.names)


def _create_tuple_index(labels: Sequence[tuple[Any, ...]], names: Sequence[Hashable]) -> TupleIndex:
    index = np.fromiter(labels, object).view(TupleIndex)
    index.names = tuple(names)
    return index


def list_labels(index: Index) -> list[Any]:
    """As `tolist`, which would turn NumPy's nanosecond dates and durations into integers."""
    labels = index.tolist()
    is_time = isinstance(index, np.ndarray) and index.dtype.kind in "mM"
    return list(index) if is_time and any(isinstance(label, int) for label in labels) else labels


def copy_index(index: Index) -> Index:
    """A copy that the caller may rename or modify."""
    return (
        np.array(index)
        if isinstance(index, np.ndarray)
        else index
        if index is None
        else index.copy()
    )


def _get_level_names(index: Index) -> tuple[Hashable, ...]:
    return tuple(getattr(index, "names", ()))


def _have_moved_levels(a: Index, b: Index) -> bool:
    """Whether a level of one index is at another position in the other."""
    names, others = _get_level_names(a), _get_level_names(b)
    return len(names) == len(others) and any(
        name != other and any(n is not None and n in t for n, t in ((name, others), (other, names)))
        for name, other in zip(names, others, strict=True)
    )


def match_levels(index: Index, reference: Index) -> Index:
    """Reorder the levels of `index` to have the names of those of `reference`."""
    if not _have_moved_levels(index, reference):
        return index
    own_names, names = _get_level_names(index), _get_level_names(reference)
    if set(own_names) != set(names) or len(set(names)) < len(names):
        raise ValueError(
            f"The keys {list(own_names)} can't be matched by name with the keys {list(names)}."
            " Give both the same names, or pass NumPy arrays to pair them by position."
        )
    order = [own_names.index(name) for name in names]
    if library(index) == "pandas":
        return index.reorder_levels(order)
    return _create_tuple_index([tuple(label[i] for i in order) for label in index], names)


def have_same_labels(a: Index, b: Index) -> bool:
    """Whether both indexes have equal labels in the same order."""
    if a is b or a is None or b is None:
        return a is b
    if _have_moved_levels(a, b):
        return False
    if library(a) == library(b) == "pandas" and a.equals(b):
        return True
    return len(a) == len(b) and list_labels(a) == list_labels(b)


def _describe_index(index: Index) -> tuple[Any, ...]:
    """What distinguishes indexes with equal labels: names, dtypes, frequency and scalar types."""
    levels = getattr(index, "levels", [index])
    return (
        type(index),
        _get_level_names(index),
        [
            (
                str(level.dtype),
                getattr(level, "freq", None),
                list(getattr(level, "categories", ())),
                getattr(level, "ordered", None),
                (set(map(type, level.tolist())), _list_types(level[:1].tolist()))
                if level.dtype == object
                else None,
            )
            for level in levels
        ],
    )


def _list_types(label: Any) -> Any:
    if isinstance(label, list | tuple):
        return [_list_types(item) for item in label]
    return type(label), getattr(label, "tzinfo", None)


def _are_identical(a: Index, b: Index) -> bool:
    """Whether a result labeled with `a` cannot be told from one labeled with `b`."""
    return a is b or (have_same_labels(a, b) and _describe_index(a) == _describe_index(b))


def _normalize_label(label: Any) -> Any:
    """Make equal naive dates, and equal durations, hash alike whatever their type."""
    if isinstance(label, tuple):
        return tuple(map(_normalize_label, label))
    is_time = isinstance(label, datetime.date | datetime.timedelta)
    return convert_time(label) if is_time and getattr(label, "tzinfo", None) is None else label


def find_positions(index: Index, labels: Index) -> np.ndarray:
    """The position of each of `labels` in an index without duplicates, or -1.

    The levels of multi-level labels are matched by name.
    """
    labels = match_levels(labels, index)
    if "pandas" in (library(index), library(labels)):
        index, labels = map(adapter("pandas").create_index, (index, labels))
        if index.nlevels != labels.nlevels and min(index.nlevels, labels.nlevels) > 1:
            return np.full(len(labels), -1)
        return index.get_indexer(labels)
    if index.dtype.kind == labels.dtype.kind != "O":
        dtype = np.result_type(index, labels)
        index, labels = index.astype(dtype), labels.astype(dtype)
    known, queried = list_labels(index), list_labels(labels)
    if _list_types(known[:1]) != _list_types(queried[:1]):
        known, queried = (list(map(_normalize_label, items)) for items in (known, queried))
    positions = {label: i for i, label in enumerate(known)}
    return np.array([positions.get(label, -1) for label in queried], np.intp)


def combine_levels(levels: Sequence[Index], names: Sequence[Hashable] | None = None) -> Index:
    """One index whose labels are tuples, with an item from each of `levels`."""
    if any(library(level) == "pandas" for level in levels):
        index = adapter("pandas").combine_levels(levels)
        return index if names is None else index.set_names(list(names))
    labels = list(zip(*map(list_labels, levels), strict=True))
    return _create_tuple_index(labels, names or [None] * len(levels))


@dataclass(frozen=True, eq=False)
class Labels:
    """The static part of a labelled result. Equal ones share a compilation."""

    shape: tuple[int, ...]
    indexes: tuple[Index, ...]
    """One for each axis of the batch."""
    kind: str | None = None
    """"pandas" or "xarray", if results are their objects."""
    dims: tuple[Hashable, ...] | None = None
    """xarray's name for each axis of the batch, as `sample` is for that of the samples."""
    sample: Hashable = None
    coords: Any = None
    """A Dataset of all the coordinates that don't depend on the samples."""
    rows: int | None = None
    """After `by`, whose keys are the first index: the axis of y on which the rows ran."""
    variables: Index = None
    """The names of a regression's predictors."""
    zone: Any = None
    """The time zone of dates in results."""
    x_zones: TimeZones = ()

    def get_x_zones(self) -> TimeZones:
        """The time zones of x. A pickle from version 0.1 has only `zone`."""
        return self.x_zones or (() if self.zone is None else (self.zone,))

    def __hash__(self) -> int:
        return hash((self.shape, self.kind, self.dims, self.rows))

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Labels):
            return self is other
        own, others = (
            (a.shape, a.dims, a.kind, a.sample, a.rows, a.zone, a.get_x_zones(), a.coords is None)
            for a in (self, other)
        )
        return (
            own == others
            and all(map(_are_identical, self.indexes, other.indexes))
            and _are_identical(self.variables, other.variables)
            and (self.coords is None or adapter("xarray").are_identical(self.coords, other.coords))
        )

    def same_series(self, other: "Labels") -> bool:
        """Whether both name the same series, in the same order."""
        alike = (self.shape, self.dims) == (other.shape, other.dims)
        return alike and all(map(have_same_labels, self.indexes, other.indexes))

    def shared_with(self, others: Sequence["Labels"]) -> "Labels":
        """The labels of a choice among fits of the same series."""
        if not all(map(self.same_series, others)):
            raise ValueError(
                "The fits have different labels. select compares fits of the same data, with its"
                " series in the same order."
            )
        alike = all(have_same_labels(self.variables, other.variables) for other in others)
        return self if alike else replace(self, variables=None)

    def for_shape(self, shape: tuple[int, ...]) -> "Labels":
        """These labels, or what is left of them once `vmap` or an index has reshaped the batch."""
        return self if shape == self.shape else self.unnamed(shape)

    def unnamed(self, shape: tuple[int, ...]) -> "Labels":
        """What holds for any batch of these series, whatever their order."""
        return Labels(
            shape,
            (None,) * len(shape),
            variables=self.variables,
            zone=self.zone,
            x_zones=self.x_zones,
        )

    def wrap(self, values: Any, axes: Sequence[Dimension] = ()) -> Any:
        """An array that leads with the batch's axes, as the kind that the caller gave."""
        if self.kind is None:
            return values
        extra = values.ndim - len(self.shape)
        unnamed = [Dimension("term" if i == 0 else f"term_{i + 1}") for i in range(extra)]
        return adapter(self.kind).wrap_field(self, values, [*axes, *unnamed[len(axes) :]][:extra])

    def take(self, picks: Sequence[Any]) -> "Labels":
        """The labels after an integer, a slice or an array of positions on each axis."""
        kept = [axis for axis, pick in enumerate(picks) if not isinstance(pick, int)]
        dims, coords = self.dims, self.coords
        if dims is not None:
            coords = coords.isel(dict(zip(dims, picks, strict=True)), missing_dims="ignore")
            dims = tuple(dims[axis] for axis in kept)
        return replace(
            self,
            shape=tuple(np.broadcast_to(0, self.shape[a])[picks[a]].size for a in kept),
            indexes=tuple(
                None if self.indexes[a] is None else self.indexes[a][picks[a]] for a in kept
            ),
            dims=dims,
            coords=coords,
            rows=self.rows if 0 in kept else None,
        )

    def gather(self, points: Sequence[np.ndarray]) -> "Labels":
        """The labels of single series, given by their position on every axis, along one axis."""
        levels = [
            at if index is None else index[at]
            for index, at in zip(self.indexes, points, strict=True)
        ]
        labels = replace(self, shape=points[0].shape, indexes=(combine_levels(levels),), rows=None)
        return labels if self.dims is None else adapter("xarray").gathered(labels, points)
