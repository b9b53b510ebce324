"""Moving the breaks of joined pieces together, to the nearest optimum.

The pieces are solved for at every step (variable projection). sse is smooth in a break only
within a cell, and its minimum often lies on a point, between two cells. So the iteration is
bounded by cells, and a break that ends on a bound is tried in the next one.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Samples
from jaxfit.models.piecewise import pieces
from jaxfit.models.piecewise.pieces import Pieces, Segments, Space, each_times, flat
from jaxfit.models.piecewise.points import Points, cuts_at, feasible
from jaxfit.models.piecewise.runs import Line, runs
from jaxfit.numerics.elimination import factorise
from jaxfit.numerics.iteration import Limits, Point, minimise, without
from jaxfit.numerics.matrices import product
from jaxfit.numerics.newton import Basis, evaluate

ROUGH_STEPS = 12
"""The most steps at a time while breaks may cross points, where the iteration can't settle."""


class Refined(NamedTuple):
    breaks: Array
    cost: Array
    converged: Array
    pinned: Array
    """Which breaks lie at an end of their cell, and so move only as the points do."""
    bound: Array
    """Which of those are stopped there by `min_size`."""


def sensitivity(
    space: Space, edges: Array, bases: Basis, parameters: Array, gram: Array, curves: Array
) -> Array:
    """How the pieces change with each break when they are refitted: (segments, degree + 1, breaks).

    `curves` are an orthonormal basis of the space, whose part in the change is taken out.
    """

    def coefficients(breaks: Array) -> Array:
        return pieces.apply(space.design(edges.at[1:-1].set(breaks), bases), parameters)

    change = jax.jacfwd(coefficients)(edges[1:-1])
    overlap = product(flat(curves).T, flat(each_times(gram, change)))
    return change - product(flat(curves), overlap).reshape(change.shape)


def kinked(edges: Array, weights: Array, curvature: Array, deviations: Array) -> Array:
    """Which breaks change the fit by more than the rounding of y, which is scaled to about 1.

    `weights` is each segment's total, and `deviations` is y less its level. Only those carry the
    errors of the arithmetic: an offset adds no more than the rounding of y itself.
    """
    widths = jnp.diff(edges)
    ulps = jnp.clip(256 * jnp.abs(lax.stop_gradient(deviations)).max(), 1, 32)
    noise = (ulps * jnp.finfo(edges.dtype).eps) ** 2 * (weights[:-1] + weights[1:])
    return jnp.diagonal(curvature) * jnp.minimum(widths[:-1], widths[1:]) ** 2 > noise


def jumps(edges: Array, bases: Basis, coefficients: Array, derivative: int) -> Array:
    """By how much a derivative of the curve changes at each break."""
    ends = jnp.stack([edges[:-1], edges[1:]], axis=1)
    values = jax.vmap(partial(evaluate, derivative=derivative))(coefficients, bases, ends)
    return values[1:, 0] - values[:-1, 1]


def touching(edges: Array, bases: Basis, coefficients: Array) -> Array:
    """Where continuous pieces meet at a tangent, as they do at best if free ones would not cross.

    Such a break is at a minimum, but has no effect to first order, and so no standard error.
    """
    slope, bend = (jnp.abs(jumps(edges, bases, coefficients, order)) for order in (1, 2))
    width, eps = jnp.minimum(jnp.diff(edges)[1:], jnp.diff(edges)[:-1]), jnp.finfo(edges.dtype).eps
    return (slope < eps ** (1 / 3) * bend * width) & (bend * width**2 > 1024 * eps)


def _newton_curvature(space: Space, edges: Array, fit: Pieces, first_order: Array) -> Array:
    """Half the Hessian of sse in the breaks, or where that is not positive, something that is.

    For curves, unlike lines, `first_order` can be far too small even at the optimum.
    """
    found, k = pieces.apply(fit.design, fit.parameters), len(fit.parameters)
    rise = pieces.rise_in_sse(space, edges, fit.bases, found, fit.gram, fit.moments)
    hessian = jax.jacfwd(lambda b: jax.grad(rise)(jnp.append(fit.parameters, b)) / 2)(edges[1:-1])
    refitted = product(fit.root.T, hessian[:k])
    exact = hessian[k:] - product(refitted.T, refitted)
    convex = jnp.diagonal(exact) > 0
    exact = jnp.where(convex & convex[:, None], exact, jnp.diag(jnp.diagonal(first_order)))
    raised = first_order + jnp.diag(jnp.maximum(jnp.diagonal(exact - first_order), 0))
    return jnp.where(jnp.isfinite(factorise(exact).condition), exact, raised)


def _lines_point(points: Points, breaks: Array, cuts: Array) -> Point:
    """Free lines have gaps g at the breaks, with a covariance V, and cost gᵀV⁻¹g more if they meet.

    V is tridiagonal, and is solved by carrying the lines to each break from both ends.
    """
    own = runs(points, cuts)

    lines = jnp.stack(own.line, axis=1)

    def carry(behind: Array, ahead: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.stack(Line(*ahead[0]).through(Line(*behind), ahead[1])), behind

    both, places = (jnp.stack([a, a[::-1]], axis=-1) for a in (lines, breaks))
    both = lax.scan(carry, both[0], (both[1:], places))[1]
    left, right = Line(*both[..., 0].T), Line(*both[::-1, :, 1].T)
    gap = left.value(breaks) - right.value(breaks)
    inverse = 1 / (left.variance(breaks) + right.variance(breaks))
    lever = sum(side.slope_variance * (breaks - side.x) * inverse for side in (left, right))
    jump = left.slope - right.slope - lever * gap

    # Above the diagonal, each entry of V⁻¹ is a share of the one below it.
    inner = Line(*lines[1:].T)
    covariance = inner.y_variance + inner.slope_variance * (
        (breaks - inner.x) * (jnp.roll(breaks, -1) - inner.x)
    )
    shares = covariance / (left.variance(breaks) + inner.variance(breaks))
    rows = jnp.arange(len(breaks))[:, None]
    spans = (rows[..., None] <= rows.T) & (rows > rows.T)
    upper = jnp.where(spans, shares, 1).prod(axis=-1) * inverse * jump * jump[:, None]
    curvature = jnp.where(rows <= rows.T, upper, upper.T)
    edges = jnp.hstack([points.x[0], breaks, points.x[-1]])
    matters = kinked(edges, own.weight, curvature, points.y)
    cost = (left.cost + right.cost + gap * gap * inverse)[0]
    descent = jnp.where(matters, -gap * inverse * jump, 0)
    return Point(breaks, cost, descent, without(~matters, curvature))


def _point(space: Space, points: Points, breaks: Array, cuts: Array) -> Point:
    if space.degree == 1:
        return _lines_point(points, breaks, cuts)
    x, y, weights, _ = points
    edges = pieces.enclose(breaks, x[0], x[-1])
    segments = Segments(lambda: Samples(x, y, weights), jnp.zeros_like(x[0]), edges, x[cuts])
    fit = pieces.solve(space, segments, careful=True)
    curves = product(flat(fit.design), fit.root).reshape(fit.design.shape)
    change = sensitivity(space, edges, fit.bases, fit.parameters, fit.gram, curves)
    matters = kinked(edges, fit.gram[:, 0, 0], pieces.inner(fit.gram, change), y)
    change = jnp.where(matters, change, 0)
    descent = pieces.apply(flat(change).T, flat(fit.moments))
    curvature = _newton_curvature(space, edges, fit, pieces.inner(fit.gram, change))
    return Point(breaks, fit.sse, descent, curvature)


class _State(NamedTuple):
    breaks: Array
    cuts: Array
    reach: Array
    """How many cells each break may leave its own by."""
    cost: Array
    rough: Array
    """Whether some break could leave its cell on the way here."""
    rounds: Array
    converged: Array
    done: Array


def _room(cuts: Array, size: Array, min_size: int) -> Array:
    """The points that each segment has to spare."""
    return jnp.diff(jnp.hstack([0, cuts, size])) - min_size


def refine(
    space: Space, points: Points, start: Array, min_size: int, limits: Limits, near: bool
) -> Refined:
    """The optimum below `start`. If that is `near`, the breaks begin within their cells."""
    x, size = points.x, points.size

    def advance(state: _State) -> _State:
        first = jnp.maximum(state.cuts - state.reach, 1)
        last = jnp.minimum(state.cuts + state.reach, size - 1)

        def placed(breaks: Array) -> tuple[Array, Array]:
            return feasible(x, size, breaks, jnp.clip(cuts_at(x, breaks), first, last), min_size)

        rough = jnp.any(state.reach > 0)
        steps = jnp.where(rough, min(ROUGH_STEPS, limits.steps), limits.steps)
        found = minimise(
            lambda breaks: _point(space, points, *placed(breaks)),
            state.breaks,
            limits._replace(steps=steps),  # type: ignore[arg-type]
            (x[first - 1], x[last]),
            damping=1e-6,
        )
        (breaks, cuts), cost = placed(found.point.params), found.point.cost

        room = _room(cuts, size, min_size)
        up = (breaks >= x[cuts]) & (room[1:] > 0)
        down = (breaks <= x[cuts - 1]) & (room[:-1] > jnp.append(False, up[:-1]))
        # A break that crossed all the cells it was given gets twice as many.
        travelling = (up | down) & (breaks != state.breaks) & (state.rounds > 1)
        reach = jnp.where(travelling, jnp.minimum(2 * state.reach + 1, size), 0)
        stalled = state.cost - cost <= limits.tolerance**2 * cost + 8 * jnp.spacing(cost)
        settled = ~rough & ((stalled & ~state.rough) | ~jnp.any(up | down))
        return _State(
            breaks,
            cuts + up - down,
            reach,
            cost,
            rough,
            state.rounds + 1,
            settled & found.converged,
            settled | (state.rounds >= limits.steps) | ~jnp.isfinite(cost),
        )

    breaks, cuts = feasible(x, size, start, cuts_at(x, start), min_size)
    reach, unknown = jnp.full_like(cuts, 0 if near else len(x)), jnp.full_like(x[0], jnp.inf)
    too_few = size < min_size * (len(cuts) + 1)
    state = _State(breaks, cuts, reach, unknown, too_few, jnp.zeros_like(size), too_few, too_few)
    state = lax.while_loop(lambda state: ~state.done, advance, state)

    # A point at a break belongs to the right, so a break must clear any that the left one needs.
    breaks, cuts = feasible(x, size, state.breaks, cuts_at(x, state.breaks), min_size)
    low, high = x[cuts - 1], x[cuts]
    clear = low + (high - low) * jnp.finfo(x.dtype).eps ** 0.6
    clear = jnp.maximum(clear, jnp.nextafter(low, high))
    at_low, at_high = breaks <= low, breaks >= high
    bound = at_low | (at_high & (_room(cuts, size, min_size)[1:] == 0))
    breaks = jnp.where(at_low, clear, breaks)
    return Refined(breaks, state.cost, state.converged, at_low | at_high, bound)
