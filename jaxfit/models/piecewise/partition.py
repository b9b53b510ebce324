"""The best cuts for free pieces, by dynamic programming.

The least sse of s pieces over the first j points is the minimum, over i, of that of s - 1 pieces
over the first i, plus the sse of one piece from i to j. No table of those pieces is kept.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.batch.kernel import Samples
from jaxfit.models.piecewise import moments, pieces
from jaxfit.models.piecewise.points import Points, binned, equal_cuts, run_of_each, spread
from jaxfit.numerics import newton
from jaxfit.numerics.floats import divide, power_of_two
from jaxfit.numerics.searching import least, when

EXACT = 20_480
"""Up to this many points, every cut is tried."""

COARSE = 4096
"""The evenly spread cuts that are tried in a longer series."""

WINDOW_COUNT = 96
"""The windows of large residuals whose ends are tried too."""

ROUNDS = 50
"""The most times that those are refined. Each gains about a digit in the place of every cut."""

TRUST = 1e-6
"""The most that rounding may be able to change sse, relatively, for running sums to be trusted."""


def _trace_back(pointers: Array, end: Array) -> Array:
    """The start of each piece, where pointers[s, j] is that of piece s if it ends at j."""
    return lax.scan(lambda j, row: (row[j],) * 2, end, pointers, reverse=True)[1]


def quick_cuts(
    table: moments.Table, segments: int, degree: int, min_size: Array | int, bands: int = 8
) -> tuple[Array, Array]:
    """The best cuts for constants or lines by running sums, and their cost in the table's units."""
    before = table.before
    index = jnp.arange(before.shape[1], dtype=jnp.int32)

    def starts(best: Array) -> Array:
        return jnp.concatenate([-before[:-1], (best - before[-1])[None]])

    def extend(best: Array, _: None) -> tuple[Array, Array]:
        return moments.best_starts(starts(best), before, min_size, degree, bands)

    best = jnp.where(index >= min_size, moments.cost(before, 0 * table.total, degree), jnp.inf)
    best, pointers = lax.scan(extend, best, length=segments - 2)
    costs = moments.cost(starts(best), table.total, degree)
    cost, last = least(jnp.where(index + min_size <= table.size, costs, jnp.inf))
    return jnp.append(_trace_back(pointers, last), last), cost


def trusted(points: Points, table: moments.Table, degree: int, cost: Array) -> Array:
    """Whether rounding can have misled `quick_cuts` by no more than `TRUST`.

    An error in the sums changes a piece's sse in proportion to the square of its line, and no
    line is steeper than the steepest step from one point to the next.
    """
    y = divide(points.y, jnp.abs(points.y).max())
    reach = jnp.ones_like(cost)
    if degree:
        steps = jnp.where(points.weights[1:] > 0, jnp.abs(jnp.diff(y)) / jnp.diff(table.x), 0)
        reach += steps.max(initial=0) * jnp.abs(table.x).max()
    return moments.rounding(cost) * reach**2 <= TRUST * cost


def _rotate(factor: list[list[Array]], row: list[Array], weight: Array) -> tuple[list, Array]:
    """Add a row to a QR factorisation by Gentleman's Givens rotations, which need no roots.

    Each row of `factor` is its squared diagonal, then the rest of it divided by the diagonal.
    The last column is y. Returns the new factor, and the rise in sse.
    """
    rotated = []
    for square, *rest in factor:
        lead, *row = row
        grown = square + weight * lead * lead
        inverse = divide(1.0, grown)
        keep, take = jnp.where(grown > 0, square * inverse, 1), weight * lead * inverse
        rotated.append([grown, *(keep * r + take * a for r, a in zip(rest, row, strict=True))])
        row, weight = [a - lead * r for r, a in zip(rest, row, strict=True)], weight * keep
    return rotated, weight * row[0] * row[0]


def careful_cuts(
    points: Points, segments: int, degree: int, min_size: Array | int, edges: Array | None = None
) -> Array:
    """The best cuts at any degree. Each piece has its own factorisation, about its own start.

    If the points are bins, `edges` says where each begins, and counts towards `min_size`.
    """
    x, y, weights, size = points
    n = len(x)
    # A power of two, and one that leaves the tenth power of any distance within float32's range.
    x, y = x * (128 / power_of_two(x[-1] - x[0])), y / power_of_two(jnp.abs(y).max())
    index = jnp.arange(n, dtype=jnp.int32)
    edges = jnp.arange(n + 1, dtype=jnp.int32) if edges is None else edges

    def add_point(state: tuple, j: Array) -> tuple[tuple, Array]:
        factor, sse, best = state
        row = [jnp.ones_like(x), *((x[j] - x) ** power for power in range(1, degree + 1))]
        factor, rise = _rotate(factor, [*row, y[j] - y], jnp.where(index <= j, weights[j], 0))
        sse += rise
        long_enough = edges[:-1] + min_size <= edges[j + 1]
        value, start = least(jnp.where(long_enough, best + sse, jnp.inf))
        column = jnp.append(jnp.where(long_enough[0], sse[0], jnp.inf), value[:-1])
        return (factor, sse, best.at[:, j + 1].set(column, mode="drop")), start

    zeros = jnp.zeros_like(x)
    factor = [[zeros] * (degree + 2 - power) for power in range(degree + 1)]
    best = jnp.broadcast_to(zeros + jnp.inf, (segments - 1, n))
    pointers = lax.scan(add_point, (factor, zeros, best), index)[1]
    return edges[_trace_back(jnp.pad(pointers.T, ((0, 0), (1, 0))), size)]


def _compute_residuals(points: Points, degree: int, cuts: Array) -> Array:
    """Of the free pieces at `cuts`."""
    x, y, weights, _ = points
    x = x / power_of_two(x[-1] - x[0])
    edges = pieces.enclose(x[cuts], x[0], x[-1])
    segments = pieces.Segments(lambda: Samples(x, y, weights), 0 * x[0], edges, x[cuts])
    fit = pieces.solve(pieces.Space(degree, degree + 1), segments, careful=True)
    parts, segment = (
        (pieces.apply(fit.design, fit.parameters), *fit.bases),
        run_of_each(cuts, len(x)),
    )
    coefficients, nodes, scales = (part.T[:, segment] for part in parts)
    return y - newton.evaluate(coefficients, newton.Basis(nodes, scales), x, 0)


def _find_short_segments(points: Points, degree: int, min_size: int, cuts: Array) -> Array:
    """Edges around the windows, of up to two bins, whose own piece would lower sse the most.

    Windows start at every point, and have 2ᵏ or 3·2ᵏ points. A constant gains (Σw·r)²/Σw from the
    residuals r. For a higher degree, the two parts of a window gain that separately.
    """
    n, weights = len(points.x), points.weights
    residuals = jnp.where(weights > 0, _compute_residuals(points, degree, cuts), 0)
    bin_length = -(-n // COARSE)

    def compute_gain(totals: Array) -> Array:
        return divide(totals[0] ** 2, totals[1])

    def double_windows(
        level: Array, state: tuple[Array, Array, Array]
    ) -> tuple[Array, Array, Array]:
        totals, best_gains, best_lengths = state
        length = jnp.int32(1) << level.astype(jnp.int32)
        following = jnp.roll(totals, -length, axis=1)
        doubled = totals + following
        parts = [
            (totals, 0 * totals),
            (totals, following),
            (doubled, jnp.roll(following, -length, 1)),
        ]
        for multiple, (head, tail) in enumerate(parts, 1):
            gains = compute_gain(head) + compute_gain(tail) if degree else compute_gain(head + tail)
            # A window shorter than `min_size` shares its piece with other points.
            gains *= jnp.minimum(multiple * length, min_size).astype(gains.dtype) / min_size
            best_lengths = jnp.where(gains > best_gains, multiple * length, best_lengths)
            best_gains = jnp.maximum(gains, best_gains)
        return doubled, best_gains, best_lengths

    state = (
        jnp.stack([weights * residuals, weights]),
        0 * weights,
        jnp.zeros_like(weights, jnp.int32),
    )
    _, gains, lengths = lax.fori_loop(0, bin_length.bit_length(), double_windows, state)
    gains = jnp.pad(gains, (0, COARSE * bin_length - n)).reshape(COARSE, bin_length)
    bins = lax.top_k(gains.max(axis=1), WINDOW_COUNT)[1]
    starts = bins * bin_length + gains[bins].argmax(axis=1).astype(jnp.int32)
    lengths, needed = lengths[starts], jnp.maximum(lengths[starts], min_size)
    edges = jnp.stack(
        [starts, starts + needed, starts + lengths - needed, starts + lengths], axis=1
    )
    # The best few get every edge nearby, since their own ends are approximate.
    nearby = edges[: WINDOW_COUNT // 8, ::3, None] + jnp.arange(-8, 9, dtype=jnp.int32)
    return jnp.append(edges, nearby)


def _refined_cuts(points: Points, segments: int, degree: int, min_size: int, cuts: Array) -> Array:
    """Search bins that are coarse except at short features and the last cuts, until none moves."""
    near = min(96, 1024 // segments)
    far = np.geomspace(near, max(4 * len(points.x) / COARSE, 2 * near), near // 2).astype(np.int32)
    offsets = np.concatenate([-far, np.arange(1 - near, near, dtype=np.int32), far])
    even = jnp.append(spread(points.size, COARSE), points.size)

    def search(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        cuts, _, rounds = state
        centres = jnp.hstack([0, cuts, points.size])
        windows = _find_short_segments(points, degree, min_size, cuts)
        edges = jnp.hstack([even, windows, (centres[:, None] + offsets).ravel()])
        edges = jnp.sort(jnp.clip(edges, 0, points.size))
        return (
            careful_cuts(binned(points, edges), segments, degree, min_size, edges),
            cuts,
            rounds + 1,
        )

    return lax.while_loop(
        lambda state: jnp.any(state[0] != state[1]) & (state[2] < ROUNDS) & (points.size > EXACT),
        search,
        (cuts, cuts - 1, jnp.zeros_like(points.size)),
    )[0]


def best_cuts(points: Points, segments: int, degree: int, min_size: int) -> Array:
    """The optimum up to `EXACT` points, however many gaps they came with; beyond, a search."""
    if len(points.x) <= EXACT:
        return careful_cuts(points, segments, degree, min_size)
    head = Points(points.x[:EXACT], points.y[:EXACT], points.weights[:EXACT], points.size)
    cuts = when(
        (points.size <= EXACT) & (points.size >= segments * min_size),
        lambda _: careful_cuts(head, segments, degree, min_size),
        equal_cuts(points.size, segments),
    )
    return _refined_cuts(points, segments, degree, min_size, cuts)
