"""Running sums, block sums and shifts along the samples."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.numerics.matrices import product
from jaxfit.numerics.sums import once

_RUN = 16


def running_sum(terms: Array) -> Array:
    """`jnp.cumsum` of floats, as products with a small triangle: several times faster on a CPU."""
    n = len(terms)
    if n <= _RUN:
        return product(terms, jnp.tri(n, dtype=terms.dtype).T)
    runs = product(
        jnp.pad(terms, (0, -n % _RUN)).reshape(-1, _RUN), jnp.tri(_RUN, dtype=terms.dtype).T
    )
    before = running_sum(jnp.pad(runs[:-1, -1], (1, 0)))
    return (runs + before[:, None]).ravel()[:n]


def running_integral(y: Array, before: Array, after: Array) -> Array:
    """By the trapezoid rule, given each sample's distance from its neighbours, or 0 at an end."""
    return (running_sum((before + after) * y) - after * y) / 2


def shift_left(values: Array, lag: int) -> Array:
    """The value `lag` samples later along the last axis, or 0 past the end."""
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, lag)])[..., lag:]


def filter_backward(values: Array, rho: Array) -> Array:
    """Σ ρʲ·valuesᵢ₊ⱼ over j ≥ 0, for each i on the last axis of (k, n) `values`.

    Each chunk is multiplied by a Toeplitz matrix. What later chunks add is the same filter again,
    over the first entry of each. A single chunk is filtered by recursive doubling.
    """
    (row_count, n), size = values.shape, _RUN
    if n <= size:
        for bit in range((n - 1).bit_length()):
            values += rho ** (1 << bit) * shift_left(values, 1 << bit)
        return values
    lags = np.subtract.outer(np.arange(size), np.arange(size))
    toeplitz = once(jnp.where(lags >= 0, _compute_powers(rho, np.abs(lags)), 0))
    chunks = product(jnp.pad(values, ((0, 0), (0, -n % size))).reshape(-1, size), toeplitz)
    following = shift_left(filter_backward(chunks[:, 0].reshape(row_count, -1), rho**size), 1)
    chunks += following.reshape(-1, 1) * once(_compute_powers(rho, size - np.arange(size)))[None]
    return chunks.reshape(row_count, -1)[:, :n]


def _compute_powers(base: Array, exponents: np.ndarray) -> Array:
    """By repeated squaring, which unlike `pow` is vectorized and differentiable at 0."""
    powers = jnp.ones(exponents.shape, base.dtype)
    for bit in range(int(exponents.max()).bit_length()):
        powers *= jnp.where(exponents >> bit & 1, base ** (1 << bit), 1)
    return powers


def sum_blocks(terms: Array, edges: Array) -> Array:
    """The sums of (k, n) `terms` between consecutive indices in `edges`, without a scatter.

    The prefix sum at an edge is that of the whole chunks before it, plus a part of one chunk.
    """
    row_count, n = terms.shape
    chunk_size = 1 << (n.bit_length() - 1) // 2
    chunks = jnp.pad(terms, ((0, 0), (0, -n % chunk_size))).reshape(row_count, -1, chunk_size)
    chunk_index = jnp.minimum(edges // chunk_size, chunks.shape[1] - 1)
    preceding = jnp.arange(chunks.shape[1])[:, None] < chunk_index[None, :]
    inside = jnp.arange(chunk_size)[None, :] < (edges - chunk_index * chunk_size)[:, None]
    whole = product(chunks.sum(axis=-1), preceding.astype(terms.dtype))
    partial = jnp.where(inside[None], chunks[:, chunk_index], 0).sum(axis=-1)
    return jnp.diff(whole + partial, axis=-1)
