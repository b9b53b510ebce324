"""Mapping small-matrix code with the series on the last axis, where they fill SIMD lanes.

`vmap` puts the series first, so its loops run over a matrix's few entries. A function written for
any number of trailing axes can be given them last instead.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from jaxfit.numerics.closures import tracers_in, without_tracers
from jaxfit.numerics.matrices import entries, is_small


def _parted(arrays: Sequence[Array]) -> list[Any]:
    """Small arrays as their entries, which are cheaper to stack anew than to transpose."""
    return [jax.tree.leaves(entries(array)) if is_small(array) else array for array in arrays]


def _joined(parts: list[Any], shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    return [
        jnp.stack(part).reshape(shape + jnp.shape(part[0])) if isinstance(part, list) else part
        for part, shape in zip(parts, shapes, strict=True)
    ]


def _to_back(size: int, batched: bool, array: Array) -> Array:
    if batched:
        return jnp.moveaxis(array, 0, -1)
    return jnp.broadcast_to(jnp.expand_dims(array, -1), (*jnp.shape(array), size))


def _to_front(results: Any) -> tuple[Any, Any]:
    """What a rule for `custom_vmap` returns."""
    moved = jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), results)
    return moved, jax.tree.map(lambda _: True, results)


def lanewise[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """A function of small arrays, which under `vmap` sees each mapped axis at the end."""

    @jax.custom_jvp
    @wraps(function)
    def call(*arrays: Array) -> Result:
        shapes = [array.shape for array in arrays]
        run = custom_vmap(lambda parts: function(*_joined(parts, shapes)))

        @run.def_vmap
        def _(size: int, batched: list[Any], parts: list[Any]) -> Any:
            return _to_front(run(jax.tree.map(partial(_to_back, size), batched[0], parts)))

        return run(_parted(arrays))  # type: ignore[no-any-return]

    call.defjvp(partial(jax.jvp, function))
    return call


def in_lanes[Result](
    function: Callable[..., Result], inner: Callable[[Array], Any], example: Array, *arguments: Any
) -> Result:
    """`function(inner, *arguments)`, as `lanewise` would call it, but with no derivative.

    `inner` takes an array like `example`. It is ordinary code for one series, and may close over
    that series' data.
    """
    closed, shapes = jax.make_jaxpr(inner, return_shape=True)(example)
    opened, (leaves, tree) = without_tracers(closed), jax.tree.flatten(shapes)

    def replay(consts: list[Array], argument: Array) -> Any:
        return _parted(jax.core.eval_jaxpr(opened.jaxpr, opened.consts, *consts, argument))

    def joined(parts: list[Any]) -> Any:
        return jax.tree.unflatten(tree, _joined(parts, [leaf.shape for leaf in leaves]))

    def mapped(inner: Callable[..., Any]) -> Callable[..., Result]:
        @custom_vmap
        def run(consts: list[Array], arguments: Any) -> Result:
            return function(lambda array: joined(inner(consts, array)), *arguments)

        @run.def_vmap
        def _(size: int, batched: list[Any], consts: list[Array], arguments: Any) -> Any:
            wider = mapped(jax.vmap(inner, ([0 if own else None for own in batched[0]], -1), -1))
            moved = jax.tree.map(partial(_to_back, size), tuple(batched[1]), tuple(arguments))
            return _to_front(wider(consts, moved))

        return run

    return mapped(replay)(tracers_in(closed), jax.tree.map(jnp.asarray, arguments))


def total(array: Array) -> Array:
    """The sum over the first axis, written out so that it fuses with its neighbours."""
    return sum(array[1:], array[0]) if len(array) <= 12 else array.sum(axis=0)


def largest(array: Array) -> Array:
    """As `total`, for the maximum."""
    return reduce(jnp.maximum, array) if len(array) <= 12 else array.max(axis=0)


def lifted(array: Any, like: Array) -> Array:
    """A constant, with an axis of length 1 for each axis of `like`."""
    return jnp.reshape(array, jnp.shape(array) + (1,) * like.ndim)


def diagonal(matrix: Array) -> Array:
    return matrix.reshape(len(matrix) ** 2, *matrix.shape[2:])[:: len(matrix) + 1]
