"""Global optima of piecewise fits by exhaustive search in NumPy, and hard series to test on.

x must be ascending and distinct. A cut is the index of the first sample of a segment.
"""

import itertools

import numpy as np

KINDS = ("kinked", "smooth", "walk", "noise", "quantised")


def make_series(kind, seed, n):
    """x and y. Odd seeds have uneven x, and the number of kinks is unrelated to the fit's."""
    rng = np.random.default_rng([KINDS.index(kind), seed, n])
    x = np.sort(rng.random(n)) if seed % 2 else np.linspace(0, 1, n)
    if kind == "walk":
        return x, rng.normal(size=n).cumsum()
    if kind == "noise":
        return x, rng.normal(size=n)
    if kind == "smooth":
        curve = np.sin(rng.uniform(2, 14, (3, 1)) * x + rng.uniform(0, 7, (3, 1))).mean(axis=0)
    else:
        knots = np.r_[0, np.sort(rng.random(rng.integers(1, 6))), 1]
        curve = np.interp(x, knots, rng.normal(size=len(knots)))
    y = curve + 10 ** rng.uniform(-2.5, -0.5) * rng.normal(size=n)
    return x, np.round(5 * y / np.ptp(y)) if kind == "quantised" else y


def make_batch(count, n, first_seed=0):
    """`count` series of each kind."""
    seeds = range(first_seed, first_seed + count)
    return np.stack([make_series(kind, seed, n) for kind in KINDS for seed in seeds], axis=1)


def _tabulate_lines(x, y):
    """The mean x, mean y, slope, count, Σ(x - mean)² and sse of the samples [start, stop)."""
    n = len(x)
    table = np.full((6, n + 1, n + 1), np.inf)
    for start in range(n - 1):
        u, v, count = x[start:] - x[start], y[start:] - y[start], np.arange(2, n - start + 1)
        su, sv, suu, suv, svv = np.cumsum([u, v, u * u, u * v, v * v], axis=1)[:, 1:]
        spread, covariance = suu - su * su / count, suv - su * sv / count
        slope = covariance / spread
        means = x[start] + su / count, y[start] + sv / count
        sse = svv - sv * sv / count - slope * covariance
        table[:, start, start + 2 :] = *means, slope, count, spread, sse
    return table


def _enumerate_cuts(costs, segments, limit):
    """Every row (0, *cuts, n) at which free pieces cost at most `limit`, and those costs."""
    remaining = [np.r_[np.full(len(costs) - 1, np.inf), 0]]
    for _ in range(segments - 1):
        remaining.append((costs + remaining[-1]).min(axis=1))
    edges, total = np.zeros((1, 1), int), np.zeros(1)
    for rest in remaining[:0:-1]:
        rows, stops = np.nonzero((costs + rest)[edges[:, -1]] <= (limit - total)[:, None])
        total = total[rows] + costs[edges[rows, -1], stops]
        edges = np.c_[edges[rows], stops]
    return np.c_[edges, np.full(len(edges), len(costs) - 1)], total + costs[edges[:, -1], -1]


def compute_lines_optimum(x, y, segments, limit):
    """The least sse of continuous lines with `min_size` 2, or `limit` if that is less.

    Hudson (1966): each break is on a sample, or else constrains nothing because the lines on its
    two sides cross between the samples. Every such case is solved unless a lower bound excludes it.
    """
    table, count = _tabulate_lines(x, y), segments - 1
    edges, total = _enumerate_cuts(table[-1], segments, limit)
    mean_x, mean_y, slope, size, spread = table[:5, edges[:, :-1], edges[:, 1:], None]
    ends = np.stack([x[edges[:, 1:-1] - 1], x[edges[:, 1:-1]]], axis=-1)
    gaps, variances = 0, 0
    for sign, side in ((1, np.s_[:, :-1]), (-1, np.s_[:, 1:])):
        gaps = gaps + sign * (mean_y[side] + slope[side] * (ends - mean_x[side]))
        variances = variances + 1 / size[side] + (ends - mean_x[side]) ** 2 / spread[side]
    # Alternate breaks share no segment, so the costs of closing their gaps add.
    penalties = np.where(gaps.prod(axis=-1) > 0, (gaps**2 / variances).min(axis=-1), 0)
    keep = total + np.maximum(penalties[:, ::2].sum(1), penalties[:, 1::2].sum(1)) <= limit
    total, ends, gaps = total[keep], *(a[keep].reshape(-1, 2 * count) for a in (ends, gaps))

    signs = np.repeat(-np.diff(np.eye(segments), axis=1), 2, axis=1)
    levers = signs * (ends[:, None] - mean_x[keep]) / np.sqrt(spread[keep])
    factor = np.concatenate([signs / np.sqrt(size[keep]), levers], axis=1)
    covariance = factor.mT @ factor
    for sides in itertools.product((None, 0, 1), repeat=count):
        closed = [2 * i + side for i, side in enumerate(sides) if side is not None]
        columns = covariance[:, :, closed]
        multipliers = np.linalg.solve(columns[:, closed], gaps[:, closed, None])
        products = (gaps - (columns @ multipliers)[..., 0]).reshape(-1, count, 2).prod(axis=-1)
        crossing = (products[:, [side is None for side in sides]] <= 0).all(axis=1)
        sse = total + (gaps[:, closed] * multipliers[..., 0]).sum(axis=1)
        limit = sse[crossing].min(initial=limit)
    return limit


def _compute_curves_sse(x, y, breaks, degree, join):
    """For each row of `breaks`, by QR of the truncated power basis."""
    offsets = x - breaks[..., None]
    # The side with fewer samples spans the same space, and is better conditioned.
    offsets = np.maximum(np.where(breaks[..., None] < np.median(x), -offsets, offsets), 0)
    columns = [offsets**power for power in range(degree if join == "smooth" else 1, degree + 1)]
    shared = np.vstack([np.vander(x - x.mean(), degree + 1).T, y])
    matrices = np.concatenate([*columns, np.broadcast_to(shared, (len(breaks), *shared.shape))], 1)
    return np.linalg.qr(matrices.mT, mode="r")[:, -1, -1] ** 2


def compute_curves_optimum(x, y, segments, degree, join, points_per_cell=2):
    """An upper bound on the least sse: all sets of breaks on a grid, the best 12 refined."""
    n, count, min_size = len(x), segments - 1, degree + 1
    cuts = np.array(list(itertools.combinations(range(min_size, n - min_size + 1), count)))
    cuts = cuts[(np.diff(cuts) >= min_size).all(axis=1)]

    def search_cells(cuts, fractions):
        low, high = x[cuts - 1][:, None], x[cuts][:, None]
        breaks = low + fractions * (high - low)
        sse = _compute_curves_sse(x, y, breaks.reshape(-1, count), degree, join)
        return sse.reshape(len(cuts), -1)

    def make_grid(values):
        return np.array(list(itertools.product(values, repeat=count)))

    coarse = make_grid((np.arange(points_per_cell) + 0.5) / points_per_cell)
    parts = np.array_split(cuts, len(cuts) // 500 + 1)
    costs = np.concatenate([search_cells(part, coarse).min(axis=1) for part in parts])
    cuts = cuts[np.argsort(costs)[:12]]
    centres = np.full((len(cuts), 1, count), 0.5)
    for radius in 0.5 / 2 ** np.arange(7):
        fractions = np.clip(centres + radius * make_grid([-1, 0, 1]), 0, 1)
        sse = search_cells(cuts, fractions)
        centres = np.take_along_axis(fractions, sse.argmin(axis=1)[:, None, None], axis=1)
    return min(sse.min(), costs.min())


def compute_constants_optimum(y):
    """The least sse of three constants, from every pair of cuts."""
    y, n = y - y.mean(), len(y)
    totals, counts = np.cumsum(y)[:-1], np.arange(1.0, n)
    first, last, inverses = totals**2 / counts, totals**2 / (n - counts), 1 / counts
    gain = max(
        (
            first[:-length] + last[length:] + (totals[length:] - totals[:-length]) ** 2 * inverse
        ).max()
        for length, inverse in enumerate(inverses[:-1], 1)
    )
    return np.sum(y**2) - gain


def make_pulse_series(seed, n):
    """Unit noise, a faint step, and a pulse of 1 to 6 samples whose piece may gain more."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=n) + 0.03 * (np.arange(n) >= rng.integers(n))
    start, length = rng.integers(n - 6), rng.integers(1, 7)
    y[start : start + length] += rng.uniform(3, 8) / np.sqrt(length)
    return y
