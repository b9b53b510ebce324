"""A sum of exponentials within bounds, or fitted to counts.

The free least-squares optimum is the start, and the rest is the descent of `fit_curve`. Unless the
result is certified, the optima of a grid of rates within the bounds are further starts.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Curve, Estimate, Samples, Series, Solution
from jaxfit.models.exponentials.anchors import (
    Anchors,
    attach_anchors,
    compute_end_positions,
    move_amplitudes,
    reaches_nonzero_bound,
)
from jaxfit.models.exponentials.certificate import (
    FittedTerm,
    are_terms_resolved,
    is_global_optimum,
)
from jaxfit.models.exponentials.grid import build_grid, find_grid_optima
from jaxfit.models.exponentials.kernel import STEPS, Exponentials, read_on_unit_interval
from jaxfit.models.exponentials.terms import Terms
from jaxfit.models.nonlinear import linearised_root, noise_variance, spread_of
from jaxfit.models.pointwise import Basis, Bounds, Pointwise
from jaxfit.numerics.floats import divide, settled
from jaxfit.numerics.iteration import Minimum, Point, blank_like, is_better_minimum
from jaxfit.numerics.matrices import assemble, dot, entries
from jaxfit.results.status import Status


class _SearchState(NamedTuple):
    start_index: Array
    at_origin: Array
    """The terms that an earlier descent from this start took beyond the amplitude bounds."""
    best: Minimum
    best_anchors: Anchors


@dataclass(frozen=True)
class Constrained(Pointwise):
    """A start has each amplitude at `compute_end_positions`, and the rates in the units of x."""

    terms: Terms

    efforts = 2
    local_origin = True

    @property
    def _unconstrained(self) -> Exponentials:
        return Exponentials(self.terms, "refined", self.max_steps, self.tolerance)

    @property
    def _rate_slice(self) -> slice:
        return slice(self.terms.number, 2 * self.terms.number)

    @property
    def names(self) -> tuple[str, ...]:
        return self._unconstrained.names

    @property
    def formula(self) -> str:
        return self._unconstrained.formula

    def cost(self, effort: int, length: int) -> int:
        return self._unconstrained.cost(2 * effort, length) + self.size

    def steps(self, effort: int) -> int:
        steps = self.max_steps or 3 * STEPS[-1]
        return steps if effort else min(steps, STEPS[1])

    def _get_positions(self, anchors: Anchors | None) -> Array:
        """A fit that was pickled by version 0.1 has no anchors."""
        return jnp.zeros(self.terms.number, jnp.int8) if anchors is None else anchors.positions

    def function(self, values: list[Array], x: Array, constants: Any) -> Array:
        pairs = zip(values[self._rate_slice], entries(self._get_positions(constants)), strict=True)
        curves = [jnp.exp(settled(rate * (x - position))) for rate, position in pairs]
        return sum(values[2 * self.terms.number :], dot(values, curves))

    def bound_names(self) -> list[str]:
        m = self.terms.number
        return ["amplitudes"] * m + ["rates"] * m + ["offset"] * self.terms.offset

    def zero(self, series: Series) -> Array:
        return series.low

    def bounds(self, series: Series) -> Bounds | None:
        """An amplitude that is not anchored at the origin keeps only the signs of its bounds."""
        if (bounds := super().bounds(series)) is None:
            return None
        (lower, upper), m = bounds, self.terms.number
        is_relaxed = jnp.pad(~series.given[1].at_origin, (0, self.size - m)) & (lower <= upper)
        return (
            jnp.where(is_relaxed, jnp.where(lower >= 0, 0, -jnp.inf), lower),
            jnp.where(is_relaxed, jnp.where(upper <= 0, 0, jnp.inf), upper),
        )

    def sizes(self, series: Series, start: Array) -> Array:
        """A start on a bound of zero says nothing of the units of x and y."""
        m, rate = self.terms.number, divide(1.0, series.high - series.low)
        usual = assemble([series.scale] * m + [rate] * m + [series.scale] * self.terms.offset)
        return jnp.where(start == 0, usual, jnp.abs(start))

    def parameters(self, curve: Curve, zero: Array) -> Array:
        origin = settled(zero - curve.basis.zero)
        distances = origin - self._get_positions(curve.basis.constants)
        return move_amplitudes(curve.coefficients, distances)

    def parameter_root(self, estimate: Estimate, zero: Array) -> Array:
        return linearised_root(self, estimate, zero)

    def moving_basis(self, series: Series, basis: Any) -> Basis:
        series = series if basis is None else attach_anchors(series, *basis.constants)
        return super().moving_basis(series, basis)

    def follow(self, series: Series, found: Solution) -> Estimate:
        return super().follow(attach_anchors(series, *found.estimate.curve.basis.constants), found)

    def _find_free_start(self, series: Series, effort: int) -> Array:
        def read_counts() -> Samples:
            x, y, weights = series.read()
            return Samples(x, y, weights / (jnp.abs(y) * series.scale + 1))

        weighted = series._replace(read=read_counts, weighted=True) if self.poisson else series
        # For one term the grid starts replace the free search.
        free_effort = effort if self.terms.number == 1 else 2 * effort
        solution = self._unconstrained.solve(weighted, free_effort)
        coefficients, basis = solution.estimate.curve
        m, linear, values = self.terms.number, self.terms.linear, entries(coefficients)
        rates = [rate * basis.inverse_width for rate in values[linear:]]
        return assemble(values[:m] + rates + values[m:linear])

    def _find_grid_starts(self, series: Series) -> tuple[Array, Array]:
        """Starts within the bounds, and how many of them are valid."""
        m, width, bounds = self.terms.number, series.high - series.low, super().bounds(series)
        # An offset far from zero would take the digits that least-squares scores need.
        is_centered = self.terms.offset and not self.poisson
        level = series.level if is_centered else jnp.zeros_like(series.level)
        samples, inverse_width = read_on_unit_interval(series, level)
        grid = build_grid(samples, jax.tree.map(lambda end: end[m] * width, bounds))
        rates = grid.rates * inverse_width
        distances = compute_end_positions(series, rates) - (series.zero - series.low)

        def convert_bound(end: Array) -> Array:
            is_sign = (end[0] == 0) | jnp.isinf(end[0])
            amplitudes = jnp.where(is_sign, end[0], end[0] * jnp.exp(rates * distances))
            return jnp.append(amplitudes / series.scale, end[-1] / series.scale - level)

        linear_bounds = jax.tree.map(convert_bound, bounds)
        one_count = 1 / series.scale if self.poisson else None
        optima = find_grid_optima(self.terms, samples, grid, linear_bounds, one_count)
        amplitudes, offsets = optima.linear[:, :m], optima.linear[:, m:] + level
        fields = amplitudes * series.scale, optima.rates * inverse_width, offsets * series.scale
        return jnp.hstack(fields), optima.count

    def _find_active_bounds(self, series: Series, params: Array, positions: Array) -> Array:
        """Which amplitudes, anchored at `positions`, reach a bound other than 0 at the origin."""
        m = self.terms.number
        if (bounds := super().bounds(series)) is None:
            return jnp.zeros_like(positions, bool)
        amplitudes = move_amplitudes(params, series.zero - series.low - positions)[:m]
        return reaches_nonzero_bound(amplitudes, bounds[0][0], bounds[1][0])

    def _descend_from_starts(
        self, series: Series, starts: Array, start_count: Array | int, effort: int, **options: Any
    ) -> tuple[Series, Minimum]:
        """The lowest minimum from the first `start_count` of `starts`, and its anchored series.

        The options are those of `minimise`. If a descent leaves the amplitude bounds, it is
        repeated with those terms anchored at the origin.
        """

        @jax.jit
        def descend_anchored(start: Array, at_origin: Array) -> tuple[Minimum, Anchors]:
            ends = compute_end_positions(series, start[self._rate_slice])
            at_origin |= self._find_active_bounds(series, start, ends)
            anchored = attach_anchors(series, ends, at_origin)
            anchors = anchored.given[1]
            start = move_amplitudes(start, anchors.positions - ends)
            return self.descend(anchored, start, effort, **options), anchors

        def advance_search(state: _SearchState) -> _SearchState:
            new, anchors = descend_anchored(starts[state.start_index], state.at_origin)
            params, best = new.point.params * new.units, state.best
            at_origin = anchors.at_origin | self._find_active_bounds(
                series, params, anchors.positions
            )
            is_feasible = jnp.all(at_origin == anchors.at_origin)
            is_better = is_feasible & (is_better_minimum(new, best) | (state.start_index == 0))
            kept = jax.tree.map(
                lambda a, b: jnp.where(is_better, a, b), (new, anchors), (best, state.best_anchors)
            )
            return _SearchState(state.start_index + is_feasible, at_origin & ~is_feasible, *kept)

        zero = jnp.zeros_like(starts[0, 0])
        at_origin = jnp.broadcast_to(zero > 0, (self.terms.number,))
        blank = blank_like(jax.eval_shape(descend_anchored, starts[0], at_origin), zero)
        state = _SearchState(zero.astype(jnp.int32), at_origin, *blank)
        state = lax.while_loop(lambda state: state.start_index < start_count, advance_search, state)
        return self._sort_terms(attach_anchors(series, *state.best_anchors), state.best)

    def solve(self, series: Series, effort: int) -> Solution:
        starts = self._find_free_start(series, effort)[None]
        if effort:
            grid_starts, count = self._find_grid_starts(series)
            starts = jnp.vstack([starts, grid_starts])
            options: dict[str, Any] = {}
            if self.poisson:
                # The starts' amplitudes are approximate. Damp the rates more than those, so that
                # the first steps correct the amplitudes and stay in the start's basin.
                damped = jnp.full(self.size, 1e-3, starts.dtype).at[self._rate_slice].set(1)
                options = {"damping": 100.0, "damped": damped}
            anchored, minimum = self._descend_from_starts(
                series, starts, 1 + count, effort, **options
            )
            return self.conclude(anchored, minimum, closely=True)
        anchored, minimum = self._descend_from_starts(series, starts, 1, effort, damping=1e-6)
        solution = self.conclude(anchored, minimum, closely=False)
        # A bound may have turned the descent away from the best optimum.
        is_candidate = (solution.status == Status.OK.value) & ~minimum.held.any()
        is_certified = self._certify_optimum(anchored, minimum, solution.estimate, is_candidate)
        needs_search = (solution.status == Status.OK.value) & ~is_certified
        return solution._replace(unfinished=solution.unfinished | needs_search)

    def refit(self, series: Series, found: Solution, effort: int) -> Solution:
        params, basis = found.estimate.curve
        ends = compute_end_positions(series, params[self._rate_slice])
        starts = move_amplitudes(params, ends - basis.constants.positions)[None]
        anchored, minimum = self._descend_from_starts(series, starts, 1, effort, damping=1e-6)
        return self.conclude(anchored, minimum, closely=effort == self.efforts - 1)

    def _certify_optimum(
        self, series: Series, minimum: Minimum, estimate: Estimate, is_candidate: Array
    ) -> Array:
        m, width = self.terms.number, series.high - series.low
        # With y divided by its scale and x by its width, so that squares are in range.
        factors = [1 / series.scale] * m + [width] * m
        values, variances, squares = [], [], []
        for i, factor in enumerate(factors):
            row = entries(settled(estimate.root[i] * factor))
            values.append(settled(estimate.curve.coefficients[i] * factor))
            variances.append(dot(row, row))
            squares.append(minimum.point.curvature[i, i] / settled(minimum.units[i] * factor) ** 2)
        positions = entries(series.given[1].positions * divide(1.0, width))
        terms = [
            FittedTerm(
                values[i],
                values[j],
                positions[i],
                (variances[i], variances[j]),
                (squares[i], squares[j]),
            )
            for i, j in enumerate(range(m, 2 * m))
        ]
        return is_global_optimum(
            is_candidate,
            estimate.sse,
            terms,
            estimate.curve.coefficients[-1] / series.scale if self.terms.offset else 0.0,
            lambda: read_on_unit_interval(series)[0],
            1 / series.scale if self.poisson else None,
        )

    def _sort_terms(self, series: Series, minimum: Minimum) -> tuple[Series, Minimum]:
        """With the terms in order of rate. All have the same bounds, so any order is allowed."""
        m, point, held, units = self.terms.number, minimum.point, minimum.held, minimum.units
        if m == 1:
            return series, minimum
        order = jnp.argsort((point.params * units)[self._rate_slice])
        series = attach_anchors(series, *(field[order] for field in series.given[1]))
        order = jnp.concatenate([order, order + m, jnp.arange(2 * m, self.size)])
        point = Point(
            point.params[order], point.cost, point.descent[order], point.curvature[order][:, order]
        )
        return series, minimum._replace(point=point, held=held[order], units=units[order])

    def conclude(self, series: Series, minimum: Minimum, closely: bool) -> Solution:
        """For terms in order of rate."""
        solution = super().conclude(series, minimum, closely)
        curve, root, cost, _ = solution.estimate
        dof = (series.count - self.size).astype(cost.dtype)
        size = jnp.zeros_like(cost) if self.poisson else spread_of(series).size
        # Over the whole span, so that the squares of the rates are in range.
        values, rows = (
            entries(settled(a[self._rate_slice] * (series.high - series.low)))
            for a in (curve.coefficients, root)
        )
        distinct = are_terms_resolved(
            entries(curve.coefficients), values, rows, noise_variance(series, cost, dof, size)
        )
        weak = (solution.status == Status.OK.value) & ~distinct
        return solution._replace(
            status=jnp.where(weak, Status.UNRESOLVED.value, solution.status),
            unfinished=solution.unfinished | weak,
        )
