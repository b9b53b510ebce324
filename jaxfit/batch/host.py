"""Running a task over NumPy columns: in blocks, on threads, regrouping the unfinished series."""

import math
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.custom_batching import custom_vmap

from jaxfit.batch.blocks import Window, block_rows, padded_length, scratch, whole, window
from jaxfit.batch.columns import Column, Shape
from jaxfit.batch.configuration import disable_strict_checks
from jaxfit.batch.packing import Manifest, Tables, pack
from jaxfit.batch.progress import Progress
from jaxfit.batch.task import Task
from jaxfit.numerics.sums import reordered

CPU_BLOCK = 1 << 20
"""Numbers in a block: few enough for the cache, and enough to outweigh a dispatch."""

ACCELERATOR_BLOCK = 1 << 25

REASSOCIATE = {
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_fast_math_honor_nans": True,
    "xla_cpu_fast_math_honor_infs": True,
    "xla_cpu_fast_math_honor_division": True,
    "xla_cpu_fast_math_honor_functions": True,
}
"""XLA vectorises a fused reduction only if it may reorder the additions."""

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
"""For processors with AVX-512."""


@reordered()
def _map_block(
    task: Task, stage: Any, tree: Any, shapes: Sequence[Shape | None], *inputs: Any
) -> Any:
    """The task on one block. An output that is the same for all its series keeps one row."""
    varies = []

    @custom_vmap
    def watch(leaves: list[Any]) -> list[Any]:
        return leaves

    @watch.def_vmap
    def _(size: int, batched: list[Any], leaves: list[Any]) -> tuple[list[Any], list[bool]]:
        varies.extend(batched[0])
        return leaves, batched[0]

    def one(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(task(stage, tree.unflatten(arguments)))
        return jax.tree.unflatten(structure, watch(leaves))

    axes = [None if shape is None else 0 for shape in shapes]
    if 0 not in axes:
        outputs = jax.tree.map(lambda leaf: leaf[None], task(stage, tree.unflatten(inputs)))
        return pack(outputs, [False] * len(jax.tree.leaves(outputs)), task.sampled)
    arrays = [a if s is None else Window.open(a, s) for a, s in zip(inputs, shapes, strict=True)]
    return pack(jax.vmap(one, tuple(axes))(*arrays), varies, task.sampled)


@cache
def _compiled(reassociate: bool) -> Callable[..., Any]:
    options = REASSOCIATE | WIDE_VECTORS if reassociate else None
    return jax.jit(_map_block, static_argnums=(0, 1, 2, 3), compiler_options=options)


@cache
def _threads() -> ThreadPoolExecutor:
    # More threads than cores, so that no core idles while its thread waits for Python's lock.
    return ThreadPoolExecutor(min(2 * (os.cpu_count() or 1), 16))


def _results(
    function: Callable[[slice], Any], blocks: Sequence[slice], threads: bool
) -> Generator[Any, None, None]:
    """In order. Closing this early, as on Ctrl-C, drops the blocks that haven't begun."""
    yield from (_threads().map if threads else map)(function, blocks)


def _updated(rows: Any, leaf: np.ndarray, values: np.ndarray) -> np.ndarray:
    leaf = leaf if leaf.flags.writeable else leaf.copy(order="F")
    leaf[rows] = values[0] if rows is ... else values
    return leaf


def run_on_host(task: Task, arguments: Any, batch: Shape, device: Any, progress: Progress) -> Any:
    """The task's outputs as NumPy arrays that lead with `batch`, computed on `device`."""
    columns: list[Column]
    tree: Any
    columns, tree = jax.tree.flatten(arguments)
    series = math.prod(batch)
    length = max((column.core[-1] for column in columns if column.sampled), default=1)
    padded = padded_length(series, length)
    cores = [(*c.core[:-1], padded) if c.sampled else c.core for c in columns]
    shared = [
        whole(column, core) if column.shared else None
        for column, core in zip(columns, cores, strict=True)
    ]
    compiled = _compiled(task.reassociate and device.platform == "cpu")
    budget = CPU_BLOCK if device.platform == "cpu" else ACCELERATOR_BLOCK

    def run_stage(stage: Any, pending: np.ndarray | None) -> Tables:
        """Run the pending series, or all of them."""
        count = series if pending is None else len(pending)
        cost = task.cost(stage, padded)
        size = 1 if series == 1 else block_rows(count, budget // (padded * cost), cost)
        shapes = tuple(
            (size, *c) if s is None else None for c, s in zip(cores, shared, strict=True)
        )
        if not any(shapes):
            size = max(count, 1)

        def run_block(span: slice) -> tuple[Manifest, list[np.ndarray]]:
            rows = span if pending is None else pending[span]
            # These settings are per thread. The last lets a call run inside a user's trace.
            with (
                disable_strict_checks(),
                jax.enable_x64(True),
                jax.default_device(device),
                jax.core.eval_context(),
                scratch() as borrow,
            ):
                inputs = [
                    value if shape is None else window(column, rows, batch, shape, borrow)
                    for column, value, shape in zip(columns, shared, shapes, strict=True)
                ]
                manifest, packs = compiled(task, stage, tree, shapes, *inputs)
                return manifest, [np.asarray(array) for array in packs]

        spans = [slice(i, min(i + size, count)) for i in range(0, max(count, 1), size)]
        tables = Tables(count)
        with closing(_results(run_block, spans, threads=len(spans) > 1)) as results:
            for span, packed in zip(spans, results, strict=True):
                tables.store(span, *packed)
                waiting = 0 if stage == stages[-1] else tables.count_last(span)
                progress.advance(span.stop - span.start - waiting)
        return tables

    stages = task.stages(tree.unflatten([value is not None for value in shared]))
    if series > 1 and len(stages) > 1:
        some = np.arange(0, series, -(-series // 16))
        preview = tree.unflatten(c.first() if c.shared else c.take(some, batch) for c in columns)
        stages = [stage for stage in stages if not task.skips(stage, preview)]

    outputs, unfinished = run_stage(stages[0], None).unpack(batch)
    if unfinished is not None and unfinished.any():
        pending = np.flatnonzero(unfinished)
        for stage in stages[1:]:
            if pending.size:
                better, unfinished = run_stage(stage, pending).unpack(pending.shape)
                rows = np.unravel_index(pending, batch) if batch else ...
                outputs = jax.tree.map(partial(_updated, rows), outputs, better)
                pending = pending[unfinished]
    return jax.tree.map(lambda leaf: leaf[..., :length], outputs) if task.sampled else outputs
