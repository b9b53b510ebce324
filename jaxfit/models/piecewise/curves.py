"""A global search for the breaks of joined pieces of degree 2 or more.

A break adds `multiplicity` truncated powers to the basis. With all other breaks fixed, and their
basis projected out, one Gram matrix of those columns gives the sse for every pair of positions on
a grid. The best pairs are refined, and the search moves on to another two breaks. The last
moves use a finer grid around the breaks, since sse may have a local minimum in every cell.
"""

import itertools
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.models.piecewise.pieces import Space
from jaxfit.models.piecewise.points import Points, cuts_at, detrended, thinned
from jaxfit.models.piecewise.refinement import Refined
from jaxfit.numerics import newton
from jaxfit.numerics.floats import divide, reciprocal

MAX_POINTS = 256
"""A longer series is reduced to this many means."""

MAX_COLUMNS = 384
"""The most truncated powers in the Gram matrix, which limits the number of grid positions."""

MAX_GLOBAL_MOVES = 12
"""The most moves on the grid over all x. With more breaks than this, there are no moves."""

LOCAL_RADIUS = 4
"""The half-width of a local grid, in cells, or in steps of the global grid if those are wider."""

_matmul = partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def _make_grid(points: Points, count: int, min_size: int, centres: Array, local: Array) -> Array:
    """`count` ascending positions, evenly spaced in index over the cells that `min_size` allows.

    If `local`, they cover only the cells near each of `centres`.
    """
    cell_count = jnp.maximum(points.size - 2 * min_size + 1, 1).astype(points.x.dtype)
    fractions = (jnp.arange(count, dtype=points.x.dtype) + 0.5) / count
    group = np.arange(count) * len(centres) // count
    radius = LOCAL_RADIUS * jnp.maximum(cell_count / count, 1)
    nearby = (cuts_at(points.x, centres) - min_size).astype(fractions.dtype)[group] + 0.5
    nearby += radius * (2 * (fractions * len(centres) - group.astype(fractions.dtype)) - 1)
    offsets = jnp.sort(jnp.where(local, nearby, fractions * cell_count))
    cells = jnp.clip(jnp.floor(offsets), 0, cell_count - 1)
    cuts = min_size + cells.astype(jnp.int32)
    low, high = points.x[cuts - 1], points.x[cuts]
    return low + jnp.clip(offsets - cells, 1e-3, 1 - 1e-3) * (high - low)


def _evaluate_basis(space: Space, edges: Array, x: Array) -> Array:
    """The B-splines at x: (points, splines)."""
    bases = jax.vmap(newton.interval_basis, (0, 0, None))(edges[:-1], edges[1:], space.degree)
    segment = jnp.searchsorted(edges[1:-1], x, side="right", method="compare_all")
    terms = jax.vmap(lambda basis: jnp.stack(list(newton.columns(basis, x)), axis=1))(bases)
    own_terms = terms[segment, jnp.arange(len(x))]
    return (own_terms[..., None] * space.design(edges, bases)[segment]).sum(axis=1)


def _evaluate_truncated_powers(space: Space, edges: Array, x: Array, grid: Array) -> Array:
    """(multiplicity, grid, points). Each is as local as the space allows, so that less cancels."""
    start, stop = edges[0], edges[-1]
    if space.multiplicity == space.degree:
        segment = jnp.searchsorted(edges[1:-1], grid, side="right", method="compare_all")
        start, stop = edges[segment], edges[segment + 1]
    end = jnp.where(grid - start < stop - grid, start, stop)
    length = jnp.where(end == grid, 1, end - grid)
    distance = jnp.clip((x - grid[:, None]) / length[:, None], 0, 1)
    return jnp.stack([distance ** (space.degree - i) for i in range(space.multiplicity)])


def _compute_tolerances(columns: Array) -> Array:
    """The length of the rounding error that a projection leaves in each column."""
    return 64 * jnp.finfo(columns.dtype).eps * jnp.linalg.norm(columns, axis=-1)


def _orthonormalise_blocks(columns: Array, tolerances: Array) -> Array:
    """Gram-Schmidt, twice, along the first axis. Columns within `tolerances` of 0 become 0."""

    def add_column(index: Array, basis: Array) -> Array:
        column = columns[index]
        for _ in range(2):
            column -= ((basis * column).sum(axis=-1, keepdims=True) * basis).sum(axis=0)
        length = jnp.linalg.norm(column, axis=-1)
        return basis.at[index].set(column * reciprocal(length, length > tolerances[index])[:, None])

    return lax.fori_loop(0, len(columns), add_column, jnp.zeros_like(columns))


def _compute_pair_gains(blocks: Array, coordinates: Array) -> Array:
    """[a, b] is the reduction in sse from the orthonormal `blocks` a and b together.

    With the overlap O = AᵀB, block b adds eᵀ(I - OᵀO)⁻¹e, where e = Bᵀy - OᵀAᵀy.
    """
    size, ridge = len(blocks), float(jnp.finfo(blocks.dtype).eps) ** 0.75
    overlaps = [[_matmul(first, second.T) for first in blocks] for second in blocks]

    def compute_dot(left: list[Array], right: list[Array]) -> Array:
        return sum(a * b for a, b in zip(left, right, strict=True))  # type: ignore[return-value]

    gains = (coordinates**2).sum(axis=0)[:, None]
    first = list(coordinates[..., None])
    errors = [coordinates[i] - compute_dot(overlaps[i], first) for i in range(size)]
    schur = {
        (i, j): (i == j) * (1 + ridge) - compute_dot(overlaps[i], overlaps[j])
        for i, j in itertools.combinations_with_replacement(range(size), 2)
    }
    for pivot in range(size):
        inverse = reciprocal(schur[pivot, pivot], schur[pivot, pivot] > ridge / 2)
        gains += errors[pivot] ** 2 * inverse
        for i in range(pivot + 1, size):
            errors[i] -= schur[pivot, i] * inverse * errors[pivot]
            for j in range(i, size):
                schur[i, j] -= schur[pivot, i] * inverse * schur[pivot, j]
    return gains


def _find_best_insertions(
    space: Space, points: Points, fixed: Array, grid: Array, min_size: int, shape: tuple[int, ...]
) -> Array:
    """Sets of breaks, of `shape`: `fixed` and one or two from `grid`, at the best local optima."""
    count, added = shape[0], shape[1] - len(fixed)
    # float32 data borrows float64, unless a trace has x64 off.
    dtype = jax.dtypes.canonicalize_dtype(float)
    cuts = cuts_at(points.x, grid)
    allowed = (jnp.abs(cuts[:, None] - cuts_at(points.x, fixed)) >= min_size).all(axis=1)

    means, _ = thinned(detrended(points, 1), MAX_POINTS, 1, min_size)
    x, y, root = means.x.astype(dtype), means.y.astype(dtype), jnp.sqrt(means.weights.astype(dtype))
    edges = jnp.hstack([points.x[0], fixed, points.x[-1]]).astype(dtype)
    splines = (_evaluate_basis(space, edges, x).T * root)[:, None]
    basis = _orthonormalise_blocks(splines, _compute_tolerances(splines))[:, 0].T

    def project_out(rows: Array) -> Array:
        return rows - _matmul(_matmul(rows, basis), basis.T)

    columns = _evaluate_truncated_powers(space, edges, x, grid.astype(dtype)) * root
    blocks = _orthonormalise_blocks(project_out(columns), _compute_tolerances(columns))
    residuals = project_out(root * y)
    coordinates = _matmul(blocks, divide(residuals, jnp.linalg.norm(residuals)))
    if added == 1:
        gains = (coordinates**2).sum(axis=0)
    else:
        gains = _compute_pair_gains(blocks, coordinates)
        allowed = allowed & allowed[:, None] & (cuts - cuts[:, None] >= min_size)

    gains = jnp.where(allowed & jnp.isfinite(gains), gains, -1)
    local_maxima = lax.reduce_window(gains, -np.inf, lax.max, (3,) * added, (1,) * added, "SAME")
    # float32 is enough for the unexplained share, and has a fast `top_k`.
    scores = jnp.where((gains == local_maxima) & (gains >= 0), gains - 1, -2).astype(jnp.float32)
    best = jnp.unravel_index(lax.top_k(scores.ravel(), min(count, scores.size))[1], gains.shape)
    inserted = jnp.resize(grid[jnp.stack(best, axis=1)], (count, added))
    return jnp.sort(jnp.hstack([jnp.tile(fixed, (count, 1)), inserted]), axis=1)


def _list_moves(break_count: int) -> tuple[np.ndarray, int]:
    """For each move, the indices of the breaks with the moving ones first.

    Also the number of global moves, which precede the local ones.
    """
    indices = range(break_count)
    if break_count <= 2:
        return np.array([indices] * 2, np.int32), 1
    pairs = sorted(itertools.combinations(indices, 2), key=lambda pair: pair[1] - pair[0])
    global_pairs = (2 * pairs)[:MAX_GLOBAL_MOVES]
    moves = [[*pair, *np.delete(indices, pair)] for pair in global_pairs + pairs[: break_count - 1]]
    return np.array(moves, np.int32), len(global_pairs)


def search_curve_breaks(
    space: Space, points: Points, min_size: int, starts: Array, refine: Callable[[Array], Refined]
) -> Refined:
    """The best refinement of `starts`, and of the moves from there. x must span about 1."""
    start_count, break_count = starts.shape
    moves, global_count = _list_moves(break_count)
    move_count = len(moves) if break_count <= MAX_GLOBAL_MOVES else 0
    # Round 0 refines `starts`, and each later one the best optima of the preceding move.
    full_rounds = 2 if break_count <= 2 else 1

    def run_round(index: Array, state: tuple[Refined, Array]) -> tuple[Refined, Array]:
        best, starts = state

        def try_start(row: Array, best: Refined) -> Refined:
            found = refine(starts[row])
            # A gain within rounding must not displace a converged result.
            margin = 1 + 64 * jnp.finfo(found.cost.dtype).eps * (
                1 * found.converged - best.converged
            )
            better = (found.cost < margin * best.cost) | ~jnp.isfinite(best.cost)
            return jax.tree.map(partial(jnp.where, better), found, best)  # type: ignore[no-any-return]

        def propose_starts() -> Array:
            moving, fixed = jnp.split(best.breaks[jnp.asarray(moves)[index]], [min(break_count, 2)])
            limit = (
                2 * MAX_POINTS if break_count == 1 else MAX_COLUMNS // max(space.multiplicity, 2)
            )
            position_count = min(2 * len(points.x), limit)
            grid = _make_grid(points, position_count, min_size, moving, index >= global_count)
            return _find_best_insertions(space, points, fixed, grid, min_size, starts.shape)

        best = lax.fori_loop(0, jnp.where(index < full_rounds, start_count, 2), try_start, best)
        return best, lax.cond(index < move_count, propose_starts, lambda: starts)

    zero = jnp.zeros_like(points.x[0])
    flags = jnp.zeros_like(starts[0], bool)
    initial = Refined(starts[0], zero + jnp.inf, zero > 0, flags, flags)
    return lax.fori_loop(0, move_count + 1, run_round, (initial, starts))[0]  # type: ignore[no-any-return]
