"""A block's many small outputs as a few arrays, since each one costs a round trip to Python."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.batch.columns import Shape

WIDE = 64
"""An output with more numbers than this for each series travels on its own."""


@jax.tree_util.register_static
@dataclass(frozen=True, slots=True)
class Manifest:
    """Where each leaf of a pytree lies: in which pack, from which column, and in what shape."""

    structure: Any
    places: tuple[tuple[int, int, Shape], ...]
    varying: tuple[bool, ...]
    """For each pack, whether it differs between series. If not, it has one row."""
    wide: tuple[bool, ...]
    """For each pack, whether it is (series, numbers). If not, it is (numbers, series)."""


def pack(outputs: Any, varies: list[bool], apart: bool) -> tuple[Manifest, list[Array]]:
    """Join the leaves, which lead with the block's series, by dtype and by whether they vary.

    With `apart` none is joined, which suits a few leaves that are computed from the same values.
    """
    leaves, structure = jax.tree.flatten(outputs)
    groups: dict[tuple[Any, bool, int | None], list[Array]] = defaultdict(list)
    places = []
    for i, (leaf, own) in enumerate(zip(leaves, varies, strict=True)):
        rows = leaf if own else leaf[:1]
        rows = rows.reshape(len(rows), math.prod(leaf.shape[1:]))
        key = leaf.dtype, own, i if apart or not 0 < rows.shape[1] <= WIDE else None
        start = sum(earlier.shape[1] for earlier in groups[key])
        places.append((list(groups).index(key), start, leaf.shape[1:]))
        groups[key].append(rows)
    wide = tuple(not 0 < group[0].shape[1] <= WIDE for group in groups.values())
    packs = [
        group[0] if alone else jnp.concatenate([rows.T for rows in group])
        for group, alone in zip(groups.values(), wide, strict=True)
    ]
    return Manifest(structure, tuple(places), tuple(own for _, own, _ in groups), wide), packs


class Tables:
    """The packs of all the blocks of one stage, each as (series or 1, numbers)."""

    def __init__(self, series: int) -> None:
        self.series = series
        self.tables: list[np.ndarray] = []

    def store(self, rows: slice, manifest: Manifest, packs: list[np.ndarray]) -> None:
        self.manifest = manifest
        blocks = [a if wide else a.T for a, wide in zip(packs, manifest.wide, strict=True)]
        if rows.stop - rows.start == self.series:
            self.tables = [block[: self.series] for block in blocks]
            return
        self.tables = self.tables or [
            np.empty((self.series, a.shape[1]), a.dtype, order="C" if wide else "F") if own else a
            for a, own, wide in zip(blocks, manifest.varying, manifest.wide, strict=True)
        ]
        for table, block, own in zip(self.tables, blocks, manifest.varying, strict=True):
            if own:
                table[rows] = block[: rows.stop - rows.start]

    def count_last(self, rows: slice) -> int:
        """For how many of these series the last leaf, a flag, is set."""
        pack, column, _ = self.manifest.places[-1]
        flags = self.tables[pack][:, column]
        if self.manifest.varying[pack]:
            return int(np.count_nonzero(flags[rows]))
        return int(flags[0]) * (rows.stop - rows.start)

    def unpack(self, batch: Shape) -> Any:
        """The pytree, as views that lead with `batch`."""
        tables = [
            table
            if len(table) == self.series
            else np.broadcast_to(table, (self.series, table.shape[1]))
            for table in self.tables
        ]
        return self.manifest.structure.unflatten(
            tables[i][:, start : start + math.prod(shape)].reshape(batch + shape)
            for i, start, shape in self.manifest.places
        )
