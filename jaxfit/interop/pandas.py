"""Series and DataFrames, in and out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxfit.batch.arrays import fill_masked
from jaxfit.batch.grouping import factorize_dense, is_dense
from jaxfit.interop.conversion import LabeledArray, apply_mask, convert_column, stack_columns
from jaxfit.interop.labels import Dimension, Index, Labels, TupleIndex
from jaxfit.interop.libraries import adapter
from jaxfit.interop.time_zones import NAIVE


def _read_categorical(name: str, array: pd.Categorical) -> LabeledArray:
    gaps = array.codes < 0
    categories = _read_column(name, array.categories)
    if categories.nested or not len(array.categories):
        return _read_column(name, np.asarray(array))
    return categories._replace(values=apply_mask(categories.values[array.codes], gaps))


def _read_column(name: str, column: Any) -> LabeledArray:
    """Convert a Series, an Index or an extension array, without its own index."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        converted = convert_column(name, np.asarray(column))
        return converted._replace(zones=NAIVE) if dtype.kind == "M" else converted
    array = getattr(column, "array", column)
    if isinstance(dtype, pd.CategoricalDtype):
        return _read_categorical(name, array)
    if isinstance(dtype, pd.PeriodDtype):
        return _read_column(name, array.to_timestamp())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return LabeledArray(array.tz_convert(None).to_numpy(), zones=(dtype.tz,))
    if isinstance(array, pd.arrays.NumpyExtensionArray) and not isinstance(dtype, pd.StringDtype):
        return _read_column(name, array.to_numpy())
    if pd.api.types.is_string_dtype(dtype):
        raise TypeError(f"{name} holds text ({dtype}), not numbers. Drop it, or convert it first.")
    if isinstance(dtype, pd.ArrowDtype):
        return adapter("pyarrow").read_array(name, array.__arrow_array__())
    numpy_dtype = getattr(dtype, "numpy_dtype", np.dtype(object))
    if numpy_dtype.kind == "f":
        return LabeledArray(array.to_numpy(numpy_dtype, na_value=np.nan))
    if numpy_dtype.kind in "biu":
        values = array.to_numpy(numpy_dtype, na_value=numpy_dtype.type(0))
        return LabeledArray(apply_mask(values, array.isna()))
    return _read_column(name, np.asarray(column))


def _is_numeric_block(table: pd.DataFrame) -> bool:
    """Whether `to_numpy` keeps the gaps, which is much faster than converting each column."""
    empty = table.iloc[:0].to_numpy()
    # A read-only result is a view of one block, so nothing is cast. Listing the dtypes is slow.
    if empty.dtype.kind not in "biu" or not empty.flags.writeable:
        return empty.dtype.kind in "biuf"
    # pandas casts the gaps of categorical and sparse integers to the common integer dtype.
    return all(isinstance(dtype, np.dtype) for dtype in set(table.dtypes.tolist()))


def read_array(name: str, data: Any) -> LabeledArray:
    if not isinstance(data, pd.DataFrame):
        if isinstance(data, pd.Series) and isinstance(data.name, str):
            name = f"{name} (the column {data.name!r})"
        array = _read_column(name, data)
        index = create_index(data.index) if isinstance(data, pd.Series) else None
        return array._replace(indexes=(index, *(array.indexes or ())[1:]))
    indexes = create_index(data.index), create_index(data.columns)
    if _is_numeric_block(data) and (values := data.to_numpy()).dtype != object:
        return LabeledArray(values, indexes)
    columns = [_read_column(f"{name} (the column {key!r})", column) for key, column in data.items()]
    return stack_columns(name, data.columns, columns)._replace(indexes=indexes)


def create_index(labels: Any, copy: bool = False) -> pd.Index:
    """A new Index object, so that renaming it affects no other, in a dtype that pandas can hash."""
    dtype = labels.dtype
    if isinstance(dtype, np.dtype):
        if isinstance(labels, TupleIndex):
            return pd.MultiIndex.from_tuples(labels.tolist(), names=labels.names)
        if isinstance(labels, np.ndarray) and isinstance(next(iter(labels), None), tuple):
            return pd.Index(labels.tolist())
        labels = fill_masked(labels)
        if dtype.kind in "fV" and dtype.itemsize < 4:
            labels = labels.astype(np.float32)
        elif not dtype.isnative:
            labels = labels.astype(labels.dtype.newbyteorder("="))
    if isinstance(labels, pd.Index) and not copy:
        return labels.view()
    index = pd.Index(labels, copy=copy)
    return index.infer_objects() if isinstance(labels, np.ndarray) else index


def split_key_columns(by: Any) -> list[tuple[Any, Any]]:
    if isinstance(by, pd.DataFrame):
        return list(by.items())
    if isinstance(by, pd.MultiIndex):
        return [(name, by.get_level_values(level)) for level, name in enumerate(by.names)]
    return [(getattr(by, "name", None), by)]


def read_keys(column: Any) -> LabeledArray:
    index = create_index(column.index) if isinstance(column, pd.Series) else None
    return LabeledArray(create_index(column), (index,))


def factorize(key: pd.Index) -> tuple[np.ndarray, Index]:
    if isinstance(key.dtype, np.dtype) and key.dtype.kind == "i" and is_dense(key.to_numpy()):
        codes, keys = factorize_dense(key.to_numpy())
    else:
        codes, keys = key.factorize(sort=True)
    return codes, pd.Index(keys, name=key.name)


def combine_levels(levels: Sequence[Index]) -> pd.MultiIndex:
    indexes = map(create_index, levels)
    return pd.MultiIndex.from_arrays(
        [index.get_level_values(i) for index in indexes for i in range(index.nlevels)]
    )


def locate(index: pd.Index, key: Any) -> Any:
    """The position, or positions, of whatever `.loc` takes."""
    found = pd.Series(np.arange(len(index)), index).loc[key]
    return found.to_numpy() if isinstance(found, pd.Series) else int(found)


def localize_dates(values: Any, zone: Any) -> Any:
    """A flat array as it is, or if it holds dates in UTC, as those of `zone`."""
    if zone is None or values.dtype.kind != "M":
        return values
    return pd.DatetimeIndex(values).tz_localize("UTC").tz_convert(zone).array


def wrap_array(values: Any, indexes: Sequence[Index], zone: Any = None) -> Any:
    """A scalar, Series or DataFrame. An array with more axes stays as it is."""
    values = np.asarray(values)
    if values.ndim > 2:
        return values
    if values.ndim == 0:
        return localize_dates(values[None], zone)[0]
    axes = [None if index is None else create_index(index) for index in indexes]
    if values.ndim == 1:
        return pd.Series(localize_dates(values, zone), axes[0], copy=False)
    table = pd.DataFrame(values, *axes, copy=False)
    dated = zone is not None and values.dtype.kind == "M"
    return table.apply(lambda c: c.dt.tz_localize("UTC").dt.tz_convert(zone)) if dated else table


def wrap_field(labels: Labels, values: Any, axes: Sequence[Dimension]) -> Any:
    own = [None if axis.labels is None else pd.Index(axis.labels) for axis in axes]
    return wrap_array(values, [*labels.indexes, *own], labels.zone)


def table(labels: Labels, columns: dict[Any, np.ndarray]) -> pd.DataFrame:
    """One row for each series, from columns of the batch's shape."""
    levels = [
        pd.RangeIndex(size) if index is None else create_index(index)
        for index, size in zip(labels.indexes, labels.shape, strict=True)
    ]
    if labels.dims is not None:
        levels = [
            level if level.nlevels > 1 else level.rename(dim)
            for level, dim in zip(levels, labels.dims, strict=True)
        ]
    if len(levels) > 1:
        points = np.indices(labels.shape).reshape(len(levels), -1)
        levels = [combine_levels([level[at] for level, at in zip(levels, points, strict=True)])]
    flat = {
        name: localize_dates(column.reshape(-1), labels.zone) for name, column in columns.items()
    }
    return pd.DataFrame(flat, *levels)
