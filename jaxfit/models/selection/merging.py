"""Several outcomes as one, which holds each series' winner."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.columns import Shape, compact
from jaxfit.batch.fitting import Outcome
from jaxfit.batch.kernel import Curve, Estimate
from jaxfit.models.selection.kernel import Basis, Choice
from jaxfit.noise.errors import Misfit
from jaxfit.numerics.floats import AnyArray, namespace
from jaxfit.results.criteria import choose
from jaxfit.results.statistics import Statistics
from jaxfit.results.status import Status


class _Picker:
    """Takes each series' entry from the array of its winner."""

    def __init__(self, index: AnyArray, fits: int) -> None:
        self.index, self.rank = index, index.ndim
        self.masks = [index == i for i in range(fits)]

    def wins(self, i: int, leaf: AnyArray) -> AnyArray:
        return self.masks[i].reshape(self.index.shape + (1,) * (leaf.ndim - self.rank))

    @cached_property
    def rows(self) -> list[tuple[int, Any]]:
        """Where each fit wins, the most frequent winner first."""
        rows = enumerate(np.nonzero(mask[None]) for mask in self.masks)
        return sorted(rows, key=lambda pair: -len(pair[1][0]))

    def __call__(self, *leaves: AnyArray, padding: float = 0) -> AnyArray:
        cores = (leaf.shape[self.rank :] for leaf in leaves)
        shape = (*self.index.shape, *map(max, zip(*cores, strict=True)))
        if namespace(self.index, *leaves) is np:
            return self._on_host(leaves, shape, padding)
        picked = None
        for i, leaf in enumerate(leaves):
            widths = [(0, full - own) for full, own in zip(shape, leaf.shape, strict=True)]
            leaf = jnp.pad(leaf, widths, constant_values=padding)
            picked = leaf if picked is None else jnp.where(self.wins(i, leaf), leaf, picked)
        return picked

    def _on_host(self, leaves: Sequence[np.ndarray], shape: Shape, padding: float) -> np.ndarray:
        """Copy the usual winner, and touch only the series that differ from it."""
        leaves = [np.broadcast_to(a, self.index.shape + a.shape[self.rank :]) for a in leaves]
        first = compact(leaves[0], self.rank)
        alike = (a.shape == shape and np.array_equal(first, compact(a, self.rank)) for a in leaves)
        if first.size < leaves[0].size and all(alike):
            return leaves[0]
        picked = np.full((1, *shape), padding, np.result_type(*leaves), order="F")
        for turn, (i, rows) in enumerate(self.rows):
            corner: Any = tuple(map(slice, leaves[i].shape[self.rank :]))
            if not turn:
                picked[(..., *corner)] = leaves[i]
                continue
            if leaves[i].shape != shape:
                picked[rows] = padding
            picked[(*rows, *corner)] = leaves[i][None][rows]
        return picked[0, ...]


def merge(
    kernel: Choice,
    fits: Sequence[Statistics],
    zeros: Sequence[Sequence[bool]],
    edges: Sequence[AnyArray] | None,
    criterion: str,
    min_r2: float | None,
) -> Outcome:
    """`zeros` says for each fit which of the parameters that it lacks are 0, and not NaN."""
    index, scores, scored = choose(fits, criterion, min_r2)
    xp, batch = namespace(index), index.shape
    outcomes = [fit.outcome for fit in fits]

    pick = _Picker(index, len(fits))

    def named(values: Sequence[AnyArray], absent: Any) -> AnyArray:
        """Arrays over each fit's own parameters, in the selection's layout."""
        parts = zip(values, map(np.array, kernel.rows), absent, strict=True)
        laid_out = (
            xp.where(rows < 0, fill, compact(a, len(batch))[..., rows]) for a, rows, fill in parts
        )
        return pick(*(xp.broadcast_to(a, (*batch, len(kernel.layout))) for a in laid_out))

    def unless_lost(i: int, tree: Any) -> Any:
        if xp is np:
            return tree
        return jax.tree.map(lambda a: xp.where(pick.wins(i, a), a, jax.lax.stop_gradient(a)), tree)

    facts = {
        name: pick(
            *(xp.broadcast_to(xp.asarray(fit.of_kernel(name), np.int32), batch) for fit in fits)
        )
        for name in ("size", "complexity", "centred", "optimal")
    }
    basis = Basis(
        index,
        scores,
        scored,
        tuple(unless_lost(i, outcome.estimate.curve) for i, outcome in enumerate(outcomes)),
        tuple(unless_lost(i, outcome.zero) for i, outcome in enumerate(outcomes)),
        facts,
        None if edges is None else pick(*edges, padding=math.inf),
    )
    estimates = [outcome.estimate for outcome in outcomes]
    estimate = Estimate(
        Curve(pick(*(e.curve.coefficients for e in estimates)), basis),
        pick(*(e.root for e in estimates)),
        pick(*(e.sse for e in estimates)),
        pick(*(e.sst for e in estimates)),
    )
    misfits = [o.misfit and Misfit(None, o.misfit.squares, o.misfit.deviance) for o in outcomes]
    held = [xp.broadcast_to(False, o.params.shape) if o.held is None else o.held for o in outcomes]
    own: dict[str, Any] = {
        "estimate": estimate,
        "misfit": jax.tree.map(pick, *misfits),
        "params": named([o.params for o in outcomes], [0] * len(fits)),
        "errors": named([o.errors for o in outcomes], [0] * len(fits)),
        "undetermined": named([o.undetermined for o in outcomes], ~np.array(zeros)),
        "held": named(held, [True] * len(fits)),
    }
    if not kernel.one_input:
        own |= {name: getattr(outcomes[0], name) for name in ("zero", "anchor", "origin")}
    rest = {n: pick(*(getattr(o, n) for o in outcomes)) for n in Outcome._fields if n not in own}
    # A criterion compares fits of the same samples only.
    same = xp.stack([outcome.count == rest["count"] for outcome in outcomes]).all(axis=0)
    rest["status"] = xp.where(same, rest["status"], np.int32(Status.INVALID_INPUT))
    return Outcome(**own, **rest)
