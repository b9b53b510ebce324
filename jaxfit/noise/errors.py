"""Standard errors and measures of misfit, where they are not those of plain least squares."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxfit.batch.kernel import Estimate, Kernel, Series
from jaxfit.batch.scheme import Scheme
from jaxfit.noise.low_counts import regularize_information
from jaxfit.noise.quantization import Quantization, detect_quantization
from jaxfit.noise.residuals import compute_jacobian, fitted, residuals
from jaxfit.noise.scale import estimate_scale
from jaxfit.numerics import losses, sandwich
from jaxfit.numerics.elimination import factorise
from jaxfit.numerics.floats import divide, sqrt
from jaxfit.numerics.matrices import product
from jaxfit.numerics.ordering import apply_if_needed, order_of
from jaxfit.numerics.sums import sums


class Misfit(NamedTuple):
    root: Any
    """`Estimate.root` as the kernel gave it."""
    squares: Any
    """What estimates the noise as `sse` does under least squares: Pearson's sum for counts, and
    one that outliers hardly move under a robust loss."""
    deviance: Any
    """-2·log(likelihood) of counts, at the scaled weights. Otherwise None."""


class _Scores(NamedTuple):
    """The terms of the equations Σ ψᵢ·zᵢ = 0, where z is a sample's row of the Jacobian."""

    weights: Array
    """z is multiplied by the root of this."""
    psi: Array
    stiffness: Array
    unobserved_variance: Array | None = None
    """The variance of each ψ that the residuals cannot show: of tied values, or zero counts."""


def noise_of(kernel: Kernel, series: Series, squares: Array) -> Array:
    """In `Samples.y` at weight 1: known, or else estimated from a sum of squares."""
    dof = (series.count - kernel.size).astype(squares.dtype)
    return sqrt(divide(squares, dof)) if series.noise is None else series.noise


def _huber_factor(series: Series, size: int, scores: _Scores) -> Array:
    """Huber's H1: the noise that gives least squares the scatter of this estimate."""
    n = series.count.astype(scores.psi.dtype)
    squares, total, second = sums(scores.psi**2, scores.stiffness, scores.stiffness**2)
    correction = 1 + size / n * (divide(second * n, total**2) - 1)
    return correction * sqrt(divide(squares, n - size)) * divide(n, total, jnp.inf)


def _sandwich(
    scheme: Scheme, series: Series, columns: Array, scores: _Scores, noise: Array
) -> Array:
    """A root of A⁻¹·B·A⁻¹, in the coordinates of `columns`."""
    weights, psi, stiffness, unobserved_variance = scores
    inverse_root = factorise(sandwich.gram(columns, stiffness)).root
    if scheme.lags is None:
        psi = sandwich.inflated(columns, psi, stiffness, inverse_root, noise)
    if scheme.errors == "heteroskedastic":
        meat = sandwich.gram(psi * columns, jnp.ones_like(psi))
    else:
        x = series.read().x
        # Several variables have no order but that of the samples.
        order = order_of(x if x.ndim == 1 else jnp.zeros_like(psi), weights > 0)
        if scheme.lags is None:
            meat = sandwich.estimate_long_run_meat(columns[:, order], psi[order], series.count)
        else:
            terms, lags = (psi * columns)[:, order], jnp.int32(scheme.lags)
            meat = sandwich.correlated_meat(terms, lags, min(scheme.lags, len(psi)))
    if unobserved_variance is not None:
        meat += sandwich.gram(columns, unobserved_variance)
    return product(inverse_root, product(inverse_root.T, sandwich.square_root(meat)))


def assess(
    kernel: Kernel, scheme: Scheme, series: Series, estimate: Estimate, guess: Array
) -> tuple[Estimate, Misfit]:
    """The estimate with the `root` that `scheme` calls for, and sums over the caller's weights.

    `guess` is about the scale of the residuals, or 0 if it is unknown or y may be quantized.
    """
    _, y, weights = series.read()
    curve = fitted(kernel, series, estimate.curve)
    values, used = residuals(series, curve).values, (weights > 0).astype(y.dtype)
    count, root = series.count.astype(y.dtype), estimate.root
    scores, squares, deviance = _Scores(weights, values, used), estimate.sse, None
    if scheme.loss != "squares":
        sse, total, moment = sums(values**2, weights, weights * (y - series.level))
        (sst,) = sums(weights * (y - kernel.centred * (series.level + moment / total)) ** 2)
        estimate = estimate._replace(sse=sse, sst=sst)
    if scheme.counts:
        counts = y * series.scale
        misfit, variance = losses.poisson(counts, curve * series.scale, series.scale)
        best = counts * jnp.log(jnp.where(counts > 0, counts, 1)) - counts
        misfit += 2 * (special.gammaln(counts + 1) - best)
        squares, deviance = sums((values / sqrt(variance)) ** 2, weights * misfit)
        root, raised = regularize_information(kernel, series, estimate, variance)
        unobserved = used * (1 - variance / raised) * noise_of(kernel, series, squares) ** 2
        scores = _Scores(weights / raised, values / sqrt(raised), used, unobserved)
    if scheme.robust:
        quantization = apply_if_needed(
            guess == 0,
            lambda _: detect_quantization(series),
            Quantization(*[jnp.zeros_like(guess)] * 3),
            differentiable=True,
        )
        scale, sample_scales = estimate_scale(
            series, kernel.size, curve, quantization, guess, conservative=scheme.loss == "tukey"
        )
        u = values / sample_scales
        # The fit treats rare deviations from a tied majority as outliers. They may instead be the
        # adjacent quantization level, so the errors count them as noise.
        (tie_squares,) = sums(jnp.minimum(values**2, weights * quantization.ambiguous_step**2))
        tie_variance = divide(tie_squares, count - kernel.size)
        psi, stiffness = values * losses.weight(scheme.loss, u), losses.stiffness(scheme.loss, u)
        scores = _Scores(weights, psi, used * stiffness, used * tie_variance)
        squares = count * losses.resistant_variance(values, count, scale) + tie_squares

    # A result multiplies its root by this again.
    noise = noise_of(kernel, series, squares)
    if scheme.robust or scheme.sandwich:
        # These are nearly orthonormal, however ill conditioned the model is.
        columns = compute_jacobian(kernel, series, estimate.curve, root) * sqrt(scores.weights)
    if scheme.robust:
        # The kernel's root is for the robust weights, and the errors need the caller's.
        correction = factorise(sandwich.gram(columns, used)).root
        root, columns = product(root, correction), product(correction.T, columns)
    if scheme.sandwich:
        root = product(root, divide(_sandwich(scheme, series, columns, scores, noise), noise))
    elif scheme.robust:
        spread = jnp.maximum(_huber_factor(series, kernel.size, scores), sqrt(tie_variance))
        if series.noise is None:
            root *= divide(spread, noise)
        else:
            root *= jnp.maximum(spread / jnp.maximum(scale, sqrt(tie_variance)), 1)
    return estimate._replace(root=root), Misfit(estimate.root, squares, deviance)
