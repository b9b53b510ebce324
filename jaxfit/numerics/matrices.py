"""Products of the small matrices that each series has.

Small ones are worked entry by entry. Under `vmap` each entry is then a vector over the series,
which XLA compiles to SIMD code; a loop over an axis of length four is five times slower.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.numerics.floats import power_of_two, sqrt

SMALL = 6
"""Up to this size, sums are written out term by term."""


def is_small(*arrays: Array) -> bool:
    return all(0 < size <= SMALL for array in arrays for size in array.shape)


def entries(array: Array, axis: int = 0) -> Any:
    """The scalars of an array, in nested lists. XLA cancels this against `assemble`."""
    if axis == array.ndim:
        return lax.reshape(array, ())
    pieces = (lax.slice_in_dim(array, i, i + 1, axis=axis) for i in range(array.shape[axis]))
    return [entries(piece, axis + 1) for piece in pieces]


def assemble(nested: Any, axis: int = 0) -> Array:
    """The array whose `entries` are `nested`."""
    if not isinstance(nested, list | tuple):
        return lax.reshape(nested, (1,) * axis)
    return lax.concatenate([assemble(item, axis + 1) for item in nested], axis)


def dot(a: Any, b: Any) -> Array:
    """The inner product of two lists of entries, over the length of the shorter."""
    return functools.reduce(lax.add, map(lax.mul, a, b))


def product(a: Array, b: Array) -> Array:
    """`a @ b` for vectors and matrices, never in a GPU's reduced precision."""
    if not is_small(a, b):
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
    left, right = entries(a), entries(b)

    def times(row: list[Array]) -> Any:
        return dot(row, right) if b.ndim == 1 else [dot(row, c) for c in zip(*right, strict=True)]

    return assemble(times(left) if a.ndim == 1 else [times(row) for row in left])


def each(function: Callable[..., Array], *arrays: Array) -> Array:
    """An elementwise function of arrays of one shape."""
    if not is_small(*arrays):
        return function(*arrays)
    return assemble(jax.tree.map(function, *map(entries, arrays)))


def norm(vectors: Array) -> Array:
    """Euclidean lengths along the last axis, also where squares overflow or underflow."""
    if not is_small(vectors):
        scale = power_of_two(jnp.abs(vectors).max(axis=-1, initial=0))
        return sqrt(jnp.sum((vectors / scale[..., None]) ** 2, axis=-1)) * scale
    rows = entries(vectors)
    return length(rows) if vectors.ndim == 1 else assemble([length(row) for row in rows])


def length(components: list[Array]) -> Array:
    """As `norm`, of a list of components."""
    scale = power_of_two(functools.reduce(lax.max, map(lax.abs, components)))
    inverse = 1 / scale
    scaled = [lax.mul(component, inverse) for component in components]
    return sqrt(dot(scaled, scaled)) * scale
