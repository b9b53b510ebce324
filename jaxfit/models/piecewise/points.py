"""A series as a search sees it: in order of x, with no gaps and no repeats.

A *cut* is the index of the first point of a new segment. Its *cell* is the stretch of x from the
point before to that point, in which a break divides the points in the same way.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Series
from jaxfit.numerics.floats import divide
from jaxfit.numerics.ordering import in_order
from jaxfit.numerics.sums import RUN, sums

FEW_RUNS = 50
"""Up to this many runs each take a masked sum of all the points, which vectorises."""


class Points(NamedTuple):
    """The first `size` are the points. The rest have weight 0 and the greatest x."""

    x: Array
    y: Array
    """Less `Series.level`."""
    weights: Array
    size: Array


def as_points(series: Series) -> Points:
    """Samples at one x become one point, which changes every curve's sse by the same amount."""
    x, y, weights = series.read()
    x, y, weights = in_order(x, jnp.where(weights > 0, y - series.level, 0), weights, smooth=False)
    used = weights > 0
    return Points(jnp.where(used, x, series.high), y, weights, jnp.sum(used, dtype=jnp.int32))


def equal_cuts(size: Array, segments: int) -> Array:
    """Where `np.array_split` would divide `size` things."""
    before = jnp.arange(1, segments, dtype=jnp.int32)
    return before * (size // segments) + jnp.minimum(before, size % segments)


def equal_breaks(series: Series, segments: int) -> Array:
    """The x of the first sample of each equal share but the first."""
    x, y, weights = series.read()
    x, _, repeats = in_order(x, y, (weights > 0).astype(x.dtype), smooth=False)
    passed = jnp.cumsum(repeats.astype(jnp.int32))
    return x[cuts_at(passed, equal_cuts(series.count, segments) + 1)]


def run_of_each(cuts: Array, n: int) -> Array:
    """For each of n points, the number of cuts at or before it."""
    if n <= RUN:
        return cuts_at(cuts, jnp.arange(1, n + 1, dtype=jnp.int32))
    return jnp.cumsum(jnp.zeros(n, jnp.int32).at[cuts].add(1, mode="drop"))


class Division(NamedTuple):
    """The runs that some cuts divide the points into."""

    own: Callable[[Array], Array]
    """From a value for each run, that of each point's."""
    totals: Callable[..., Sequence[Array]]
    """The sum of each term over each run."""


def divided(cuts: Array, n: int) -> Division:
    if len(cuts) < FEW_RUNS:
        index, ends = jnp.arange(n), jnp.pad(cuts, 1, constant_values=(0, n))[:, None]
        inside = (index >= ends[:-1]) & (index < ends[1:])
        return Division(
            lambda values: values[:, None],
            lambda *terms: sums(*(jnp.where(inside, term, 0) for term in terms)),
        )
    run = run_of_each(cuts, n)
    return Division(
        lambda values: values[run],
        lambda *terms: list(jax.ops.segment_sum(jnp.stack(terms, 1), run, len(cuts) + 1).T),
    )


def binned(points: Points, edges: Array) -> Points:
    """The mean of the points from each of the ascending `edges` to the next."""
    x, y, weights, size = points
    (own, totals), first = divided(edges[1:-1], len(x)), x[edges[:-1]]
    weights, offset, y = totals(weights, weights * (x - own(first)), weights * y)
    size = jnp.sum(edges[:-1] < size, dtype=jnp.int32)
    return Points(first + divide(offset, weights), divide(y, weights), weights, size)


def thinned(points: Points, most: int, segments: int, min_size: int) -> tuple[Points, Array]:
    """At most `most` means of equal runs of the points, and `min_size` counted in those."""
    if len(points.x) <= most:
        return points, jnp.asarray(min_size, jnp.int32)
    run = jnp.maximum(-(-points.size // most), 1)
    fewer = binned(points, jnp.minimum(run * jnp.arange(most + 1, dtype=jnp.int32), points.size))
    return fewer, jnp.minimum(-(-min_size // run), fewer.size // segments)


def spread(size: Array, count: int) -> Array:
    """`count` indices spread evenly below `size`; or 0, 1, 2, ... if that is the smaller."""
    size, i = jnp.maximum(size, count), jnp.arange(count, dtype=jnp.int32)
    return i * (size // count) + i * (size % count) // count


def detrended(points: Points, degree: int) -> Points:
    """Less their mean and, from degree 1, their line: no piece's sse changes, but less cancels."""
    x, y, weights, _ = points
    total, x_sum, y_sum = sums(weights, weights * x, weights * y)
    y = jnp.where(weights > 0, y - divide(y_sum, total), 0)
    if degree:
        x = divide(jnp.where(weights > 0, x - divide(x_sum, total), 0), x[-1] - x[0])
        xx, xy = sums(weights * x * x, weights * x * y)
        y -= divide(xy, xx) * x
    return points._replace(y=y)


def cuts_at(x: Array, breaks: Array) -> Array:
    """The number of points before each break."""
    return jnp.sum(x < breaks[:, None], axis=1, dtype=jnp.int32)


def feasible(
    x: Array, size: Array, breaks: Array, cuts: Array, min_size: Array | int
) -> tuple[Array, Array]:
    """Breaks and their cuts, moved if need be so that every segment has `min_size` points."""
    needed = min_size * jnp.arange(1, len(cuts) + 1, dtype=jnp.int32)
    slack = jnp.clip(cuts - needed, 0, size - min_size * (len(cuts) + 1))
    cuts = lax.cummax(slack) + needed
    return jnp.clip(breaks, x[cuts - 1], x[cuts]), cuts
