"""The one conversion of a user's argument to an array, with its masks, labels and time zones."""

import datetime
import numbers
import reprlib
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.arrays import Values, contents, fill_masked, is_gap, load_values
from jaxfit.batch.ragged import Ragged
from jaxfit.batch.stored import Stored
from jaxfit.interop.labels import Index
from jaxfit.interop.libraries import (
    LABELED_LIBRARIES,
    adapter,
    check_array_like,
    is_lazy,
    library,
)
from jaxfit.interop.time_zones import TimeZones, check_zones, convert_time, merge_zones, parse_date
from jaxfit.numerics.floats import namespace

_NUMBER_TYPES = (int, float, np.number)
_DATE_TYPES = (datetime.date, np.datetime64)
_DURATION_TYPES = (datetime.timedelta, np.timedelta64)
_DATES_TO_NUMBERS = "as in (dates - dates.min()) / np.timedelta64(1, 'D')"


class LabeledArray(NamedTuple):
    """A converted argument."""

    values: Values
    """Real numbers, booleans, durations, or dates in UTC. A gap is NaN, NaT or a masked entry."""
    indexes: tuple[Index, ...] | None = None
    """The labels of the leading axes of `values`; None unless the argument is a table or cube."""
    dims: tuple[Hashable, ...] | None = None
    coords: Any = None
    """The DataArray itself, for its coordinates."""
    zones: TimeZones = ()
    nested: bool = False
    """Whether it is a column of lists, in which each row is a series."""


def convert_argument(name: str, data: Any, *, stream: bool = False) -> LabeledArray:
    """Convert any supported input, without copying an array. `name` is for error messages.

    With `stream`, a batch on disk stays there, as a `Stored`.
    """
    if type(data) is np.ndarray and data.dtype.kind in "biufmM":
        return LabeledArray(data)
    if isinstance(data, LabeledArray):
        return data
    if isinstance(data, Ragged | Stored):
        return LabeledArray(data)
    if isinstance(data, list | tuple | deque):
        return _convert_sequence(name, list(data))
    if (source := library(data)) in LABELED_LIBRARIES:
        return adapter(source).read_array(name, data)
    values = _read_unlabeled(name, data, stream)
    if values.dtype == object:
        return _convert_objects(name, load_values(values))
    if values.dtype.kind == "c":
        raise TypeError(
            f"{name} is complex ({values.dtype}), and only real data can be fitted."
            " Fit the real and imaginary parts as two series."
        )
    if values.dtype.kind not in "biufmM" and not jnp.issubdtype(values.dtype, jnp.floating):
        found = "text" if values.dtype.kind in "SUT" else "records"
        raise TypeError(
            f"{name} holds {found} ({values.dtype}), not numbers. Convert it first, for example"
            " with .astype(float), or for dates .astype('datetime64[s]')."
        )
    return LabeledArray(values)


def convert_column(name: str, column: np.ndarray) -> LabeledArray:
    """Convert the NumPy form of a table's column, whose items may be lists."""
    array = convert_argument(name, column)
    ndim = contents(array.values).ndim + isinstance(array.values, Ragged)
    return array._replace(indexes=(None,) * ndim, nested=ndim > 1)


def convert_numbers(name: str, data: Any) -> Values:
    """The values of an argument that cannot hold dates."""
    values = convert_argument(name, data).values
    if values.dtype.kind in "mM":
        raise TypeError(
            f"{name} holds dates or durations ({values.dtype}), but must hold numbers. Convert"
            f" them, {_DATES_TO_NUMBERS}."
        )
    return values


def convert_times(name: str, data: Any, zones: TimeZones, *, stream: bool = False) -> LabeledArray:
    """Convert positions on an x axis of dates in `zones`. Text is parsed in those zones."""
    if isinstance(data, str):
        date, own_zones = parse_date(name, data, zones)
        data = LabeledArray(np.asarray(date), zones=own_zones)
    elif isinstance(data, list | tuple) and any(isinstance(item, str) for item in data):
        data = [convert_times(name, item, zones) for item in data]
    array = convert_argument(name, data, stream=stream)
    check_zones(name, array.zones, zones)
    return array


def convert_keys(data: Any) -> LabeledArray:
    """Convert one key column of `by`, which may hold any sortable type.

    pandas and polars keys stay in their library, whose factorization is faster than NumPy's.
    """
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(data)):
        raise TypeError(
            "by can't be traced, since it decides the shape of the result. Close over the keys,"
            " rather than passing them as an argument of the transformed function."
        )
    if (source := library(data)) in LABELED_LIBRARIES:
        return adapter(source).read_keys(data)
    if isinstance(data, list | tuple | deque):
        types = set(map(type, data))
        if len(types) > 1 or type(np.ma.masked) in types:
            # NumPy would coerce 1 and NaN beside text to text.
            keys = [None if key is np.ma.masked else key for key in data]
            return LabeledArray(_create_object_array(keys))
    return LabeledArray(np.asanyarray(load_values(_read_unlabeled("by", data, stream=False))))


def _read_unlabeled(name: str, data: Any, stream: bool) -> Values:
    """An array of any dtype, with its mask."""
    if isinstance(data, jax.Array):
        return data
    if is_lazy(data):
        if np.isnan(data.shape).any():
            raise ValueError(
                f"{name} is a Dask array of unknown shape {data.shape}. Call its"
                " compute_chunk_sizes()."
            )
        return data
    if isinstance(data, np.memmap) or library(data) == "zarr":
        stored = Stored.from_source(data)
        is_batch = data.ndim > 1 and data.size and data.dtype.kind in "biuf"
        return stored if stream and is_batch else stored[()]
    check_array_like(name, data)
    # `asarray` would drop the mask that `__array__` returns, as that of a netCDF4 variable does.
    array = np.asanyarray(data)
    return array if np.ma.isMaskedArray(array) else np.asarray(array)


def _create_object_array(items: Sequence[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def _is_array(item: Any) -> bool:
    """Whether an item of a sequence is an array, possibly 0-D, and not a plain scalar."""
    if isinstance(item, np.generic) or item is np.ma.masked:
        return False
    return (
        isinstance(item, list | tuple | range | deque)
        or hasattr(item, "ndim")
        or bool(library(item))
    )


def _convert_sequence(name: str, items: list[Any]) -> LabeledArray:
    examples = dict(zip(map(type, items), items, strict=True))
    if any(map(_is_array, examples.values())):
        return _stack_rows(name, [convert_argument(name, item) for item in items])
    if all(issubclass(cls, _NUMBER_TYPES) and cls is not np.timedelta64 for cls in examples):
        values = np.array(items)
        # A NaN among integer timestamps would round them to floats.
        if len(examples) < 2 or not (np.abs(values) > 2**53).any():
            return convert_argument(name, values)
    elif len(examples) == 1 and items[0] is not np.ma.masked:
        return convert_argument(name, np.array(items))
    # NumPy would coerce other mixtures, such as dates and durations, to one type.
    return _convert_objects(name, _create_object_array(items))


def _convert_objects(name: str, objects: np.ndarray) -> LabeledArray:
    """Convert an array of Python objects: numbers, dates, durations, or a list per series."""
    objects = np.where(np.ma.getmaskarray(objects), np.array(None), objects)
    examples = dict(zip(map(type, objects.flat), objects.flat, strict=True))
    if objects.ndim == 1 and any(map(_is_array, examples.values())):
        missing = np.array([not _is_array(item) and is_gap(item) for item in objects])
        rows = _stack_rows(name, [convert_argument(name, item) for item in objects[~missing]])
        return rows._replace(values=insert_missing_rows(rows.values, missing))

    gaps = np.fromiter(map(is_gap, objects.flat), bool, objects.size).reshape(objects.shape)
    items = objects[~gaps].tolist()
    types = set(map(type, items))
    zones: TimeZones = ()
    if items and any(
        all(issubclass(cls, time_types) for cls in types)
        for time_types in (_DATE_TYPES, _DURATION_TYPES)
    ):
        present = np.array([convert_time(item) for item in items])
        dates = (item for item in items if isinstance(item, datetime.date))
        zones = merge_zones(name, (getattr(date, "tzinfo", None) for date in dates))
    else:
        for item in items:
            if isinstance(item, _DATE_TYPES + _DURATION_TYPES):
                hint = f"Convert dates to numbers, {_DATES_TO_NUMBERS}"
            elif not isinstance(item, numbers.Number | np.bool_):
                hint = "Convert it first"
            else:
                continue
            raise TypeError(
                f"{name} must hold only numbers or only dates, but holds {reprlib.repr(item)}, a"
                f" {type(item).__name__}. {hint}; None or NaN marks a gap."
            )
        present = np.array(items)
        present = present.astype(float) if present.dtype == object else present
    values = np.zeros(objects.shape, present.dtype)
    values[~gaps] = present
    return convert_argument(name, apply_mask(values, gaps))._replace(zones=zones)


def apply_mask(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Mask `gaps`, if there are any. NaN would round integer timestamps to floats."""
    return np.ma.masked_array(values, gaps) if gaps.any() else values


def _has_values(array: Values) -> bool:
    return bool(array.size) and not (np.ma.isMaskedArray(array) and array.mask.all())


def _unify_dtypes(name: str, arrays: list[Values]) -> list[Values]:
    """Give each empty or fully masked array, which has no dtype of its own, that of the others."""
    populated = [_has_values(array) for array in arrays]
    dtypes = [array.dtype for array, flag in zip(arrays, populated, strict=True) if flag]
    dtypes = dtypes or [array.dtype for array in arrays if array.dtype.kind in "mM"]
    if len({dtype.kind if dtype.kind in "mM" else "f" for dtype in dtypes}) > 1:
        raise TypeError(
            f"{name} mixes dates, durations and numbers. Give all its series one type, or convert"
            f" the dates to numbers, {_DATES_TO_NUMBERS}."
        )
    if not dtypes:
        return arrays
    return [
        array if flag else apply_mask(np.zeros(array.shape, dtypes[0]), np.ones(array.shape, bool))
        for array, flag in zip(arrays, populated, strict=True)
    ]


def _stack_rows(name: str, rows: Sequence[LabeledArray]) -> LabeledArray:
    """Stack rows along a new first axis, or join them as a ragged batch if their lengths differ."""
    arrays = [row.values for row in rows]
    if any(isinstance(array, Ragged) for array in arrays) or (
        len({(array.ndim, array.shape[1:]) for array in arrays}) > 1
    ):
        raise ValueError(
            f"{name} mixes shapes that are neither one array nor a ragged batch."
            " A ragged batch is a flat list with one array for each series."
        )
    is_ragged = len({array.shape for array in arrays}) > 1
    if is_ragged or not arrays[0].ndim or not all(map(is_lazy, arrays)):
        arrays = [load_values(array) for array in arrays]
    arrays = _unify_dtypes(name, arrays)
    xp: Any = namespace(*arrays)
    if xp is not np:
        arrays = [fill_masked(array) for array in arrays]
    elif any(map(np.ma.isMaskedArray, arrays)):
        xp = np.ma
    zones = merge_zones(name, (zone for row in rows for zone in row.zones))
    if not is_ragged:
        return LabeledArray(xp.stack(arrays), zones=zones)
    lengths = np.array([len(array) for array in arrays])
    return LabeledArray(Ragged(xp.concatenate(arrays), lengths), zones=zones)


def stack_columns(name: str, keys: Sequence[Any], columns: Sequence[LabeledArray]) -> LabeledArray:
    """Stack the columns of a table as (rows, columns)."""
    if not columns:
        return LabeledArray(np.empty((0, 0)))
    nested = [column.nested or column.values.ndim > 1 for column in columns]
    if any(nested):
        key = keys[nested.index(True)]
        raise TypeError(
            f"{name} holds several values in each row of its column {key!r}. Pass that column"
            f" alone, as in table[{key!r}]."
        )
    is_time = [column.values.dtype.kind in "mM" for column in columns]
    if any(is_time) and not all(is_time):
        raise TypeError(
            f"{name} holds dates in its column {keys[is_time.index(True)]!r}, beside numbers."
            f" Drop that column, or convert it to numbers, {_DATES_TO_NUMBERS}."
        )
    stacked = _stack_rows(name, columns)
    return stacked._replace(values=stacked.values.T)


def split_rows(
    name: str, items: LabeledArray, lengths: np.ndarray, missing: np.ndarray
) -> LabeledArray:
    """Build a nested column from its flattened `items` and the `lengths` of its non-null rows."""
    values = items.values
    if isinstance(values, Ragged):
        raise ValueError(f"{name} holds lists of lists of unequal length. Flatten one level.")
    if (lengths == lengths[:1]).all():
        values = values.reshape(len(lengths), int(lengths.max(initial=0)), *values.shape[1:])
    else:
        values = Ragged(values, lengths)
    indexes = (None, *(items.indexes or (None,)))
    return LabeledArray(
        insert_missing_rows(values, missing), indexes, zones=items.zones, nested=True
    )


def insert_missing_rows(values: Values, missing: np.ndarray) -> Values:
    """Insert a series with no samples wherever `missing` is true."""
    if not missing.any():
        return values
    if isinstance(values, Ragged):
        lengths = np.zeros(len(missing), np.intp)
        lengths[~missing] = values.lengths
        return Ragged(values.values, lengths)
    result = np.ma.masked_array(np.zeros((len(missing), *values.shape[1:]), values.dtype), True)
    result[~missing] = values
    return result
