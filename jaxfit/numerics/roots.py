"""The roots of small polynomials. `eig` would take them one matrix at a time on a GPU."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax


def horner(coefficients: Sequence[Array], z: Array) -> list[Array]:
    """Synthetic division by (x - z): the quotient's coefficients, then the value at z."""
    partial = [coefficients[0] + 0 * z]
    for coefficient in coefficients[1:]:
        partial.append(partial[-1] * z + coefficient)
    return partial


def _laguerre(coefficients: Sequence[Array], z: Array) -> Array:
    degree = len(coefficients) - 1
    *quotient, value = horner(coefficients, z)
    *quotient, slope = horner(quotient, z)
    bend = 2 * horner(quotient, z)[-1] if quotient else 0
    spread = jnp.sqrt(jnp.abs((degree - 1) * ((degree - 1) * slope**2 - degree * value * bend)))
    return jnp.where(value == 0, z, z - degree * value / (slope + jnp.copysign(spread, slope)))


def real_roots(coefficients: Sequence[Array]) -> tuple[list[Array], Array]:
    """The roots of a polynomial, highest power first, and whether they are all real.

    Laguerre's method converges from anywhere when they are, and in one step for a quadratic.
    Started at 0 it finds the smallest roots first, the order in which dividing them out is stable.
    """
    roots, real = [], jnp.array(True)
    while len(coefficients) > 1:
        root = jnp.zeros_like(coefficients[-1])
        if len(coefficients) <= 3:
            root = _laguerre(coefficients, root)
        else:
            root = lax.fori_loop(0, 16, lambda _, z, c=coefficients: _laguerre(c, z), root)
        size = horner([jnp.abs(c) for c in coefficients], jnp.abs(root))[-1]
        *coefficients, value = horner(coefficients, root)
        real &= jnp.abs(value) <= 64 * jnp.finfo(root.dtype).eps * size
        roots.append(root)
    return roots, real


def ascending(keys: Sequence[Array], *others: Sequence[Array]) -> list[list[Array]]:
    """A few scalars in order, and other lists in the same order, by exchanging neighbours."""
    lists = [list(keys), *map(list, others)]
    for sweep in range(len(keys)):
        for i in range(sweep % 2, len(keys) - 1, 2):
            swap = lists[0][i] > lists[0][i + 1]
            for items in lists:
                a, b = items[i : i + 2]
                items[i : i + 2] = jnp.where(swap, b, a), jnp.where(swap, a, b)
    return lists
