"""Running a task over arrays on disk, one tile of the batch at a time."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxfit.batch.columns import Column, Shape
from jaxfit.batch.stored import Stored

TILE = 1 << 24
"""Numbers in a tile, unless one chunk of the store holds more."""

Tile = tuple[slice, ...]


def _tiles(batch: Shape, chunks: Shape, series: int) -> Iterator[Tile]:
    """Boxes of whole chunks, with about as many `series` as asked, that cover the batch."""
    sizes = [min(chunk, size) for chunk, size in zip(chunks, batch, strict=True)]
    for axis in reversed(range(len(batch))):
        sizes[axis] = min(sizes[axis] * max(series // math.prod(sizes), 1), batch[axis])
    # A store that is chunked across the samples only has to be read more than once.
    while math.prod(sizes) > 4 * series:
        sizes[sizes.index(max(sizes))] = -(-max(sizes) // 2)
    return itertools.product(
        *(
            [slice(start, min(start + size, full)) for start in range(0, full, size)]
            for size, full in zip(sizes, batch, strict=True)
        )
    )


def _cut(column: Column, tile: Tile) -> Column:
    own = (
        part if size > 1 else slice(None)
        for part, size in zip(tile, column.data.shape, strict=False)
    )
    return replace(column, data=column.data[tuple(own)])


def _stored(batch: Shape, tile: Tile, whole: np.ndarray | None, part: np.ndarray) -> np.ndarray:
    """`whole` with a tile written in. It takes no memory while all its series are alike."""
    rank = len(batch)
    first = part[(0,) * rank]
    alike = all(
        n == 1 or not step for n, step in zip(part.shape[:rank], part.strides, strict=False)
    )
    if whole is None:
        whole = np.broadcast_to(first.copy(), batch + first.shape)
    if not whole.flags.writeable:
        if alike and np.array_equal(whole[(0,) * rank], first, equal_nan=True):
            return whole
        whole = whole.copy()
    whole[tile] = part
    return whole


def run_in_tiles(run: Callable[[Any, Shape], Any], arguments: Any, batch: Shape) -> Any:
    """`run` on each tile of the columns, as one pytree that leads with `batch`."""
    stored = [c for c in jax.tree.leaves(arguments) if isinstance(c.data, Stored)]
    numbers = max(sum(math.prod(column.core) for column in stored), 64)
    chunks = max(stored, key=lambda column: column.data.size).data.chunks[: len(batch)]
    wholes: list[Any] = []
    for tile in _tiles(batch, chunks, max(TILE // numbers, 1)):
        shape = tuple(part.stop - part.start for part in tile)
        outputs = run(jax.tree.map(lambda c, t=tile: _cut(c, t), arguments), shape)
        parts, structure = jax.tree.flatten(outputs)
        wholes = [_stored(batch, tile, *pair) for pair in itertools.zip_longest(wholes, parts)]
    return jax.tree.unflatten(structure, wholes)
