"""Polynomials in Newton's form: φ₀ = 1 and φⱼ₊₁(x) = φⱼ(x)·(x - nodeⱼ)·scaleⱼ.

Every φ is a product of differences, so it is evaluated to full relative accuracy wherever x
lies. How close the basis is to orthogonal depends on the nodes alone.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.numerics.floats import divide, doubled, exponent, power_of_two, settled, two_to
from jaxfit.numerics.least_squares import Columns
from jaxfit.numerics.matrices import SMALL, assemble, entries, is_small, product


class Basis(NamedTuple):
    nodes: Array
    scales: Array


@cache
def _chebyshev_nodes(degree: int) -> np.ndarray:
    """Chebyshev's points on [-1, 1]: the middle first, then each farthest from those before."""
    points = np.sin(np.pi * (np.arange(degree) - (degree - 1) / 2) / max(degree, 1))
    for j in range(degree):
        distance = np.abs(points[j:, None] - points[:j]).prod(axis=1) if j else -np.abs(points)
        best = j + distance.argmax()
        points[j], points[best] = points[best], points[j]
    return points


def interval_basis(low: Array, high: Array, degree: int) -> Basis:
    """A basis that suits samples spread over [low, high]."""
    radius = high / 2 - low / 2
    nodes = radius + radius * jnp.asarray(_chebyshev_nodes(degree), low.dtype)
    # Round numbers keep the basis exact where x lies on a grid.
    grid = power_of_two(radius) / 2 ** (2 * degree.bit_length())
    nodes = low + jnp.round(nodes / grid) * grid
    # The products stay near 1, at any degree, on an interval of length 4.
    return Basis(nodes, jnp.full(degree, 2 / power_of_two(radius * 2**0.5)))


def pivoted_basis(x: Array, weights: Array, degree: int) -> Basis:
    """A basis that suits any samples and weights: each node is where √weight·|φ| is largest.

    This is Gaussian elimination with partial pivoting on the weighted Vandermonde matrix, whose
    lower factor is well conditioned however ill the matrix is (Peters and Wilkinson's method).
    With only m distinct x, φₘ and all after it are exactly zero at the samples.
    """

    def step(column: Array, _: None) -> tuple[Array, Basis]:
        node = x[jnp.argmax(jnp.abs(column))]
        column *= x - node
        scale = divide(1.0, jnp.max(jnp.abs(column)), 1.0)
        return column * scale, Basis(node, scale)

    return lax.scan(step, jnp.sqrt(weights), length=degree)[1]


def _recur(first: Array, factor: Callable[[Array, Array, Array], Array], basis: Basis) -> Columns:
    """`first`, then what each node's factor makes of the one before."""
    if len(basis.nodes) < SMALL:
        rows = [first]
        for node, scale in zip(entries(basis.nodes), entries(basis.scales), strict=True):
            rows.append(factor(rows[-1], node, scale))
        return rows
    _, rest = lax.scan(lambda row, pair: (factor(row, *pair),) * 2, first, basis)
    return jnp.concatenate([first[None], rest])


def columns(basis: Basis, x: Array) -> Columns:
    """Every φ at x."""
    return _recur(jnp.ones_like(x), lambda row, node, scale: row * ((x - node) * scale), basis)


def _powers(basis: Basis, zero: Array, factor: Array | int = 1) -> Array:
    """The matrix that takes Newton coefficients to those of powers of x - zero, highest first."""
    k = len(basis.nodes) + 1

    if k <= SMALL:
        nothing = jnp.zeros_like(zero)
        polynomials = [[nothing + factor]]
        for node, scale in zip(entries(basis.nodes), entries(basis.scales), strict=True):
            last, shift = [lax.mul(a, scale) for a in polynomials[-1]], lax.sub(zero, node)
            pairs = zip([*last, nothing], [nothing, *last], strict=True)
            polynomials.append([lax.add(a, lax.mul(b, shift)) for a, b in pairs])
        padded = [[nothing] * (k - len(p)) + p for p in polynomials]
        return assemble(list(zip(*padded, strict=True)))

    def times_factor(row: Array, node: Array, scale: Array) -> Array:
        return jnp.append(row[1:], 0) * scale + row * ((zero - node) * scale)

    constant = jnp.where(jnp.arange(k) == k - 1, factor * jnp.ones_like(zero), 0)
    return jnp.asarray(_recur(constant, times_factor, basis)).T


def _own(basis: Basis, zero: Array) -> tuple[Basis, Array]:
    unit = power_of_two(basis.scales[0]) if len(basis.scales) else jnp.ones_like(zero)
    return Basis(settled((basis.nodes - zero) * unit), settled(basis.scales * (1 / unit))), unit


def in_own_unit(basis: Basis, zero: Array) -> tuple[Array, Array]:
    """The matrix for powers of (x - zero)·unit, in range for x of any size, and that unit."""
    own, unit = _own(basis, zero)
    return _powers(own, jnp.zeros_like(zero)), unit


def in_powers(array: Array, basis: Basis, zero: Array) -> Array:
    """Newton coefficients, on the first axis, as those of powers of x - zero, highest first.

    A power of the unit may be out of range when the result is not, and so may the product
    without it. So powers of two are applied partly before the product, and partly after.
    """
    (own, unit), top = _own(basis, zero), -jnp.finfo(zero.dtype).minexp
    times = exponent(unit) * np.arange(len(array), dtype=f"int{8 * unit.itemsize}")[::-1]
    if not is_small(array):
        growth = jnp.log2(own.scales * (jnp.abs(own.nodes) + 1)).sum()
        shift = lax.stop_gradient(jnp.clip(growth - 0.85 * top, 0, 0.7 * top)).astype(times.dtype)
        matrix = _powers(own, jnp.zeros_like(zero), two_to(-shift, unit.dtype))
        size = power_of_two(jnp.abs(array).max())
        return doubled(product(matrix, settled(array / size)).T, times + shift + exponent(size)).T
    matrix, early = _powers(own, jnp.zeros_like(zero)), jnp.clip(times, -top // 2, top // 4)
    factors, late = entries(two_to(early, unit.dtype)), entries(times - early)
    rows = zip(entries(matrix), factors, strict=True)
    matrix = assemble([[settled(entry * factor) for entry in row] for row, factor in rows])
    rows = zip(entries(product(matrix, array)), late, strict=True)
    return assemble([jax.tree.map(partial(doubled, times=rest), row) for row, rest in rows])


def evaluate(coefficients: Array, basis: Basis, x: Array, derivative: int = 0) -> Array:
    """The polynomial, or a derivative of it, by Horner's rule and Leibniz's."""
    if derivative >= len(coefficients):
        return jnp.zeros_like(x)
    size: Array | int = 1
    if len(coefficients) > SMALL:
        # At a high degree a partial sum can be far larger than the curve.
        size = power_of_two(jnp.maximum(jnp.abs(coefficients).max(), 1))
        coefficients = coefficients / size
    values = [jnp.zeros_like(x) + coefficients[-1], *[jnp.zeros_like(x)] * derivative]
    for j in reversed(range(len(basis.nodes))):
        scale = basis.scales[j]
        factor = settled((x - basis.nodes[j]) * scale)
        lower = [coefficients[j], *(i * scale * values[i - 1] for i in range(1, len(values)))]
        values = [low + factor * value for low, value in zip(lower, values, strict=True)]
    return values[derivative] * size
