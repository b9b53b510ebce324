"""The variance that slow drift in the noise adds to a sandwich estimator.

A weak drift beneath white noise hardly changes the correlation of neighbours, but dominates the
lowest frequencies, which are those that a smooth curve depends on. So the residuals are summed in
`BLOCK_COUNT` blocks and cosine transformed. The coefficients rⱼ are nearly independent, with the
noise spectrum λⱼ as their variance, which gives a restricted Whittle likelihood

    -2·log L = Σ pⱼ·log λⱼ + rⱼ²/λⱼ,

where pⱼ is the fraction of cosine j that the fit leaves in the residuals. The hypotheses for λ are
the AR(1) spectrum of the prewhitening filter, and white noise plus an Ornstein-Uhlenbeck process on
a grid of amplitudes and correlation times. Their posterior mean replaces the sandwich's spectrum
where it is larger.
"""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.numerics.floats import divide, sqrt
from jaxfit.numerics.matrices import product
from jaxfit.numerics.running import sum_blocks

BLOCK_COUNT = 32
"""Also the number of frequencies, and the fewest samples in which drift is estimated."""

CORNER_FREQUENCIES = 2.0 ** np.arange(-1, 7)
"""The length of the series over π times the drift's correlation time."""

AMPLITUDES = 4 * 3.0 ** np.arange(26)
"""The drift's spectrum at one cycle per series, relative to that of the white noise."""

PRIOR_ODDS = 0.18
"""Of each amplitude against no drift. Larger odds detect weaker drift, and widen the errors under
white noise: `benchmarks/intervals.py` measures both."""


class ShortRangeModel(NamedTuple):
    """What the sandwich has estimated from neighbouring residuals."""

    innovations: Array
    """ψᵢ - ρ·ψᵢ₋₁."""
    rho: Array
    white_variance: Array
    """The variance of the white noise, if all the correlation is due to drift."""
    lag_gain: Array
    """The factor by which Newey-West lags have raised the spectrum of the innovations."""


@cache
def _build_cosines() -> np.ndarray:
    """The orthonormal DCT-II matrix, as (block, frequency)."""
    index = np.arange(BLOCK_COUNT)
    cosines = np.cos(np.pi * np.outer(index + 0.5, index) / BLOCK_COUNT)
    return cosines / np.linalg.norm(cosines, axis=0)


@cache
def _build_hypotheses() -> tuple[np.ndarray, np.ndarray]:
    """The (hypothesis, frequency) spectra for unit white noise, and their log prior odds."""
    index, decay = np.arange(BLOCK_COUNT), np.pi * CORNER_FREQUENCIES[:, None]
    # The variance of cosine coefficient j of a process with covariance exp(-decay·|t|) on [0, 1].
    squared = decay**2 + (np.pi * index) ** 2
    ends = np.where(index > 0, 2, 1) * decay * (1 - (-1.0) ** index * np.exp(-decay))
    shapes = (1 - ends / squared) / squared
    spectra = 1 + AMPLITUDES[:, None, None] * shapes / shapes[:, 2:3]
    # Slower drift is harder to detect and costlier to miss.
    prior = CORNER_FREQUENCIES**-0.35
    log_odds = np.tile(np.log(PRIOR_ODDS * prior / prior.sum()), len(AMPLITUDES))
    return spectra.reshape(-1, BLOCK_COUNT), log_odds


def _infer_drift(
    periodogram: Array, residual_fractions: Array, null_spectrum: Array
) -> tuple[Array, Array]:
    """The posterior probability of drift, and the mean spectrum given drift times that.

    Spectra are relative to the white noise.
    """
    spectra, log_odds = _build_hypotheses()
    dtype = periodogram.dtype
    table = jnp.asarray(np.vstack([np.log(spectra.T), 1 / spectra.T]), dtype)
    deviances = product(jnp.concatenate([residual_fractions, periodogram]), table)
    null = jnp.sum(residual_fractions * jnp.log(null_spectrum) + periodogram / null_spectrum)
    posterior = jax.nn.softmax(jnp.append(jnp.asarray(log_odds, dtype) - deviances / 2, -null / 2))
    return 1 - posterior[-1], product(posterior[:-1], jnp.asarray(spectra, dtype))


def estimate_drift_meat(
    columns: Array, psi: Array, short_range: ShortRangeModel, count: Array
) -> Array:
    """The (k, k) term to add to the variance of Σ ψᵢ·zᵢ.

    `columns` are orthonormal, with the `count` used samples first.
    """
    innovations, rho, white, lag_gain = short_range
    dtype, index = psi.dtype, jnp.arange(BLOCK_COUNT + 1, dtype=count.dtype)
    sufficient, count = count >= BLOCK_COUNT, jnp.maximum(count, BLOCK_COUNT)
    edges = index * (count // BLOCK_COUNT) + index * (count % BLOCK_COUNT) // BLOCK_COUNT
    sizes, n = jnp.diff(edges).astype(dtype), count.astype(dtype)
    psi_sums, innovation_squares = (sum_blocks(a[None], edges)[0] for a in (psi, innovations**2))
    block_columns = sum_blocks(columns, edges) / jnp.sqrt(sizes)[None]
    cosines = jnp.asarray(_build_cosines(), dtype)

    variance = innovation_squares.sum() / n
    frequencies = jnp.arange(BLOCK_COUNT, dtype=dtype) * (jnp.pi / n)
    null_spectrum = variance / (1 + rho**2 - 2 * rho * jnp.cos(frequencies))
    white = jnp.minimum(white, null_spectrum[-1])
    null_spectrum = divide(null_spectrum, white, 1)
    periodogram = divide(product(psi_sums / jnp.sqrt(sizes), cosines) ** 2, white)
    residual_fractions = jnp.maximum(1 - jnp.sum(product(block_columns, cosines) ** 2, axis=0), 0)
    probability, spectrum = _infer_drift(periodogram, residual_fractions, null_spectrum)
    excess = jnp.maximum(spectrum - probability * null_spectrum * jnp.maximum(lag_gain, 1), 0)
    # A second factor of the probability keeps errors under white noise near their true size.
    excess = jnp.where(sufficient, excess * probability * white, 0)

    # Uncertain drift scales with the local noise, so that it widens all errors by a like factor.
    certainty = probability**4
    local_variance = divide(jnp.maximum(innovation_squares, 0) / sizes, variance)
    local_scale = sqrt(certainty + (1 - certainty) * local_variance)
    loadings = product(block_columns * local_scale[None], cosines)
    return product(loadings * excess[None], loadings.T)
