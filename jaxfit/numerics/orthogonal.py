"""Orthogonalising columns that may be nearly, or exactly, dependent."""

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.numerics.floats import reciprocal
from jaxfit.numerics.matrices import norm, product


def orthogonalise(columns: Array, noise: Array) -> tuple[Array, Array]:
    """Combinations of the rows of `columns` (k, n) that are orthonormal, by Gram-Schmidt twice.

    `noise` (k,) is the length of each column's rounding error. A column is dependent if what is
    left of it is within the rounding of the columns that it was combined with. Returns the
    combinations (k, k), one a row, and which of them are dependent, and so vanish.
    """
    k = len(columns)

    def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        done, mixes, dependent = state
        column, mix = columns[j], (jnp.arange(k) == j).astype(columns.dtype)
        for _ in range(2):
            overlap = product(done, column)
            column, mix = column - product(overlap, done), mix - product(overlap, mixes)
        length = norm(column)
        inverse = reciprocal(length, length > product(jnp.abs(mix), noise))
        lost = inverse == 0
        return (
            done.at[j].set(column * inverse),
            mixes.at[j].set(mix * jnp.where(lost, 1, inverse)),
            dependent.at[j].set(lost),
        )

    nothing = jnp.zeros_like(noise)
    start = jnp.zeros_like(columns), jnp.outer(nothing, nothing), nothing > 0
    return lax.fori_loop(0, k, step, start)[1:]
