"""Fitting a batch that is spread over several devices where it lies."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning

from jaxfit.batch.columns import Shape


def _sharding(array: Array) -> Any:
    return jax.typeof(array).sharding if isinstance(array, jax.core.Tracer) else array.sharding


def batch_sharding(arrays: Sequence[Any], rank: int) -> jax.NamedSharding | None:
    """How the first array that is known to be spread over a mesh spreads its batch axes."""
    for array in arrays:
        if isinstance(array, jax.Array):
            sharding = _sharding(array)
            if isinstance(sharding, jax.NamedSharding) and any(sharding.spec):
                axes = (*sharding.spec, *[None] * rank)[:rank]
                return jax.NamedSharding(sharding.mesh, jax.P(*axes))
    return None


def on_each_shard(
    function: Callable[[Shape, list[Array]], Any],
    batch: Shape,
    arrays: list[Array],
    sharding: jax.NamedSharding,
) -> Any:
    """`function` of each device's own part of the batch, with no communication between them."""
    mesh = sharding.mesh
    specs = [
        jax.P(
            *(
                axes if size > 1 else None
                for axes, size in zip(sharding.spec, a.shape, strict=False)
            )
        )
        for a in arrays
    ]
    if mesh.explicit_axes:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            arrays = jax.reshard(arrays, specs)
    local = sharding.shard_shape(batch) if math.prod(batch) else batch
    # Loops in a user's model can't be annotated for the check of varying axes.
    return jax.shard_map(
        lambda arrays: function(local, arrays),
        mesh=mesh,
        in_specs=(specs,),
        out_specs=sharding.spec,
        check_vma=False,
    )(arrays)


def where_it_lies(function: Callable[[Sequence[Array]], Any], arrays: Sequence[Array]) -> Any:
    """`function` of arrays that lead with the series, or with 1, on each device's own series.

    This is for a mesh of automatic axes under `jit`, where only the compiler knows the sharding.
    Left alone, it would have the devices agree on every branch and every turn of a loop.
    """
    series = max(map(len, arrays))
    meshes = [jax.typeof(array).sharding.mesh for array in arrays]
    if series == 1 or not any(mesh.auto_axes and mesh.are_all_axes_auto for mesh in meshes):
        return function(arrays)
    shapes, structure = jax.tree.flatten(jax.eval_shape(function, arrays))
    x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def local(*arrays: Array) -> list[Array]:
        # The compiler traces this again, later and perhaps on another thread.
        with jax.enable_x64(x64):
            return jax.tree.leaves(function(arrays))

    def partition(mesh: Any, operands: Any, results: Any) -> tuple[Any, ...]:
        axes = next((a.sharding.spec[0] for a in operands if any(a.sharding.spec[:1])), ())
        names = (axes,) if isinstance(axes, str) else axes
        even = names and series % math.prod(mesh.shape[name] for name in names) == 0

        def spread(array: Any) -> jax.NamedSharding:
            return jax.NamedSharding(
                mesh, jax.P(axes if even and array.shape[0] == series else None)
            )

        return mesh, local, jax.tree.map(spread, results), jax.tree.map(spread, operands)

    factors = [
        tuple(
            "series" if axis == 0 and size == series else f"a{i}_{axis}"
            for axis, size in enumerate(a.shape)
        )
        for i, a in enumerate([*arrays, *shapes])
    ]
    partitioned = custom_partitioning(local)
    partitioned.def_partition(
        partition,
        sharding_rule=SdyShardingRule(
            tuple(ArrayMapping(*names) for names in factors[: len(arrays)]),
            tuple(ArrayMapping(*names) for names in factors[len(arrays) :]),
        ),
    )
    return jax.tree.unflatten(structure, partitioned(*arrays))


def take(array: Any, index: tuple[Any, ...]) -> Any:
    """`array[index]`. On explicit axes of a mesh, JAX must be told where the part belongs."""
    if isinstance(array, jax.Array) and any(jax.typeof(array).sharding.spec):
        return array.at[index].get(out_sharding=jax.NamedSharding(_sharding(array).mesh, jax.P()))
    return array[index]


def varying_like(arrays: Sequence[Array], tree: Any) -> Any:
    """`tree`, typed as differing between the shards of a `shard_map` wherever `arrays` do.

    The branches of a `cond`, and the turns of a loop, must agree on that. It compiles to nothing.
    """
    never = jnp.stack([jnp.zeros_like(array, bool, shape=()) for array in arrays]).any()
    return jax.tree.map(lambda leaf: jnp.where(never, leaf, leaf), tree)
