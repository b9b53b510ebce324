"""The robust scale of the residuals, and the lower bounds that the resolution of y puts on it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.kernel import Series
from jaxfit.noise.quantization import Quantization
from jaxfit.noise.residuals import residuals
from jaxfit.numerics.floats import divide, sqrt
from jaxfit.numerics.losses import NORMAL_MEDIAN
from jaxfit.numerics.medians import ranked
from jaxfit.numerics.sums import sums

ROUNDOFF_MARGIN = 8
"""The scale is at least this many times the roundoff, which must not make an outlier."""

MAX_CHANCE_RATIOS = 32, 4
"""For even and odd degrees of freedom: a larger ratio of the next order statistic of |residual| to
that of `select_rank` indicates an outlier. Chance rejections are likelier for even ones."""


class Resolution(NamedTuple):
    roundoff: Array
    """The mean rounding error of a weighted residual."""
    min_scale: Array
    """The lower bound from quantization, at weight 1."""
    mean_root_weight: Array


class Scale(NamedTuple):
    """The scale of the weighted residuals, with its lower bounds applied."""

    overall: Array
    per_sample: Array
    """(n,), or a scalar for an unweighted series."""


def count_majority(series: Series, parameter_count: int) -> Array:
    """The order statistic of |residual| that gives a regression the highest breakdown point."""
    return jnp.minimum((series.count + parameter_count + 1) // 2, series.count)


def _is_small_sample(series: Series, parameter_count: int) -> Array:
    """Whether 95% intervals from the plain median of |residual| cover less than about 94.5%."""
    return series.count < 6 * parameter_count + 10


def select_rank(series: Series, parameter_count: int) -> Array:
    """The order statistic of |residual| that estimates the scale.

    A fit can zero `parameter_count` residuals, so a small sample takes the median of the others.
    """
    majority = count_majority(series, parameter_count)
    return jnp.where(_is_small_sample(series, parameter_count), majority, (series.count + 1) // 2)


def convert_to_scale(series: Series, parameter_count: int, lower: Array, upper: Array) -> Array:
    """The normal standard deviation, from the order statistic of `select_rank` and the next."""
    count = series.count.astype(lower.dtype)
    corrected = lower * jnp.sqrt(count / jnp.maximum(count - parameter_count, 1))
    median = jnp.where(series.count % 2 == 1, lower, lower / 2 + upper / 2)
    return jnp.where(_is_small_sample(series, parameter_count), corrected, median) / NORMAL_MEDIAN


def measure_resolution(
    series: Series, curve: Array, quantization: Quantization, *extra_terms: Array
) -> tuple[Resolution, list[Array]]:
    """The resolution of the residuals of `curve`, and the sums of `extra_terms` in the same pass.

    The quantization bound is capped by the RMS of the residuals within two steps of the curve. So
    it vanishes if the levels are the signal, as in a noise-free step function.
    """
    _, y, weights = series.read()
    info, count = jnp.finfo(y.dtype), series.count.astype(y.dtype)
    root_weights = sqrt(weights) if series.weighted else weights
    distance = jnp.minimum(jnp.abs(y - curve) * divide(jnp.ones_like(count), quantization.step), 2)
    magnitude, squares, *totals = sums(
        jnp.abs(curve) * root_weights, distance**2 * jnp.minimum(2 - distance, 1), *extra_terms
    )
    mean_root_weight = sums(root_weights)[0] / count if series.weighted else jnp.ones_like(count)
    roundoff = info.eps * lax.stop_gradient(magnitude) / count + info.tiny**0.9
    cap = 1.5 * quantization.step * sqrt(squares / count)
    min_scale = jnp.minimum(quantization.min_scale, cap)
    return Resolution(roundoff, min_scale, mean_root_weight), totals


def bound_scale(series: Series, curve: Array, scale: Array, resolution: Resolution) -> Scale:
    """Raise `scale` to the resolution of the residuals.

    That resolution is proportional to the root of a sample's weight. One bound for all samples
    would let the roundoff of heavy samples hide the outliers among light ones.
    """
    roundoff, min_scale, mean_root_weight = resolution
    bound = jnp.maximum(ROUNDOFF_MARGIN * roundoff, min_scale * mean_root_weight)
    overall = jnp.maximum(scale, bound)
    if not series.weighted:
        return Scale(overall, overall)
    info, root_weights = jnp.finfo(curve.dtype), sqrt(series.read().weights)
    magnitudes = jnp.maximum(jnp.abs(curve), jnp.abs(series.level)) * root_weights
    roundoff = jnp.minimum(roundoff, info.eps * lax.stop_gradient(magnitudes) + info.tiny**0.9)
    bound = jnp.maximum(ROUNDOFF_MARGIN * roundoff, min_scale * root_weights)
    return Scale(overall, jnp.maximum(scale, bound))


def estimate_scale(
    series: Series,
    parameter_count: int,
    curve: Array,
    quantization: Quantization,
    guess: Array,
    conservative: bool = False,
) -> Scale:
    """The scale of the residuals of `curve`. A `guess` near it saves passes over the samples.

    A redescending loss may reject part of a small clean sample by chance. A `conservative` scale,
    for its errors, takes one residual more.
    """
    rank = select_rank(series, parameter_count)
    lower, upper = ranked(residuals(series, curve).magnitudes, rank, guess * NORMAL_MEDIAN)
    if conservative:
        even = (series.count - parameter_count) % 2 == 0
        following = jnp.minimum(upper, jnp.where(even, *MAX_CHANCE_RATIOS) * lower)
        lower = jnp.where(_is_small_sample(series, parameter_count), following, lower)
    scale = convert_to_scale(series, parameter_count, lower, upper)
    return bound_scale(series, curve, scale, measure_resolution(series, curve, quantization)[0])
