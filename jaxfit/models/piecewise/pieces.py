"""Least squares for piecewise polynomials whose breaks are known.

Each segment has a Newton basis of its own, and the samples enter only through sums in those
bases. Joined pieces are combinations of B-splines, which are well conditioned however many
segments there are. As in `numerics/least_squares.py`, the first answer is corrected from its
residual.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Samples
from jaxfit.numerics import newton
from jaxfit.numerics.bsplines import spline_pieces
from jaxfit.numerics.elimination import factorise
from jaxfit.numerics.floats import divide, power_of_two, settled
from jaxfit.numerics.least_squares import (
    WORST_CONDITION,
    WORST_CORRECTION,
    combine,
    normal_equations,
)
from jaxfit.numerics.matrices import assemble, norm, product
from jaxfit.numerics.orthogonal import orthogonalise
from jaxfit.numerics.sums import sums


class Space(NamedTuple):
    """The piecewise polynomials of one degree and one kind of join."""

    degree: int
    multiplicity: int
    """The parameters that each break adds: 1 for a spline, and degree + 1 for free pieces."""

    @property
    def joined(self) -> bool:
        return self.multiplicity <= self.degree

    def design(self, edges: Array, bases: newton.Basis) -> Array:
        """(segments, degree + 1, k), which takes the k parameters to each piece's coefficients."""
        if self.joined:
            return spline_pieces(edges, bases, self.multiplicity)
        segments, terms = len(edges) - 1, self.degree + 1
        return jnp.eye(segments * terms, dtype=edges.dtype).reshape(segments, terms, -1)


class Segments(NamedTuple):
    """Samples, divided."""

    read: Callable[[], Samples]
    level: Array
    """What is subtracted from y."""
    edges: Array
    """(segments + 1,), the breaks between two outer edges that enclose the samples."""
    dividers: Array
    """(segments - 1,). A sample at or after one of these lies to the right of that break."""

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(samples, *arguments)` for each segment, where other samples have no weight."""

        def one(segment: Any) -> Any:
            start, stop, middle, own = segment
            x, y, weights = self.read()
            inside = (x >= start) & (x < stop) & (weights > 0)
            x, y = jnp.where(inside, x, middle), jnp.where(inside, y - self.level, 0)
            return function(Samples(x, y, jnp.where(inside, weights, 0)), *own)

        ends = jnp.pad(self.dividers, 1, constant_values=(-jnp.inf, jnp.inf))
        middles = lax.stop_gradient(self.edges[:-1] / 2 + self.edges[1:] / 2)
        return lax.map(one, (ends[:-1], ends[1:], middles, arguments))


class Pieces(NamedTuple):
    """A solution, for y less its level."""

    bases: newton.Basis
    design: Array
    gram: Array
    """(segments, degree + 1, degree + 1)"""
    parameters: Array
    root: Array
    """(k, k), of the parameters' covariance."""
    null: Array
    """(k, k). Its columns are changes of the parameters that no sample would notice, or 0."""
    moments: Array
    """(segments, degree + 1), the sums of weight·residual·φ."""
    sse: Array
    sst: Array
    accurate: Array


def enclose(breaks: Array, low: Array, high: Array) -> Array:
    """The breaks, between outer edges that leave the first and last segments some width."""
    if not len(breaks):
        return jnp.stack([low, jnp.where(high > low, high, low + jnp.maximum(jnp.abs(low), 1))])
    span = jnp.maximum(high, breaks[-1]) - jnp.minimum(low, breaks[0])
    span = jnp.where(span > 0, span, jnp.maximum(jnp.abs(low), 1))
    first = jnp.where(low < breaks[0], low, breaks[0] - span)
    return jnp.hstack([first, breaks, jnp.where(high > breaks[-1], high, breaks[-1] + span)])


def rescaled(edges: Array, bases: newton.Basis) -> tuple[Array, newton.Basis, Array]:
    """In a unit near the width of the edges, which keeps derivatives by x in range. And that."""
    unit = power_of_two(edges[-1] - edges[0])
    return edges / unit, newton.Basis(bases.nodes / unit, settled(bases.scales * unit)), unit


def each_times(matrices: Array, arrays: Array) -> Array:
    """Each segment's small matrix times its (degree + 1, ...) array, written out so as to fuse."""
    matrices = matrices.reshape(matrices.shape + (1,) * (arrays.ndim - 2))
    terms = [matrices[:, :, i] * arrays[:, None, i] for i in range(arrays.shape[1])]
    return sum(terms[1:], terms[0])


def flat(array: Array) -> Array:
    """With one axis for the coefficients of all the segments."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def apply(design: Array, parameters: Array) -> Array:
    """Each piece's coefficients."""
    return jnp.matmul(design, parameters, precision=lax.Precision.HIGHEST)


def inner(gram: Array, curves: Array) -> Array:
    """The weighted inner products, over the samples, of (segments, degree + 1, k) curves."""
    return product(flat(curves).T, flat(each_times(gram, curves)))


def _bases(segments: Segments, degree: int, careful: bool) -> newton.Basis:
    edges = segments.edges
    if not careful or not degree:
        return jax.vmap(newton.interval_basis, (0, 0, None))(edges[:-1], edges[1:], degree)

    def pivoted(samples: Samples, width: Array) -> newton.Basis:
        # In units of the width, so that terms that no sample determines are scaled like the rest.
        weights = divide(samples.weights, samples.weights.max())
        nodes, scales = newton.pivoted_basis(samples.x / width, weights, degree)
        return newton.Basis(
            nodes * width, jnp.minimum(scales / width, jnp.finfo(width.dtype).max / 16)
        )

    return segments.map(pivoted, power_of_two(jnp.diff(edges)))


def normal_sums(segments: Segments, bases: newton.Basis) -> tuple[Array, Array]:
    """Each segment's Gram matrix, and its sums of weight·y·φ."""
    return segments.map(
        lambda samples, basis: normal_equations(newton.columns(basis, samples.x), *samples[1:]),
        bases,
    )


def residual_sums(
    segments: Segments, bases: newton.Basis, coefficients: Array, mean: Array
) -> tuple[Array, Array, Array]:
    """The sse of some pieces, the sst about `mean`, and each segment's sums of w·residual·φ."""

    def one(samples: Samples, basis: newton.Basis, piece: Array) -> tuple[Array, Array, Array]:
        x, y, weights = samples
        columns = newton.columns(basis, x)
        residual = y - combine(piece, columns)
        weighted = weights * residual
        sse, sst, *moments = sums(
            weighted * residual, weights * (y - mean) ** 2, *(weighted * c for c in columns)
        )
        return sse, sst, assemble(moments)

    sse, sst, moments = segments.map(one, bases, coefficients)
    return sse.sum(), sst.sum(), moments


def rise_in_sse(
    space: Space, edges: Array, bases: newton.Basis, found: Array, gram: Array, moments: Array
) -> Callable[[Array], Array]:
    """From the pieces `found`, as a function of the parameters and then the breaks.

    While no sample changes segment, sse is a quadratic in the pieces' coefficients.
    """

    def rise(unknowns: Array) -> Array:
        parameters, breaks = jnp.split(unknowns, [len(unknowns) - (len(edges) - 2)])
        change = apply(space.design(edges.at[1:-1].set(breaks), bases), parameters) - found
        return jnp.sum(change * (each_times(gram, change) - 2 * moments))

    return rise


def factor(space: Space, design: Array, gram: Array, careful: bool) -> tuple[Array, Array, Array]:
    """The root, null vectors and mean condition of the normal equations, as in `factorise`."""
    _, terms, k = design.shape
    if space.joined and not careful:
        root, null, condition = factorise(inner(gram, design))
        # A spline that is near 0 at all its samples is a difference of terms that are not.
        lengths = jnp.sqrt(jnp.diagonal(gram, axis1=1, axis2=2))
        sizes = jnp.sum(jnp.sum(jnp.abs(design) * lengths[..., None], axis=1) ** 2, axis=0)
        return root, null, jnp.maximum(condition, jnp.sum(root**2 * sizes[:, None])) / k
    own = jax.vmap(factorise)(gram)
    if not space.joined:
        root, null = (flat(each_times(part, design)) for part in own[:2])
        return root, null, own.condition.max() / terms
    # A few rows for each segment stand in for its samples, and the condition is not squared.
    whitening = each_times(own.root.mT, gram)
    rows, sizes = each_times(whitening, design), each_times(jnp.abs(whitening), jnp.abs(design))
    noise = 8 * terms * jnp.finfo(gram.dtype).eps * norm(lax.stop_gradient(flat(sizes).T))

    # Combinations are summed from earlier ones, which may be far larger. A second turn mends that.
    def mend(mixes: Array, _: None) -> tuple[Array, Array]:
        more, lost = orthogonalise(product(mixes, flat(rows).T), product(jnp.abs(mixes), noise))
        return product(more, mixes), lost

    mixes, (_, lost) = lax.scan(mend, jnp.diag(jnp.ones_like(noise)), length=2)
    null = jnp.where(lost, mixes.T, 0)
    null = jnp.where(jnp.abs(null) > jnp.finfo(gram.dtype).eps ** 0.6, null, 0)
    return jnp.where(lost, 0, mixes.T), null, jnp.ones_like(gram[0, 0, 0])


def solve(space: Space, segments: Segments, careful: bool) -> Pieces:
    """The best pieces. If they are not `accurate`, solve again with care."""
    bases = _bases(segments, space.degree, careful)
    design = space.design(*rescaled(segments.edges, bases)[:2])
    gram, moments = normal_sums(segments, bases)
    root, null, condition = factor(space, design, gram, careful)
    mean = divide(moments[:, 0].sum(), gram[:, 0, 0].sum())

    def step(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        parameters, moments, fall = state
        coordinates = apply(root.T, apply(flat(design).T, flat(moments)))
        change = apply(root, coordinates)
        moments -= each_times(gram, apply(design, change))
        return parameters + change, moments, fall + jnp.sum(coordinates**2)

    def descend(parameters: Array, moments: Array) -> tuple[Array, Array, Array]:
        """Also the fall in sse. Wide weights can make one step leave much of the error."""
        state = parameters, moments, jnp.zeros_like(mean)
        return lax.fori_loop(0, 3, step, state) if careful and space.joined else step(0, state)

    parameters, _, _ = descend(jnp.zeros_like(root[0]), moments)
    before, sst, moments = residual_sums(segments, bases, apply(design, parameters), mean)
    parameters, moments, fall = descend(parameters, moments)
    sse = jnp.maximum(before - fall, 0)
    rounding = jnp.finfo(sse.dtype).eps ** 2 * condition * gram[:, 0, 0].sum()
    accurate = condition * fall <= WORST_CORRECTION * (sse + rounding)
    accurate &= condition <= WORST_CONDITION
    return Pieces(bases, design, gram, parameters, root, null, moments, sse, sst, accurate)
