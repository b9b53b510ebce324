"""Samples in order of x, for methods that look at a sample's neighbours."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxfit.numerics.floats import divide
from jaxfit.numerics.searching import when
from jaxfit.numerics.sums import reductions

Triple = tuple[Array, Array, Array]
"""x, y and the weights."""


@custom_vmap
def _for_any_series(flag: Array) -> Array:
    return flag


@_for_any_series.def_vmap
def _(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _for_any_series(flags.any()), False


def apply_if_needed[State](
    needed: Array, update: Callable[[State], State], state: State, differentiable: bool
) -> State:
    """`update(state)` for the series that need it, skipped when no series of the block does."""

    def update_selected(old: State) -> State:
        # The result of a series must not depend on the rest of its block.
        return jax.tree.map(partial(jnp.where, needed), update(old), old)

    if differentiable:
        return lax.cond(_for_any_series(needed), update_selected, lambda same: same, state)
    # A loop of at most one turn has no reverse derivative, but copies nothing when it is skipped.
    return when(_for_any_series(needed), update_selected, state)


def _gather(starts: Array, samples: Triple) -> Triple:
    """Add up each run of samples that begins at one of `starts`, into consecutive places."""
    places = jnp.maximum(jnp.cumsum(starts, dtype=jnp.int32) - 1, 0)
    x, y, weights = (jnp.zeros_like(a).at[places].add(a, mode="promise_in_bounds") for a in samples)
    return x, y, weights


def _close_gaps(x: Array, y: Array, weights: Array) -> Triple:
    used = weights > 0
    return _gather(used, (jnp.where(used, x, 0), jnp.where(used, y, 0), weights))


def _sort_and_merge(samples: Triple) -> Triple:
    x, y, weights = samples
    _, x, y, weights = lax.sort((jnp.where(weights > 0, x, jnp.inf), x, y, weights), num_keys=1)
    starts = (weights > 0) & jnp.append(True, x[1:] != x[:-1])
    x, moments, weights = _gather(starts, (jnp.where(starts, x, 0), weights * y, weights))
    return x, divide(moments, weights), weights


def _faults(x: Array, y: Array, weights: Array) -> list[Array]:
    """Whether a used sample follows a gap, and whether one follows another that is no smaller."""
    used, after_used = weights[1:] > 0, weights[:-1] > 0
    faults = used & ~after_used, used & after_used & (x[1:] <= x[:-1])
    terms = (("sum", jnp.where(fault, jnp.ones_like(x[1:]), 0)) for fault in faults)
    return [count > 0 for count in reductions(*terms)]


def in_order(x: Array, y: Array, weights: Array, smooth: bool) -> Triple:
    """The used samples first, by increasing x, with those of equal x merged into their mean.

    The result can be differentiated only with `smooth`.
    """

    def reorder(samples: Triple) -> Triple:
        samples = _close_gaps(*samples)
        return apply_if_needed(_faults(*samples)[1], _sort_and_merge, samples, smooth)

    gaps, disorder = _faults(x, y, weights)
    return apply_if_needed(gaps | disorder, reorder, (x, y, weights), smooth)


def order_of(x: Array, used: Array) -> Array:
    """The positions of the used samples by increasing x, then those of the others."""
    keys, positions = (
        lax.stop_gradient(jnp.where(used, x, jnp.inf)),
        jnp.arange(len(x), dtype=jnp.int32),
    )

    def close_gaps(_: Array) -> Array:
        before = jnp.cumsum(used, dtype=jnp.int32)
        places = jnp.where(used, before - 1, before[-1] + positions - before)
        order = positions.at[places].set(positions, unique_indices=True)
        return when(jnp.any(jnp.diff(keys[order]) < 0), sort, order)

    def sort(_: Array) -> Array:
        return lax.sort((keys, positions), num_keys=1)[1]

    return when(jnp.any(keys[1:] < keys[:-1]), close_gaps, positions)
