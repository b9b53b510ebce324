"""Factoring and solving the small normal equations that each series has."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.numerics.floats import reciprocal, sqrt
from jaxfit.numerics.lanes import diagonal, lanewise, lifted
from jaxfit.numerics.matrices import assemble, dot, entries, is_small, product


class Factor(NamedTuple):
    """The inverse of a Gram matrix as `root @ root.T`, on the columns that are independent."""

    root: Array
    """(k, k), upper triangular. Its columns combine the basis into an orthonormal one."""
    null: Array
    """(k, k). Column j is a combination that vanishes if basis column j is dependent, else 0."""
    condition: Array
    """The sum of the variance inflation factors: k at best, infinite with a dependent column."""


def _tolerance(gram: Array) -> float:
    """A column is dependent if elimination leaves less than this share of its square."""
    return len(gram) * float(jnp.finfo(gram.dtype).eps)


def _inverse(gram: Any, pivot: Array, square: Array) -> Array:
    return reciprocal(pivot, (pivot > _tolerance(gram) * square) & (pivot > 0))


def factorise(gram: Array) -> Factor:
    """Factor a positive semidefinite matrix, leaving out columns that depend on earlier ones.

    Elimination turns [G | I] into [D·Lᵀ | L⁻¹], where G = L·D·Lᵀ, so root = L⁻ᵀ·D^(-1/2).
    """
    if is_small(gram):
        return _factorise_entries(entries(gram), functools.partial(_inverse, gram))
    return factorise_in_loop(gram)


def factorise_in_loop(gram: Array) -> Factor:
    """As `factorise`. This compiles faster, and suits a matrix that all series share."""
    k, squares, inverse = len(gram), jnp.diagonal(gram), functools.partial(_inverse, gram)

    def eliminate(j: Array, rows: Array) -> Array:
        multiples = jnp.where(jnp.arange(k) > j, rows[j, :k] * inverse(rows[j, j], squares[j]), 0)
        return rows - multiples[:, None] * rows[j]

    rows = lax.fori_loop(0, k - 1, eliminate, jnp.hstack([gram, jnp.eye(k, dtype=gram.dtype)]))
    inverses, mixes = inverse(jnp.diagonal(rows), squares), rows[:, k:].T
    root = mixes * sqrt(inverses)
    inflation = jnp.where(inverses > 0, jnp.sum(root**2, axis=1) * squares, jnp.inf)
    return Factor(root, jnp.where(inverses > 0, 0, mixes), inflation.sum())


def _factorise_entries(gram: list[list[Array]], inverse: Any) -> Factor:
    k = len(gram)
    zero = jnp.zeros((), gram[0][0].dtype)
    rows = [list(row) for row in gram]
    mixes = [[zero] * i + [zero + 1] for i in range(k)]
    inverses = []
    for j in range(k):
        inverses.append(inverse(rows[j][j], gram[j][j]))
        for i in range(j + 1, k):
            multiple = lax.mul(rows[j][i], inverses[j])
            for target, source, span in (
                (rows, rows[j], range(i, k)),
                (mixes, mixes[j], range(j + 1)),
            ):
                for c in span:
                    target[i][c] = lax.sub(target[i][c], lax.mul(multiple, source[c]))
    roots = [sqrt(value) for value in inverses]
    root = [
        [lax.mul(mixes[j][i], roots[j]) if i <= j else zero for j in range(k)] for i in range(k)
    ]
    lost = [value == 0 for value in inverses]
    null = [
        [lax.select(lost[j], mixes[j][i], zero) if i <= j else zero for j in range(k)]
        for i in range(k)
    ]
    inflation = dot(
        [dot(root[i][i:], root[i][i:]) for i in range(k)], [gram[i][i] for i in range(k)]
    )
    condition = jnp.where(functools.reduce(lax.bitwise_or, lost), jnp.inf, inflation)
    return Factor(assemble(root), assemble(null), condition)


def interpolation(design: Array, weights: Array) -> tuple[Array, Array]:
    """k samples that determine a curve well, and the inverse of the (k, n) `design` at those.

    This is Gauss and Jordan's elimination on [design | I], with the largest weighted pivots.
    """
    (k, n), index = design.shape, jnp.arange(len(design))

    def eliminate(rows: Array, j: Array) -> tuple[Array, Array]:
        pick = jnp.argmax(rows[j, :n] ** 2 * weights)
        row = rows[j] / rows[j, pick]
        return jnp.where((index == j)[:, None], row, rows - rows[:, pick, None] * row), pick

    rows, picked = lax.scan(eliminate, jnp.hstack([design, jnp.eye(k, dtype=design.dtype)]), index)
    return picked, rows[:, n:]


def solve(root: Array, vector: Array) -> Array:
    """G⁻¹·vector, from the root of G's `Factor`."""
    return product(root, product(vector, root))


def gauss_jordan(gram: Array, vector: Array) -> tuple[Array, Array]:
    """G⁻¹·vector as `solve` gives it, and about the `Factor.condition`, without forming a root.

    The arrays may end with axes of series: see `lanes`.
    """
    k, least = len(gram), _tolerance(gram) * jnp.abs(diagonal(gram))
    index = lifted(jnp.arange(k), vector[0])

    def eliminate(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, condition = state
        inverse = reciprocal(rows[j, j], rows[j, j] > least[j])
        row = rows[j] * inverse
        rows = jnp.where((index == j)[:, None], row, rows - rows[:, j, None] * row)
        return rows, condition + jnp.where(inverse > 0, gram[j, j] * inverse, jnp.inf)

    start = jnp.concatenate([gram, vector[:, None]], axis=1), jnp.zeros_like(gram[0, 0])
    rows, condition = lax.fori_loop(0, k, eliminate, start)
    return rows[:, k], condition


solve_once = lanewise(gauss_jordan)
