"""Mapping a function over the series of a traced batch, whole or in blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.host import CPU_BLOCK
from jaxfit.batch.sharding import varying_like

# Below, `arrays` are the flattened arguments. Each leads with one axis over the series, which
# has length 1 if they all share it.


def count_series(arrays: Sequence[Array]) -> int:
    return next((len(array) for array in arrays if len(array) != 1), 1)


def longest(arrays: Sequence[Array]) -> int:
    return max(array.shape[-1] for array in arrays if array.ndim > 1)


def map_whole(function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
    if count_series(arrays) == 1:
        return jax.vmap(function)(*arrays)
    axes = tuple(None if len(array) == 1 else 0 for array in arrays)
    return jax.vmap(function, axes)(*(a[0] if len(a) == 1 else a for a in arrays))


def _block_size(arrays: Sequence[Array], cost: int) -> int:
    """One CPU takes the series in blocks that fit its cache, and any other device all at once."""
    series = count_series(arrays)
    blocks = min(series, -(-series * longest(arrays) * cost // CPU_BLOCK))
    whole = blocks <= 1 or jax.default_backend() != "cpu" or jax.device_count() > 1
    return series if whole else -(-series // blocks)


def map_smoothly(function: Callable[..., Any], arrays: Sequence[Array], cost: int) -> Any:
    """`map_whole` in blocks, whose reverse derivative computes each block again and stores none."""
    series, size = count_series(arrays), _block_size(arrays, cost)
    if size == series:
        return map_whole(function, arrays)
    size = next((s for s in range(size, size // 2, -1) if series % s == 0), size)

    def folded(array: Array) -> Array:
        padding = jnp.broadcast_to(array[-1], (-series % size, *array.shape[1:]))
        return jnp.concatenate([array, padding]).reshape(-(-series // size), size, *array.shape[1:])

    def block(own: list[Array | None]) -> Any:
        return map_whole(
            function, [a if b is None else b for a, b in zip(arrays, own, strict=True)]
        )

    blocks = [None if len(array) == 1 else folded(array) for array in arrays]
    outputs = lax.map(jax.checkpoint(block, prevent_cse=False), blocks)
    return jax.tree.map(lambda a: a.reshape(len(a) * size, *a.shape[2:])[:series], outputs)


def in_blocks(
    function: Callable[[Callable[[], list[Array]]], Any],
    arrays: Sequence[Array],
    cost: Callable[[int], int],
) -> Any:
    """`function` over the series, in blocks.

    `function` is given a way to read its block, so that a branch that is not taken reads nothing.
    """
    series, size = count_series(arrays), _block_size(arrays, cost(longest(arrays)))
    if size == series:
        return function(lambda: list(arrays))

    def block(start: Any) -> Any:
        # A last block that would overrun is moved back, by the slice and the update alike.
        return function(
            lambda: [a if len(a) == 1 else lax.dynamic_slice_in_dim(a, start, size) for a in arrays]
        )

    def store(i: Array, outputs: Any) -> Any:
        update = partial(lax.dynamic_update_slice_in_dim, start_index=i * size, axis=0)
        return jax.tree.map(update, outputs, block(i * size))

    shapes = jax.eval_shape(block, 0)
    empty = jax.tree.map(lambda s: jnp.zeros((series, *s.shape[1:]), s.dtype), shapes)
    return lax.fori_loop(0, -(-series // size), store, varying_like(arrays, empty))
