"""Levenberg-Marquardt: the one iteration that every nonlinear fit runs on."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.numerics.elimination import gauss_jordan
from jaxfit.numerics.floats import divide
from jaxfit.numerics.lanes import diagonal, in_lanes, largest, lifted, total
from jaxfit.numerics.sums import store

STALLS = 3
"""Whole steps that may bring the optimum no nearer, once the cost is too coarse to judge them.
One or two can be a bend in a valley."""

RESCUES = 2
"""For a hard series: see `minimise`."""

DRIFT = 0.02
"""The share by which the curvature may still change on the way to the optimum. Where the data
hardly determine a parameter, a sliver of its standard error can change that error itself."""


class Point(NamedTuple):
    """A cost near `params`, as cost - 2·descent·step + step·curvature·step."""

    params: Array
    cost: Array
    """Σ w·r², or a deviance."""
    descent: Array
    """JᵀWr, where r = y - curve and J is the curve's Jacobian."""
    curvature: Array
    """JᵀWJ, less `bend`."""
    bend: Array | None = None
    """Σ w·r·(the curve's Hessian), if that leaves `curvature` positive. With it, steps are
    Newton's, which converge quadratically."""


class Limits(NamedTuple):
    """When to stop."""

    steps: int
    tolerance: float
    """The error left in the parameters, in standard errors."""
    dof: Array
    """The degrees of freedom, which turn a cost into a noise variance."""
    size: Array
    """Σ w·y², which sets the rounding error of a residual."""


class Minimum(NamedTuple):
    point: Point
    """Its `curvature` is JᵀWJ."""
    converged: Array
    held: Array
    """Which parameters ended on a bound."""
    condition: Array
    """About that of the curvature, over the other parameters."""
    units: Array
    """What the caller divided each parameter by: 1, unless it says otherwise."""

    @property
    def sound(self) -> Array:
        return self.converged & ~beyond_precision(self.condition)


class _Step(NamedTuple):
    """A step from the best point."""

    length: Array
    """Squared, in the scales that damping uses."""
    bent: Array
    """step·curvature·step."""
    promised: Array
    """The fall in cost that the quadratic expects."""


class _State(NamedTuple):
    best: Point
    trial: Array
    step: _Step
    damping: Array
    scales: Array
    decrement: Array
    """What an undamped step from `best` promises: its squared length in units of the noise."""
    condition: Array
    bulk: Array
    """The sum of the squares of what each parameter, at its whole size, does to the curve."""
    steps: Array
    stalls: Array
    least_decrement: Array
    """The decrement when `stalls` was last reset."""
    rescues: Array
    converged: Array
    done: Array


def default_tolerance(dtype: jnp.dtype) -> float:
    return 1e-7 if dtype == jnp.float64 else 1e-3


def beyond_precision(condition: Array) -> Array:
    """Whether rounding swamps a curvature of this condition, so that a step, and with it any
    sign of convergence, is noise along some direction."""
    return ~(condition * jnp.finfo(condition.dtype).eps < 0.03)


def without(held: Array, curvature: Array) -> Array:
    """`curvature` with no rows or columns for the held parameters, which `factorise` then skips."""
    return jnp.where(held[:, None] | held, 0, curvature)


def blank_like(shapes: Any, zero: Array) -> Any:
    """Zeros to start a loop from. They come from the data's `zero`, to be sharded as it is."""
    return jax.tree.map(lambda s: jnp.broadcast_to(zero, s.shape).astype(s.dtype), shapes)


def minimise(
    evaluate: Callable[[Array], Point],
    start: Array,
    limits: Limits,
    bounds: tuple[Array, Array] | None = None,
    damping: Array | float = 1e-3,
    relative: Array | None = None,
    damped: Array | float = 1.0,
    rescues: int = 0,
) -> Minimum:
    """Descend from `start`, refusing any step that raises the cost or leaves it undefined.

    `evaluate` may return better `params` than it was given, as when it solves for linear ones;
    a 0 in `damped` leaves such a parameter undamped. Each other is damped in proportion to the
    largest curvature that it has had, so its units don't matter; or with `relative`, so that
    all move by like shares of their own size. A parameter on a bound is held
    there while the descent points outwards.

    A long step along a narrow, curved valley ends up its wall. Before it is refused, up to
    `rescues` more damped steps lead from there back down to the floor.

    This is not differentiable: see `implicit`.
    """
    options = _Options(limits.steps, limits.dof, limits.size, damping, relative, bounds)
    damped = jnp.broadcast_to(jnp.asarray(damped, start.dtype), start.shape)
    descend = partial(_descend, limits.tolerance, rescues)
    return in_lanes(descend, evaluate, start, start, damped, options)


def is_better_minimum(new: Minimum, best: Minimum) -> Array:
    """Whether `new` has the lower cost. In a tie, `best` wins unless only `new` is sound."""
    tie = 1e-6 + 16 * jnp.finfo(new.point.cost.dtype).eps
    margin = jnp.where(new.sound & ~best.sound, 1 + tie, 1 - tie)
    return (new.point.cost < margin * best.point.cost) | jnp.isnan(best.point.cost)


def best_of_starts(
    attempt: Callable[[Array, Minimum], Minimum],
    wanted: Callable[[Array, Minimum], Array],
    params: Array,
) -> Minimum:
    """The lowest minimum of `attempt(turn, best)`: at turn 0, and at each next that is `wanted`.

    `params` gives the shape.
    """

    def again(state: tuple[Array, Minimum]) -> tuple[Array, Minimum]:
        turn, best = state
        new = attempt(turn, best)
        return turn + 1, jax.tree.map(partial(jnp.where, is_better_minimum(new, best)), new, best)

    zeros = jnp.zeros_like(params)
    nowhere = Point(zeros, zeros[0] + jnp.nan, zeros, jnp.outer(zeros, zeros))
    start = zeros[0].astype(jnp.int32), Minimum(nowhere, zeros[0] > 0, zeros > 0, zeros[0], zeros)
    return lax.while_loop(lambda state: (state[0] == 0) | wanted(*state), again, start)[1]


class _Options(NamedTuple):
    steps: Any
    dof: Array
    size: Array
    damping: Any
    relative: Array | None
    bounds: tuple[Array, Array] | None


def _step(
    point: Point, bounds: tuple[Array, Array] | None, extra: Array | None = None
) -> tuple[Array, Array]:
    """To the least of the quadratic with `extra` on its diagonal, and the condition of that."""
    descent, curvature = point.descent, point.curvature
    identity = lifted(jnp.eye(len(descent), dtype=descent.dtype), descent[0])
    curvature = curvature if extra is None else curvature + identity * extra
    if bounds is not None:
        below, above = point.params <= bounds[0], point.params >= bounds[1]
        pinned = (below & (descent <= 0)) | (above & (descent >= 0))
        curvature = jnp.where(pinned[:, None] | pinned, identity, curvature)
        descent = jnp.where(pinned, 0, descent)
    return gauss_jordan(curvature, descent)


def _drift(old: _State, best: Point, condition: Array, whole: Array) -> Array:
    """The share by which the step `whole` would change the curvature, to judge by the last."""
    eps = jnp.finfo(whole.dtype).eps
    ratios = divide(diagonal(best.curvature), diagonal(old.best.curvature), 1)
    # Rounding alone changes a condition by this much.
    worsening = jnp.abs(condition / old.condition - 1) - 4 * eps * condition
    worsening = jnp.where(beyond_precision(condition), 0, worsening)
    last = jnp.abs(best.params - old.best.params) + 4 * eps * jnp.abs(best.params)
    ahead = largest(divide(jnp.abs(whole), last))
    return jnp.maximum(largest(jnp.abs(ratios - 1)), worsening) * ahead


def _descend(
    tolerance: float,
    rescues: int,
    evaluate: Callable[[Array], Point],
    start: Array,
    damped: Array,
    options: _Options,
) -> Minimum:
    """Every array ends with the axes of the series, if there are several: see `lanes`."""
    bounds, size, eps = options.bounds, options.size, jnp.finfo(start.dtype).eps

    def clipped(params: Array) -> Array:
        return params if bounds is None else jnp.clip(params, *bounds)

    def advance(state: _State) -> _State:
        def stored(value: Array) -> Array:
            """Or XLA would work it out again for each entry of a matrix that it chooses."""
            return store(value.astype(start.dtype), state.steps + 1).astype(value.dtype)

        new, first, last = evaluate(state.trial), state.steps == 0, state.step
        squares = diagonal(new.curvature)
        defined = jnp.isfinite(new.cost + total(squares) + total(new.descent))
        # Below this the cost can't tell a better point from a worse, but the descent still can.
        blur = 4 * eps * jnp.sqrt(new.cost) * jnp.sqrt(new.cost + size + state.bulk)
        fall = state.best.cost - new.cost
        accepted = stored((first | (defined & (fall > -blur))) & ~state.done)
        best = jax.tree.map(partial(jnp.where, accepted), new, state.best)
        scales = largest_squares = jnp.where(
            accepted, jnp.maximum(state.scales, squares), state.scales
        )
        if options.relative is not None:
            sizes = jnp.where(best.params == 0, 1, best.params**2)
            alike = largest(diagonal(best.curvature) * sizes) / sizes
            scales = jnp.where(options.relative, alike, scales)

        slopes = total((new.params - state.best.params) * (new.descent + state.best.descent))
        gain = divide(jnp.where(last.promised > blur, fall, slopes), last.promised, 1)
        change = jnp.where(accepted, jnp.clip(1 - (2 * gain - 1) ** 3, 0.1, 2), 4)
        # Damping below the curvature along a step that went too far would hardly shorten it.
        along = jnp.maximum(divide(last.bent, last.length), eps)
        least = jnp.where(accepted, jnp.where(gain < 0.25, along / 2, 0), along)
        damping = stored(
            jnp.where(first, state.damping, jnp.maximum(state.damping * change, least))
        )

        whole, condition = _step(best, bounds)
        decrement = total(whole * best.descent)
        variance = best.cost / jnp.maximum(options.dof, 1)
        drift = _drift(state, best, condition, damped * whole)
        steady = accepted & ~first & ((drift <= DRIFT) | beyond_precision(condition))
        # The last step is taken unchecked, and shrinks the error as the one before it did. One
        # that is longer than that may lead anywhere, however little it promises.
        shrinks = steady & (total(damped * scales * whole**2) <= last.length)
        # Parameters that cancel to first order still move the curve to second.
        swing = total(diagonal(best.curvature) * whole**2)
        second = swing * jnp.maximum(divide(swing, size), drift**2)
        shrinks = stored(shrinks & (second <= tolerance**2 * variance + eps**2 * size))
        rate = divide(decrement, state.decrement, 1)
        left = decrement * jnp.where(shrinks, jnp.clip(rate, 10 * tolerance, 1), 1)
        # A relative change in the Jacobian's columns changes a standard error by up to √condition
        # times as much, and the curvature that is returned is the one before the last step.
        has_stable_errors = (drift**2 * condition <= DRIFT**2) | beyond_precision(condition)
        converged = steady & has_stable_errors & (left <= tolerance**2 * variance)
        # Neither y nor a parameter, such as a peak's place among timestamps, has finer digits.
        bulk = total(diagonal(best.curvature) * best.params**2)
        rounding = eps**2 * (4 * size + bulk)
        converged |= decrement <= rounding
        undamped = 2 * last.promised >= state.decrement
        near = jnp.minimum(blur, 100 * tolerance * variance + 256 * rounding)
        # Steps that keep their direction are leaving a saddle point, or following a flat valley.
        has_reversed = total((new.params - state.best.params) * new.descent) <= 0
        stalls = state.stalls + (
            (decrement <= near) & (rate >= 1) & steady & undamped & has_reversed
        )
        has_progressed = first | (decrement < state.least_decrement / 2)
        stalls = jnp.where(has_progressed, 0, stalls)
        # Above the rounding error, steps may oscillate only until the damping has adapted to large
        # residuals.
        converged |= stalls >= jnp.where(decrement <= 256 * rounding, STALLS, 4 * STALLS)
        converged = stored(jnp.where(state.done, state.converged, converged & ~first))

        rescuing = jnp.zeros_like(first)
        if rescues:
            rescuing = stored(defined & (state.rescues < rescues) & ~(accepted | converged))
        origin = jax.tree.map(partial(jnp.where, rescuing), new, best)
        careful, _ = _step(origin, bounds, jnp.where(rescuing, 4, 1) * damping * damped * scales)
        move = jnp.where(converged, jnp.where(shrinks, whole, 0), careful)
        trial = jnp.where(state.done, state.trial, clipped(origin.params + move))
        move = trial - best.params
        bent = total(move * total(best.curvature * move[:, None]))
        step = _Step(total(damped * scales * move**2), bent, 2 * total(move * best.descent) - bent)
        stuck = (first & ~defined) | (damping > 1 / eps)
        return _State(
            best=best,
            trial=trial,
            step=jax.tree.map(partial(jnp.where, rescuing), last, step),
            damping=jnp.where(rescuing, state.damping, damping),
            scales=largest_squares,
            decrement=decrement,
            condition=condition,
            bulk=bulk,
            steps=state.steps + 1,
            stalls=stalls,
            least_decrement=jnp.where(has_progressed, decrement, state.least_decrement),
            rescues=jnp.where(rescuing, state.rescues + 1, 0),
            converged=converged,
            done=state.done | converged | stuck | (state.steps >= options.steps),
        )

    start = clipped(start)
    zeros, zero = jnp.zeros_like(start), jnp.zeros_like(start[0])
    none = zero.astype(jnp.int32)
    state = _State(
        best=blank_like(jax.eval_shape(evaluate, start), zero)._replace(params=start),
        trial=start,
        step=_Step(zero, zero, zero),
        damping=(zero + options.damping).astype(zero.dtype),
        scales=zeros,
        decrement=zero,
        condition=zero,
        bulk=zero,
        steps=none,
        stalls=none,
        least_decrement=zero,
        rescues=none,
        converged=zero > 0,
        done=zero > 0,
    )
    state = lax.while_loop(lambda state: ~state.done.all(), advance, state)
    best = state.best
    last = best._replace(params=state.trial, cost=jnp.maximum(best.cost - state.step.promised, 0))
    point = jax.tree.map(partial(jnp.where, state.converged), last, best)
    held = zeros > 0
    if bounds is not None:
        held = (point.params <= bounds[0]) | (point.params >= bounds[1])
    if point.bend is not None:
        point = point._replace(curvature=point.curvature + point.bend, bend=None)
    # An amplitude that reaches 0 only to within rounding leaves the columns that it multiplies
    # nonzero, but far below their earlier size and too small to change y.
    squares = diagonal(point.curvature)
    has_vanished = (squares < 1e-6 * state.scales) & (damped > 0) & ~held
    has_vanished &= squares * jnp.maximum(point.params**2, 1) < (128 * eps) ** 2 * size
    point = point._replace(curvature=without(has_vanished, point.curvature))
    condition = jnp.where(has_vanished.any(axis=0), jnp.inf, state.condition)
    return Minimum(point, state.converged, held, condition, zeros + 1)
