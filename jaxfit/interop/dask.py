"""Lazy batches: whatever jaxfit does to NumPy arrays, it does to each chunk of a Dask array."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import jax
import numpy as np

from jaxfit.batch.arrays import load_values
from jaxfit.batch.columns import Column, Shape, compact
from jaxfit.batch.dispatch import Place, run
from jaxfit.batch.stored import Stored
from jaxfit.batch.task import Task
from jaxfit.interop.libraries import is_lazy

_ITEM = "jaxfit_item_"


def _whole_series(array: Any, rank: int) -> Any:
    """`array` in chunks that each hold whole series."""
    if not is_lazy(array) or math.prod(array.numblocks[rank:]) == 1:
        return array
    return array.rechunk(("auto",) * rank + (-1,) * (array.ndim - rank))


class _Slot(NamedTuple):
    """Where a task finds a leaf: in which of its chunks, and if that is a bundle, where in it."""

    chunk: int
    item: int | None


def _on_chunk(function: Callable[..., Any], tree: Any, slots: list[Any], *chunks: Any) -> Any:
    def fetch(slot: _Slot) -> Any:
        return chunks[slot.chunk] if slot.item is None else chunks[slot.chunk][slot.item]

    arguments = tree.unflatten([fetch(s) if isinstance(s, _Slot) else s for s in slots])
    outputs = [np.asarray(output) for output in jax.tree.leaves(function(*arguments))]
    return outputs if len(outputs) > 1 else outputs[0]


def _snapshot_array(array: Any) -> Any:
    """Copy an array in memory, so that a later write by the caller cannot change the graph."""
    if not isinstance(array, np.ndarray):
        return array
    if np.ma.isMaskedArray(array):
        return array.copy()
    distinct = compact(array, array.ndim)
    return distinct.copy() if distinct is array else np.broadcast_to(distinct.copy(), array.shape)


def _source(array: Any, rank: int) -> tuple[Any, int | None]:
    """What a task should read for `array`: its bundle if it has one, which saves a task for it."""
    if is_lazy(array):
        item, _, bundle = array.name.removeprefix(_ITEM).partition("-")
        if array.name.startswith(_ITEM) and bundle in getattr(array.dask, "layers", ()):
            meta = np.empty((0,) * rank, object)
            return da.Array(array.dask, bundle, array.chunks[:rank], meta=meta), int(item)
    if isinstance(array, Stored):
        chunks = ("auto",) * rank + (-1,) * (array.ndim - rank)
        meta = np.empty((0,) * array.ndim, array.dtype)
        return da.from_array(array, chunks, name=False, asarray=False, meta=meta), None
    # Dask copies an array in memory.
    return da.asanyarray(_whole_series(array, rank)), None


def _axes(array: Any, rank: int, tag: Any) -> tuple[str, ...]:
    """Names for `da.blockwise`: all arrays share those of the batch, and no others."""
    return tuple(str(axis) if axis < rank else f"{tag}.{axis}" for axis in range(array.ndim))


def _making(output: Any, rank: int) -> dict[str, Any]:
    """The keywords with which `da.blockwise` makes an array like one series' `output`."""
    axes = _axes(output, rank, "out")
    return {
        "new_axes": dict(zip(axes[rank:], output.shape[rank:], strict=True)),
        "meta": np.empty((0,) * output.ndim, output.dtype),
    }


def blockwise(function: Callable[..., Any], rank: int, *arguments: Any, like: Any = None) -> Any:
    """`function` of each chunk, for pytrees of arrays that lead with `rank` axes of the batch.

    One task makes all of a chunk's outputs, as a bundle: a list, from which each is then picked.
    `like` is the outputs for one series, if they are known.
    """
    leaves: list[Any]
    tree: Any
    leaves, tree = jax.tree.flatten(arguments)
    if like is None:
        blank = [np.zeros((1,) * rank + leaf.shape[rank:], leaf.dtype) for leaf in leaves]
        with np.errstate(all="ignore"):
            like = function(*tree.unflatten(blank))
    outputs, structure = jax.tree.flatten(like)

    sources: dict[str, Any] = {}
    slots = []
    for leaf in leaves:
        if is_lazy(leaf) or math.prod(leaf.shape[:rank]) != 1:
            source, item = _source(leaf, rank)
            sources.setdefault(source.name, source)
            leaf = _Slot(list(sources).index(source.name), item)
        else:
            leaf = _snapshot_array(load_values(leaf))
        slots.append(leaf)
    made = outputs[0] if len(outputs) == 1 else np.empty((1,) * rank, object)
    result = da.blockwise(
        partial(_on_chunk, function, tree, slots),
        _axes(made, rank, "out"),
        *(part for name, array in sources.items() for part in (array, _axes(array, rank, name))),
        concatenate=True,
        token="jaxfit",
        **_making(made, rank),
    )

    def pick(i: int, output: Any) -> Any:
        return da.blockwise(
            operator.itemgetter(i),
            _axes(output, rank, "out"),
            *(result, _axes(result, rank, "out")),
            align_arrays=False,
            name=f"{_ITEM}{i}-{result.name}",
            **_making(output, rank),
        )

    arrays = [result] if len(outputs) == 1 else [pick(*pair) for pair in enumerate(outputs)]
    return jax.tree.unflatten(structure, arrays)


def _run_chunk(task: Task, tree: Any, columns: list[Column], *chunks: Any) -> Any:
    columns = [replace(column, data=chunk) for column, chunk in zip(columns, chunks, strict=True)]
    batch = np.broadcast_shapes(*(column.data.shape[: column.rank] for column in columns))
    return run(task, tree.unflatten(columns), batch, Place(), None)


@partial(jax.jit, static_argnums=(0, 1))
def _one_series(task: Task, stage: Any, arguments: Any) -> Any:
    return task(stage, arguments)[0]


def run_lazily(task: Task, arguments: Any, batch: Shape) -> Any:
    """The task's outputs as Dask arrays that lead with `batch`."""
    columns: list[Column]
    tree: Any
    columns, tree = jax.tree.flatten(arguments)
    rank = len(batch)
    stage = task.stages(tree.unflatten([False] * len(columns)))[0]
    with jax.enable_x64(True):
        cores = tree.unflatten(jax.ShapeDtypeStruct(c.core, c.dtype) for c in columns)
        shapes = _one_series.eval_shape(task, stage, cores)
    like = jax.tree.map(lambda s: np.empty((1,) * rank + s.shape, s.dtype), shapes)
    function = partial(_run_chunk, task, tree, [replace(c, data=None) for c in columns])
    return blockwise(function, rank, *(column.data for column in columns), like=like)


def find_earliest(dates: Any) -> Any:
    """The earliest of all dates, or NaT. Dask's own reductions can't skip NaT."""
    step = partial(np.fmin.reduce, axis=None, keepdims=True, initial=np.array("NaT", dates.dtype))
    single = {"chunks": (1,) * dates.ndim, "meta": np.empty((0,) * dates.ndim, dates.dtype)}
    return dates.map_blocks(step, **single).rechunk(-1).map_blocks(step, **single).squeeze()


def settle(how: str, tree: Any, options: dict[str, Any]) -> Any:
    """`dask.compute` or `dask.persist` of all the leaves together."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, getattr(dask, how)(*leaves, **options))
