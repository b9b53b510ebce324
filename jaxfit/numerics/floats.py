"""Floating-point helpers that keep values exact, in range, or safe to differentiate."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

AnyArray = Any
"""A NumPy or JAX array, in code that is written once for both."""


def namespace(*arrays: AnyArray) -> ModuleType:
    """`jax.numpy` if any of `arrays` is a JAX array or tracer, else `numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def is_integer(array: AnyArray) -> bool:
    return bool(array.dtype.kind in "iu")


def missing_value(dtype: Any) -> Any:
    """What stands for a missing sample: NaN, False, or for integers the bits of NaT."""
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return np.dtype(dtype).type(np.iinfo(dtype).min if kind == "i" else np.iinfo(dtype).max)
    return False if kind == "b" else np.nan


def is_missing(array: AnyArray) -> AnyArray:
    return array == missing_value(array.dtype) if is_integer(array) else array != array


def power_of_two(magnitude: Array) -> Array:
    """The power of two at or below `magnitude`, or 1 for 0. Dividing by it never rounds."""
    info = jnp.finfo(magnitude.dtype)
    bits = lax.bitcast_convert_type(lax.stop_gradient(magnitude), jnp.dtype(f"int{info.bits}"))
    power = lax.bitcast_convert_type(bits >> info.nmant << info.nmant, magnitude.dtype)
    return jnp.where(magnitude > 0, jnp.clip(power, info.tiny, 1 / info.tiny), 1)


def exponent(value: Array) -> Array:
    """The whole part of log₂|value|, as an integer of the same width."""
    info = jnp.finfo(value.dtype)
    size = lax.stop_gradient(lax.abs(value))
    return (lax.bitcast_convert_type(size, f"int{info.bits}") >> info.nmant) + (info.minexp - 1)


def two_to(power: Array, dtype: Any) -> Array:
    """For a `power` as from `exponent`."""
    info = jnp.finfo(dtype)
    return lax.bitcast_convert_type((power + (1 - info.minexp)) << info.nmant, dtype)


def doubled(value: Array, times: Array) -> Array:
    """value·2ᵗⁱᵐᵉˢ, also where that factor alone is out of range."""
    most = -jnp.finfo(value.dtype).minexp
    first = jnp.clip(times, -most, most)
    second = jnp.clip(times - first, -most, most)
    return settled(settled(value) * two_to(first, value.dtype)) * two_to(second, value.dtype)


def settled(value: Array) -> Array:
    """`value`, whose factors no compiler may regroup with later ones, and so take out of range."""
    return jnp.where(jnp.isnan(value), jnp.nan, value)


def divide(numerator: AnyArray, denominator: AnyArray, otherwise: float = 0.0) -> AnyArray:
    """The quotient where the denominator is positive, with finite gradients everywhere."""
    xp = namespace(numerator, denominator)
    positive = denominator > 0
    return xp.where(positive, numerator / xp.where(positive, denominator, 1), otherwise)


def reciprocal(value: Array, usable: Array) -> Array:
    """1/value where it is usable, and else 0.

    XLA may compute `usable` again for each reader, with other rounding. It never repeats a
    division, so a choice that is made before one is made once, and all readers agree.
    """
    return 1 / jnp.where(usable, value, jnp.inf)


def sqrt(value: AnyArray) -> AnyArray:
    """The square root, with a zero gradient at 0 in place of an infinite one."""
    if not isinstance(value, jax.Array):
        return np.sqrt(value)
    zero = value == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, value)))


def split(value: AnyArray, dtype: Any) -> AnyArray:
    """Three parts, on a new last axis, that sum to `value` and are each exact in float32.

    A timestamp kept like this survives being narrowed by a `jit` without x64.
    """
    xp = namespace(value)
    if value.dtype.kind == "u":
        return xp.stack([value >> 8 << 8, value & 255, value & 0], axis=-1).astype(dtype)
    parts = []
    with np.errstate(all="ignore"):
        for _ in range(2):
            head = value.astype(np.float32)
            head = xp.where(xp.isfinite(head), head.astype(value.dtype), value)
            parts.append(head.astype(dtype))
            value = xp.where(xp.isfinite(head), value - head, 0)
    return xp.stack([*parts, value.astype(dtype)], axis=-1)
