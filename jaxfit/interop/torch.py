"""A JAX function as one step of PyTorch's autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch

from jaxfit.batch.configuration import disable_strict_checks
from jaxfit.interop.dlpack import from_jax, to_jax


class _Step(torch.autograd.Function):
    """Ties outputs that JAX has computed to their inputs, with JAX's own pullback."""

    @staticmethod
    def forward(ctx: Any, outputs: Any, pullback: Any, read: Any, *inputs: Any) -> tuple[Any, ...]:
        ctx.pullback, ctx.devices = pullback, [tensor.device for tensor in inputs]
        ctx.save_for_backward(*read)
        return tuple(from_jax("torch", output) for output in outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        # The pullback shares the memory of these. Asking for them raises if one has changed since.
        _ = ctx.saved_tensors
        with jax.enable_x64(True), disable_strict_checks():
            gradients = ctx.pullback([to_jax(cotangent) for cotangent in cotangents])
            pairs = zip(gradients, ctx.devices, strict=True)
            return None, None, None, *(from_jax("torch", a).to(device) for a, device in pairs)


def differentiable(function: Callable[..., Any], inputs: Sequence[Any], read: Sequence[Any]) -> Any:
    """`function` of `inputs`, as a pytree of tensors. `read` is all the tensors that it reads."""

    def floats(*arrays: jax.Array) -> tuple[list[Any], Any]:
        outputs = function(*arrays)
        return [a for a in jax.tree.leaves(outputs) if _is_float(a)], outputs

    smooth, pullback, outputs = jax.vjp(floats, *map(to_jax, inputs), has_aux=True)
    tied = iter(_Step.apply(smooth, pullback, read, *inputs) if smooth else ())
    return jax.tree.map(lambda a: next(tied) if _is_float(a) else from_jax("torch", a), outputs)


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))
