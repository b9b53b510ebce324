"""The kernels that find their own breaks."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Estimate, Series, Solution
from jaxfit.models.piecewise import moments, partition, pieces
from jaxfit.models.piecewise.curves import MAX_COLUMNS, search_curve_breaks
from jaxfit.models.piecewise.kernel import Frame, Piecewise
from jaxfit.models.piecewise.lines import grid_size, line_breaks
from jaxfit.models.piecewise.points import (
    Points,
    as_points,
    detrended,
    equal_breaks,
    thinned,
)
from jaxfit.models.piecewise.refinement import Refined, jumps, kinked, refine, sensitivity, touching
from jaxfit.numerics.elimination import factorise
from jaxfit.numerics.floats import divide, power_of_two, settled
from jaxfit.numerics.iteration import Limits, blank_like, default_tolerance, without
from jaxfit.numerics.matrices import norm, product
from jaxfit.numerics.sums import sums
from jaxfit.results.status import Status

MAX_STEPS = 200

FREE_POINTS = 1024
"""The free pieces that start a joined search go through at most this many means."""


@dataclass(frozen=True)
class EqualBreaks(Piecewise):
    shares = False
    discrete = True

    def solve(self, series: Series, effort: int) -> Solution:
        return self.solve_at(series, equal_breaks(series, self.segments), careful=effort > 0)[0]

    def moving_breaks(self, series: Series, frame: Frame) -> Array:
        """Each break keeps its place between the samples on either side of it."""
        breaks = frame.edges[1:-1]
        if not self.space.joined:
            return breaks
        x, _, weights = series.read()
        before = x < breaks[:, None]
        low = x[jnp.where(before & (weights > 0), x, -jnp.inf).argmax(axis=1)]
        high = x[jnp.where(~before & (weights > 0), x, jnp.inf).argmin(axis=1)]
        moved = high - lax.stop_gradient(divide(high - breaks, high - low)) * (high - low)
        return breaks + (moved - lax.stop_gradient(moved))


@dataclass(frozen=True)
class SearchedBreaks(EqualBreaks):
    min_size: int

    @property
    def searched(self) -> int:
        return self.segments - 1

    def _unless_too_few(self, points: Points, solution: Solution) -> Solution:
        enough = points.size >= self.segments * self.min_size
        return solution._replace(
            status=jnp.where(enough, solution.status, Status.TOO_FEW_POINTS.value),
            unfinished=solution.unfinished & enough,
        )


@dataclass(frozen=True)
class FreeBreaks(SearchedBreaks):
    """Constants and lines try running sums first, which are ten times faster than rotations."""

    @property
    def efforts(self) -> int:  # type: ignore[override]
        return 2 if self.space.degree <= 1 else 1

    def cost(self, effort: int, length: int) -> int:
        return super().cost(effort, length) + 2 * self.segments + (self.space.degree + 3) ** 2

    def solve(self, series: Series, effort: int) -> Solution:
        degree = self.space.degree
        points, widest = as_points(series), jax.dtypes.canonicalize_dtype(float)
        # Running sums need float64, which float32 data can borrow unless a trace has x64 off.
        quick = degree <= 1 and widest == jnp.float64 and len(points.x) <= partition.EXACT
        unsure = jnp.array(False)
        if effort == int(quick):
            cuts = partition.best_cuts(
                detrended(points, degree), self.segments, degree, self.min_size
            )
        elif quick:
            x, y, weights = (field.astype(widest) for field in points[:3])
            wide = detrended(Points(x, y, weights, points.size), degree)
            table = moments.tabulate(wide)
            cuts, cost = partition.quick_cuts(table, self.segments, degree, self.min_size)
            unsure = ~partition.trusted(wide, table, degree, cost)
        else:
            # The first effort was the careful one, so no series comes here, but a trace does.
            shapes = jax.eval_shape(lambda: self.solve(series, 0))
            return blank_like(shapes, jnp.zeros_like(series.low))  # type: ignore[no-any-return]
        solution, _ = self.solve_at(series, points.x[cuts], careful=True)
        return self._unless_too_few(points, solution._replace(unfinished=unsure))


@dataclass(frozen=True)
class JoinedBreaks(SearchedBreaks):
    max_steps: int | None
    tolerance: float | None

    efforts = 1
    iterates = True
    discrete = False

    def cost(self, effort: int, length: int) -> int:
        table = 14 * grid_size(self.segments, length) ** 2 if self.segments > 2 else 0
        if self.space.degree > 1:
            table += 2 * min(2 * length * self.space.multiplicity, MAX_COLUMNS) ** 2
        return super().cost(effort, length) + 32 + table // length

    def _search(self, series: Series, start: Array | None) -> tuple[Points, Refined]:
        segments, degree, min_size = self.segments, self.space.degree, self.min_size
        points = as_points(series)
        (size,) = sums(points.weights * (points.y + series.level) ** 2)
        tolerance = self.tolerance or default_tolerance(size.dtype)
        limits = Limits(self.max_steps or MAX_STEPS, tolerance, series.count - self.size, size)
        unit = power_of_two(series.high - series.low)
        points = points._replace(x=points.x / unit)
        descend = partial(refine, self.space, points, min_size=min_size, limits=limits)
        if start is not None:
            found = descend(start / unit, near=True)
        elif degree == 1:
            found = descend(line_breaks(points, segments, min_size), near=True)
        else:
            fewer, bins = thinned(points, FREE_POINTS, segments, max(min_size, degree + 1))
            cuts = partition.careful_cuts(fewer, segments, degree, bins)
            free = fewer.x[cuts - 1] / 2 + fewer.x[cuts] / 2
            lines = line_breaks(points, segments, min_size)
            # A curve can bend where lines break, and may need its own breaks between theirs.
            edges = jnp.hstack([points.x[0], lines, points.x[-1]])
            middles = edges[:-1] / 2 + edges[1:] / 2
            starts = lines, middles[:-1], middles[1:], free, equal_breaks(series, segments) / unit
            refine_start = partial(descend, near=False)
            found = search_curve_breaks(
                self.space, points, min_size, jnp.stack(starts), refine_start
            )
        return points, found._replace(breaks=found.breaks * unit)

    def solve(self, series: Series, effort: int) -> Solution:
        return self._finish(series, *self._search(series, None))

    def refit(self, series: Series, found: Solution, effort: int) -> Solution:
        return self._finish(series, *self._search(series, found.estimate.curve.basis.edges[1:-1]))

    def _finish(self, series: Series, points: Points, found: Refined) -> Solution:
        solution, fit = self.solve_at(series, found.breaks, careful=True)
        curve = solution.estimate.curve
        curve = curve._replace(basis=curve.basis._replace(pinned=found.pinned))
        estimate = solution.estimate._replace(curve=curve)
        tangent = jnp.zeros_like(found.bound)
        if self.space.multiplicity > 1:
            coefficients = pieces.apply(fit.design, fit.parameters)
            tangent = touching(*pieces.rescaled(curve.basis.edges, fit.bases)[:2], coefficients)
        estimate, lost, loose = self._with_errors(series, estimate, fit.gram, found.bound | tangent)
        lost, loose = lost & ~tangent, loose & ~tangent

        beside = jnp.repeat(jnp.pad(loose, (0, 1)) | jnp.pad(loose, (1, 0)), self.space.degree + 1)
        status = jnp.where(lost.any(), Status.SINGULAR.value, solution.status)
        solution = Solution(
            estimate,
            status=jnp.where(found.converged, status, Status.NOT_CONVERGED.value),
            undetermined=solution.undetermined | jnp.append(beside, lost),
            unfinished=jnp.array(False),
            held=jnp.pad(found.bound | tangent, (len(beside), 0)),
        )
        return self._unless_too_few(points, solution)

    def follow(self, series: Series, found: Solution) -> Estimate:
        estimate, gram = self.follow_pieces(series, found.estimate.curve.basis)
        assert found.held is not None
        return self._with_errors(series, estimate, gram, found.held[-self.searched :])[0]

    def widened(self, series: Series, estimate: Estimate, noise: Array) -> Estimate:
        """A break scatters more than its Jacobian says, since it passes samples as it moves.

        Each adds its noise, times the jump in slope, to the derivative of sse. Within one standard
        error s they weigh about density·s, which raises the break's variance by the share
        density·s·(jump·s/noise)². Whatever moves with the break scatters with it.
        """
        if self.space.multiplicity < self.space.degree:
            return estimate
        (coefficients, frame), root = estimate.curve, estimate.root
        own = coefficients[: -self.searched].reshape(self.segments, -1) / series.scale
        rows, (x, _, weights) = root[-self.searched :], series.read()
        errors = norm(rows)
        distance = divide(jnp.abs(x - frame.edges[1:-1, None]), 2 * noise * errors[:, None], 1)
        (passed,) = sums(weights * jnp.maximum(1 - distance, 0) / 2)
        edges, bases, unit = pieces.rescaled(frame.edges, frame.bases)
        growth = jnp.sqrt(1 + passed * (jumps(edges, bases, own, 1) * settled(errors / unit)) ** 2)
        along = divide(rows, errors[:, None])
        more = product(product(root, along.T) * (growth - 1), along)
        return estimate._replace(root=root + more)

    def _with_errors(
        self, series: Series, estimate: Estimate, gram: Array, held: Array
    ) -> tuple[Estimate, Array, Array]:
        """Add the breaks' errors. Also which are undetermined, and which take their pieces along.

        A break's `sensitivity` is orthogonal to the pieces, so it only adds columns to the root.
        """
        frame = estimate.curve.basis
        curves = estimate.root[: -self.searched].reshape(*gram.shape[:2], -1) / series.scale
        edges, bases, unit = pieces.rescaled(frame.edges, frame.bases)
        change = sensitivity(self.space, edges, bases, frame.parameters, gram, curves)
        curvature = pieces.inner(gram, change)
        _, y, weights = series.read()
        deviations = jnp.where(weights > 0, y - series.level, 0)
        matters = kinked(edges, gram[:, 0, 0], curvature, deviations)
        # A kink that no sample can see, as when a segment has too few, still bends the curve.
        everywhere = jnp.broadcast_to(jnp.eye(gram.shape[1], dtype=gram.dtype), gram.shape)
        bends = kinked(edges, 64**2 * everywhere[:, 0, 0], pieces.inner(everywhere, change), y)
        root = factorise(without(held | ~matters, curvature)).root
        lost = (jnp.diagonal(root) == 0) & ~(held & matters)
        columns = jnp.vstack(
            [settled(product(pieces.flat(change), root)) * series.scale, root * unit]
        )
        return estimate._replace(root=jnp.hstack([estimate.root, columns])), lost, lost & bends
