"""Derivatives of a function of one sample, which may be singular at some."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.numerics.closures import substituted

Function = Callable[[list[Array], Array, Any], Array]
"""(parameters, x, constants) -> the curve at x. The parameters are scalars."""


def partials(
    curve: Callable[[list[Array]], Array],
    values: list[Array],
    units: list[Array],
    offsets: list[Array] | None = None,
) -> tuple[Array, list[Array]]:
    """The curve, and its change for one of each parameter's `units`.

    Each is a derivative of its own, so the compiler sees only the terms that aren't zero.
    With `offsets`, the derivative by parameter i is taken at `values[i] + offsets[i]`.
    """

    def along(i: int) -> Array:
        def moved(value: Array) -> Array:
            return curve([*values[:i], value, *values[i + 1 :]])

        value = values[i] if offsets is None else values[i] + offsets[i]
        change = jax.jvp(moved, (value,), (units[i],))[1]
        # `guard_derivatives` does not reach into loops or custom derivative rules.
        return jnp.where(jnp.isfinite(change), change, 0)

    return curve(values), [along(i) for i in range(len(values))]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def tamed(function: Function, values: list[Array], x: Array, constants: Any) -> Array:
    """`function`, whose derivatives at a singular x are those just to the right of it."""
    return function(values, x, constants)


@partial(tamed.defjvp, symbolic_zeros=True)
def _(function: Function, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    values, x, constants = lax.stop_gradient(primals)
    ones = [jnp.ones_like(value) for value in values]
    singular = jnp.isnan(jax.jvp(lambda v: function(v, x, constants), (values,), (ones,))[1])
    info = jnp.finfo(x.dtype)
    nudge = jnp.maximum(
        jnp.abs(x) * 4 * info.eps, jnp.abs(x).max(-1, keepdims=True) * info.tiny**0.2
    )
    beside = primals[0], primals[1] + jnp.where(singular, nudge + info.tiny**0.4, 0), primals[2]

    leaves, tree = jax.tree.flatten(beside)
    changes = jax.tree.leaves(tangents)
    zero = jax.custom_derivatives.SymbolicZero
    moving = [i for i, change in enumerate(changes) if not isinstance(change, zero)]

    def moved(*some: Array) -> Array:
        return function(*jax.tree.unflatten(tree, substituted(leaves, moving, some)))

    _, change = jax.jvp(moved, [leaves[i] for i in moving], [changes[i] for i in moving])
    return tamed(function, *primals), change


def forward_too(function: Callable[..., Array]) -> Callable[..., Array]:
    """A scalar function that has only a reverse derivative, with a forward one from that."""
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        gradient = jax.grad(lambda arguments: function(*arguments), allow_int=True)(primals)
        pairs = zip(jax.tree.leaves(gradient), jax.tree.leaves(tangents), strict=True)
        change = sum(jnp.sum(a * b) for a, b in pairs if b.dtype != jax.dtypes.float0)
        return wrapped(*primals), jnp.asarray(change)

    return wrapped
