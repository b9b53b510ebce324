"""The sse of the best constant or line through any run of points, from running sums.

Moments are arrays that lead with six sums: of w, w·x, w·x², w·y, w·x·y and w·y². They add. A
difference of running sums is only as good as the whole series' sums, so they serve to search,
and never give a reported number.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.models.piecewise.points import Points
from jaxfit.numerics.floats import divide
from jaxfit.numerics.running import running_sum
from jaxfit.numerics.searching import least
from jaxfit.numerics.sums import sums


class Table(NamedTuple):
    """Points scaled so that Σw = Σw·x² = 1 and Σw·x = 0."""

    x: Array
    before: Array
    """(6, n), the moments of the points before each."""
    total: Array
    """(6,)"""
    size: Array


def tabulate(points: Points) -> Table:
    x, y, weights, size = points
    total, x_sum = sums(weights, weights * x)
    centre, weights, span = divide(x_sum, total), divide(weights, total), x[-1] - x[0]
    width = span * jnp.sqrt(sums(weights * divide(x - centre, span) ** 2)[0])
    x = divide(x - centre, width)
    y = divide(y, jnp.abs(y).max())
    wx, wy = weights * x, weights * y
    running = jax.vmap(running_sum)(jnp.stack([weights, wx, wx * x, wy, wx * y, wy * y]))
    return Table(x, jnp.pad(running[:, :-1], ((0, 0), (1, 0))), running[:, -1], size)


def rounding(moment: Array) -> float:
    """About the error in a difference of running sums of w or of w·x²."""
    return 2 * float(jnp.finfo(moment.dtype).eps)


def cost(first: Array, second: Array | list[Array], degree: int) -> Array:
    """The sse of the best constant or line for the sum of two moments, with one division."""
    # The ridge joins one side, so as to be added once and not for each pair.
    second = [*second[:2], second[2] + rounding(second[2]), *second[3:]]
    w, x, xx, y, xy, yy = (a + b for a, b in zip(first, second, strict=True))
    if not degree:
        return yy - y * y / w
    spread, covariance = w * xx - x * x, w * xy - x * y
    return yy - (y * y * spread + covariance * covariance) / (w * spread)


def best_starts(
    starts: Array, ends: Array, min_size: Array | int, degree: int, bands: int
) -> tuple[Array, Array]:
    """For each end j, the least cost of starts[i] + ends[j] with i + min_size ≤ j, and that i.

    The ends are taken in bands, each of which skips the starts that follow it, and a few hundred
    at a time, so that memory is linear whatever the compiler fuses. More bands skip more, and
    take longer to compile.
    """
    n = ends.shape[1]
    side = max(32, -(-n // bands))
    # Or XLA would move the table of pairs out of a loop over segments, and so store it.
    starts, ends = lax.optimization_barrier((starts, ends))
    # In the width of the costs, so that the comparison takes the same vector lanes.
    latest = jnp.arange(n, dtype=f"int{8 * starts.dtype.itemsize}")
    earliest = latest + min_size

    def band(first: int, stop: int) -> tuple[Array, Array]:
        def best(end: tuple[list[Array], Array]) -> tuple[Array, Array]:
            costs = cost(starts[:, :stop], end[0], degree)
            return least(jnp.where(earliest[:stop] <= end[1], costs, jnp.inf))

        return lax.map(best, (list(ends[:, first:stop]), latest[first:stop]), batch_size=256)

    values, indices = zip(*(band(j, j + side) for j in range(0, n, side)), strict=True)
    return jnp.concatenate(values), jnp.concatenate(indices)
