"""Detecting series whose x or results exceed the precision or the range of their dtype."""

from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.numerics.floats import is_integer, power_of_two, settled
from jaxfit.numerics.matrices import each, entries, is_small
from jaxfit.numerics.sums import once

MAX_RELATIVE_SPACING = 0.01
"""x is unresolved if adjacent values of its dtype differ by over this fraction of its range."""


class Precision(NamedTuple):
    """The dtypes of the caller's arrays, which may be shorter than the one that a fit runs in."""

    x_epsilon: float
    """The machine epsilon of x, or 0 for integers and dates."""
    x_may_be_narrowed: bool
    """Whether x is a 32-bit JAX array, which JAX may have converted from 64 bits."""
    result_dtype: np.dtype

    @classmethod
    def from_dtypes(cls, x_dtype: Any, x_is_jax: bool, result_dtype: Any) -> "Precision":
        is_float = jnp.issubdtype(x_dtype, jnp.floating)
        narrowed = x_is_jax and x_dtype.itemsize == 4 and not jax.enable_x64.value
        return cls(float(jnp.finfo(x_dtype).eps) if is_float else 0.0, narrowed, result_dtype)


class Resolution(NamedTuple):
    """How well the dtype of x represents the used samples of one series."""

    insufficient: Array
    collapsed: Array
    """Whether x is constant, and may have become so by narrowing."""


def check_resolution(
    precision: Precision, low: Array, high: Array, host_spacing: Array | None
) -> Resolution:
    """`low` and `high` bound each variable. `host_spacing` is its spacing before a host shift."""
    if is_integer(low):
        half_span = high // 2 - low // 2
        wrapped = precision.x_may_be_narrowed & (half_span > 2**30)
        return Resolution(jnp.any(wrapped), jnp.array(False))
    magnitude = power_of_two(jnp.maximum(-low, high))
    spacing = magnitude * precision.x_epsilon
    if host_spacing is not None:
        spacing = jnp.maximum(magnitude * jnp.finfo(low.dtype).eps, host_spacing)
    insufficient = (high > low) & (spacing > MAX_RELATIVE_SPACING * (high - low))
    # One of several variables may be constant by design, as a column of ones is.
    collapsed = (precision.x_may_be_narrowed and low.ndim == 0) & (high == low) & (low != 0)
    return Resolution(jnp.any(insufficient), jnp.any(collapsed))


def _get_limits(precision: Precision) -> tuple[float, float, float]:
    """The result dtype's epsilon, and its least and greatest magnitudes."""
    info = jnp.finfo(precision.result_dtype)
    # XLA flushes subnormal float32 and float64 values to 0.
    smallest = info.smallest_subnormal if info.dtype == np.float16 else info.tiny
    return float(info.eps), float(smallest), float(info.max)


def guarantee_range(
    precision: Precision,
    error_bounds: tuple[Array, Array],
    scale: Array,
    square_sum: Array,
    known_noise: Array | None,
) -> Array:
    """A sufficient condition for a linear fit's results to be in range, at almost no cost.

    `error_bounds` bound the standard errors for a noise of 1, and a parameter is at most its error
    times the norm of y. In units of `scale`, that norm is about the root of `square_sum`. A quarter
    of the exponent range is left as a margin for what these estimates omit.
    """
    epsilon, smallest, largest = _get_limits(precision)
    lowest, highest = (settled(bound * scale) for bound in error_bounds)
    lower, upper = smallest**0.75 / lowest, largest**0.75 / highest
    in_range = (lowest > smallest**0.75) & (highest < largest**0.75)
    # Squaring may take either limit to 0 or to infinity, which still compares correctly.
    in_range &= (square_sum == 0) | (
        (square_sum > (lower / epsilon) ** 2) & (square_sum < upper**2)
    )
    if known_noise is None:
        return in_range
    return in_range & (known_noise > lower) & (known_noise < upper)


def choose_probe_noise(precision: Precision, noise: Array, scale: Array) -> Array:
    """A noise at which errors are not exactly 0, and their intermediate products are in range.

    `noise` is in units of `scale`, which is about the largest magnitude of y.
    """
    floor = jnp.maximum(_get_limits(precision)[0], 1024 * jnp.finfo(noise.dtype).tiny / scale)
    return once(jnp.where(noise > floor, noise, floor))


def detect_out_of_range(
    precision: Precision,
    params: Array,
    probe_errors: Array,
    probe: Array,
    noise: Array,
    scale: Array,
    held: Array | None,
) -> Array:
    """Whether a parameter or its standard error overflows or underflows the result's dtype.

    A 0 may be exact or an underflow, and `probe_errors`, the errors for the noise `probe`, tell
    which. If `noise` is no more than the rounding of y, an error of 0 is correct.
    """
    epsilon, smallest, largest = _get_limits(precision)
    has_noise = noise > epsilon
    ratio = noise / probe

    def check_parameter(value: Array, probe_error: Array, is_held: Array | bool = False) -> Array:
        magnitude, error = jnp.abs(value), settled(probe_error) * ratio
        significant = jnp.where(has_noise, error, jnp.maximum(magnitude, probe_error))
        error_in_range = ((error <= largest) | (noise == 0)) & (significant >= smallest)
        return (magnitude <= largest) & (error_in_range | is_held)

    in_range = each(check_parameter, params, probe_errors, *([] if held is None else [held]))
    all_in_range = reduce(and_, entries(in_range)) if is_small(params) else in_range.all()
    # A curve's coefficients are in the units of y, and lose whatever is below the least normal.
    y_underflows = jnp.maximum(noise / 100, epsilon) < jnp.finfo(noise.dtype).tiny / scale
    return ~all_in_range | y_underflows
