"""The least-squares line through a run of points, and what it costs two such lines to meet.

Each line is kept about its own mean, and each sse is a sum of squares, so nothing cancels however
the points are clustered or weighted. x, y and the weights must be scaled to about 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.models.piecewise.points import Points, divided
from jaxfit.numerics.floats import divide
from jaxfit.numerics.running import running_sum


def _variance(squares: Array) -> Array:
    """What no point determines has a vast variance, not an infinite one."""
    return 1 / (squares + 2**20 * jnp.finfo(squares.dtype).tiny)


class Line(NamedTuple):
    x: Array
    y: Array
    """The means of the points. The errors of this and of the slope are independent."""
    slope: Array
    y_variance: Array
    slope_variance: Array
    cost: Array

    def value(self, x: Array) -> Array:
        return self.y + self.slope * (x - self.x)

    def variance(self, x: Array) -> Array:
        return self.y_variance + self.slope_variance * (x - self.x) ** 2

    def through(self, other: "Line", x: Array) -> "Line":
        """This line if it must meet `other` at x, at the cost of both.

        All that the points of `other` ask is a value there, with a variance: one more point.
        """
        value, variance = other.value(x), other.variance(x)
        gap, both = value - self.value(x), variance + self.y_variance
        share, total = self.y_variance / both, variance + self.variance(x)
        # Ratios first, since a product of variances may be out of range.
        gain = self.slope_variance / total
        return Line(
            self.x + share * (x - self.x),
            self.y + share * (value - self.y),
            self.slope + gain * (x - self.x) * gap,
            share * variance,
            gain * both,
            self.cost + other.cost + gap * gap / total,
        )


def meeting(one: Line, other: Line, low: Array, high: Array) -> tuple[Array, Array]:
    """The least cost of two lines that meet between `low` and `high`, and where they do.

    Meeting at x costs (their gap)²/(its variance), which has no minimum but where they cross.
    """
    gaps = [one.value(x) - other.value(x) for x in (low, high)]
    at_low, at_high = (
        gap * gap / (one.variance(x) + other.variance(x))
        for gap, x in zip(gaps, (low, high), strict=True)
    )
    cross = gaps[0] * gaps[1] < 0
    end = jnp.where(at_low < at_high, low, high)
    return (
        one.cost + other.cost + jnp.where(cross, 0, jnp.minimum(at_low, at_high)),
        jnp.where(cross, low + (high - low) * gaps[0] / (gaps[0] - gaps[1]), end),
    )


class Run(NamedTuple):
    """A `Line` in the form that can be added up."""

    x: Array
    y: Array
    slope: Array
    weight: Array
    spread: Array
    """Σ w·(x - its mean)²"""
    cost: Array

    @property
    def line(self) -> Line:
        return Line(*self[:3], _variance(self.weight), _variance(self.spread), self.cost)

    def plus(self, other: "Run") -> "Run":
        weight, dx, dy = self.weight + other.weight, other.x - self.x, other.y - self.y
        share = divide(other.weight, weight)
        between = self.weight * share
        spread = self.spread + other.spread + between * dx * dx
        slope = self.spread * self.slope + other.spread * other.slope + between * dx * dy
        slope = divide(slope, spread)
        cost = between * (dy - slope * dx) ** 2
        for part in (self, other):
            cost += part.cost + part.spread * (part.slope - slope) ** 2
        return Run(self.x + share * dx, self.y + share * dy, slope, weight, spread, cost)


def runs(points: Points, cuts: Array) -> Run:
    """Those that ascending `cuts` divide the points into."""
    x, y, weights, _ = points
    (own, totals), first = divided(cuts, len(x)), jnp.pad(cuts, (1, 0))

    def about(*centre: Array) -> list[Array]:
        return [jnp.where(weights > 0, a - own(b), 0) for a, b in zip((x, y), centre, strict=True)]

    dx, dy = about(x[first], y[first])
    weight, x_sum, y_sum = totals(weights, weights * dx, weights * dy)
    x_mean, y_mean = x[first] + divide(x_sum, weight), y[first] + divide(y_sum, weight)
    dx, dy = about(x_mean, y_mean)
    spread, covariance = totals(weights * dx * dx, weights * dx * dy)
    slope = divide(covariance, spread)
    (cost,) = totals(weights * (dy - own(slope) * dx) ** 2)
    return Run(x_mean, y_mean, slope, weight, spread, cost)


def leading_runs(x: Array, y: Array, weights: Array) -> Run:
    """The run from the first point to each. This is `Run.plus`, one field at a time."""

    def before(array: Array) -> Array:
        return jnp.pad(array[:-1], (1, 0))

    weight = running_sum(weights)
    earlier, kept = before(weight), divide(before(weight), weight)
    # How far each point lies from the mean of those before it.
    steps = jnp.stack([jnp.where(earlier > 0, a - before(a), 0) for a in (x, y)])
    dx, dy = divide(jax.vmap(running_sum)(earlier * steps), earlier)
    between = weights * kept
    spread, covariance = jax.vmap(running_sum)(between * dx * jnp.stack([dx, dy]))
    slope = divide(covariance, spread)
    rise = between * (dy - slope * dx) ** 2 + before(spread) * (before(slope) - slope) ** 2
    return Run(x - kept * dx, y - kept * dy, slope, weight, spread, running_sum(rise))
