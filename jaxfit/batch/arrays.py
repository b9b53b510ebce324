"""Operations on converted arguments: NumPy, JAX and Dask arrays, ragged batches and files."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxfit.batch.ragged import Ragged
from jaxfit.batch.stored import Stored
from jaxfit.interop.libraries import is_lazy
from jaxfit.numerics.floats import AnyArray

Values = Any
"""A NumPy array, a JAX array or a `Ragged`; or one that is not yet read: Dask's, or a `Stored`."""


def is_gap(item: Any) -> bool:
    if item is None or item is np.ma.masked or type(item).__name__ == "NAType":
        return True
    return bool(item != item)


def load_values(values: Values) -> Values:
    """Read a Dask array or a file into memory. Unlike `np.asarray`, this keeps a mask."""
    if isinstance(values, Stored):
        return values[()]
    return np.asanyarray(values.compute()) if is_lazy(values) else values


def fill_masked(values: AnyArray) -> AnyArray:
    """Replace masked entries with NaT, False or NaN, for code that would drop the mask."""
    if not np.ma.isMaskedArray(values):
        return values
    if values.dtype.kind in "mM":
        return values.filled(np.array("NaT", values.dtype)[()])
    if values.dtype.kind == "b" or not values.mask.any():
        return values.filled(False)
    return values.astype(values.dtype if values.dtype.kind == "f" else np.float64).filled(np.nan)


def apply(function: Any, values: Values) -> Values:
    """An elementwise function of `values`."""
    if isinstance(values, Ragged):
        return replace(values, values=function(values.values))
    if is_lazy(values):
        return values.map_blocks(
            function, meta=function(np.zeros((0,) * values.ndim, values.dtype))
        )
    return function(values)


def contents(values: Values) -> AnyArray:
    return values.values if isinstance(values, Ragged) else values


def is_narrow(dtype: Any) -> bool:
    """Whether `dtype` is float32 or a shorter float."""
    return bool(dtype.itemsize <= 4 and dtype.kind not in "biu")


def exact_dtype(values: Values) -> np.dtype:
    """The dtype that a task is given `values` in. Wide integers stay whole, for timestamps."""
    dtype = values.dtype
    if dtype.kind in "iu" and dtype.itemsize >= 4:
        if isinstance(contents(values), jax.Array):
            return np.dtype(np.uint32 if dtype == np.uint32 else np.int64)
        data = contents(values)
        if dtype != np.uint64 or (
            isinstance(data, np.ndarray) and np.asarray(data).max(initial=0) < 2**63
        ):
            return np.dtype(np.int64)
    return np.dtype(np.float32 if is_narrow(dtype) else np.float64)
