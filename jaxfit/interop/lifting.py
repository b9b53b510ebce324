"""Applying a function of NumPy or JAX arrays to a batch of tensors, or of Dask arrays."""

from collections.abc import Callable
from typing import Any

import jax

from jaxfit.interop.dlpack import through
from jaxfit.interop.libraries import adapter, is_lazy


def lift(function: Callable[..., Any], rank: int, *arguments: Any, smooth: bool = True) -> Any:
    """`function` of pytrees whose arrays lead with the `rank` axes of a batch, as its outputs do.

    It must treat each series on its own, and reach its arrays only through its arguments.
    """
    if any(map(is_lazy, jax.tree.leaves(arguments))):
        return adapter("dask").blockwise(function, rank, *arguments)
    return through(function, *arguments, smooth=smooth)
