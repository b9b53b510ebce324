"""PyTorch and CuPy arrays, which pass to JAX and back through DLPack on their own device."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.configuration import disable_strict_checks
from jaxfit.interop.libraries import adapter, is_tensor, library
from jaxfit.numerics.closures import substituted


def to_jax(tensor: Any) -> jax.Array:
    """The same memory, if it is compact. 64-bit data needs x64 to be on."""
    # Both libraries export an array only from the current CUDA device.
    if library(tensor) == "cupy":
        with tensor.device:
            return jnp.from_dlpack(tensor if tensor.flags.c_contiguous else tensor.copy())
    tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    with sys.modules["torch"].cuda.device_of(tensor):
        # JAX rejects DLPack's device type for pinned memory. A clone is in pageable memory.
        return jnp.from_dlpack(tensor.clone() if tensor.is_pinned() else tensor)


def from_jax(kind: str, array: Any) -> Any:
    """An array of the library `kind`. It is a copy, since JAX's own memory must never change."""
    with disable_strict_checks():
        return sys.modules[kind].from_dlpack(jnp.array(array))


def tensors(tree: Any) -> list[Any]:
    if "torch" not in sys.modules and "cupy" not in sys.modules:
        return []
    return [leaf for leaf in jax.tree.leaves(tree) if is_tensor(leaf)]


def needs_gradient(tensor: Any) -> bool:
    return getattr(tensor, "requires_grad", False) and sys.modules["torch"].is_grad_enabled()


def on_host(tree: Any) -> Any:
    """`tree` with NumPy arrays for its tensors, and so with no gradients."""
    if not tensors(tree):
        return tree
    with jax.enable_x64(True), jax.core.eval_context():
        return jax.tree.map(lambda a: np.asarray(to_jax(a)) if is_tensor(a) else a, tree)


def through(function: Callable[..., Any], *arguments: Any, smooth: bool = True) -> Any:
    """`function` of JAX arrays, applied to pytrees that may hold tensors, and giving tensors.

    The first tensor decides the library and the device, unless another requires a gradient.
    Gradients flow back to PyTorch, unless the function is not `smooth`. Dates stay NumPy's.
    """
    found = tensors(arguments)
    if not found:
        return function(*arguments)
    leaves: list[Any]
    tree: Any
    leaves, tree = jax.tree.flatten(arguments)
    moving = [i for i, leaf in enumerate(leaves) if smooth and needs_gradient(leaf)]
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        if moving:
            raise TypeError(
                "A tensor that requires grad can't be used under a JAX transformation."
                " Detach it, or call jaxfit outside the transformation."
            )
        return function(*on_host(arguments))

    with jax.enable_x64(True):
        device = to_jax(found[0]).device
    with jax.enable_x64(True), jax.default_device(device):
        arrays = [jax.device_put(to_jax(a), device) if is_tensor(a) else a for a in leaves]
        if not moving:
            kind = str(library(found[0]))
            return jax.tree.map(
                lambda a: a if a.dtype.kind in "mM" else from_jax(kind, a),
                function(*tree.unflatten(arrays)),
            )

        def of_moving(*moved: jax.Array) -> Any:
            moved = jax.device_put(moved, device)
            return function(*tree.unflatten(substituted(arrays, moving, moved)))

        return adapter("torch").differentiable(of_moving, [leaves[i] for i in moving], found)
