"""The rows of a long table, grouped by their keys."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfit.batch.arrays import is_gap
from jaxfit.interop.labels import Index, combine_levels
from jaxfit.interop.libraries import LABELED_LIBRARIES, adapter, library
from jaxfit.numerics.floats import AnyArray, namespace


@dataclass(frozen=True)
class Groups:
    order: np.ndarray
    """The rows, group by group, without those that are in none."""
    lengths: np.ndarray
    rows: int

    @classmethod
    def of(cls, codes: np.ndarray, count: int) -> "Groups":
        """From each row's group, or -1."""
        # With the row in its low bits, a plain sort is stable, and much faster than an argsort.
        bits = len(codes).bit_length()
        packed = np.left_shift(codes, bits, dtype=np.int64)
        packed |= np.arange(len(codes))
        packed.sort()
        ends = np.searchsorted(packed, np.arange(count + 1) << bits)
        packed &= (1 << bits) - 1
        return cls(packed[ends[0] :], np.diff(ends), len(codes))

    def restore(self, values: AnyArray) -> AnyArray:
        """Values that are in `order` back in the table's, with NaN for a row in no group."""
        places = np.full(self.rows, len(self.order))
        places[self.order] = np.arange(len(self.order))
        xp = namespace(values)
        return xp.concatenate([values, xp.full((1, *values.shape[1:]), np.nan, values.dtype)])[
            places
        ]


def split_key_columns(by: Any, row_count: int) -> list[tuple[Hashable, Any]]:
    """The name (or None) and data of each key in `by`: a column, or a table or list of them."""
    if (source := library(by)) in LABELED_LIBRARIES:
        return adapter(source).split_key_columns(by)
    if isinstance(by, np.ndarray) and by.dtype.names:
        return [(name, by[name]) for name in by.dtype.names]
    if not isinstance(by, list | tuple) or not by:
        return [(None, by)]
    if len(by) == row_count and all(isinstance(key, tuple) for key in by):
        names = getattr(by[0], "_fields", [None] * len(by[0]))
        return list(zip(names, map(list, zip(*by, strict=True)), strict=True))
    is_array = library(by[0]) is not None or bool(getattr(by[0], "ndim", False))
    if is_array or isinstance(by[0], list | tuple | range):
        return [
            pair
            for column in by
            for pair in (split_key_columns(column, -1) if library(column) else [(None, column)])
        ]
    return [(None, by)]


def _factorize_objects(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    items = key.tolist()
    try:
        keys = sorted(item for item in set(items) if not is_gap(item))
    except TypeError as error:
        raise TypeError(f"The keys in by can't be sorted: {error}. Give them one type.") from None
    known = {item: i for i, item in enumerate(keys)}
    return np.array([known.get(item, -1) for item in items], np.intp), np.fromiter(keys, object)


def is_dense(key: np.ndarray) -> bool:
    """Whether the keys are integers so close together that counting them beats sorting them."""
    return key.dtype.kind == "i" and key.size > 0 and int(key.max()) - int(key.min()) <= key.size


def factorize_dense(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low = key.min()
    offsets = np.subtract(key, low, dtype=np.intp)
    present = np.bincount(offsets) > 0
    codes = offsets if present.all() else (np.cumsum(present) - 1).take(offsets)
    return codes, (np.flatnonzero(present) + low).astype(key.dtype)


def _factorize_array(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if np.ma.isMaskedArray(key):
        present, codes = ~np.ma.getmaskarray(key), np.full(len(key), -1)
        codes[present], keys = _factorize_array(np.ma.getdata(key)[present])
        return codes, keys
    key = key if key.dtype.isnative else key.astype(key.dtype.newbyteorder())
    if is_dense(key):
        return factorize_dense(key)
    if key.dtype == object:
        return _factorize_objects(key)
    keys = np.unique(key)
    keys = keys[keys == keys]
    return np.where(key == key, np.searchsorted(keys, key), -1), keys


def _factorize_column(key: Any, row_count: int) -> tuple[np.ndarray, Index]:
    """Each row's position among the sorted keys, or -1 if its key is missing, and those keys."""
    source = library(key)
    shape = key.shape if source is None else (len(key),)
    if shape != (row_count,):
        raise ValueError(
            f"by has shape {shape}, but must hold one key for each of the {row_count} rows."
            ' Give the column itself, as in by=table["sensor"], or a list of columns.'
        )
    return _factorize_array(key) if source is None else adapter(source).factorize(key)


def factorize_columns(
    columns: Sequence[Any], names: Sequence[Hashable], row_count: int
) -> tuple[np.ndarray, Index]:
    """As `_factorize_column`, for the combinations of keys that occur."""
    codes, keys = _factorize_column(columns[0], row_count)
    levels = [keys]
    for column in columns[1:]:
        inner, keys = _factorize_column(column, row_count)
        pairs = np.where((codes < 0) | (inner < 0), -1, codes.astype(np.int64) * len(keys) + inner)
        codes, found = _factorize_array(pairs)
        if found.size and found[0] < 0:
            codes, found = codes - 1, found[1:]
        outer, inner = np.divmod(found, max(len(keys), 1))
        levels = [*(level[outer] for level in levels), keys[inner]]
    return codes, levels[0] if len(levels) == 1 else combine_levels(levels, names)
