"""A deterministic global search for the breaks of continuous lines.

All that the points on one side of a break ask of the other side is in the `Line` that reaches it.
Dynamic programming keeps one such line for each break in each cell of a grid, and places the
break anywhere within its cell. A long series has more cells than the grid, which is then drawn
again, finer where the last one found low costs.

Loops hold lines stacked, as (6, ...), since each array that a loop carries is compiled apart.
"""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.models.piecewise import moments
from jaxfit.models.piecewise.partition import quick_cuts
from jaxfit.models.piecewise.points import Points, detrended, equal_cuts, run_of_each, thinned
from jaxfit.models.piecewise.runs import Line, Run, leading_runs, meeting, runs
from jaxfit.numerics.floats import divide
from jaxfit.numerics.searching import least

ROUNDS = 3
"""The grids that are tried in a series with more cells than one holds."""

EXHAUSTIVE_POINTS = 1024
"""Up to this many points, every pair of cells is tried for the breaks of three lines."""

MEANS = 512
"""The free lines that suggest cells for a grid go through at most this many means."""


def grid_size(segments: int, length: int) -> int:
    """The time is in proportion to its square."""
    return min(length, 8 * max(8, round(math.sqrt(13 * segments))))


def _only(allowed: Array, lines: Array) -> Array:
    """With an infinite cost where they are not allowed."""
    return jnp.where(allowed | (np.arange(6) < 5)[:, None], lines, jnp.inf)


def _fit_outer_lines(points: Points) -> tuple[Line, Line]:
    """For each index, the line through the points up to it, and that through the later ones."""
    both = jax.vmap(leading_runs)(*(jnp.stack([a, a[::-1]]) for a in points[:3])).line
    return Line(*(a[0] for a in both)), Line(*(jnp.roll(a[1, ::-1], -1) for a in both))


def _one_break(points: Points, min_size: int) -> Array:
    """The optimum, from the lines on either side of every cell."""
    x, size = points.x, points.size
    left, right = _fit_outer_lines(points)
    costs, places = meeting(left, right, x, jnp.roll(x, -1))
    cuts = jnp.arange(1, len(x) + 1, dtype=jnp.int32)
    _, cell = least(jnp.where((cuts >= min_size) & (size - cuts >= min_size), costs, jnp.inf))
    return places[cell, None]


def _find_two_breaks(points: Points, min_size: int) -> Array:
    """The optimum, from every pair of cells.

    A break is at an end of its cell, or where its two lines cross without being constrained to
    (Hudson, 1966). Given either break, `meeting` gives the other in closed form.
    """
    x, y, weights, size = points
    index = jnp.arange(len(x), dtype=jnp.int32)
    left, right = _fit_outer_lines(points)
    cells, zeros = jnp.stack([x, jnp.roll(x, -1)]), jnp.zeros_like(x)

    def compare_cases(middle: Line, second: Array) -> list[tuple[Array, Array, Array]]:
        """The cost and both breaks, for each first cell and the cell after point `second`."""
        last, ends = Line(*(field[second] for field in right)), cells[:, second]
        cases = []
        for position in (*ends, meeting(middle, last, *ends)[1]):
            cases.append((*meeting(left, middle.through(last, position), *cells), position))
        for position in cells:
            cost, other = meeting(middle.through(left, position), last, *ends)
            cases.append((cost, position, other))
        return cases

    def add_point(middle: Run, cut: Array) -> tuple[Run, tuple[Array, Array]]:
        """`middle` holds the run from each first cell to the second `cut`."""
        costs = reduce(jnp.fmin, (case[0] for case in compare_cases(middle.line, cut - 1)))
        best = least(jnp.where((index + 1 >= min_size) & (index + min_size < cut), costs, jnp.inf))
        extended = middle.plus(Run(x[cut], y[cut], zeros, weights[cut], zeros, zeros))
        return jax.tree.map(partial(jnp.where, index < cut), extended, middle), best

    costs, firsts = lax.scan(add_point, Run(cells[1], jnp.roll(y, -1), *[zeros] * 4), index)[1]
    cut = least(jnp.where(index + min_size <= size, costs, jnp.inf))[1]
    first = firsts[cut]
    middle = Run(*(field[1] for field in runs(points, jnp.stack([first + 1, cut]))))
    cases = compare_cases(middle.line, cut - 1)
    table = jnp.stack([jnp.stack(jnp.broadcast_arrays(*case))[:, first] for case in cases])
    return table[least(table[:, 0])[1], 1:]


def _table(own: Run) -> Run:
    """[j, i] is all the runs from i to j."""
    index, stacked = jnp.arange(len(own.x)), jnp.stack(own)

    def extend(run: Array, j: Array) -> tuple[Array, Array]:
        run = jnp.where(index < j, jnp.stack(Run(*run).plus(Run(*stacked[:, j]))), stacked)
        return run, run

    return Run(*lax.scan(extend, stacked, index)[1].swapaxes(0, 1))


class _Best(NamedTuple):
    cost: Array
    breaks: Array
    cuts: Array


class _Grid(NamedTuple):
    cuts: Array
    ends: Array
    """(2, cells), the least and greatest x of each cell."""
    between: Line
    """(cells, cells), the line through the points between any two."""


def _pass(grid: _Grid, min_size: int, sides: Array, direction: Array) -> tuple[Array, Any]:
    """The best of all sets of breaks, and the least cost with each break in each cell.

    `sides` is (breaks, 6, cells): the line up to the first break, then the best line on from each
    other, as far as that is known. Only one way to a cell is kept, though which is best depends on
    what follows. So the ways are returned as the `sides` of a pass in the other direction.
    """
    cuts, ends, between = grid
    # In the width of the costs, so that the comparison takes the same vector lanes.
    order = (direction * cuts).astype(f"int{8 * ends.dtype.itemsize}")

    def arrive(behind: Array, own: Line, ends: Array) -> tuple[Line, Array]:
        _, place = meeting(Line(*behind), own, *ends)
        return own.through(Line(*behind), place), place

    def extend(behind: Array, ahead: Array) -> tuple[Array, tuple]:
        lines, _ = arrive(behind, between, ends)
        costs, _ = meeting(lines, Line(*ahead[..., None]), *ends[..., None])
        cost, source = least(jnp.where(order + min_size <= order[:, None], costs, jnp.inf))
        own = Line(*(field[np.arange(len(cuts)), source] for field in between))
        line, place = arrive(behind[:, source], own, ends[:, source])
        behind = _only(cost < jnp.inf, jnp.stack(line))
        return behind, (behind, cost, source, place)

    def back(cell: Array, level: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        sources, places = level
        return sources[cell], (sources[cell], places[cell])

    end, levels = lax.scan(extend, sides[0], sides[1:])
    ways, costs, sources, places = levels
    cost, cell = least(costs[-1])
    last = meeting(Line(*end), Line(*sides[-1]), *ends)[1][cell]
    cells, breaks = lax.scan(back, cell, (sources, places), reverse=True)[1]
    best = _Best(cost, jnp.append(breaks, last), cuts[jnp.append(cells, cell)])
    return jnp.concatenate([sides[-1:], ways[:-1][::-1], sides[:1]]), (best, costs)


def _on_grid(
    points: Points, cuts: Array, segments: int, min_size: int, passes: int
) -> tuple[_Best, Array]:
    """As `_pass`, in the cells of ascending `cuts`."""
    table, ends = _table(runs(points, cuts)), points.x[jnp.stack([cuts - 1, cuts])]
    first, last = (
        _only(room >= min_size, jnp.stack(Run(*(field[part] for field in table)).line))
        for room, part in ((cuts, np.s_[:-1, 0]), (points.size - cuts, np.s_[-1, 1:]))
    )
    unknown = jnp.stack(Run(*jnp.zeros_like(first)).line)
    sides = jnp.stack([first, *[unknown] * (segments - 3), last])
    lower = np.tri(len(cuts), dtype=bool)
    between = Run(*(jnp.where(lower, field[:-1, 1:], field[:-1, 1:].T) for field in table))
    grid = _Grid(cuts, ends, between.line)
    directions = jnp.array([(-1) ** i for i in range(passes)], jnp.int32)
    _, (found, costs) = lax.scan(partial(_pass, grid, min_size), sides, directions)
    best = least(found.cost)[1]
    return _Best(*(field[best] for field in found)), jnp.vstack([costs[-2, -1], costs[-1]])


def _sharp_cuts(points: Points, segments: int, min_size: int) -> Array:
    """Around the cuts of free lines, which show the jumps and spikes that a grid would miss."""
    fewer, bins = thinned(detrended(points, 1), MEANS, segments, min_size)
    cuts, _ = quick_cuts(moments.tabulate(fewer), segments, 1, bins, bands=1)
    return -(-points.size // MEANS) * (cuts[:, None] + jnp.arange(-1, 2))


def _find_spike_cuts(points: Points) -> Array:
    """(ROUNDS, 6), the cuts around the sharpest spikes, each of which takes three breaks."""
    y, n = jnp.where(points.weights > 0, points.y, points.y[points.size - 1]), len(points.y)
    # A hat of three points, less the mean of its surroundings.
    taps, padded = np.pad([0.5, 1, 0.5], 7) - 2 / 17, jnp.pad(y, 8, mode="reflect")
    scores = points.weights * sum(float(tap) * padded[i : i + n] for i, tap in enumerate(taps)) ** 2
    is_peak = (scores >= jnp.roll(scores, 1)) & (scores >= jnp.roll(scores, -1))
    peaks = lax.top_k(jnp.where(is_peak, scores, 0).astype(jnp.float32), ROUNDS)[1]
    return jnp.clip(peaks[:, None] + jnp.arange(-2, 4, dtype=jnp.int32), 1, points.size - 1)


def _ranks(cuts: Array, costs: Array, size: Array, index: Array) -> Array:
    """About how many cells are better than each, for the break that it suits best."""
    ends = jnp.hstack([0, cuts, size]).astype(jnp.float32)
    better = jnp.where(costs[:, None] <= costs[..., None], (ends[2:] - ends[:-2]) / 2, 0)
    ranks = jnp.pad(better.sum(axis=-1).min(axis=0), 1, mode="edge")
    lines = jnp.stack([ends[:-1], ranks[:-1], divide(jnp.diff(ranks), jnp.diff(ends))])
    start, rank, slope = lines[:, run_of_each(cuts, len(index))]
    return rank + slope * (index - start)


def _zoomed(points: Points, segments: int, min_size: int, cells: int) -> _Best:
    """Each grid takes the cells with the most worth for their rank, and the best so far.

    It also takes the outermost cells, and those around one spike.

    A cell is worth the greatest power of two in its cut, so that those of like rank are taken
    evenly; or more if it is wide, or lies at a jump. It is worth less once it has been tried.
    """
    x, size = points.x, points.size
    index = jnp.arange(len(x), dtype=jnp.int32)
    widths = size * (jnp.diff(x, prepend=x[:1]) / (x[-1] - x[0]))
    worth = jnp.maximum(index & -index, widths)
    worth = worth.at[_sharp_cuts(points, segments + 2, min_size)].set(size.astype(x.dtype))
    worth = jnp.where((index > 0) & (index < size), worth, 0).astype(jnp.float32)

    def search(state: tuple[_Best, Array, Array], spike_cuts: Array) -> tuple[tuple, None]:
        best, worth, ranks = state
        required = jnp.hstack([best.cuts, spike_cuts, min_size, size - min_size])
        cuts = lax.top_k((worth / (ranks + 0.5) ** 2).at[required].set(jnp.inf), cells)[1]
        cuts = jnp.sort(jnp.minimum(cuts, size))
        found, costs = _on_grid(points, cuts, segments, min_size, passes=2)
        best = jax.tree.map(partial(jnp.where, found.cost < best.cost), found, best)
        return (best, worth.at[cuts].divide(4), _ranks(cuts, costs, size, index)), None

    cuts = equal_cuts(size, segments)
    start = _Best(jnp.full_like(x[0], jnp.inf), x[cuts], cuts), worth, jnp.zeros_like(worth)
    return lax.scan(search, start, _find_spike_cuts(points))[0][0]  # type: ignore[no-any-return]


def line_breaks(points: Points, segments: int, min_size: int) -> Array:
    """Breaks for continuous lines, for `refine` to start from. x must span about 1."""
    if segments == 2:
        return _one_break(points, min_size)
    if segments == 3 and len(points.x) <= EXHAUSTIVE_POINTS:
        return _find_two_breaks(points, min_size)
    n, cells = len(points.x), grid_size(segments, len(points.x))
    if cells < n:
        return jnp.sort(_zoomed(points, segments, min_size, cells).breaks)
    cuts = jnp.minimum(jnp.arange(n, dtype=jnp.int32), points.size)
    return jnp.sort(_on_grid(points, cuts, segments, min_size, passes=3)[0].breaks)
