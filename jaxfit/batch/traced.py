"""Running a task inside a JAX computation: under the user's transformations, or on a device."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxfit.batch.blocks import fill
from jaxfit.batch.columns import Column, Shape
from jaxfit.batch.configuration import disable_strict_checks
from jaxfit.batch.mapping import in_blocks, longest, map_smoothly, map_whole
from jaxfit.batch.sharding import batch_sharding, on_each_shard, varying_like, where_it_lies
from jaxfit.batch.task import Task
from jaxfit.numerics.closures import substituted
from jaxfit.numerics.floats import missing_value

FOLLOWING = 2
"""About how many times the memory of a fit its derivative takes."""


def _where(rows: Array, a: Array, b: Array | int) -> Array:
    return jnp.where(rows.reshape(-1, *(1,) * (a.ndim - 1)), a, b)


def _stages(task: Task, tree: Any, arrays: Sequence[Array]) -> Sequence[Any]:
    return task.stages(tree.unflatten([len(array) == 1 for array in arrays]))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _stage(task: Task, stage: Any, tree: Any, arrays: Sequence[Array]) -> Any:
    outputs = map_whole(lambda *one: task(stage, tree.unflatten(one)), varying_like(arrays, arrays))
    return varying_like(arrays, outputs)


def _climb(task: Task, tree: Any, stages: Sequence[Any], read: Callable[[], list[Array]]) -> Any:
    """Run each stage if any series needs it. A finished series keeps the answer that it had."""
    state = _stage(task, stages[0], tree, read())
    series, length = len(state[1]), longest(read())

    def whole(stage: Any, outputs: Any, unfinished: Array) -> tuple[Any, Array]:
        better, still = _stage(task, stage, tree, read())
        return jax.tree.map(partial(_where, unfinished), better, outputs), unfinished & still

    def some(stage: Any, size: int, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        state, waiting = carry
        (rows,) = jnp.nonzero(waiting, size=size, fill_value=waiting.argmax())
        better = _stage(task, stage, tree, [a if len(a) == 1 else a[rows] for a in read()])
        state = jax.tree.map(lambda old, new: old.at[rows].set(new), state, better)
        return state, waiting.at[rows].set(False)

    for stage in stages[1:]:
        # A dearer stage takes the unfinished series a few at a time.
        size = max(series * task.cost(stages[0], length) // task.cost(stage, length), 8)
        if size >= series:
            state = lax.cond(state[1].any(), partial(whole, stage), lambda *same: same, *state)
        else:
            step = partial(some, stage, size)
            state, _ = lax.while_loop(lambda carry: carry[1].any(), step, (state, state[1]))
    return state[0]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _solve(task: Task, tree: Any, arrays: list[Array]) -> Any:
    @custom_vmap
    def solve(*arrays: Array) -> Any:
        stages = _stages(task, tree, arrays)
        climb = partial(_climb, task, tree, stages)
        return where_it_lies(partial(in_blocks, climb, cost=partial(task.cost, stages[0])), arrays)

    # A user's `vmap` joins the axis of series. Left to JAX, it would run every stage for all.
    @solve.def_vmap
    @disable_strict_checks()
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[Any, Any]:
        grids = [a if own else a[None] for a, own in zip(arrays, batched, strict=True)]
        series = next((grid.shape[1] for grid in grids if grid.shape[1] != 1), 1)
        outputs = solve(*(_flatten(grid, (size, series)) for grid in grids))
        outputs = jax.tree.map(lambda a: a.reshape(size, series, *a.shape[1:]), outputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return solve(*arrays)


@partial(_solve.defjvp, symbolic_zeros=True)
@disable_strict_checks()
def _(task: Task, tree: Any, primals: tuple[list[Array]], tangents: tuple[list[Any]]) -> Any:
    """Differentiate the solution that was found, not the search for it."""
    arrays, outputs = primals[0], _solve(task, tree, *primals)
    found, structure = jax.tree.flatten(lax.stop_gradient(outputs))
    moving = [
        i
        for i, t in enumerate(tangents[0])
        if not isinstance(t, jax.custom_derivatives.SymbolicZero)
    ]

    def one(*leaves: Array) -> Any:
        arguments, solution = leaves[: len(arrays)], leaves[len(arrays) :]
        outputs = jax.tree.unflatten(structure, solution)
        # A `where` keeps out the NaN that a failed series may send back to a shared argument.
        smooth = task.differentiable(outputs)
        guarded = [
            jnp.where(smooth, a, lax.stop_gradient(a)) if i in moving else a
            for i, a in enumerate(arguments)
        ]
        return task.follow(tree.unflatten(guarded), outputs)

    def follow(*moved: Array) -> Any:
        cost = FOLLOWING * task.cost(_stages(task, tree, arrays)[0], longest(arrays))
        return map_smoothly(one, [*substituted(arrays, moving, moved), *found], cost)

    _, changes = jax.jvp(follow, [arrays[i] for i in moving], [tangents[0][i] for i in moving])
    smooth = task.differentiable(outputs)
    return outputs, jax.tree.map(
        lambda change: change if change.dtype == jax.dtypes.float0 else _where(smooth, change, 0),
        changes,
    )


def _flatten(array: Array, batch: Shape) -> Array:
    """Merge the batch axes into one, of length 1 if every series has the same value."""
    sizes, core = array.shape[: len(batch)], array.shape[len(batch) :]
    if math.prod(sizes) == 1:
        return array.reshape(1, *core)
    return jnp.broadcast_to(array, batch + core).reshape(math.prod(batch), *core)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _run(task: Task, tree: Any, sharding: Any, batch: Shape, arrays: list[Array]) -> Any:
    if sharding is not None:
        return on_each_shard(partial(_run, task, tree, None), batch, arrays, sharding)
    arrays = [_flatten(array, batch) for array in arrays]
    if _stages(task, tree, arrays) == (None,):
        outputs = _stage(task, None, tree, arrays)[0]
    else:
        outputs = _solve(task, tree, arrays)
    series = math.prod(batch)
    return jax.tree.map(
        lambda a: jnp.broadcast_to(a, (series, *a.shape[1:])).reshape(batch + a.shape[1:]), outputs
    )


def _as_operand(column: Column) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(column.dtype)
    if column.sampled and not column.core[-1]:
        # One missing sample means the same as none, and no kernel has to allow for it.
        return np.full((*column.data.shape[:-1], 1), missing_value(dtype), dtype)
    if isinstance(column.data, jax.Array):
        return column.data.astype(dtype)
    data = column.first()[(None,) * column.rank] if column.shared else column.data
    return fill(np.empty(data.shape, dtype), data)


@disable_strict_checks()
def run_traced(task: Task, arguments: Any, batch: Shape) -> Any:
    """The task's outputs as JAX arrays that lead with `batch`."""
    columns, tree = jax.tree.flatten(arguments)
    arrays = [_as_operand(column) for column in columns]
    outputs = _run(task, tree, batch_sharding(arrays, len(batch)), batch, arrays)
    empty = task.sampled and any(column.sampled and not column.core[-1] for column in columns)
    return jax.tree.map(lambda leaf: leaf[..., :0], outputs) if empty else outputs
