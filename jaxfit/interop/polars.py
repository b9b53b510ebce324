"""Columns and tables of polars, which have no row labels. Their results are NumPy arrays."""

from typing import Any

import numpy as np
import polars as pl

from jaxfit.interop.conversion import (
    LabeledArray,
    apply_mask,
    convert_column,
    split_rows,
    stack_columns,
)
from jaxfit.interop.time_zones import localize_keys


def _read_column(name: str, column: pl.Series) -> LabeledArray:
    name = f"{name} (the column {column.name!r})" if column.name else name
    dtype = column.dtype
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        raise TypeError(f"{name} holds text, not numbers. Drop it, or convert it first.")
    if isinstance(dtype, pl.Struct):
        return read_array(name, column.struct.unnest())
    if isinstance(dtype, pl.List | pl.Array):
        rows = column.drop_nulls().rename("")
        lengths = rows.list.len() if isinstance(dtype, pl.List) else rows.arr.len()
        items = _read_column(name, rows.explode(empty_as_null=False))
        missing = column.is_null().to_numpy()
        return split_rows(name, items, lengths.to_numpy().astype(np.intp), missing)
    if isinstance(dtype, pl.Int128 | pl.UInt128):
        column = column.cast(pl.Float64)
    if column.has_nulls() and (column.dtype.is_integer() or dtype == pl.Boolean):
        filled = column.fill_null(strategy="zero").to_numpy()
        return LabeledArray(apply_mask(filled, column.is_null().to_numpy()), (None,))
    array = convert_column(name, column.to_numpy())
    if isinstance(dtype, pl.Datetime | pl.Date):
        return array._replace(zones=(getattr(dtype, "time_zone", None),))
    return array


def read_array(name: str, data: pl.Series | pl.DataFrame) -> LabeledArray:
    if isinstance(data, pl.Series):
        return _read_column(name, data)
    columns = [_read_column(name, column) for column in data]
    indexes = None, np.array(data.columns)
    return stack_columns(name, data.columns, columns)._replace(indexes=indexes)


def split_key_columns(by: pl.Series | pl.DataFrame) -> list[tuple[Any, Any]]:
    if isinstance(by, pl.Series):
        by = by.struct.unnest() if isinstance(by.dtype, pl.Struct) else [by]
    return [(column.name or None, column) for column in by]


def read_keys(column: pl.Series) -> LabeledArray:
    return LabeledArray(column)


def factorize(key: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    keys = key.unique().drop_nulls().sort()
    keys = keys.drop_nans() if key.dtype.is_float() else keys
    codes = key.replace_strict(keys, pl.int_range(len(keys), eager=True), default=-1)
    return codes.to_numpy(), localize_keys(keys.to_numpy(), getattr(key.dtype, "time_zone", None))
