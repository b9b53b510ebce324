"""A sum of exponentials on t in [0, 1], and its least-squares cost.

Term i is amplitudeᵢ·exp(rateᵢ·(t - endᵢ)), where endᵢ is 0 for a decay and 1 for growth. No term
then exceeds its amplitude, so none overflows. The parameters are the amplitudes, the offset if
there is one, and the rates: the linear ones first.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Samples
from jaxfit.numerics.elimination import solve_once
from jaxfit.numerics.iteration import Point
from jaxfit.numerics.least_squares import combine, normal_equations
from jaxfit.numerics.matrices import assemble, dot, each, entries, product
from jaxfit.numerics.roots import ascending


def ends_for(rates: Array) -> Array:
    return jnp.where(rates > 0, jnp.ones_like(rates), 0)


class Terms(NamedTuple):
    number: int
    offset: bool

    @property
    def linear(self) -> int:
        return self.number + self.offset

    def at_rates(self, rates: Array) -> Array:
        """Parameters with the given rates, whose linear part is yet to be found."""
        return assemble([jnp.zeros_like(rates[0])] * self.linear + entries(rates))

    def columns(self, t: Array, rates: Array, ends: Array) -> list[Array]:
        """The derivatives by each parameter, for amplitudes of 1."""
        since = [t - end for end in entries(ends)]
        curves = [jnp.exp(rate * s) for rate, s in zip(entries(rates), since, strict=True)]
        slopes = [s * curve for s, curve in zip(since, curves, strict=True)]
        return [*curves, *[jnp.ones_like(t)] * self.offset, *slopes]

    def _sums(
        self, samples: Samples, params: Array, ends: Array, bends: bool
    ) -> tuple[Point, list[Array]]:
        """The point for amplitudes of 1, and with `bends` each term's Σ w·r·(t - end)²·exp."""
        t, y, weights = samples
        columns = self.columns(t, params[self.linear :], ends)
        residual = y - combine(params[: self.linear], columns[: self.linear])
        slopes = zip(columns[self.linear :], entries(ends), strict=True)
        more = [residual, *(slope * (t - end) for slope, end in slopes if bends)]
        gram, moments, cost, *rest = normal_equations(columns, residual, weights, more)
        return Point(params, cost, moments, gram), rest

    def _with_amplitudes(self, point: Point) -> Point:
        params = entries(point.params)
        factors = [jnp.ones_like(params[0])] * self.linear + params[: self.number]
        outer = assemble([[a * b for b in factors] for a in factors])
        return point._replace(
            descent=each(lax.mul, point.descent, assemble(factors)),
            curvature=each(lax.mul, point.curvature, outer),
        )

    def linearise(self, samples: Samples, params: Array, ends: Array) -> Point:
        return self._with_amplitudes(self._sums(samples, params, ends, bends=False)[0])

    def project(self, samples: Samples, params: Array, newton: bool = True) -> Point:
        """The point with the same rates, in order, and their best linear parameters.

        This is variable projection in one pass: the sums for any amplitudes give those for the
        best. Near the optimum the correction is small, so the cost keeps its digits.
        """
        values, linear = entries(params), slice(self.linear)
        rates, amplitudes = ascending(values[self.linear :], values[: self.number])
        params = assemble(amplitudes + values[self.number : self.linear] + rates)
        raw, bends = self._sums(samples, params, ends_for(assemble(rates)), bends=newton)
        gram, moments = raw.curvature, raw.descent
        change, _ = solve_once(gram[linear, linear], moments[linear])
        removed = product(change, moments[linear])
        # Err upwards by the rounding, or a lucky error would outbid every later point.
        squares = [row[i] for i, row in enumerate(entries(gram))]
        bulk = dot(squares, [entry**2 for entry in entries(change)])
        doubt = jnp.minimum(8 * jnp.finfo(bulk.dtype).eps * (bulk + removed), removed)
        cost = jnp.maximum(raw.cost - removed, 0) + doubt
        values = entries(each(lax.add, params[linear], change)) + rates
        moments = each(lax.sub, moments, product(gram[:, linear], change))
        point = self._with_amplitudes(Point(assemble(values), cost, moments, gram))
        if not newton:
            return point

        bend = [[jnp.zeros_like(cost)] * len(values) for _ in values]
        for i, j in enumerate(range(self.linear, len(values))):
            bend[i][j] = bend[j][i] = entries(moments)[j]
            bend[j][j] = values[i] * bends[i]
        # Newton's step is the better one only near the optimum, where the residual is noise.
        step, condition = solve_once(each(lax.sub, point.curvature, assemble(bend)), point.descent)
        near = (removed + product(step, point.descent) < 0.1 * cost) & (condition < jnp.inf)
        kept = each(lambda entry: jnp.where(near, entry, 0), assemble(bend))
        return point._replace(curvature=each(lax.sub, point.curvature, kept), bend=kept)
