"""Control flow and comparisons for searches that run under `vmap`."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.numerics.sums import reductions


def when[State](needed: Array, change: Callable[[State], State], state: State) -> State:
    """`change(state)` if it is needed, else `state`.

    Under `vmap` a `cond` always runs both branches, but a loop is skipped if no series needs it.
    """
    return lax.while_loop(
        lambda pair: pair[0], lambda pair: (pair[0] & False, change(pair[1])), (needed, state)
    )[1]


def least(costs: Array) -> tuple[Array, Array]:
    """The least of some costs along their last axis, and its index. No cost is truly negative.

    `argmin` is not vectorised, and neither is whatever is fused into it. Floats are ordered as
    their bits are, so float64 gives up its last bits to the index and takes one integer minimum.
    """
    if costs.dtype != jnp.float64:
        costs = jnp.where(jnp.isnan(costs), jnp.inf, jnp.abs(costs))
        return costs.min(axis=-1), costs.argmin(axis=-1).astype(jnp.int32)
    n, top = costs.shape[-1], jnp.iinfo(jnp.int64).max
    spare = (1 << (n - 1).bit_length()) - 1
    bits = lax.bitcast_convert_type(costs, jnp.int64) & (top - spare)
    (best,) = reductions(("min", bits | jnp.arange(n)))
    return lax.bitcast_convert_type(best & ~spare, costs.dtype), (best & spare).astype(jnp.int32)
