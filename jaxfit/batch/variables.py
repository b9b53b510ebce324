"""A tuple of independent variables as one x, which has an axis for them at its end."""

from typing import Any

import numpy as np

from jaxfit.batch.arrays import Ragged, Values, apply, contents, load_values
from jaxfit.batch.narrowing import unmasked
from jaxfit.interop.conversion import convert_numbers
from jaxfit.interop.libraries import is_lazy
from jaxfit.numerics.floats import namespace


def _remove_mask(array: Values) -> Values:
    """Broadcasting drops a mask, which any chunk of a Dask array may have."""
    if is_lazy(array):
        dtype = array.dtype if array.dtype.kind == "f" else np.float64
        return apply(lambda chunk: unmasked(chunk, dtype), array)
    array = load_values(array)
    return unmasked(array, np.float64) if np.ma.isMaskedArray(array) else array


def stacked(variables: tuple[Any, ...], axis: int) -> Values:
    """`axis` is where the samples run, and so where a 1-D variable lies beside larger ones."""
    values = [convert_numbers(f"x[{i}]", variable) for i, variable in enumerate(variables)]
    lengths = [v.lengths if isinstance(v, Ragged) else None for v in values]
    if not all(np.array_equal(other, lengths[0]) for other in lengths):  # type: ignore[arg-type]
        raise ValueError("If one variable in x is ragged, all must be, with the same lengths.")
    arrays = [_remove_mask(contents(variable)) for variable in values]
    rank = max(1, *(array.ndim for array in arrays))
    after = (None,) * (rank - 1 - axis % rank)
    arrays = [array[(..., *after)] if array.ndim == 1 else array for array in arrays]
    xp = namespace(*arrays)
    try:
        x = xp.stack(xp.broadcast_arrays(*arrays), axis=-1)
    except ValueError:
        shapes = ", ".join(str(contents(v).shape) for v in values)
        raise ValueError(
            f"The variables in x have shapes {shapes}, which don't broadcast. Give each one value"
            " for each sample. A tuple holds several variables: give a single one as a list."
        ) from None
    return x if lengths[0] is None else Ragged(x, lengths[0])
