"""Fitting any function of one sample, within bounds, to measurements or to counts."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Curve, Estimate, Kernel, Samples, Series, Solution
from jaxfit.models.bounds import bound_key
from jaxfit.models.nonlinear import free_curvature, judge, spread_of
from jaxfit.numerics import losses
from jaxfit.numerics.derivative_guards import guard_derivatives, isolate_quotients
from jaxfit.numerics.elimination import factorise
from jaxfit.numerics.floats import power_of_two
from jaxfit.numerics.implicit import implicit
from jaxfit.numerics.iteration import (
    RESCUES,
    Limits,
    Minimum,
    Point,
    default_tolerance,
    minimise,
    without,
)
from jaxfit.numerics.least_squares import normal_equations
from jaxfit.numerics.matrices import assemble, each, entries
from jaxfit.numerics.pointwise import Function, partials, tamed
from jaxfit.numerics.sums import known, reductions, sums
from jaxfit.results.status import Status


class Basis(NamedTuple):
    """The function is given x - zero. A curve's coefficients are its parameters themselves."""

    zero: Array
    constants: Any


Bounds = tuple[Array, Array]


@dataclass(frozen=True)
class Pointwise(Kernel):
    """Subclasses give the function, and the search for its optimum.

    The iteration sees only the free parameters, each divided by one of `units`.
    """

    poisson: bool
    max_steps: int | None
    tolerance: float | None

    shares = False
    iterates = True

    may_be_singular_on_bounds = False
    """Whether a derivative may be infinite or zero on a bound alone. See `jacobian`."""

    @property
    def counts(self) -> bool:  # type: ignore[override]
        return self.poisson

    @property
    def free(self) -> tuple[int, ...]:
        """The positions of the parameters that aren't fixed."""
        return tuple(range(len(self.names)))

    @property
    def size(self) -> int:
        return len(self.free)

    @abstractmethod
    def function(self, values: list[Array], x: Array, constants: Any) -> Array:
        """The curve at every x."""

    @abstractmethod
    def bound_names(self) -> list[str]:
        """For each free parameter, the name under which its bounds were given."""

    def complete(self, series: Series, values: list[Array]) -> list[Array]:
        """All the parameters, from the free ones."""
        return values

    def zero(self, series: Series) -> Array:
        """What is subtracted from x before the function is given it."""
        return series.zero

    def sizes(self, series: Series, start: Array) -> Array:
        """About how large each free parameter is."""
        return jnp.abs(start)

    def bounds(self, series: Series) -> Bounds | None:
        given = series.given[0]
        keys = [[bound_key(end, name) for name in self.bound_names()] for end in (0, 1)]
        if not given.keys() & {*keys[0], *keys[1]}:
            return None
        infinity = jnp.full_like(series.scale, jnp.inf)
        lower, upper = (
            assemble([given.get(key, end) for key in side])
            for side, end in zip(keys, (-infinity, infinity), strict=True)
        )
        return lower, upper

    def samples(self, series: Series) -> Samples:
        """With x as the function takes it."""
        x, y, weights = series.read()
        if x.ndim > 1:
            # The function may be undefined at the least x of each variable, which fills gaps.
            places = jnp.arange(len(y), dtype=jnp.int32)
            (first,) = reductions(("min", jnp.where(weights > 0, places, len(y) - 1)))
            x = jnp.where(weights > 0, x, lax.stop_gradient(x[:, first, None]))
        return Samples(x - self.zero(series)[..., None], y, weights)

    def jacobian(
        self,
        series: Series,
        x: Array,
        units: Array,
        params: Array,
        smooth: bool = False,
        bounds: Bounds | None = None,
    ) -> tuple[Array, list[Array]]:
        """The curve and the Jacobian's columns. With `smooth` they can be differentiated again.

        With `bounds`, the column of a parameter on one is taken just inside it. On the bound the
        derivative may be infinite or zero, as those of √p and p² are at 0.
        """
        values, constants = entries(each(lax.mul, params, units)), series.given[1]
        function = guard_derivatives(self.function, self.complete(series, values), x, constants)
        function = partial(tamed, function) if smooth else function

        def curve(values: list[Array]) -> Array:
            return function(self.complete(series, values), x, constants) * inverse_scale

        inverse_scale, offsets = 1 / series.scale, None
        if bounds is not None:
            inward = (params <= bounds[0]).astype(params.dtype) - (params >= bounds[1])
            distance = jnp.finfo(params.dtype).eps ** 0.5 * jnp.maximum(jnp.abs(params), 1)
            offsets = entries(inward * jnp.minimum(distance, (bounds[1] - bounds[0]) / 2) * units)
        return partials(curve, values, entries(units), offsets)

    def point(
        self, series: Series, samples: Samples, units: Array, params: Array, **options: Any
    ) -> Point:
        """The options are those of `jacobian`."""
        x, y, weights = samples
        curve, columns = self.jacobian(series, x, units, params, **options)
        residual, scale = y - curve, series.scale
        if not self.poisson:
            gram, descent, cost = normal_equations(columns, residual, weights, [residual])
            return Point(params, cost, descent, gram)
        deviance, variance = losses.poisson(y * scale, curve * scale, scale)
        gram, descent, cost = normal_equations(
            columns, residual, weights / variance, plain=[weights * deviance]
        )
        return Point(params, cost / scale / scale, descent, gram)

    def descend(
        self, series: Series, start: Array, effort: int, steps: Any = None, **options: Any
    ) -> Minimum:
        """The minimum below `start`, in at most `steps`. The options are those of `minimise`."""
        samples, bounds = self.samples(series), self.bounds(series)
        x, y, weights = samples
        (size,) = sums(weights * jnp.abs(y) * (1 / series.scale if self.poisson else jnp.abs(y)))
        tolerance = self.tolerance or default_tolerance(y.dtype)
        dof = (series.count - self.size).astype(y.dtype)
        limits = Limits(self.steps(effort) if steps is None else steps, tolerance, dof, size)

        start = start if bounds is None else jnp.clip(start, *bounds)
        # Powers of two, so that a parameter on a bound is exactly on it.
        units = power_of_two(self.sizes(series, start))
        if effort:
            _, columns = self.jacobian(series, x, units, start / units)
            effects = jnp.stack([jnp.abs(column).max() for column in columns])
            strong = (effects > 1) & jnp.isfinite(effects)
            units = jnp.where(strong, units / power_of_two(effects), units)
        scaled = None if bounds is None else (bounds[0] / units, bounds[1] / units)
        one_sided = scaled if effort and self.may_be_singular_on_bounds else None
        evaluate = partial(self.point, series, samples, units, bounds=one_sided)
        rescues = RESCUES if effort else 0
        minimum = minimise(evaluate, start / units, limits, scaled, rescues=rescues, **options)

        # A parameter whose whole size is far too little to move the curve is not determined, as
        # when a peak has left the samples.
        point, info = minimum.point, jnp.finfo(y.dtype)
        squares = jnp.diagonal(point.curvature)
        idle = (squares * jnp.maximum(point.params**2, 1) < info.eps**4) & (point.params != 0)
        if scaled is not None:
            # The size of a bound is arbitrary, so use the distance between the bounds instead.
            width = jnp.maximum(scaled[1] - scaled[0], jnp.maximum(jnp.abs(point.params), 1))
            is_below_roundoff = jnp.sqrt(squares) * width < 16 * info.eps * jnp.sqrt(size)
            idle = (idle & ~minimum.held) | is_below_roundoff
        # Nor is one that ran so far from its start that its curvature underflows.
        idle |= squares < info.tiny / info.eps
        if scaled is not None:
            idle &= scaled[0] < scaled[1]
        return minimum._replace(
            point=point._replace(curvature=without(idle, point.curvature)),
            condition=jnp.where(idle.any(), jnp.inf, minimum.condition),
            units=units,
        )

    def conclude(self, series: Series, minimum: Minimum, closely: bool) -> Solution:
        point, _, held, _, units = minimum
        bounds = self.bounds(series)
        status = jnp.where(minimum.sound, Status.OK.value, Status.NOT_CONVERGED.value)
        constraints = () if bounds is None else (held, bounds[0] == bounds[1])
        root, status, lost = judge(series, point, status, closely, *constraints)
        # Until the last effort, another start may yet have a finite cost.
        undefined = Status.INVALID_INPUT if closely else Status.NOT_CONVERGED
        status = jnp.where(jnp.isfinite(point.cost), status, undefined.value)
        unfinished = status != Status.OK.value
        valid = jnp.array(True) if bounds is None else jnp.all(bounds[0] <= bounds[1])
        if self.poisson:
            y = series.read().y
            valid &= y.min() >= 0
            # With no counts at all the best curve is zero, where the likelihood has no curvature.
            empty = y.max() == 0
            status, lost = jnp.where(empty, Status.SINGULAR.value, status), lost | empty
            unfinished &= valid & ~empty
        return Solution(
            self._estimate(series, point, units, root),
            status=jnp.where(valid, status, Status.INVALID_INPUT.value),
            undetermined=self._spread(lost, False),
            unfinished=unfinished,
            held=self._spread(held, True),
        )

    def free_part(self, array: Array) -> Array:
        return array if self.size == len(array) else jnp.stack([array[i] for i in self.free])

    def refit(self, series: Series, found: Solution, effort: int) -> Solution:
        start = self.free_part(found.estimate.curve.coefficients)
        minimum = self.descend(series, start, effort, damping=1e-6)
        return self.conclude(series, minimum, closely=effort == self.efforts - 1)

    @abstractmethod
    def steps(self, effort: int) -> int:
        """The most steps from one start."""

    def follow(self, series: Series, found: Solution) -> Estimate:
        assert found.held is not None
        values, held = self.free_part(found.estimate.curve.coefficients), self.free_part(found.held)
        spreads = jnp.abs(self.free_part(found.estimate.root)).max(axis=1)
        units = power_of_two(jnp.where(spreads > 0, spreads, jnp.abs(values)))
        if (bounds := self.bounds(series)) is not None:
            lower, upper = bounds
            values = jnp.where(held, jnp.where(values <= lower, lower, upper), values)
        point = partial(self.point, series, self.samples(series), units, smooth=True)
        best = point(implicit(lambda params: point(params).descent, values / units, held))
        root = jnp.where(held[:, None], 0, factorise(free_curvature(best, held)).root)
        return self._estimate(series, best, units, root)

    def moving_basis(self, series: Series, basis: Any) -> Basis:
        return Basis(self.zero(series), series.given[1])

    def parameters(self, curve: Curve, zero: Array) -> Array:
        return curve.coefficients

    def parameter_root(self, estimate: Estimate, zero: Array) -> Array:
        return estimate.root

    def evaluate(self, curve: Curve, x: Array, derivative: int) -> Array:
        values, (zero, constants) = entries(curve.coefficients), curve.basis
        x = x - zero[..., None]

        def differentiate(function: Function, order: int, x: Array) -> Array:
            if not order:
                return function(values, x, constants)
            return jax.jvp(partial(differentiate, function, order - 1), (x,), (jnp.ones_like(x),))[
                1
            ]

        guard = partial(guard_derivatives, self.function, values, x, constants)
        guarded = differentiate(partial(tamed, isolate_quotients(guard())), derivative, x)
        if not derivative:
            return guarded
        # A slope that is truly infinite, as that of √x at 0, stays so.
        unguarded = differentiate(guard(overflow_only=True), derivative, x)
        return known(
            lax.stop_gradient(jnp.where(jnp.isnan(unguarded), guarded, unguarded)), guarded
        )

    def _spread(self, array: Array, fixed: Any) -> Array:
        """From a row for each free parameter to one for every parameter."""
        if self.size == len(self.names):
            return array
        rows = dict(zip(self.free, array, strict=True))
        return jnp.stack(
            [rows.get(i, jnp.full_like(array[0], fixed)) for i in range(len(self.names))]
        )

    def _estimate(self, series: Series, point: Point, units: Array, root: Array) -> Estimate:
        values = assemble(self.complete(series, entries(each(lax.mul, point.params, units))))
        curve = Curve(values, self.moving_basis(series, None))
        root = self._spread(root * units[:, None], 0)
        return Estimate(curve, root, point.cost, spread_of(series).sst)
