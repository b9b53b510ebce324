"""Piecewise polynomials at given breaks, and what every way of choosing breaks shares."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Curve, Estimate, Kernel, Series, Solution
from jaxfit.models.piecewise import pieces
from jaxfit.models.piecewise.pieces import Pieces, Segments, Space, each_times, flat
from jaxfit.numerics import newton
from jaxfit.numerics.floats import divide
from jaxfit.numerics.implicit import implicit
from jaxfit.numerics.least_squares import undetermined
from jaxfit.numerics.matrices import product
from jaxfit.results.status import Status


class Frame(NamedTuple):
    """The basis of a curve, whose coefficients are each piece's, and then any searched breaks."""

    edges: Array
    bases: newton.Basis
    parameters: Array
    """Of `Space.design`, for the scaled y less its level."""
    pinned: Array
    """Which breaks are not at a stationary point of sse."""


@dataclass(frozen=True)
class Piecewise(Kernel):
    """At given breaks. Subclasses find their own."""

    segments: int
    space: Space

    efforts = 2
    local = True
    discrete = False
    """Whether the breaks are picked from the samples, and so reported with no gradient."""

    @property
    def searched(self) -> int:
        """The number of breaks that are parameters."""
        return 0

    @property
    def names(self) -> tuple[str, ...]:
        powers = range(self.space.degree, -1, -1)
        coefficients = (f"c{power}[{i}]" for i in range(self.segments) for power in powers)
        return *coefficients, *(f"break[{i}]" for i in range(self.searched))

    @property
    def formula(self) -> str:
        degree, multiplicity = self.space
        terms = [f"c{p}[i]" + {0: "", 1: "·u"}.get(p, f"·u^{p}") for p in range(degree, -1, -1)]
        join = "continuous" if multiplicity == degree else "smooth" if self.space.joined else "free"
        return f"{' + '.join(terms)} on segment i of {self.segments} ({join})"

    @property
    def size(self) -> int:
        degree, multiplicity = self.space
        return degree + 1 + (self.segments - 1) * multiplicity + self.searched

    @property
    def complexity(self) -> int:
        return self.size + self.searched

    def cost(self, effort: int, length: int) -> int:
        return 4 + 4 * effort + 4 * len(self.names) * self.size // length

    def solve(self, series: Series, effort: int) -> Solution:
        breaks = series.marks
        assert breaks is not None
        ordered = jnp.all(jnp.isfinite(breaks)) & jnp.all(breaks[1:] > breaks[:-1])
        # What all series share is worked out once, so care costs little there.
        careful = effort > 0 or series.shared
        solution, _ = self.solve_at(series, jnp.where(ordered, breaks, 0), careful)
        status = jnp.where(ordered, solution.status, Status.INVALID_INPUT.value)
        return solution._replace(status=status)

    def refit(self, series: Series, found: Solution, effort: int) -> Solution:
        return self.solve_at(series, found.estimate.curve.basis.edges[1:-1], careful=True)[0]

    def solve_at(self, series: Series, breaks: Array, careful: bool) -> tuple[Solution, Pieces]:
        """The solution if `breaks` are taken as known."""
        edges = pieces.enclose(breaks, series.low, series.high)
        fit = pieces.solve(self.space, Segments(series.read, series.level, edges, breaks), careful)
        frame = Frame(edges, fit.bases, fit.parameters, jnp.ones_like(breaks, bool))
        estimate = self.estimate(series, frame, fit.design, fit.root, fit.sse, fit.sst)
        # Equal breaks can coincide, and the segment between them is nowhere.
        lost = jnp.repeat(edges[1:] <= edges[:-1], self.space.degree + 1)
        singular = lost.any() | jnp.any(fit.null != 0)
        if careful:
            powers, _ = jax.vmap(newton.in_own_unit, (0, None))(fit.bases, series.zero)
            lost |= undetermined(fit.null, flat(each_times(powers, fit.design)))
        status = jnp.where(singular, Status.SINGULAR.value, Status.OK.value)
        held = jnp.arange(len(self.names)) >= len(lost) if self.searched else None
        lost = jnp.pad(lost, (0, self.searched))
        return Solution(estimate, status, lost, ~fit.accurate, held), fit

    def estimate(
        self, series: Series, frame: Frame, design: Array, root: Array, sse: Array, sst: Array
    ) -> Estimate:
        coefficients = pieces.apply(design, frame.parameters).at[:, 0].add(series.level)
        breaks = frame.edges[1 : 1 + self.searched]
        curve = Curve(jnp.append(coefficients * series.scale, breaks), frame)
        root = product(flat(design), root) if self.space.joined else root
        root *= series.scale
        return Estimate(curve, jnp.pad(root, ((0, self.searched), (0, 0))), sse, sst)

    def moving_breaks(self, series: Series, frame: Frame) -> Array:
        """The breaks with the derivatives that they have if they are pinned."""
        assert series.marks is not None
        return series.marks

    def follow(self, series: Series, found: Solution) -> Estimate:
        return self.follow_pieces(series, found.estimate.curve.basis)[0]

    def follow_pieces(self, series: Series, frame: Frame) -> tuple[Estimate, Array]:
        """The estimate if the breaks have no errors, and the segments' Gram matrices."""
        space, bases, k = self.space, frame.bases, len(frame.parameters)
        segments = Segments(series.read, series.level, frame.edges, frame.edges[1:-1])
        edges, in_unit, unit = pieces.rescaled(frame.edges, bases)
        found = pieces.apply(space.design(edges, in_unit), frame.parameters)
        gram, moments = pieces.normal_sums(segments, bases)
        mean = divide(moments[:, 0].sum(), gram[:, 0, 0].sum())
        sse, sst, moments = pieces.residual_sums(segments, bases, found, mean)
        rise = pieces.rise_in_sse(space, edges, in_unit, found, gram, moments)
        unknowns = jnp.append(frame.parameters, self.moving_breaks(series, frame) / unit)
        unknowns = implicit(jax.grad(rise), unknowns, jnp.pad(frame.pinned, (k, 0)))
        edges = edges.at[1:-1].set(unknowns[k:])
        frame = frame._replace(edges=edges * unit, parameters=unknowns[:k])
        design = space.design(edges, in_unit)
        root, _, _ = pieces.factor(space, design, gram, careful=False)
        return self.estimate(series, frame, design, root, sse + rise(unknowns), sst), gram

    def _in_powers(self, array: Array, frame: Frame, zero: Array) -> tuple[Array, Array]:
        """The rows for the pieces, converted to powers of u, and the rows for the breaks."""
        count = len(array) - self.searched
        own = array[:count].reshape(self.segments, -1, *array.shape[1:])
        return flat(jax.vmap(newton.in_powers, (0, 0, None))(own, frame.bases, zero)), array[count:]

    def parameters(self, curve: Curve, zero: Array) -> Array:
        coefficients, breaks = self._in_powers(curve.coefficients, curve.basis, zero)
        offsets = breaks - zero
        return jnp.append(coefficients, lax.stop_gradient(offsets) if self.discrete else offsets)

    def parameter_root(self, estimate: Estimate, zero: Array) -> Array:
        return jnp.concatenate(self._in_powers(estimate.root, estimate.curve.basis, zero))

    def evaluate(self, curve: Curve, x: Array, derivative: int) -> Array:
        edges, bases = curve.basis.edges, curve.basis.bases
        segment = jnp.searchsorted(edges[1:-1], x, side="right", method="compare_all")
        count = len(curve.coefficients) - self.searched
        coefficients = curve.coefficients[:count].reshape(self.segments, -1)
        own, nodes, scales = (part.T[:, segment] for part in (coefficients, *bases))
        return newton.evaluate(own, newton.Basis(nodes, scales), x, derivative)
