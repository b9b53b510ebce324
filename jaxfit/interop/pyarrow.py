"""Arrow arrays and tables, which have no row labels. Their results are NumPy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped, import-not-found]
import pyarrow.compute as pc  # type: ignore[import-untyped, import-not-found]

from jaxfit.interop.conversion import (
    LabeledArray,
    apply_mask,
    convert_column,
    split_rows,
    stack_columns,
)
from jaxfit.interop.time_zones import localize_keys

_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)


def _decode_dictionary(column: Any) -> Any:
    """`to_numpy` replaces the nulls of a dictionary array with one of its values."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _convert_to_numpy(column: Any) -> np.ndarray:
    if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
        filled = column.fill_null(pa.scalar(0).cast(column.type))
        return apply_mask(np.asarray(filled), np.asarray(column.is_null()))
    return np.asarray(column)


def _read_column(name: str, column: Any) -> LabeledArray:
    column = _decode_dictionary(column)
    if isinstance(column.type, _LIST_TYPES):
        lengths = np.asarray(pc.list_value_length(column.drop_null()), np.intp)
        items = _read_column(name, pc.list_flatten(column))
        return split_rows(name, items, lengths, np.asarray(column.is_null()))
    array = convert_column(name, _convert_to_numpy(column))
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return array._replace(zones=(getattr(column.type, "tz", None),))
    return array


def read_array(name: str, data: Any) -> LabeledArray:
    if not isinstance(data, pa.Table | pa.RecordBatch):
        return _read_column(name, data)
    keys = data.column_names
    columns = [_read_column(f"{name} (the column {key!r})", data[i]) for i, key in enumerate(keys)]
    return stack_columns(name, keys, columns)._replace(indexes=(None, np.array(keys)))


def split_key_columns(by: Any) -> list[tuple[Any, Any]]:
    if isinstance(by, pa.Table | pa.RecordBatch):
        return list(zip(by.column_names, by.columns, strict=True))
    return [(None, by)]


def read_keys(column: Any) -> LabeledArray:
    return LabeledArray(_decode_dictionary(column))


def factorize(key: Any) -> tuple[np.ndarray, np.ndarray]:
    keys = key.unique().drop_null().sort()
    keys = keys.filter(pc.invert(keys.is_null(nan_is_null=True)))
    codes = pc.index_in(key, keys).fill_null(-1)
    return np.asarray(codes), localize_keys(np.asarray(keys), getattr(key.type, "tz", None))
