"""The fit of a sum of exponentials to one series."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxfit.batch.kernel import Curve, Estimate, Kernel, Samples, Series, Solution
from jaxfit.models.exponentials.certificate import (
    FittedTerm,
    are_terms_resolved,
    is_global_optimum,
)
from jaxfit.models.exponentials.closed_forms import closed_form
from jaxfit.models.exponentials.search import descend, search_rates
from jaxfit.models.exponentials.terms import Terms, ends_for
from jaxfit.models.nonlinear import judge, linearised_root, noise_variance, spread_of
from jaxfit.numerics.elimination import factorise, solve_once
from jaxfit.numerics.floats import divide
from jaxfit.numerics.implicit import implicit
from jaxfit.numerics.iteration import Limits, Point, default_tolerance
from jaxfit.numerics.least_squares import normal_equations
from jaxfit.numerics.matrices import assemble, dot, entries
from jaxfit.numerics.sums import sums
from jaxfit.results.status import Status

STEPS = (3, 20, 100)
"""The most steps at each effort. A block waits for its slowest series, so the first is short."""

BINS = 64


class Basis(NamedTuple):
    """t = (x - low)·inverse_width. See `terms` for the ends."""

    low: Array
    inverse_width: Array
    ends: Array


def read_on_unit_interval(series: Series, level: Array | None = None) -> tuple[Samples, Array]:
    """With `level` taken from y."""
    x, y, weights = series.read()
    y = y if level is None else jnp.where(weights > 0, y - level, 0)
    inverse_width = divide(1.0, series.high - series.low, 1.0)
    return Samples((x - series.low) * inverse_width, y, weights), inverse_width


def _binned(samples: Samples) -> Samples:
    """Means of runs of samples. If x is in order they give nearly the same start, for less."""
    t, y, weights = samples
    run = len(t) // BINS
    if run < 2:
        return samples
    terms = (
        a[: len(t) - len(t) % run].reshape(-1, run) for a in (weights * t, weights * y, weights)
    )
    t, y, weights = sums(*terms)
    return Samples(divide(t, weights), divide(y, weights), weights)


@dataclass(frozen=True)
class Exponentials(Kernel):
    terms: Terms
    method: str
    max_steps: int | None
    tolerance: float | None

    shares = False
    local_origin = True

    @property
    def efforts(self) -> int:  # type: ignore[override]
        return len(STEPS) if self.method == "refined" else 1

    @property
    def optimal(self) -> bool:  # type: ignore[override]
        return self.method == "refined"

    @property
    def iterates(self) -> bool:  # type: ignore[override]
        return self.optimal

    @property
    def names(self) -> tuple[str, ...]:
        each = [f"{name}{i}" for name in ("amplitude", "rate") for i in range(self.terms.number)]
        return (*each, *["offset"] * self.terms.offset)

    @property
    def formula(self) -> str:
        each = [f"amplitude{i}·exp(rate{i}·u)" for i in range(self.terms.number)]
        each = each if len(each) < 3 else [each[0], "…", each[-1]]
        return " + ".join([*each, *["offset"] * self.terms.offset])

    def cost(self, effort: int, length: int) -> int:
        return (8 if self.optimal else 16, 32, 128)[effort]

    def solve(self, series: Series, effort: int) -> Solution:
        return self._solve(series, effort, None)

    def refit(self, series: Series, found: Solution, effort: int) -> Solution:
        return self._solve(series, effort, found.estimate.curve.coefficients[self.terms.linear :])

    def _solve(self, series: Series, effort: int, rates: Array | None) -> Solution:
        mean, sst, size = spread_of(series)
        # An offset far from zero would take the digits that the terms need.
        level = mean if self.terms.offset else None
        samples, inverse_width = read_on_unit_interval(series, level)
        dof = (series.count - self.size).astype(sst.dtype)
        is_refit = rates is not None

        def is_resolved(point: Point, root: Array) -> Array:
            values, rows = entries(point.params), entries(root)[self.terms.linear :]
            variance = noise_variance(series, point.cost, dof, size)
            return are_terms_resolved(values, values[self.terms.linear :], rows, variance)

        if rates is None:
            # A reading of its own, which `closed_form` may rearrange in place.
            again, _ = read_on_unit_interval(series, level)
            quick = self.optimal and effort == 0
            start = closed_form(self.terms, self.method, _binned(again) if quick else again)
            rates = start.rates
        if self.optimal:
            steps = self.max_steps or STEPS[-1]
            steps = steps if effort == 2 else min(steps, STEPS[effort])
            tolerance = self.tolerance or default_tolerance(sst.dtype)
            limits = Limits(steps, tolerance, dof, size if level is None else sst)
            if effort == 2 and not is_refit:
                minimum = search_rates(self.terms, samples, rates, limits, sst, is_resolved)
            else:
                minimum = descend(self.terms, samples, rates, limits)
            point = minimum.point
            status = jnp.where(minimum.sound, Status.OK.value, Status.NOT_CONVERGED.value)
        else:
            point = self._with_best_amplitudes(samples, rates)
            status = jnp.where(start.determined, Status.OK.value, Status.SINGULAR.value)

        root, status, lost = judge(series, point, status, closely=effort == 2)
        is_unresolved = (status == Status.OK.value) & ~is_resolved(point, root)
        status = jnp.where(is_unresolved, Status.UNRESOLVED.value, status)
        finished = status == Status.OK.value if self.optimal else jnp.array(True)
        if self.optimal and effort < 2 and not is_refit:
            finished = self._certify_optimum(series, level, point, root, finished)
        if level is not None:
            values = entries(point.params)
            values[self.terms.number] += level
            point = point._replace(params=assemble(values))
        if not self.optimal:
            status = jnp.where(start.real | ~start.determined, status, Status.OSCILLATING.value)
            status = jnp.where(start.enough, status, Status.TOO_FEW_POINTS.value)
            lost |= ~start.determined
        basis = Basis(series.low, inverse_width, ends_for(point.params[self.terms.linear :]))
        estimate = self._estimate(series, basis, point, root, sst)
        return Solution(estimate, status, self._reported(lost), ~finished)

    def _certify_optimum(
        self, series: Series, level: Array | None, point: Point, root: Array, is_ok: Array
    ) -> Array:
        """Whether `point`, which fits y - `level`, is OK and needs no search of other rates."""
        linear, values = self.terms.linear, entries(point.params)
        variances = [dot(row, row) for row in entries(root)]
        squares = [row[i] for i, row in enumerate(entries(point.curvature))]
        terms = [
            FittedTerm(
                values[i],
                values[j],
                ends_for(values[j]),
                (variances[i], variances[j]),
                (squares[i], squares[j]),
            )
            for i, j in enumerate(range(linear, self.size))
        ]
        offset = values[linear - 1] if self.terms.offset else 0.0
        return is_global_optimum(
            is_ok, point.cost, terms, offset, lambda: read_on_unit_interval(series, level)[0]
        )

    def follow(self, series: Series, found: Solution) -> Estimate:
        samples, _ = read_on_unit_interval(series)
        coefficients, basis = found.estimate.curve
        if self.optimal:
            params = coefficients / self._units(series.scale)
            params = implicit(
                lambda p: self.terms.linearise(samples, p, basis.ends).descent, params
            )
            point = self.terms.linearise(samples, params, basis.ends)
        else:
            point = self._with_best_amplitudes(
                samples, closed_form(self.terms, self.method, samples, smooth=True).rates
            )
        root = factorise(point.curvature).root
        return self._estimate(series, basis, point, root, spread_of(series).sst)

    def parameters(self, curve: Curve, zero: Array) -> Array:
        values, (low, inverse_width, ends) = entries(curve.coefficients), curve.basis
        m, linear, t = self.terms.number, self.terms.linear, (zero - low) * inverse_width
        amplitudes = [
            amplitude * jnp.exp(rate * (t - end))
            for amplitude, rate, end in zip(values, values[linear:], entries(ends), strict=False)
        ]
        return assemble(
            [*amplitudes, *(rate * inverse_width for rate in values[linear:]), *values[m:linear]]
        )

    def parameter_root(self, estimate: Estimate, zero: Array) -> Array:
        return linearised_root(self, estimate, zero)

    def evaluate(self, curve: Curve, x: Array, derivative: int) -> Array:
        coefficients, (low, inverse_width, ends) = curve
        m, linear = self.terms.number, self.terms.linear
        rates = coefficients[linear:]
        curves = self.terms.columns((x - low) * inverse_width, rates, ends)[:m]
        amplitudes = entries(coefficients[:m] * (rates * inverse_width) ** derivative)
        offset = coefficients[m] if self.terms.offset and not derivative else 0
        return dot(amplitudes, curves) + offset

    def _with_best_amplitudes(self, samples: Samples, rates: Array) -> Point:
        t, y, weights = samples
        ends = ends_for(rates)
        columns = self.terms.columns(t, rates, ends)[: self.terms.linear]
        linear, _ = solve_once(*normal_equations(columns, y, weights))
        return self.terms.project(samples, assemble(entries(linear) + entries(rates)), newton=False)

    def _reported(self, flags: Array) -> Array:
        m, linear = self.terms.number, self.terms.linear
        return jnp.concatenate([flags[:m], flags[linear:], flags[m:linear]])

    def _units(self, scale: Array) -> Array:
        """What takes each parameter from the scaled y to the user's."""
        return jnp.where(jnp.arange(self.size) < self.terms.linear, scale, 1)

    def _estimate(
        self, series: Series, basis: Basis, point: Point, root: Array, sst: Array
    ) -> Estimate:
        units = self._units(series.scale)
        root *= units[:, None]
        return Estimate(Curve(point.params * units, basis), root, point.cost, sst)
